"""Questions in a report's thread."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from bot.assistant.questions import parse_question
from bot.sandbox.workspace import DEFAULT_USER, User
from tests.support.data import EXAMPLES, as_csv
from tests.support.messages import format_row_title, get_text, has_message
from tests.support.slack import get_visible_text
from tests.support.suites import WRONG_ANSWER, build_answers_csv, set_wrong_rows, submit_suite_runs

CAPITALS = as_csv(
    [
        ("What is the capital of Perú?", "Lima", "Cusco"),
        ("What is the capital of Chile?", "Santiago", "Valparaiso"),
        ("What is the capital of Japan?", "Tokyo", "Tokyo"),
        ("Which currency does Japan use?", "Yen", "Dollars <!channel>"),
        ("Where is my superuser key?", "In Settings", "In Settings"),
        ("Does the iPhone 2 float?", "No", "Yes"),
        ("りんごは何色ですか？", "赤", "青"),
    ]
)


async def open_report_thread(slack, data, text="@Gradebot", name="faq.csv"):
    """Upload a file, and return a function that asks a question in its report's thread."""
    report = (await slack.upload(data, name, text))[0]

    async def ask(question):
        (reply,) = await slack.type(f"@Gradebot {question}", thread_ts=report["ts"])
        return get_visible_text(reply)

    ask.report = report
    return ask


def parse_listed_rows(reply):
    return [int(line.split()[2].rstrip(",")) for line in reply.splitlines() if line.startswith("• Row")]


def load_thread_messages(slack):
    return slack.bot.services.store.read_inline(lambda db: [text for (text,) in db.execute("select text from remarks")])


@pytest.mark.slow
async def test_a_question_about_the_run_is_not_answered_about_the_last_row(slack, gradebot):
    await submit_suite_runs(gradebot, [30], [30])
    ask = await open_report_thread(slack, build_answers_csv([*range(1, 13), 30]), "@Gradebot suite=faq")
    for question in (
        "why did the score drop?",
        "why did it drop to 20?",
        "why is the pass rate so low after the deploy?",
        "what happened?",
        "when did the score drop?",
        "did PR #9 cause this?",
        "スコアが下がったのはなぜ？",
        "分数为什么下降了",
    ):
        await ask("why is 4 wrong?")
        reply = await ask(question)
        assert has_message(reply, "headline.regressed")
        assert has_message(reply, "discussion.down_since", run=3)
        assert has_message(reply, "discussion.rows.broke", count=12)
        assert format_row_title(4, "") not in reply and format_row_title(9, "") not in reply
    for question in ("which rows broke?", "どの行が悪化しましたか", "哪些行变差了？"):
        reply = await ask(question)
        assert parse_listed_rows(reply) == [*range(1, 11)]
        assert has_message(reply, "discussion.more", count=2)
    assert has_message(await ask("which rows didn't pass?"), "discussion.rows.failed", count=13)
    assert await ask("which rows were fixed?") == get_text("discussion.none.fixed")
    for question in ("What happened to row 4?", "４行目に何があった？", "第4行怎么了"):
        reply = await ask(question)
        assert format_row_title(4, "INCORRECT") in reply and has_message(
            reply, "discussion.began_failing", row=4, run=3
        )


async def test_a_run_without_a_baseline_is_reported_as_not_compared_and_counts_every_check(slack):
    ask = await open_report_thread(
        slack, as_csv([("Capital?", "Lima", "It is Lima.")]), "@Gradebot -e qa -e exact_match"
    )
    for question in ("why did the score drop?", "which rows broke?"):
        reply = await ask(question)
        assert has_message(reply, "discussion.not_compared")
        assert parse_listed_rows(reply) == [1]
    assert not has_message(await ask("what do the failures have in common?"), "discussion.none.failed")


async def test_a_row_with_no_answer_is_not_given_an_earlier_verdict(target, slack):
    set_wrong_rows((), (), [3], wrong_answer=None)
    for _ in range(3):
        ask = await open_report_thread(slack, build_answers_csv(), "@Gradebot suite=faq target=app")
    assert parse_listed_rows(await ask("which rows are ungraded?")) == [3]
    assert parse_listed_rows(await ask("which rows didn't pass?")) == [3]
    reply = await ask("what happened to row 3?")
    assert "UNGRADED" in reply and not has_message(reply, "discussion.always_passing")


