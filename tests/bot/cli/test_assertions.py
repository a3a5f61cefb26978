"""Row assertions: parsing, grading and export."""

import json
import sys
from pathlib import Path

import pytest

from bot.operations.experiments.evaluation import create_run
from bot.operations.runs.estimate import estimate_cost
from bot.operations.runs.options import RunOptions
from bot.operations.runs.uploads import Upload
from bot.operations.runtime.context import Context
from bot.operations.runtime.services import open_services
from bot.settings import Settings
from evaluators.core.assertions import Assertion
from evaluators.core.cases import Answer, Case, Row, compute_digest
from storage.codec import decode_row, encode_row
from tests.support.data import get_outcome_counts, get_shared_data_path, read_jsonl, write_dataset
from tests.support.endpoint import build_verdict_json
from tests.support.messages import get_text, has_message

ECHO_PROGRAM = """
import json, sys
for row in map(json.loads, sys.stdin):
    print(json.dumps({"id": row["id"], "prediction": row["question"]}))
"""
ALL_ASSERTION_FORMS = r"""
defaultTest:
  vars: {shop: Acme}
  assert: [{type: not-icontains, value: sorry, metric: tone}]
tests:
  - vars: {question: "=1+1", code: "file:"}
    providerOutput: Acme 返金
    threshold: 0.5
    assert:
      - {type: contains, value: "{{shop}}", weight: 2}
      - {type: contains, value: "{{code}}//notes"}
      - {type: equals, value: {price: 1.50}}
      - {type: contains-any, value: "a, 返金"}
  - vars: {question: Second}
    providerOutput: Hello
    assert:
      - {type: contains, value: "{{ shop | upper }}"}
      - {type: javascript, value: "output.length > 1"}
      - {type: assert-set, assert: [{type: regex, value: '\d'}, {type: equals, value: "file://a.txt"}]}
  - vars: {question: Third}
    providerOutput: Hello
    options: {disableDefaultAsserts: true}
"""


@pytest.fixture
def echo():
    command = json.dumps([sys.executable, "-c", ECHO_PROGRAM])
    Path("gradebot.toml").write_text(f'[targets.echo]\nkind = "command"\ncommand = {command}\n')


def write_file(name, text):
    Path(name).write_text(text, "utf-8")
    return name


def get_outcomes_and_reasons(gradebot, *arguments):
    gradebot("evaluate", *arguments, "--output", "results.jsonl")
    return [(result["outcome"], result["reasoning"]) for result in read_jsonl(Path("results.jsonl"))]


def grade_answer(gradebot, answer, *assertions, **test):
    test = {"vars": {"question": "Q?"}, "providerOutput": answer, "assert": assertions, **test}
    return get_outcomes_and_reasons(gradebot, write_file("one.json", json.dumps([test])))[0]


def get_assertions(gradebot, name, *flags):
    return [row["assertions"] for row in gradebot("preview", name, *flags, "--json")["sample"]]


def test_assertions_run_by_default_and_a_failure_names_the_one_that_failed(gradebot):
    rows = [
        ("A?", "30 days, 1,000 yen", "30 days\n1,000", "sorry"),
        ("B?", "So sorry: 30 days", '["30 days"]', "sorry"),
        ("C?", "Anything", "", " "),
    ]
    assert get_outcomes_and_reasons(
        gradebot, write_dataset(rows, ("question", "prediction", "must_contain", "Must not contain"))
    ) == [
        ("passed", get_text("assertions.hold")),
        (
            "failed",
            get_text(
                "assertions.failed",
                assertion="not-includes: sorry",
                detail=get_text("assertions.present", texts='["sorry"]'),
            ),
        ),
        ("not_applicable", get_text("assertions.none")),
    ]
    assert f"{get_text('field.assertions')}: includes: 30 days" in gradebot("show", 1, "--row", 2)


@pytest.mark.parametrize("names", [("必須語句", "NGワード", "評価基準"), ("必须包含", "不得包含", "评分标准 2")])
def test_the_columns_have_japanese_and_chinese_names(gradebot, names):
    (assertions,) = get_assertions(gradebot, write_dataset([("Q?", "a", "b", "c")], ("question", *names)))
    assert [assertion["type"] for assertion in assertions] == ["includes", "not-includes", "llm-rubric"]


