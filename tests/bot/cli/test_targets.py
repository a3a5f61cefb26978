import json
import os
import sys
from pathlib import Path

import pytest
from aiohttp import web

from evaluators import load_evaluator
from tests.support.data import as_csv, read_jsonl
from tests.support.endpoint import ScriptedEndpoint, build_error_response, build_verdict_json, wait_forever
from tests.support.messages import get_text, has_message

SPECIAL_CHARACTERS = 'Say "${SUPPORT_TOKEN}", {id} and \\ $(date)'


def write_cases(*questions):
    Path("cases.csv").write_bytes(as_csv([(question, "fine") for question in questions], ["question", "reference"]))
    return "cases.csv"


def define_target(**settings):
    Path("gradebot.toml").write_text(
        "[targets.bot]\n" + "".join(f"{key} = {value}\n" for key, value in settings.items())
    )


def get_outcomes(gradebot, *questions, status=0):
    gradebot("evaluate", write_cases(*questions), "--target", "bot", "-o", "out.jsonl", status=status)
    return [line["target_error"] or line["outcome"] for line in read_jsonl(Path("out.jsonl"))]


@pytest.fixture
def api():
    server = ScriptedEndpoint()
    server.script = lambda call: web.json_response(
        {"data": {"text": "fine"}, "sources": [{"text": call.headers["Authorization"]}]}
    )
    os.environ["SUPPORT_TOKEN"] = "secret-token"
    define_target(
        kind='"http"',
        url=f'"{server.url}/ask"',
        headers='{ Authorization = "Bearer ${SUPPORT_TOKEN}" }',
        body='{ query = "{question}", options = { top = 4 } }',
        prediction='"data.text"',
        retrieved='"sources[].text"',
        timeout=1,
    )
    yield server
    server.close()


def test_http_fills_its_body_as_data_and_keeps_the_secret_out_of_what_is_stored(api, gradebot):
    assert get_outcomes(gradebot, SPECIAL_CHARACTERS) == get_outcomes(gradebot, SPECIAL_CHARACTERS) == ["passed"]
    assert [call.body for call in api.calls] == [{"query": SPECIAL_CHARACTERS, "options": {"top": 4}}] * 2
    assert api.calls[0].headers["Authorization"] == "Bearer secret-token"
    assert gradebot("show", 1, "--row", 1, "--json")["retrieved"] == ["Bearer ${SUPPORT_TOKEN}"]
    assert not any(b"secret-token" in path.read_bytes() for path in Path().glob("gradebot.db*") if path.is_file())


@pytest.mark.slow
def test_target_errors_are_ungraded_and_only_they_are_retried(api, gradebot):
    default_script = api.script
    faults = {
        "slow": wait_forever,
        "broken": lambda: build_error_response(500),
        "page": lambda: web.Response(text="<p>"),
        "empty": lambda: web.json_response({}),
    }
    api.script = lambda call: faults[call.body["query"]]() if call.body["query"] in faults else default_script(call)
    row_outcomes = get_outcomes(gradebot, "good", *faults)
    assert (row_outcomes[0], row_outcomes[2].startswith('HTTP 500: {"error')) == ("passed", True)
    timeout, _, not_json, no_prediction = row_outcomes[1:]
    assert has_message(timeout, "target.timeout")
    assert has_message(not_json, "target.not_json")
    assert has_message(no_prediction, "target.no_prediction")
    summary = gradebot("show", 1, "--json")
    assert (
        summary["target_errors"],
        summary["evaluators"]["qa"]["failed"],
        summary["evaluators"]["qa"]["ungraded"],
    ) == (4, 0, 4)
    api.script = default_script
    assert (gradebot("resume", 1, "--json")["evaluators"]["qa"]["passed"], len(api.calls)) == (5, 9)


def test_an_unavailable_target_stops_the_run_early(api, gradebot):
    api.script = lambda call: build_error_response(503)
    assert has_message(
        gradebot("evaluate", write_cases(*map(str, range(200))), "--target", "bot", status=3), "target.down"
    )
    assert len(api.calls) < 25


def test_invalid_target_configuration_is_reported_before_anything_is_stored(api, gradebot):
    del os.environ["SUPPORT_TOKEN"]
    assert "SUPPORT_TOKEN" in gradebot("evaluate", write_cases("a"), "--target", "bot", status=2)
    assert "bot, docs" in gradebot("evaluate", "cases.csv", "--target", "other", status=2)
    assert has_message(gradebot("evaluate", "cases.csv", "--target", "docs", status=2), "error.no_documents")
    define_target(kind='"http"', url='"http://127.0.0.1/"', prediction='"a..b"')
    assert "prediction" in gradebot("runs", status=2)


PROGRAM = """
import json, sys, time
for line in {source}:
    case = json.loads(line)
    print("thinking...")
    print(json.dumps({{"id": case["id"], "event": "start"}}))
    if case["question"] == "crash":
        sys.exit("The chain broke")
    if case["question"] == "slow":
        time.sleep(600)
    print(json.dumps({{"id": case["id"], "prediction": "fine", "retrieved": [case["question"]]}}))
"""


@pytest.mark.slow
@pytest.mark.parametrize("source", ["sys.stdin", "sys.stdin.readlines()"])
def test_a_command_crash_or_timeout_affects_one_row(gradebot, source):
    Path("chain.py").write_text(PROGRAM.format(source=source))
    define_target(kind='"command"', command=json.dumps([sys.executable, "chain.py"]), timeout=3)
    assert get_outcomes(gradebot, SPECIAL_CHARACTERS, "crash", "東京", "slow", "last") == [
        "passed",
        get_text("target.exited", status=1, stderr="The chain broke"),
        "passed",
        get_text("target.timeout", seconds=3.0),
        "passed",
    ]
    assert read_jsonl(Path("out.jsonl"))[0]["retrieved"] == [SPECIAL_CHARACTERS]