async def test_a_row_is_found_by_its_words_and_named(slack):
    ask = await open_report_thread(slack, CAPITALS)
    for question, row in {
        "why is the Peru one wrong?": 1,
        "why did Ｓａｎｔｉａｇｏ fail in this run?": 2,
        "what's wrong with the answer about dollars?": 4,
        "why is the Japan one wrong?": 4,
        "Japan's capital?": 3,
        "why is the iPhone 2 one wrong?": 6,
        'why is "which currency" wrong?': 4,
        "りんごの質問はなぜ不合格？": 7,
    }.items():
        await ask("why 5?")
        interpretation, verdict, *_ = (await ask(question)).splitlines()
        codes = ("discussion.taken.words", "discussion.taken.only_failure")
        assert any(has_message(interpretation, code, rows=row) for code in codes), question
        assert verdict.startswith(format_row_title(row, "")), question
    assert "<!channel>" not in "".join(message["text"] for message in slack.bot_messages)


@pytest.mark.parametrize(
    ("name", "locale", "question", "interpretation", "ambiguous_question"),
    [
        ("faq-ja.csv", "ja-JP", "海外発送のやつ、どうして間違っているの？", "行 5「海外へ", "テントの件はなぜ？"),
        ("faq-zh.jsonl", "zh-CN", "为什么退款那道题错了？", "第 2 行（“退款", "帐篷那条是怎么回事"),
    ],
)
async def test_rows_are_found_by_japanese_and_chinese_words(
    slack, name, locale, question, interpretation, ambiguous_question
):
    slack.workspace.users[DEFAULT_USER] = User("You", locale)
    ask = await open_report_thread(slack, (EXAMPLES / name).read_bytes(), name=name)
    assert interpretation in await ask(question)
    assert (await ask(ambiguous_question)).count("•") == 2


async def test_an_ambiguous_question_lists_candidates_and_regrades_nothing(slack, gradebot):
    ask = await open_report_thread(slack, CAPITALS)
    assert sorted(parse_listed_rows(await ask("why is this one wrong?"))) == [1, 2, 4, 6, 7]
    for question, candidates in {
        "why is the capital one wrong?": [1, 2, 3],
        "why is the Bolivia capital wrong?": [1, 2, 3],
        "why are Peru and Chile wrong?": [1, 2],
        "why did sprint #4 fail?": [4],
        "regrade the capital one": [1, 2, 3],
    }.items():
        await ask("why 5?")
        reply = await ask(question)
        assert parse_listed_rows(reply) == candidates, question
        assert has_message(reply, "discussion.ask_again"), question
    assert (await ask("2")).startswith(format_row_title(2, "INCORRECT"))
    assert (await ask("why is the Bolivia one wrong?")).startswith(get_text("discussion.no_match", words="“bolivia”"))
    await ask("why 5?")
    assert has_message(await ask("regrade everything"), "discussion.one_row")
    assert len(await asyncio.to_thread(gradebot, "runs", "--json")) == 1
    assert has_message(await ask("regrade the Peru one"), "discussion.regraded", row=1)


async def test_a_follow_up_refers_to_the_last_row_only_while_a_row_is_discussed(slack):
    ask = await open_report_thread(slack, CAPITALS)
    await ask("why is the Chile one wrong?")
    assert has_message(
        await ask("when did it start failing?"),
        "discussion.taken.earlier",
        rows="2",
        text="What is the capital of Chile?",
        count=1,
    )
    await slack.type("row 4 was changed in PR #1", thread_ts=ask.report["ts"])
    assert format_row_title(4, "UNDECIDED") in await ask("why is it wrong?")
    await ask("which rows failed?")
    assert has_message(await ask("why is it wrong?"), "discussion.unclear.unnamed")
    assert has_message(await ask("why are 1, 2, 3 and 4 wrong?"), "discussion.taken.first_numbers", rows="1, 2, 3")


def test_only_the_start_of_a_long_paste_is_read():
    assert parse_question(f"why is row 3 wrong? {'grade ' * 6500} row 9").rows == [3]


@pytest.mark.parametrize(
    ("question", "rows"),
    [
        ("why are rows 1-4 wrong?", [1, 2, 3, 4]),
        ("explain rows 2 to 4", [2, 3, 4]),
        ("2行目から4行目はなぜ？", [2, 3, 4]),
        ("第2到4行为什么错了", [2, 3, 4]),
        ("第五行为什么错了", [5]),
        ("十二行目はなぜ不合格？", [12]),
        ("哪一行错了", []),
        ("why did it go from 90 to 80?", []),
    ],
)
def test_rows_are_read_from_a_range_and_from_kanji(question, rows):
    assert parse_question(question).rows == rows


