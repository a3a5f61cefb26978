"""Importing a promptfoo configuration."""

import json
import os
import shlex
import tomllib
from pathlib import Path

import pytest

from tests.support.data import get_outcome_counts
from tests.support.endpoint import build_verdict_json
from tests.support.messages import has_message

CONFIG = """
prompts: ["Answer {{name}} briefly: {{question}}"]
providers:
  - id: openai:chat:small-model
    label: Small one
    config: {apiBaseUrl: "{{env.OPENAI_BASE_URL}}", apiKey: "{{ env.OPENAI_API_KEY }}", temperature: 0.20, top_p: 1}
  - exec:./answer.sh
defaultTest:
  assert:
    - {type: not-icontains, value: sorry}
    - {type: llm-rubric, value: Is polite., metric: tone}
    - $ref: "#/assertionTemplates/named"
assertionTemplates:
  named: {type: contains, value: "{{name}}"}
tests:
  - vars: {name: Ann, question: "Open today?", answer: unused}
  - vars: {name: Bo, question: "Sorry, when?"}
  - vars: {name: Cy, question: "Why?"}
    assert: [{type: javascript, value: "output.length < 9"}]
outputPath: out.json
"""


def import_config(gradebot, text, *flags):
    Path("promptfooconfig.yaml").write_text(text, "utf-8")
    return gradebot("import", "promptfooconfig.yaml", *flags, "--json")


def read_settings():
    return tomllib.loads(Path("gradebot.toml").read_text("utf-8"))


def test_the_suggested_command_runs_the_imported_tests(gradebot, endpoint):
    def script(call):
        prompt = call.body["messages"][-1]["content"]
        return prompt if call.body["model"] == "small-model" else build_verdict_json("Y")

    endpoint.script = script
    report = import_config(gradebot, CONFIG)
    (command,) = report["next"]
    summary = gradebot(*shlex.split(command)[1:], "--json")
    assert {name: get_outcome_counts(summary, name) for name in summary["evaluators"]} == {
        "assertions": (1, 1, 1),
        "promptfoo-not-icontains": (2, 1, 0),
        "promptfoo-tone": (3, 0, 0),
    }
    assert "Answer Ann briefly: Open today?" in [call.body["messages"][-1]["content"] for call in endpoint.calls]
    assert read_settings()["targets"]["Small-one"]["temperature"] == 0.2
    for expected in ("outputPath", "top_p", "exec:./answer.sh", "output.length < 9"):
        assert any(expected in line for line in report["not_converted"]), expected


def test_it_keeps_what_the_settings_have_and_a_second_import_changes_nothing(gradebot):
    existing_settings = '# Ours.\ntimeout = 5\n[targets.Small-one]\nkind = "model"\nmodel = "ours"'
    Path("gradebot.toml").write_text(existing_settings)
    import_config(gradebot, CONFIG)
    first = Path("gradebot.toml").read_text()
    assert first.startswith(existing_settings)
    assert list(read_settings()["checks"]) == ["promptfoo-not-icontains", "promptfoo-tone"]
    assert has_message(gradebot("import", "promptfooconfig.yaml"), "import.kept", table="[targets.Small-one]")
    assert Path("gradebot.toml").read_text() == first
    assert [dataset["version"] for dataset in gradebot("datasets", "--json")] == [1]


def test_settings_that_cannot_be_extended_are_unchanged(gradebot):
    Path("gradebot.toml").write_text(existing_settings := "targets = {}\n")
    Path("promptfooconfig.yaml").write_text(CONFIG)
    assert has_message(gradebot("import", "promptfooconfig.yaml", status=2), "import.cannot_add")
    assert Path("gradebot.toml").read_text() == existing_settings


def test_an_http_provider_becomes_a_target_without_its_secret(gradebot):
    text = """
providers:
  - id: http://localhost:8000/chat
    config:
      headers: {Authorization: Bearer made-up-value}
      body: {messages: [{role: user, content: "{{ prompt }}"}]}
      transformResponse: json.choices[0].text
  - {id: http, config: {url: "http://localhost:8000/a", transformResponse: "json.a.trim()"}}
  - {id: http, config: {url: "http://localhost:8000/b", method: PATCH}}
  - openai:embedding:small
"""
    report = import_config(gradebot, text)
    assert read_settings()["targets"] == {
        "http": {
            "kind": "http",
            "url": "http://localhost:8000/chat",
            "method": "POST",
            "headers": {"Authorization": "${TARGET_AUTHORIZATION}"},
            "body": {"messages": [{"role": "user", "content": "{question}"}]},
            "prediction": "choices[0].text",
        }
    }
    assert len(report["not_converted"]) == 4


