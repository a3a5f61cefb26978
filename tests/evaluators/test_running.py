"""The run loop and the registry, with no database."""

import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from evaluators.core.cases import Answer, Case, Message, Row, ToolCall, Turn
from evaluators.core.evaluator import Evaluator
from evaluators.errors import SinkError
from evaluators.models.config import ModelConfig
from evaluators.models.endpoint import Endpoint
from evaluators.models.session import Models
from evaluators.running.loop import run_evaluation_loop
from evaluators.running.state import RunState
from evaluators.scoring.checks import load_checks, parse_checks
from evaluators.scoring.registry import get_all_kinds, register
from evaluators.targets.base import Target, TargetError
from tests.support.data import ROOT


class ListSink:
    def __init__(self, *cases):
        self.rows = {number: Row(number, case, Answer()) for number, case in enumerate(cases, 1)}
        self.grades = {}
        self.endpoints = []

    async def iter_unanswered(self):
        yield [[row] for row in self.rows.values() if row.answer == Answer()]

    async def iter_ungraded(self, checks):
        yield [row for row in self.rows.values() if any((check, row.number) not in self.grades for check in checks)]

    async def save_answer(self, row, trace):
        self.rows[row.number] = row

    async def save_grades(self, *batches):
        for batch in batches:
            self.grades |= {(batch.check, row): grade for row, grade in zip(batch.rows, batch.grades, strict=True)}

    async def has_answers(self):
        return any(row.answer.prediction for row in self.rows.values())

    async def has_verdicts(self, check):
        return any(name == check and grade.passed is not None for (name, _), grade in self.grades.items())

    def open_model_session(self, config):
        self.endpoints.append(Endpoint(config))
        return Models(self.endpoints[-1], config)

    def get_outcomes(self, check):
        return [self.grades[check, row].outcome for row in self.rows]


class EchoTarget(Target):
    async def ask(self, case, session=""):
        if case.question == "down":
            raise TargetError("It timed out.")
        return Answer(case.question)


def load_evaluators(*specs):
    return load_checks(parse_checks(specs), ModelConfig.from_environment(), None)


async def test_the_loop_gives_each_of_the_four_outcomes():
    sink = ListSink(
        Case("1", "a", ("a",)),
        Case("2", "b", ("c",)),
        Case("3", "down", ("d",)),
        Case("4", "e"),
        Case("5", "f", should_decline=True),
    )
    await run_evaluation_loop(sink, state := RunState(), load_evaluators("exact_match"), ("echo", EchoTarget()))
    assert sink.get_outcomes("exact_match") == ["passed", "failed", "ungraded", "ungraded", "not_applicable"]
    assert (state.answered, state.graded, state.cause) == (5, 5, None)
    assert all(row.answer.seconds is not None for row in sink.rows.values())


async def test_a_second_call_skips_completed_rows(endpoint):
    sink = ListSink(Case("1", "a", ("b",)), Case("2", "c", ("d",)))
    for _ in range(2):
        await run_evaluation_loop(sink, state := RunState(), load_evaluators("qa"), ("echo", EchoTarget()))
    for client in sink.endpoints:
        await client.close()
    assert (len(endpoint.calls), len(sink.grades), state.answered, state.graded) == (2, 2, 0, 0)


async def test_a_sink_error_propagates():
    class FailingSink(ListSink):
        async def save_grades(self, *batches):
            if batches:
                raise SinkError("The disk is full.")

    with pytest.raises(SinkError):
        await run_evaluation_loop(
            FailingSink(Case("1", "a", ("a",))), RunState(), load_evaluators("exact_match"), ("echo", EchoTarget())
        )


def test_a_new_field_changes_the_fingerprint_only_of_a_case_that_has_it():
    base_case = Case("1", "Q", ("R",), context="C")
    variants = [
        base_case._replace(messages=(Message("user", "Hello"),)),
        base_case._replace(turn=Turn("a", 2, "what came before")),
        base_case._replace(expected_tools=(ToolCall("refund", {"order": 1}),)),
    ]
    # The first release gave this case this fingerprint.
    assert base_case.fingerprint == "e426641b30068a14"
    assert base_case._replace(turn=Turn("a"), expected_tools=()).fingerprint == base_case.fingerprint
    assert len({case.fingerprint for case in (base_case, *variants)}) == 4


@pytest.mark.slow
def test_one_new_file_and_its_summary_add_an_evaluator():
    for package in ("bot", "evaluators", "storage"):
        shutil.copytree(ROOT / package, package)
    example = (ROOT / "CONTRIBUTING.md").read_text("utf-8").partition("```python\n")[2].partition("```")[0]
    Path("evaluators/scoring/brevity.py").write_text(example, "utf-8")
    Path("evaluators/messages/brevity.en.toml").write_text('evaluator.brevity = "Is the answer short?"', "utf-8")

    def run_grade_command(*arguments):
        command = [sys.executable, "-m", "bot", "grade", *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    assert "Is the answer short?" in run_grade_command("--help")
    assert "brevity: FAILED" in run_grade_command("--prediction", "Tokyo", "-e", "brevity:max_length=4")


@pytest.mark.parametrize(("docstring", "expected"), [("Counts words.\n\nDetails.", "Counts words."), (None, "")])
def test_an_evaluator_with_no_catalogue_entry_is_summarised_by_its_docstring(
    gradebot, monkeypatch, docstring, expected
):
    monkeypatch.setattr("evaluators.scoring.registry._registered", get_all_kinds())

    @register("word_count")
    @dataclass(frozen=True)
    class WordCount(Evaluator):
        __doc__ = docstring

    assert f"word_count {expected}".split() in [line.split() for line in gradebot("grade", "--help").splitlines()]