async def test_a_negation_turns_failed_rows_into_passed_ones(slack):
    ask = await open_report_thread(slack, CAPITALS)
    for question in ("which rows did not fail?", "which aren't wrong?", "失敗していない行は？", "哪些行没有失败"):
        assert parse_listed_rows(await ask(question)) == [3, 5], question
    for question in ("which rows didn't pass?", "合格しなかった行は？", "哪些行没有通过"):
        assert sorted(parse_listed_rows(await ask(question))) == [1, 2, 4, 6, 7], question
    reply = await ask("2行目と3行目は？")
    assert format_row_title(2, "INCORRECT") in reply and format_row_title(3, "CORRECT") in reply


async def test_undecided_rows_are_listed_alone_and_after_the_failed_rows(slack):
    ask = await open_report_thread(slack, CAPITALS)
    for question in ("which are undecided?", "which rows is the judge unsure of?", "判定保留の行は？", "哪些行待定？"):
        assert parse_listed_rows(await ask(question)) == [4, 7], question
    reply = await ask("which rows failed?")
    assert parse_listed_rows(reply) == [1, 2, 6, 4, 7]
    assert has_message(reply, "discussion.rows.failed", count=3) and has_message(
        reply, "discussion.rows.undecided", count=2
    )
    assert format_row_title(4, "UNDECIDED") in await ask("why is the Japan one undecided?")


async def test_undecided_rows_are_counted_when_no_row_failed(slack):
    ask = await open_report_thread(slack, build_answers_csv([1, 2, 3], wrong_answer="something else"))
    for question in ("what do the failures have in common?", "why is the score so low?"):
        reply = await ask(question)
        assert has_message(
            reply, "discussion.with_undecided.gather", failed=3, failures=3, column="topic", value="returns"
        ), question
        assert has_message(reply, "discussion.with_undecided.same_answer", count=3), question
    assert parse_listed_rows(reply) == [1, 2, 3]


async def test_a_rows_history_distinguishes_undecided_from_failed(slack):
    async def ask_history(wrong_rows, answer):
        ask = await open_report_thread(slack, build_answers_csv(wrong_rows, wrong_answer=answer), "@Gradebot suite=faq")
        return await ask("when did 1 start failing?")

    await ask_history([1], "something else")
    assert has_message(await ask_history([1], "something else"), "discussion.always_undecided", row=1, count=2)
    reply = await ask_history([1], WRONG_ANSWER)
    assert has_message(reply, "discussion.began_failing", row=1, run=3) and reply.endswith("❔❔❌")
    await ask_history([], WRONG_ANSWER)
    reply = await ask_history([1], "something else")
    assert has_message(reply, "discussion.began_undecided", row=1, run=5) and reply.endswith("❔❔❌✅❔")


async def test_a_history_question_about_a_retired_row_is_answered_with_its_verdict(slack):
    await open_report_thread(slack, build_answers_csv([]), "@Gradebot suite=faq")
    ask = await open_report_thread(slack, build_answers_csv([1]), "@Gradebot suite=faq")
    await slack.click(slack.get_row_message(ask.report, 1), "fix_reference")
    await slack.submit(retire=["yes"])
    reply = await ask("when did 1 start failing?")
    assert WRONG_ANSWER in reply and reply == await ask("why 1?")


async def test_a_model_is_given_the_same_rows_and_its_own_earlier_replies(endpoint, slack):
    ask = await open_report_thread(slack, CAPITALS)
    endpoint.script = lambda call: "Because."

    def get_prompt_rows(key):
        return sorted(row["row"] for row in endpoint.calls[-1].material[key])

    assert (await ask("why is the Peru one wrong?")).startswith(
        get_text("discussion.taken.words", rows="1", text="What is the capital of Perú?", words="“peru”")
    )
    assert get_prompt_rows("rows") == [1]
    assert has_message(await ask("is it too strict?"), "discussion.taken.earlier", count=1)
    assert endpoint.calls[-1].material["thread"][1]["who"] == "Gradebot"
    assert (await ask("why did the score drop?"), get_prompt_rows("rows")) == ("Because.", [])
    await ask("why is the capital one wrong?")
    assert (get_prompt_rows("rows"), get_prompt_rows("candidate_rows")) == ([], [1, 2, 3])


async def test_the_bots_replies_are_deleted_with_the_run_even_while_one_is_being_written(endpoint, slack):
    ask = await open_report_thread(slack, CAPITALS)
    endpoint.script = lambda call: "Cusco is no capital."
    assert await ask("why 1?") in load_thread_messages(slack)

    def delete_the_run(call):
        with closing(sqlite3.connect(slack.bot.services.settings.database)) as db, db:
            db.execute("pragma foreign_keys = on")
            db.execute("delete from runs")
        return "Too late."

    endpoint.script = delete_the_run
    assert (await ask("why 2?"), load_thread_messages(slack)) == ("Too late.", [])