def test_files_are_read_only_when_the_command_line_names_them(gradebot):
    Path("t.csv").write_text("topic,__expected,__threshold\ntea,contains: {{topic}},\n")
    Path("p.txt").write_text("Describe {{topic}}.\n")
    text = "prompts: [file://p.txt]\ntests: file://t.csv\ndefaultTest: {threshold: 0.5, assert: ['contains: a']}"
    report = import_config(gradebot, text)
    assert (report["datasets"], report["next"]) == ([], [])
    assert ["--tests" in line or "--prompt" in line for line in report["not_converted"]] == [True, True]
    assert import_config(gradebot, text, "--tests", "t.csv", "--prompt", "p.txt")["checks"] == []
    gradebot("datasets", "export", "promptfooconfig", "cases.jsonl")
    (row,) = gradebot("preview", "cases.jsonl", "--json")["sample"]
    (group,) = row["assertions"]
    assert (row["question"], group["threshold"]) == ("Describe tea.", 0.5)
    assert [assertion["value"] for assertion in group["assert"]] == ["a", "tea"]
    assert not Path("gradebot.toml").exists()


def test_each_prompt_makes_a_dataset_and_one_that_cannot_be_filled_in_is_listed(gradebot):
    report = import_config(gradebot, "prompts: ['A {{q}}', 'B {{q}}', 'C {{q | upper}}']\ntests: [{vars: {q: x}}]")
    assert report["datasets"] == ["promptfooconfig", "promptfooconfig-2"]
    assert has_message(report["not_converted"][0], "assertions.template")
    report = import_config(gradebot, "prompts: ['A {{q | upper}}', 'B {{q}}']\ntests: [{vars: {q: x}}]")
    assert report["datasets"] == ["promptfooconfig-2"]


def test_another_configurations_dataset_is_replaced_only_when_it_is_named(gradebot):
    import_config(gradebot, "tests: [{vars: {question: First}}]")
    Path("promptfooconfig.yaml").write_text("tests: [{vars: {question: Other}}]")
    assert has_message(gradebot("import", "promptfooconfig.yaml", status=2), "import.other_dataset")
    gradebot("import", "promptfooconfig.yaml", "--save-as", "promptfooconfig")
    assert [dataset["version"] for dataset in gradebot("datasets", "--json")] == [2]


def test_a_second_import_suggests_only_the_checks_that_the_tests_still_have(gradebot):
    def import_with_rules(*words):
        rules = [{"type": "not-icontains", "value": word} for word in words]
        return import_config(gradebot, json.dumps({"defaultTest": {"assert": rules}, "tests": [{"vars": {"q": "x"}}]}))

    import_with_rules("as an AI", "refund")
    assert import_with_rules("refund")["checks"] == ["promptfoo-not-icontains-2"]
    changed = import_with_rules("sorry")
    assert (changed["checks"], has_message(changed["not_converted"][0], "import.kept")) == ([], True)


@pytest.mark.parametrize("name", ["t.json", "t.jsonl"])
def test_a_tests_options_apply_in_json_and_jsonl(gradebot, name):
    test = {
        "vars": {"q": "x"},
        "assert": [{"type": "contains", "value": "x"}],
        "options": {"disableDefaultAsserts": True},
    }
    Path(name).write_text(json.dumps(test))
    assert import_config(gradebot, "defaultTest: {assert: ['not-contains: x']}", "--tests", name)["checks"] == []
    gradebot("datasets", "export", "promptfooconfig", "cases.jsonl")
    (row,) = gradebot("preview", "cases.jsonl", "--json")["sample"]
    assert [assertion["type"] for assertion in row["assertions"]] == ["contains"]


def test_a_native_assertion_column_is_reported_as_not_converted(gradebot):
    Path("t.csv").write_text("question,must_contain,__expected\nHello,zzz,contains: Hello\n")
    report = import_config(gradebot, "tests: file://t.csv", "--tests", "t.csv")
    assert any(line.startswith("must_contain: ") for line in report["not_converted"])


def test_it_writes_to_the_settings_file_that_is_in_use(gradebot):
    Path("other.toml").touch()
    os.environ["GRADEBOT_CONFIG"] = "other.toml"
    import_config(gradebot, "providers: ['ollama:chat:llama3:8b']")
    assert tomllib.loads(Path("other.toml").read_text())["targets"]["llama3-8b"]["model"] == "llama3:8b"


@pytest.mark.parametrize("text", ["- vars: {a: b}", "", "name: x", "a: ["])
def test_another_kind_of_file_is_refused(gradebot, text):
    Path("other.yaml").write_text(text)
    assert has_message(gradebot("import", "other.yaml", status=2), "cli.error")