@pytest.mark.parametrize(
    ("reference", "text", "checks"),
    [("Tokyo", "Tokyo", ["qa", "assertions"]), ("", "Tokyo", ["assertions"]), ("Tokyo", "", ["qa"])],
)
def test_the_default_checks_follow_a_file_and_a_saved_dataset(gradebot, echo, reference, text, checks):
    file = write_dataset(
        [("Tokyo?", reference, "Tokyo", text)], ("question", "reference", "prediction", "must_contain")
    )
    assert list(gradebot("evaluate", file, "--json")["evaluators"]) == checks
    assert list(gradebot("evaluate", "rows", "--target", "echo", "--json")["evaluators"]) == checks


def test_a_row_with_assertions_needs_no_reference_but_a_row_with_neither_is_ungraded(gradebot):
    rows = [("A?", "a", "a", ""), ("B?", "", "b", "b"), ("C?", "", "c", "")]
    qa = gradebot("evaluate", write_dataset(rows, ("question", "reference", "prediction", "must_contain")), "--json")
    assert [qa["evaluators"]["qa"][key] for key in ("passed", "not_applicable", "ungraded")] == [1, 1, 1]


def test_a_duration_with_a_unit_gives_a_warning(gradebot):
    file = write_dataset([("Q?", "a", "a", "1500ms")], ("question", "reference", "prediction", "answer_seconds"))
    assert has_message(gradebot("preview", file), "file.odd_amount", value="1500ms")


def test_a_run_that_skips_assertions_warns(gradebot):
    file = write_dataset([("Q?", "a", "a", "a")], ("question", "reference", "prediction", "must_contain"))
    assert has_message(gradebot("evaluate", file, "-e", "qa"), "run.assertions_unchecked")


def test_assertion_columns_can_be_mapped_or_disabled(gradebot):
    file = write_dataset([("Q?", "A+", "contains: a")], ("question", "rubric", "rules"))
    assert get_assertions(gradebot, file, "--column", "assertions=") == [[]]
    assert get_assertions(gradebot, file, "--column", "assertions=rules") == [[{"type": "contains", "value": "a"}]]


@pytest.mark.parametrize(
    ("assertion", "expected_reason"),
    [
        ({"type": "python", "value": "open('ran', 'w')"}, get_text("assertions.code")),
        ({"type": "equals", "value": "file://expected.txt"}, get_text("assertions.file")),
        ({"type": "contains-any", "value": ["Hello", "file://expected.txt"]}, get_text("assertions.file")),
        ({"type": "is-json", "value": "{broken"}, get_text("assertions.malformed")),
        ({"type": "rouge-n", "value": "Hello"}, get_text("assertions.type", name="rouge-n")),
        ({"type": "contains", "value": "{% if question %}Hello{% endif %}"}, get_text("assertions.template")),
        ({"type": "not-contains", "value": "{{env.HOME}}"}, get_text("assertions.variable")),
        ({"type": "contains", "value": "Hello", "transform": "output.trim()"}, "“transform”"),
        ({"type": "contains", "value": "Hello", "wieght": 2}, "“wieght”"),
        ({"type": "contains", "value": "Hello", "weight": "heavy"}, get_text("assertions.unreadable")),
        ("contians: Hello", get_text("assertions.unreadable")),
        ({"type": "latency", "threshold": 100}, get_text("result.lacks", field="time for its answer")),
        ({"type": "llm-rubric", "value": "Is polite."}, get_text("assertions.no_model")),
    ],
)
def test_an_unsupported_assertion_is_ungraded_unless_another_fails(gradebot, assertion, expected_reason):
    write_file("expected.txt", "Hello")
    outcome, reason = grade_answer(gradebot, "Hello", "contains: Hello", assertion)
    assert (outcome, expected_reason in reason) == ("ungraded", True)
    assert grade_answer(gradebot, "Hello", "contains: Bye", assertion)[0] == "failed"
    assert not Path("ran").exists()


@pytest.mark.parametrize(("threshold", "outcome"), [(0.3, "passed"), (0.6, "ungraded"), (0.7, "failed")])
def test_a_threshold_decides_a_row_when_the_undecided_assertions_could_not_change_it(gradebot, threshold, outcome):
    outcome_and_reason = grade_answer(gradebot, "a", "contains: a", "contains: b", "fn: true", threshold=threshold)
    assert (outcome_and_reason[0], "0.333–0.667" in outcome_and_reason[1]) == (outcome, True)


