"""Python checks in runs and suites."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.data import from_csv
from tests.support.messages import get_text, has_message
from tests.support.processes import start_process
from tests.support.slack import wait_until
from tests.support.suites import WRONG_ANSWER, build_answers_csv, define_target, set_wrong_rows, submit_suite_run

CHECKS_SOURCE = """import os
with open("imports.txt", "a") as log:
    print(os.getpid(), file=log)

def is_item(case, answer):
    print('{"reply": {"value": true}}', flush=True)
    os.write(2, b"noise")
    return answer.prediction.startswith("item")
"""
NAMED_CHECK_SETTINGS = '[checks.items]\nkind = "python"\nfunction = "checks.py:is_item"\n'


@pytest.fixture(autouse=True)
def project(isolated):
    Path("checks.py").write_text(CHECKS_SOURCE)
    Path("faq.csv").write_bytes(build_answers_csv(wrong=(1, 2)))


def edit_checks_file(old, new):
    text = Path("checks.py").read_text()
    assert old in text
    Path("checks.py").write_text(text.replace(old, new))


def get_counts(run, name="is_item"):
    return [run["evaluators"][name][key] for key in ("passed", "failed", "ungraded")]


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


def change_directory(monkeypatch):
    """Change to a directory that has a different checks.py, keeping the same database."""
    os.environ["GRADEBOT_DB"] = str(Path("gradebot.db").resolve())
    Path("other").mkdir()
    monkeypatch.chdir("other")
    Path("checks.py").write_text("def is_item(case, answer): return False")


@pytest.mark.parametrize(
    "spec", ["checks.py:is_item", "./checks.py:is_item,timeout=9", "python:function=checks.py:is_item"]
)
def test_a_run_imports_the_file_once_and_leaves_no_worker(spec, gradebot):
    assert get_counts(gradebot("evaluate", "faq.csv", "-e", spec, "--json")) == [28, 2, 0]
    (pid,) = Path("imports.txt").read_text().split()
    assert not is_running(pid)


def test_a_single_grade_calls_the_function_once(gradebot):
    graded = gradebot("grade", "--prediction", "item 1", "-e", "checks.py:is_item", "--json")
    assert (get_counts(graded), len(Path("imports.txt").read_text().split())) == ([1, 0, 0], 1)


def test_files_of_one_name_are_two_checks(gradebot):
    Path("strict").mkdir()
    Path("strict/checks.py").write_text("def is_item(case, answer): return False")
    specs = ["checks.py:is_item", "./checks.py:is_item", "strict/checks.py:is_item"]
    run = gradebot("evaluate", "faq.csv", *(argument for spec in specs for argument in ("-e", spec)), "--json")
    assert {name: tally["passed"] for name, tally in run["evaluators"].items()} == {specs[0]: 28, specs[2]: 0}


@pytest.mark.parametrize(
    ("function", "code"),
    [("gone.py:is_item", "python.no_file"), ("checks.py:is_itme", "python.no_function"), ("checks.py", "python.shape")],
)
def test_a_bad_named_check_fails_when_the_settings_are_loaded(function, code, gradebot):
    Path("gradebot.toml").write_text(NAMED_CHECK_SETTINGS.replace("checks.py:is_item", function))
    output = gradebot("runs", status=2)
    assert "items: " in output
    assert has_message(output, code, function=function)
    assert not Path("imports.txt").exists()


@pytest.mark.slow
def test_an_import_error_stops_the_run_before_anything_is_asked(endpoint, gradebot):
    define_target(NAMED_CHECK_SETTINGS)
    set_wrong_rows((1,), ())
    edit_checks_file("import os", "import os, no_such_module")
    output = gradebot("evaluate", "faq.csv", "--target", "app", "-e", "qa", "-e", "items", status=3)
    assert f"No module named 'no_such_module' ({get_text('python.line', file='checks.py', line=1)})" in output
    assert (endpoint.calls, len(json.loads(Path("nights.json").read_text()))) == ([], 2)
    edit_checks_file(", no_such_module", "")
    assert get_counts(gradebot("resume", 1, "--json"), "items") == [29, 1, 0]


@pytest.mark.slow
def test_an_edit_is_a_change_of_judge_until_the_baseline_is_regraded(gradebot):
    def get_comparison_status():
        return submit_suite_run(gradebot, (), "-e", "checks.py:is_item")["comparison"]["status"]

    assert "is_item: " in (first := gradebot("evaluate", "faq.csv", "--suite", "faq", "-e", "checks.py:is_item"))
    assert "checks.py:is_item: " not in first
    edit_checks_file("import os", "import os  # A comment.")
    assert get_comparison_status() == "unchanged"
    edit_checks_file('("item")', '("item 1")')
    assert get_comparison_status() == "not_comparable"
    assert has_message(gradebot("report", "faq"), "headline.other_judge")
    assert gradebot("report", "faq", "--regrade-baseline", "--json")["comparison"]["status"] == "unchanged"


@pytest.mark.slow
def test_a_checks_identity_is_independent_of_its_path_syntax(gradebot, monkeypatch):
    Path("gradebot.toml").write_text(NAMED_CHECK_SETTINGS)
    submit_suite_run(gradebot, (), "-e", "items")
    os.environ["GRADEBOT_CONFIG"], absolute_path = str(Path("gradebot.toml").resolve()), Path("checks.py").resolve()
    change_directory(monkeypatch)
    for spec in ("items", "../checks.py:is_item,timeout=5", f"{absolute_path}:is_item"):
        assert submit_suite_run(gradebot, (), "-e", spec)["comparison"]["status"] == "unchanged"


@pytest.mark.slow
@pytest.mark.parametrize(("spec", "name"), [("checks.py:is_item", "is_item"), ("items", "items")])
def test_a_run_resumed_elsewhere_after_an_edit_has_one_judge(spec, name, gradebot, monkeypatch):
    Path("gradebot.toml").write_text(NAMED_CHECK_SETTINGS)
    edit_checks_file('answer.prediction.startswith("item")', '{"item": False}[answer.prediction[:4]]')
    assert get_counts(gradebot("evaluate", "faq.csv", "-e", spec, "--json"), name) == [0, 28, 2]
    assert not has_message(gradebot("resume", 1), "python.edited")
    edit_checks_file('{"item": False}', repr({"item": True, WRONG_ANSWER[:4]: False}))
    change_directory(monkeypatch)
    assert has_message(gradebot("resume", 1, "-o", "rows.csv"), "python.edited")
    rows = from_csv(Path("rows.csv").read_bytes())
    assert [row["outcome"] for row in rows] == ["failed"] * 2 + ["passed"] * 28
    assert len({row["prompt_version"] for row in rows}) == 1


@pytest.mark.slow
def test_a_suite_keeps_the_working_directory_of_its_check(gradebot, monkeypatch):
    define_target()
    os.environ["GRADEBOT_CONFIG"] = str(Path("gradebot.toml").resolve())
    submit_suite_run(gradebot, (), "--target", "app", "-e", "checks.py:is_item")
    change_directory(monkeypatch)
    gradebot("suite", "faq", "--floor", "0")
    assert get_counts(gradebot("report", "faq", "--run", "--json")) == [30, 0, 0]
    assert has_message(gradebot("suite", "faq", "-e", "gone.py:is_item", status=2), "python.no_file")
    gradebot("suite", "faq", "-e", "checks.py:is_item")
    assert get_counts(gradebot("report", "faq", "--run", "--json")) == [0, 30, 0]


def test_an_error_does_not_quote_a_secret_in_the_answer(gradebot):
    os.environ["SHOP_KEY"] = "a-long-made-up-key"
    define_target()
    set_wrong_rows((1,), wrong_answer=os.environ["SHOP_KEY"])
    edit_checks_file('answer.prediction.startswith("item")', "int(answer.prediction[2:])")
    gradebot("evaluate", "faq.csv", "--target", "app", "-e", "checks.py:is_item", "-o", "rows.csv")
    exported = Path("rows.csv").read_text("utf-8")
    assert ("em 2" in exported, "made-up" in exported) == (True, False)


@pytest.mark.slow
async def test_what_a_function_prints_stays_out_of_the_json():
    async with start_process("evaluate", "faq.csv", "-e", "checks.py:is_item", "--json") as process:
        stdout, _ = await process.communicate()
    assert get_counts(json.loads(stdout)) == [28, 2, 0]


@pytest.mark.slow
async def test_a_busy_worker_and_its_children_end_with_a_killed_parent():
    Path("checks.py").write_text("""import os, pathlib, re, subprocess
def stalls(case, answer):
    pathlib.Path("pids.part").write_text(f"{os.getpid()} {subprocess.Popen(['sleep', '600']).pid}")
    os.rename("pids.part", "pids.txt")
    re.match("(a+)+$", "a" * 99 + "b")
""")
    async with start_process("evaluate", "faq.csv", "-e", "checks.py:stalls,timeout=600"):
        await wait_until(Path("pids.txt").exists)
        pids = Path("pids.txt").read_text().split()
        assert all(map(is_running, pids))
    await wait_until(lambda: not any(map(is_running, pids)))