@pytest.mark.slow
def test_a_batch_programs_crash_is_attributed_to_the_right_row(gradebot):
    batch = "[line for line in sys.stdin if 'crash' not in line or sys.exit()]"
    Path("chain.py").write_text(PROGRAM.format(source=batch))
    define_target(kind='"command"', command=json.dumps([sys.executable, "chain.py"]))
    assert [text == "passed" for text in get_outcomes(gradebot, "a", "b", "crash", "c")] == [True, True, False, True]


def test_escaped_forms_of_a_secret_are_redacted(api, gradebot):
    os.environ["SUPPORT_TOKEN"] = "ab/cd+SECRET"
    api.script = lambda call: web.Response(status=401, text=r"ab\/cd+SECRET ab%2Fcd%2BSECRET")
    assert get_outcomes(gradebot, "a", status=3) == ["HTTP 401: ${SUPPORT_TOKEN} ${SUPPORT_TOKEN}"]


@pytest.mark.slow
def test_a_retrieved_path_without_matches_gives_no_retrieval_cause(api, gradebot):
    api.script = lambda call: web.json_response({"data": {"text": "wrong"}, "sources": [{"content": "fine"}]})
    assert (get_outcomes(gradebot, "a"), gradebot("show", 1, "--json")["causes"]) == (["undecided"], {})


def test_a_model_target_is_asked_every_time_and_never_gets_the_judges_key(endpoint, api, gradebot):
    api.script = lambda call: "<think>Hmm.</think>fine"
    define_target(kind='"model"', model='"mine"', system_prompt='"Be brief."', base_url=f'"{api.url}"')
    assert get_outcomes(gradebot, "Q") == get_outcomes(gradebot, "Q") == ["passed"]
    assert (len(api.calls), len(endpoint.calls), endpoint.calls[0].material["answer"]) == (2, 1, "fine")
    assert [message["content"] for message in api.calls[0].body["messages"]] == ["Be brief.", "Q"]
    assert os.environ["OPENAI_API_KEY"] not in api.calls[0].headers["Authorization"]


RIDGE = "The Ridge tent weighs 1.8 kg. Ask our team if you have questions."
BASECAMP = "The Basecamp tent weighs 7.5 kg. Ask our team if you have questions."
CASE = {"question": "What does the Ridge tent weigh?", "reference": "1.8 kg", "context": RIDGE, "prediction": "7.5 kg"}


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"retrieved": [BASECAMP]}, "not_retrieved"),
        ({"retrieved": []}, "not_retrieved"),
        ({"retrieved": [BASECAMP, RIDGE]}, "wrong_answer"),
        ({"retrieved": ["Tents. The Ridge tent weighs 1.8 kg."]}, "wrong_answer"),
        ({"retrieved": [RIDGE], "prediction": "I don't know."}, "declined"),
        ({"retrieved": [RIDGE], "reference": "2 kg"}, "faulty_case"),
        ({"retrieved": [BASECAMP], "question": "What does this product weigh?"}, "not_retrieved"),
        ({"context": f"Ridge\n{RIDGE}", "retrieved": [f"Ridge\n{RIDGE}".replace("1.8", "7.5")]}, "passage_changed"),
        # The builtin judge only leans to the view that this passage supports the reference.
        ({"retrieved": [RIDGE], "context": None}, "unknown"),
        ({"retrieved": [BASECAMP], "context": None}, "not_retrieved"),
        ({"retrieved": [], "should_decline": True, "reference": None}, "should_decline"),
        ({"retrieved": [], "should_decline": True, "prediction": "わかりません。"}, None),
    ],
)
def test_uploaded_answers_are_diagnosed(gradebot, row, cause):
    Path("a.jsonl").write_text(json.dumps(CASE | row))
    summary = gradebot("evaluate", "a.jsonl", "--json")
    assert (summary["causes"], summary["evaluators"]["qa"]["passed"]) == (({cause: 1}, 0) if cause else ({}, 1))


def test_a_model_judge_is_asked_whether_the_retrieved_text_supports_the_reference(endpoint, gradebot):
    endpoint.script = lambda call: build_verdict_json("CORRECT" if "context" in call.material else "INCORRECT")
    Path("a.jsonl").write_text(json.dumps(CASE | {"context": None, "retrieved": ["Just under four pounds."]}))
    assert gradebot("evaluate", "a.jsonl", "--json")["causes"] == {"wrong_answer": 1}
    assert endpoint.calls[1].material == {
        "question": CASE["question"],
        "context": "Just under four pounds.",
        "answer": "1.8 kg",
    }


def test_hit_rate_and_faithfulness_in_the_library():
    def get_leaning(name, prediction, retrieved):
        arguments = {"input": CASE["question"], "reference": RIDGE, "prediction": prediction, "retrieved": retrieved}
        return load_evaluator(name).evaluate_strings(**arguments).leaning

    assert [get_leaning("retrieval_hit", "", retrieved) for retrieved in ([BASECAMP, RIDGE], [BASECAMP])] == [
        True,
        False,
    ]
    assert [get_leaning("faithfulness", answer, [RIDGE]) for answer in ("1.8 kg", "2 kg", "I don't know.")] == [
        True,
        False,
        True,
    ]


def test_runs_of_different_judges_are_not_comparable(endpoint, gradebot):
    Path("a.csv").write_bytes(as_csv([("Q", "x", "x")]))
    for judge in ("builtin", "model"):
        gradebot("evaluate", "a.csv", "--judge", judge)
    assert gradebot("compare", 1, 2, "--json")["status"] == "not_comparable"
