"""Open every screen of the bot, and record its Slack API calls."""

import json
from collections import Counter
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from aiohttp import web

from bot.sandbox.server import open_sandbox
from bot.sandbox.workspace import DEFAULT_USER, Channel, User
from tests.support.data import as_csv
from tests.support.endpoint import build_verdict_json
from tests.support.rules import save_rule, try_rule
from tests.support.slack import get_button_ids, run_bot
from tests.support.suites import define_target

HEADER = ("question", "reference", "prediction", "topic", "retrieved")


@dataclass
class SlackCallRecorder:
    calls: list[tuple[str, dict]] = field(default_factory=list)
    refusals: Counter = field(default_factory=Counter)

    @web.middleware
    async def record(self, request, handler):
        response = await handler(request)
        if request.path.startswith(("/api/", "/respond/")):
            method = request.path.removeprefix("/api/") if request.path.startswith("/api/") else "response_url"
            self.calls.append((method, await request.json() if request.content_type == "application/json" else {}))
            if method != "response_url" and not (reply := json.loads(response.body))["ok"]:
                self.refusals[method, reply["error"], *reply["response_metadata"]["messages"]] += 1
        return response


@asynccontextmanager
async def open_recording_sandbox():
    recorder = SlackCallRecorder()
    async with open_sandbox(0, [recorder.record]) as sandbox:
        yield sandbox, recorder


