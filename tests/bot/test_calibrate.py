from pathlib import Path

import pytest

from tests.support.data import as_csv
from tests.support.endpoint import build_verdict_json
from tests.support.messages import Prefix, format_pass_rate, format_row_title, get_text, has_message
from tests.support.slack import get_visible_text

HEADER = ("question", "reference", "prediction", "label")
ROWS = [
    ("Capital of Japan?", "Tokyo", "Tokyo", "true"),
    ("Capital of France?", "Paris", "Paris", "正解"),
    ("Capital of Peru?", "Lima", "Lima", "yes"),
    ("Capital of Italy?", "Rome", "Rome", "no"),
    ("Capital of Spain?", "Madrid", "Seville", "0"),
    ("Capital of Egypt?", "Cairo", "Al-Qahirah", "1"),
    ("Capital of Chile?", "Santiago", "Santiago", ""),
]


def test_any_judge_is_measured_on_labelled_answers(endpoint, gradebot):
    Path("labelled.csv").write_bytes(as_csv(ROWS, HEADER))
    calibration = gradebot("calibrate", "labelled.csv", "--json")
    agreement = calibration["agreement"]
    assert (agreement["rows"], agreement["wrong_passes"], agreement["wrong_failures"]) == (6, 1, 1)
    assert (agreement["accuracy"]["value"], agreement["kappa"]) == pytest.approx((4 / 6, 0.25))
    assert (calibration["disagreements"], calibration["usage"]["calls"]) == ([4, 6], 7)
    output = gradebot("calibrate", "labelled.csv", "--judge", "builtin")
    assert has_message(output, "agreement.labels", value="66.7%", rows=6, kappa="0.25")
    assert has_message(output, "summary.speed")
    assert has_message(output, "row.number", row=4)
    assert has_message(output, "row.label.false")
    assert not has_message(output, "row.number", row=5)


def test_labels_are_required_and_a_context_can_replace_the_reference(gradebot):
    Path("plain.csv").write_bytes(as_csv([row[:3] for row in ROWS]))
    assert has_message(gradebot("calibrate", "plain.csv", status=2), "cli.name_the_column", role="label")
    Path("unread.csv").write_bytes(as_csv([(*row[:3], "maybe") for row in ROWS], HEADER))
    assert has_message(gradebot("calibrate", "unread.csv", status=2), "file.no_verdicts")
    Path("passages.csv").write_bytes(as_csv(ROWS, ("question", "context", "prediction", "label")))
    assert list(gradebot("calibrate", "passages.csv", "--json")["evaluators"]) == ["context_qa"]


async def test_a_slack_upload_with_labels_reports_agreement(slack):
    summary, *thread = await slack.upload(as_csv(ROWS, HEADER))
    assert has_message(
        get_visible_text(summary), "agreement.mistakes", wrong_passes=1, wrong=2, wrong_failures=1, right=4
    )
    assert [reply["text"] for reply in thread[:-1]] == [
        f"✅ {format_row_title(4, 'CORRECT')}",
        f"❌ {format_row_title(6, 'INCORRECT')}",
    ]


AMBIGUOUS_ROW = (
    "Why did the launch slip?",
    "A supplier delivered the valves late",
    "The valves from the vendor were delayed",
)


async def test_a_cascade_reports_the_deciding_judge_and_the_saved_calls(endpoint, slack):
    endpoint.script = lambda call: build_verdict_json("INCORRECT")
    rows = [("Capital of Japan?", "Tokyo", "Tokyo"), ("How long?", "5 days", "10 days"), AMBIGUOUS_ROW]
    summary, builtin_reply, model_reply, _ = await slack.upload(as_csv(rows), text="@Gradebot judge=cascade")
    assert [call.material["question"] for call in endpoint.calls] == [AMBIGUOUS_ROW[0]]
    assert has_message(get_visible_text(summary), "summary.saved", count=2)
    assert has_message(get_visible_text(builtin_reply), "row.decided_by", judge="builtin")
    assert has_message(get_visible_text(model_reply), "row.decided_by", judge=Prefix("gpt"))


async def test_undecided_rows_are_counted_and_come_first(slack):
    summary, first_reply, *_ = await slack.upload(
        as_csv([("How long?", "5 days", "10 days"), ("Is it cheap?", "Quite affordable", "It costs little")])
    )
    assert f"{format_pass_rate('0%', '50.0%')}, {get_text('summary.doubt_undecided', count=1)}" in get_visible_text(
        summary
    )
    assert all(text in get_visible_text(first_reply) for text in (f"❔ {get_text('row.number', row=2)}", "UNDECIDED"))
