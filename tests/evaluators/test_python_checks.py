"""A Python function as an evaluator, through the library."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from evaluators import load_evaluator
from evaluators.core.cases import Answer, Case, Message, ToolCall
from evaluators.models.config import ModelConfig
from evaluators.scoring.registry import build_evaluator
from tests.support.messages import has_message, raises_error


def write_file(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, "utf-8")


def load_check(code, file="checks.py", **options):
    """Return a function that grades a prediction with the function `check` in `code`."""
    write_file(file, code)
    evaluator = load_evaluator("python", function=f"{file}:check", **options)
    return lambda prediction="": evaluator.evaluate_strings(prediction=prediction)


EVAL_CHECK_SOURCE = "import os, sys, time\ndef check(case, answer):\n    return eval(answer.prediction)\n"
LINE_3 = "checks.py, line 3"


def test_a_bool_or_a_score_is_a_verdict_and_nothing_else_is():
    grade = load_check("import numpy\n" + EVAL_CHECK_SOURCE)
    passing = ["True", "1", "0.5", "(True, 'why')", "[0.9, None]", "numpy.float32(1) > 0", "numpy.float32(0.75)"]
    failing = ["False", "0", "0.49", "(False, 'why')", "numpy.float32(1) < 0"]
    invalid = ["None", "float('nan')", "7", "-0.1", "'True'", "(True, 3)", "(None, 'why')", "[True]", "{'pass': True}"]
    for texts, passed in ((passing, True), (failing, False), (invalid, None)):
        assert {text: grade(text).passed for text in texts} == dict.fromkeys(texts, passed)
    assert has_message(grade("float('nan')")["reasoning"], "python.returned", name="check", detail="nan")
    assert [grade("0.25, '短い'")[key] for key in ("score", "reasoning")] == [0.25, "短い"]


def test_the_threshold_and_negation_apply_to_verdicts_only():
    grade = load_check(EVAL_CHECK_SOURCE, threshold=0.8, negate=True)
    assert [grade(text).passed for text in ("0.8", "0.79", "True", "None", "1/0")] == [False, True, False, None, None]


def test_the_function_reads_every_documented_field():
    fields = """(case.id, case.question, case.references, case.context, case.metadata, case.messages[0].role,
        case.messages[0].tool_calls[0].name, answer.prediction, answer.retrieved, answer.tool_calls[0].arguments,
        answer.seconds)"""
    write_file("checks.py", f"def check(case, answer):\n    return True, repr({fields})")
    calls = (ToolCall("find", {"n": 1}),)
    case = Case("7", "q", ("r",), None, "c", {"tier": "gold"}, messages=(Message("assistant", "", calls),))
    evaluator = build_evaluator("python", {"function": "checks.py:check"}, ModelConfig(), None, str(Path.cwd()))
    grade = evaluator.grade(case, Answer("a", retrieved=("p",), tool_calls=calls, seconds=1.5))
    assert grade.reasoning == repr(
        ("7", "q", ("r",), "c", {"tier": "gold"}, "assistant", "find", "a", ("p",), {"n": 1}, 1.5)
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "problem", "parameters"),
    [
        ("{}['tier']", "raised", {"detail": "KeyError: 'tier'", "place": LINE_3}),
        ("input()", "raised", {"detail": "EOFError: EOF when reading a line"}),
        ("sys.exit(0)", "raised", {"detail": "SystemExit: 0", "place": LINE_3}),
        ("os._exit(0)", "crashed", {"detail": 0, "place": "checks.py"}),
        ("os._exit(4) if os.fork() else time.sleep(600)", "crashed", {"detail": 4}),
        ("os.abort()", "crashed", {"detail": -6, "place": LINE_3}),
        ("time.sleep(600)", "timeout", {"seconds": 2, "place": LINE_3}),
        ("__import__('re').match('(a+)+$', 'a' * 99 + 'b')", "timeout", {"seconds": 2, "place": LINE_3}),
        ("os.kill(os.getpid(), __import__('signal').SIGSTOP)", "timeout", {"seconds": 2}),
    ],
)
def test_a_failure_leaves_only_its_row_ungraded(code, problem, parameters):
    grade = load_check(EVAL_CHECK_SOURCE, "検査/checks.py", timeout=2)
    result = grade(code)
    assert (result.passed, result["score"]) == (None, None)
    assert has_message(result["reasoning"], f"python.{problem}", **parameters)
    assert grade("True").passed


@pytest.mark.slow
def test_coroutines_share_a_loop_and_a_timeout_reports_its_line():
    code = """import asyncio
loops = []
async def check(case, answer):
    loops.append(asyncio.get_running_loop())
    await asyncio.sleep(float(answer.prediction))
    return len(set(loops)) == 1, str(len(loops))