async def visit_all_screens(sandbox, endpoint, make_text, locale="en-US"):
    """`make_text(limit)` returns up to `limit` characters, for each field that holds user input."""
    define_target('confirm_above = 25\nallowed_users = ["UYOU", "U0", "U1", "U2", "U3", "U4", "U5", "U6", "U7"]')
    sandbox.workspace.users[DEFAULT_USER] = User(make_text(80), locale)
    sandbox.workspace.channels["COTHER"] = Channel("other")
    reasoning = make_text(1400)

    def judge_answer(call):
        pass_verdict, fail_verdict = ("Y", "N") if "rule" in call.material else ("CORRECT", "INCORRECT")
        return build_verdict_json(
            pass_verdict if call.material.get("answer", "").startswith("ok") else fail_verdict, reasoning
        )

    endpoint.script = judge_answer
    cases = [
        (f"Question {n} {make_text(4000)}", json.dumps([make_text(3500), make_text(200)]), make_text(60))
        for n in range(20)
    ]

    def build_answers(wrong_count):
        rows = [
            (question, reference, f"{'no' if n < wrong_count else 'ok'} {make_text(4000)}", topic, make_text(900))
            for n, (question, reference, topic) in enumerate(cases)
        ]
        return as_csv(rows, HEADER) + b"a,b,c,d,e,f,g\n"

    async with run_bot(sandbox) as slack:

        async def submit_evaluation(wrong_count):
            await slack.type("/evaluate")
            await slack.collect_replies(slack.you.change_form("target", {"target": "docs", "evaluators": ["criteria"]}))
            values = {
                "file": [slack.add_file(build_answers(wrong_count), "faq.csv")],
                "suite": suite,
                "label": make_text(70),
                "target": "",
            }
            return (await slack.submit(**values, evaluators=["qa", "exact_match", "string_distance"]))[0]

        suite = " ".join(make_text(70).split()) or "faq"
        for command in ("/gradebot", "/gradebot runs", "/gradebot schedules", "/gradebot suites", "/grade", "/genqa"):
            await slack.type(command)
        await slack.you.submit_form(
            {
                "documents": [slack.add_file(as_csv([("Tent", "$5"), ("Pack", make_text(40))], ("Name", "Price")))],
                "by_rule": ["yes"],
            }
        )
        await slack.wait_until_idle()
        pairs_summary = next(message for message in slack.bot_messages if "review_pairs" in get_button_ids(message))
        await slack.click((await slack.click(pairs_summary, "review_pairs"))[0], "edit_pair")
        await slack.submit(question=make_text(3000))
        await slack.click(pairs_summary, "save_pairs")
        await slack.submit()
        dataset_csv = as_csv([(f"Q{n} {make_text(300)}", make_text(300)) for n in range(9)], HEADER[:2])
        await slack.click((await slack.upload(dataset_csv))[0], "save_elsewhere")
        await slack.submit(name="other")
        await slack.type("/grade")
        await slack.submit(
            question="q" + make_text(2999), reference="a" + make_text(2999), prediction="b" + make_text(2999)
        )
        await slack.upload(as_csv([("a", "b", "c")], ("x" + make_text(300), "y" + make_text(300), "z")))
        await slack.upload(as_csv([(f"Q{n}", "a", "b") for n in range(30)]))
        await slack.upload(as_csv([("Q", "a", "no", "true")], (*HEADER[:3], "label")), "labelled.csv")

        await submit_evaluation(0)
        await slack.click((await slack.type("/gradebot suites"))[0], "edit_rules")
        await slack.submit(floor="99", must_pass="1 2 3", by="topic", pinned="4")
        report = await submit_evaluation(14)
        thread = [reply for reply in slack.get_thread(report) if "agree" in get_button_ids(reply)]
        for row in thread[:9]:
            await slack.click(row, "actually_correct")
        for person in range(8):
            await slack.click(thread[0], "agree", user=f"U{person}")
            await slack.click(thread[0], "add_reason", user=f"U{person}")
            await sandbox.act_as(f"U{person}").submit_form({"text": "r" + make_text(2999)})
        await slack.click(thread[1], "comment")
        await slack.submit(text="c" + make_text(2999))
        await slack.click(thread[9], "fix_reference")
        await slack.submit(another="f" + make_text(2999))
        await slack.click(thread[3], "trace")
        await slack.click(
            next(reply for reply in slack.get_thread(report) if "more_rows" in get_button_ids(reply)), "more_rows"
        )
        await slack.type("@Gradebot why 1 and 2 and 3?", thread_ts=report["ts"])
        await slack.click((await slack.type("/gradebot judge"))[0], "try_examples")

        await slack.click(thread[2], "rule_from_row")
        (trial,) = await slack.submit(kind="must_contain", name="語" * 40, text="p" + make_text(999), minimum="99")
        await slack.click(trial, "edit_rule")
        await slack.submit(kind="rubric", text="r" + make_text(999))
        conflicting_trial = await try_rule(slack, "語" * 40, "q" + make_text(999))
        for message in (trial, conflicting_trial):
            await slack.click(message, "save_rule")
        await slack.click(conflicting_trial, "discard_rule")
        await save_rule(slack, "other", "s" + make_text(999))
        (rule_list,) = await slack.click(trial, "list_rules")
        await slack.click(rule_list, "edit_saved_rule")
        await slack.click(rule_list, "remove_rule")

        await slack.type("/gradebot schedule")
        await slack.collect_replies(slack.you.change_form("days", {"days": "cron"}))
        schedule = (await slack.submit(mentions=[DEFAULT_USER, "U1"]))[0]
        await slack.click(schedule, "run_schedule")
        # The only judged check is now a rubric, so the next report's spot checks ask about that.
        await slack.type("/evaluate -e rubric exact_match")
        rubric = {"options.rubric": "r " + make_text(2000)}
        await slack.submit(file=[slack.add_file(build_answers(3), "faq.csv")], suite=suite, **rubric)
        assert any("spot_pass" in get_button_ids(message) for message in await slack.click(schedule, "run_schedule"))
        for command in (
            "runs",
            "show 5",
            "show 5 1",
            "compare 4 5",
            "datasets",
            "schedules",
            "delete 5",
            "share run 5 #other",
        ):
            await slack.type(f"/gradebot {command}")
        questions_csv = as_csv([(f"Question {n}? {make_text(300)}", f"item {n}") for n in range(3)], HEADER[:2])
        (table, *_) = await slack.upload(questions_csv, "asked.csv", "@Gradebot exact_match target=app repeat=2")
        assert "table" in [block["type"] for block in table["blocks"]]
        await slack.type("/gradebot show 1", "COTHER")
        await slack.type("@Gradebot hello", "COTHER")
        for person in (DEFAULT_USER, "UOUTSIDER"):
            await slack.collect_replies(sandbox.act_as(person).open_home())