@pytest.mark.parametrize(
    "test", [{"options": {"transform": "output.trim()"}}, {"assertScoringFunction": "file://a.js"}]
)
def test_a_test_with_custom_code_is_ungraded(gradebot, test):
    assert grade_answer(gradebot, "a", "contains: b", **test)[0] == "ungraded"


def test_defaults_in_another_file_leave_rows_ungraded_and_tests_there_are_refused(gradebot):
    text = "defaultTest: file://defaults.yaml\ntests: [{vars: {q: A}, providerOutput: A, assert: ['contains: A']}]"
    assert get_outcomes_and_reasons(gradebot, write_file("t.yaml", text))[0][0] == "ungraded"
    assert has_message(
        gradebot("preview", write_file("t.yaml", "providers: [echo]\ntests: file://t.csv"), status=2),
        "promptfoo.tests_elsewhere",
    )


def test_lists_of_variables_multiply_a_test_up_to_the_limit(gradebot):
    text = "- vars: {question: [A, B], city: [Rome, Oslo]}\n  assert: ['contains: {{city}}']"
    rows = gradebot("preview", write_file("t.yaml", text), "--json")["sample"]
    pairs = [(row["question"], row["assertions"][0]["value"]) for row in rows]
    assert pairs == [("A", "Rome"), ("A", "Oslo"), ("B", "Rome"), ("B", "Oslo")]
    oversized_tests = json.dumps([{"vars": {f"v{n}": list("abcdefghij") for n in range(12)}}])
    assert has_message(gradebot("preview", write_file("t.json", oversized_tests), status=2), "limit.rows")


def test_a_variable_that_is_named_like_a_column_of_assertions_stays_a_variable(gradebot):
    text = "- vars: {question: A, must_contain: 'a, b'}\n  assert: [{type: contains-all, value: '{{must_contain}}'}]"
    assert get_assertions(gradebot, write_file("t.yaml", text)) == [[{"type": "contains-all", "value": ["a", "b"]}]]


def test_promptfoos_special_columns(gradebot):
    header = ("topic", "__expected1", "__config:__expected1:threshold", "__threshold", "__prefix", "__metadata:tags[]")
    file = write_dataset(
        [("tea", "levenshtein:tea", "2", "0.5", "On ", "a,b"), ("jam", "x", "", "half", "", "")], header
    )
    preview = gradebot("preview", file, "--json")
    (row,) = preview["sample"]
    assert (row["question"], row["metadata"]) == ("On tea", {"tags": "a,b"})
    inner = {"type": "levenshtein", "value": "tea", "threshold": 2}
    assert row["assertions"] == [{"type": "assert-set", "threshold": 0.5, "assert": [inner]}]
    assert "“half”" in preview["skipped_rows"][0]["cause"]


def test_the_case_of_a_header_and_the_order_of_kinds_change_nothing(gradebot):
    original = write_dataset([("Q?", "a", "b", "0.5")], ("question", "__expected", "must_contain", "__threshold"))
    before = get_assertions(gradebot, original)
    reordered = write_dataset([("Q?", "b", "a", "０．５")], ("QUESTION", "MUST_CONTAIN", "__EXPECTED", "__THRESHOLD"))
    assert get_assertions(gradebot, reordered) == before


@pytest.mark.slow
def test_a_catastrophic_regex_times_out_once_per_row(gradebot, monkeypatch):
    monkeypatch.setattr("evaluators.limits.CHECK_TIMEOUT_SECONDS", 0.5)
    outcome, reason = grade_answer(gradebot, "a" * 60 + "!", *["regex:^(a+)+$"] * 200)
    assert (outcome, has_message(reason, "limit.pattern_time")) == ("ungraded", True)


@pytest.mark.parametrize("kind", ["csv", "xlsx", "jsonl"])
def test_assertions_survive_an_export_and_a_reupload(gradebot, kind):
    before = get_assertions(gradebot, write_file("t.yaml", ALL_ASSERTION_FORMS))
    summary = gradebot("evaluate", "t.yaml", "--output", f"run.{kind}", "--json")
    gradebot("datasets", "export", "t", f"cases.{kind}")
    assert get_outcome_counts(summary, "assertions") == (1, 1, 0)
    assert get_assertions(gradebot, f"run.{kind}") == get_assertions(gradebot, f"cases.{kind}") == before
    assert gradebot("datasets", "add", f"cases.{kind}", "--save-as", "t", "--json")["version"] == 1