"""
    grade = load_check(code, timeout=2)
    assert grade("0").passed
    assert has_message(grade("600")["reasoning"], "python.timeout", seconds=2, place="checks.py, line 5")
    assert "ValueError" in grade("soon")["reasoning"]
    assert ((last := grade("0")).passed, last["reasoning"]) == (True, "4")


@pytest.mark.parametrize("has_init", [True, False])
@pytest.mark.parametrize("file", ["checks.py", "tests/checks.py", "bot/checks.py"])
def test_user_packages_shadow_gradebots(file, has_init):
    for package in ("bot", "storage", "evaluators"):
        write_file(f"{package}/settings.py", f"OWNER = 'my {package}'")
        if has_init:
            write_file(f"{package}/__init__.py", "")
    write_file(Path(file).with_name("sibling.py"), "OWNER = 'my sibling'")
    code = """import bot.settings as a, storage.settings as b, evaluators.settings as c, sibling
def check(case, answer):
    return True, ", ".join(module.OWNER for module in (a, b, c, sibling))
"""
    assert load_check(code, file)()["reasoning"] == "my bot, my storage, my evaluators, my sibling"


def test_a_file_in_a_package_imports_relatively():
    write_file("src/app/__init__.py", "")
    write_file("src/app/limits.py", "MAX_LENGTH = 3")
    code = "from .limits import MAX_LENGTH\ncheck = lambda case, answer: len(answer.prediction) <= MAX_LENGTH"
    grade = load_check(code, "src/app/checks.py")
    assert [grade(text).passed for text in ("abc", "abcd")] == [True, False]


def test_tokens_are_not_inherited_and_keys_are_redacted():
    os.environ.update(SLACK_BOT_TOKEN="xoxb-1", GRADEBOT_API_TOKEN="ci-1", SHOP_KEY="a-long-made-up-key")
    grade = load_check(EVAL_CHECK_SOURCE)
    assert grade("not {'SLACK_BOT_TOKEN', 'GRADEBOT_API_TOKEN'} & set(os.environ)").passed
    for code in ("True, os.environ['SHOP_KEY']", "os.environ['SHOP_KEY']", "int(os.environ['SHOP_KEY'])"):
        assert "${SHOP_KEY}" in grade(code)["reasoning"]
    assert "a-long" not in grade("True, 'x' * 1990 + os.environ['SHOP_KEY']")["reasoning"]


ORIGINAL_SOURCE = """MAX_LENGTH = 3
def size(text): return len(text)
def check(case, answer): return size(answer.prediction) < MAX_LENGTH
def other(case, answer): return True
"""


@pytest.mark.parametrize(
    ("old", "new", "changes_version"),
    [
        ("< MAX_LENGTH", "<= MAX_LENGTH", True),
        ("= 3", "= 4", True),
        ("len(text)", "len(text.split())", True),
        ("return True", "return False", False),
        ("MAX_LENGTH = 3", "# Short.\n\nMAX_LENGTH = (3)", False),
    ],
)
def test_only_edits_to_reachable_code_change_the_version(old, new, changes_version):
    before, after = (
        load_check(ORIGINAL_SOURCE)(),
        load_check(ORIGINAL_SOURCE.replace(old, new), "elsewhere/checks.py")(),
    )
    assert before["judge"] == after["judge"] == "checks.py:check"
    assert (before["prompt_version"] != after["prompt_version"]) == changes_version


def test_a_restarted_worker_runs_the_original_source():
    grade = load_check(EVAL_CHECK_SOURCE)
    assert grade("os._exit(1)").passed is None
    write_file("checks.py", "def check(case, answer): return False")
    assert grade("True").passed


@pytest.mark.parametrize(
    ("code", "options", "message_code", "parameters"),
    [
        ("def check(:", {}, "python.syntax", {}),
        ("return 1", {}, "python.syntax", {}),
        ("def chek(case, answer): ...", {}, "python.no_function", {"name": "check"}),
        ("from rules import check", {}, "python.no_function", {"name": "check"}),
        ("def check(answer): ...", {}, "python.signature", {}),
        ("check = 3", {}, "python.signature", {}),
        (
            "\nimport no_such_module\ncheck = 3",
            {},
            "python.raised",
            {"detail": "No module named 'no_such_module'", "place": "checks.py, line 2"},
        ),
        (EVAL_CHECK_SOURCE, {"threshold": 7}, "python.threshold", {}),
        (EVAL_CHECK_SOURCE, {"timeout": 0}, "python.timeout_range", {}),
        (EVAL_CHECK_SOURCE, {"code_directory": "/"}, "load.option", {"key": "code_directory"}),
        (EVAL_CHECK_SOURCE, {"code_directory": "/"}, "load.option", {"key": "code_directory"}),
    ],
)
def test_an_invalid_check_raises_an_error_with_the_cause(code, options, message_code, parameters):
    with raises_error(message_code, **parameters):
        load_check(code, **options)()


@pytest.mark.slow
def test_a_script_that_loads_itself_gets_a_main_guard_error():
    call = "load_evaluator('python', function='script.py:check').evaluate_strings(prediction='True')"
    write_file("script.py", f"{EVAL_CHECK_SOURCE}from evaluators import load_evaluator\n{call}")
    process = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert (process.returncode, "__main__" in process.stderr.splitlines()[-1]) == (1, True)


def test_a_python_check_requires_a_code_directory():
    write_file("checks.py", EVAL_CHECK_SOURCE)
    with raises_error("python.operator_only"):
        build_evaluator("python", {"function": "checks.py:check"}, ModelConfig(), None)