def test_a_merge_keeps_assertions_and_an_edit_to_them_is_a_change(gradebot):
    gradebot("datasets", "add", write_dataset([("Q?", "a")], ("question", "must_contain")))
    gradebot("datasets", "add", write_dataset([("Q?", "A")], ("question", "reference")), "--append")
    changed = gradebot("datasets", "add", write_dataset([("Q?", "b")], ("question", "must_contain")), "--append")
    assert f"{get_text('field.assertions')}: includes: a → includes: b" in changed


def test_a_case_without_assertions_keeps_its_fingerprint():
    assert Case("1", "Q?", ("A",)).fingerprint == compute_digest("Q?", "", "A")


def test_a_reviews_copy_keeps_the_assertions():
    group = Assertion("assert-set", threshold=0.5, members=(Assertion("contains-any", ["a"], weight=2),))
    row = Row(1, Case("1", "Q?", assertions=(group,)), Answer("a"))
    assert decode_row(1, encode_row(row)) == row


def test_rubrics_go_to_the_rubric_judge_once(gradebot, endpoint):
    endpoint.script = lambda call: build_verdict_json(
        "Y" if "please" in call.material["answer"] else "N", "It is curt."
    )
    rows = [("A?", "Wait, please.", "Is polite."), ("B?", "Wait.", "Is polite."), ("C?", "Wait.", "")]
    file = write_dataset(rows, ("question", "prediction", "rubric"))
    grades = get_outcomes_and_reasons(gradebot, file)
    assert [outcome for outcome, _ in grades] == ["passed", "failed", "not_applicable"]
    assert grades[1][1] == get_text("assertions.failed", assertion="llm-rubric: Is polite.", detail="It is curt.")
    assert get_outcomes_and_reasons(gradebot, file) == grades
    assert sorted(call.material["question"] for call in endpoint.calls) == ["A?", "B?"]
    gradebot("evaluate", write_dataset(rows[:2], ("question", "prediction", "notes")), "-e", "rubric:Is polite.")
    assert len(endpoint.calls) == 2


def test_factuality_and_similarity_use_the_model(gradebot, endpoint):
    endpoint.script = lambda call: None if "input" in call.body else build_verdict_json("Y")
    endpoint.vectors = {"Tokyo": [1, 0], "The capital": [4, 3]}
    assert grade_answer(gradebot, "Tokyo", "factuality: It is Tokyo.")[0] == "passed"
    assert endpoint.calls[0].material["rule"].endswith("It is Tokyo.")
    similar = {"type": "similar", "value": "The capital"}
    assert [grade_answer(gradebot, "Tokyo", assertion)[0] for assertion in (similar, similar | {"threshold": 0.9})] == [
        "passed",
        "failed",
    ]


def test_literal_assertions_need_no_judge_even_when_there_is_a_model(gradebot, endpoint):
    get_outcomes_and_reasons(gradebot, write_dataset([("Q?", "a", "a")], ("question", "prediction", "must_contain")))
    assert (read_jsonl(Path("results.jsonl"))[0]["judge"], endpoint.requests) == (None, 0)


async def test_the_estimate_counts_rubrics_before_the_target_has_answered(endpoint, echo):
    file = write_dataset(
        [("A?", "refund", '["Is polite.", "Is brief."]'), ("B?", "x", "")], ("question", "must_contain", "rubric")
    )
    async with open_services(Settings.load()) as services:
        run = await create_run(Context.for_operator(services), RunOptions(target="echo"), Upload(file, Path(file)))
        assert ((await estimate_cost(Context.for_operator(services), [run])).calls, endpoint.requests) == (2, 0)


@pytest.mark.parametrize(
    ("name", "expected"), [("csv_metadata", (1, 2, 0)), ("self_grading", (10, 0, 0)), ("simple_test", (0, 1, 2))]
)
def test_promptfoos_own_examples_run_against_a_target(gradebot, endpoint, echo, name, expected):
    endpoint.script = lambda call: build_verdict_json("N" if "{{" in call.material["rule"] else "Y")
    summary = gradebot("evaluate", get_shared_data_path(f"files/promptfoo_{name}.csv"), "--target", "echo", "--json")
    assert get_outcome_counts(summary, "assertions") == expected
