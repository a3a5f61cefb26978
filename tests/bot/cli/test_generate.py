import asyncio
import csv
import io
import json
import os
from pathlib import Path

import pytest
from click.testing import CliRunner

from bot.cli.main import main
from tests.support.catalogue import build_product_catalogue
from tests.support.data import EXAMPLES, as_csv, get_shared_data_path, read_jsonl
from tests.support.endpoint import build_error_response, wait_forever
from tests.support.messages import get_text, has_message
from tests.support.processes import start_process
from tests.support.slack import wait_until
from tests.support.writer import generate_writer_reply, get_schema_name, write_guide

PRODUCTS = EXAMPLES / "products.md"


@pytest.mark.slow
def test_a_chinese_catalogue_without_a_key(gradebot):
    source = get_shared_data_path("documents/product_data.csv")
    header, *products = csv.reader(io.StringIO(source.read_text("utf-8")))
    generation = gradebot("generate", source, "--count", 100, "--kind", "direct", "-o", "pairs.jsonl", "--json")
    pairs = read_jsonl(Path("pairs.jsonl"))
    assert (generation["method"], len(pairs)) == ("extracted", 100)
    rows = [int(pair["source"].split()[-1]) for pair in pairs]
    for pair, row in zip(pairs, rows, strict=True):
        assert products[row - 1][0] in pair["question"]
        assert pair["reference"] in products[row - 1][1]

    tallies = gradebot("evaluate", "pairs.jsonl", "--target", "docs", "-e", "qa", "-e", "retrieval_hit", "--json")[
        "evaluators"
    ]
    assert (tallies["retrieval_hit"]["passed"], tallies["qa"]["passed"]) == (100, 100)

    Path("fewer.csv").write_bytes(as_csv(products[5:], header))
    summary = gradebot(
        "evaluate", "product_data", "--target", "docs", "--documents", "fewer.csv", "-o", "out.jsonl", "--json"
    )
    failed = [
        row
        for row, line in zip(rows, read_jsonl(Path("out.jsonl")), strict=True)
        if "failed" in (line["outcome"], line["leaning"])
    ]
    assert summary["causes"] == {"not_retrieved": len(failed)}
    assert set(failed) == {1, 2, 3, 4, 5}
    assert (
        gradebot("compare", 1, 2, "--json").items() >= {"status": "regressed", "broke": len(failed), "fixed": 0}.items()
    )
    reverse = gradebot("compare", 2, 1, "--json")
    assert (reverse["broke"], reverse["fixed"]) == (0, len(failed))
    assert has_message(gradebot("compare", 1, 1), "compare.unchanged")


@pytest.mark.slow
def test_a_large_english_catalogue_is_searched_whole(gradebot):
    Path("shop.csv").write_bytes(build_product_catalogue(1000))
    gradebot("generate", "shop.csv", "--count", 200, "--kind", "direct")
    summary = gradebot("evaluate", "shop", "--target", "docs", "--json")
    assert summary["evaluators"]["qa"]["mean"] >= 0.85
    assert int(summary["notes"][0].split()[-2].replace(",", "")) > 2000


def test_prose_and_translation_need_a_model(gradebot):
    assert has_message(gradebot("generate", write_guide(3), status=2), "generate.needs_model")
    assert has_message(gradebot("generate", PRODUCTS, "--language", "Japanese", status=2), "generate.translation")
    assert has_message(gradebot("generate", PRODUCTS, "--language", "en", "--count", 20), "generate.counts", count=20)


def test_merging_keeps_the_cases_that_a_dataset_has(gradebot):
    Path("mine.csv").write_text("question,reference\nWhat is the price of Ridge tent?,My price\nWho are we?,A shop\n")
    gradebot("datasets", "add", "mine.csv")
    generation = gradebot("generate", PRODUCTS, "--save-as", "mine", "--json")
    assert (generation["kept"], generation["added"], generation["version"]) == (24, 23, 2)
    gradebot("datasets", "export", "mine", "all.jsonl")
    assert [case["reference"] for case in read_jsonl(Path("all.jsonl"))[:2]] == ["My price", "A shop"]


def test_a_models_flawed_pairs_are_dropped_with_their_reasons_and_replaced(endpoint, gradebot):
    flaws = [
        {"question": "What is this product's code?"},
        {"quote": "Made up."},
        {"answer": "77"},
        {"question": "この門の暗証番号は何ですか？"},
        {"answer": "the blue key"},
        {"question": "What colour is the gate by the river?"},
    ]

    def script(call):
        reply = generate_writer_reply(call)
        return json.dumps(json.loads(reply) | flaws.pop()) if flaws and get_schema_name(call) == "pair" else reply

    endpoint.script = script
    os.environ["GRADEBOT_WRITER_MODEL"] = "the-writer"
    generation = gradebot("generate", write_guide(40), "--count", 8, "--kind", "direct", "-o", "pairs.jsonl", "--json")
    reasons = {pair["reason"]: pair["evidence"] for pair in generation["dropped_pairs"]}
    assert (generation["made"], generation["kept"], reasons["not_in_quote"]) == (14, 8, "“77”")
    assert reasons.keys() == {
        "not_standalone",
        "unsupported",
        "not_in_quote",
        "wrong_language",
        "disagrees",
        "not_answerable",
    }
    assert {call.body["model"] for call in endpoint.calls} == {"the-writer"}
    assert all(
        call.material.keys() == {"passages", "question"}
        for call in endpoint.calls
        if get_schema_name(call) == "reading"
    )
    assert max(int(pair["reference"]) for pair in read_jsonl(Path("pairs.jsonl"))) > 535


def test_pairs_in_another_language_than_was_asked_for_are_dropped(endpoint, gradebot):
    endpoint.script = generate_writer_reply
    output = gradebot("generate", write_guide(9), "--count", 1, "--language", "ja")
    assert "in Japanese" in endpoint.calls[0].body["messages"][0]["content"]
    assert has_message(output, "generate.counts", kept=0)
    assert has_message(output, "flaw.wrong_language")
    assert has_message(output, "generate.out_of_tries", tries=5)


def test_a_mix_of_kinds_survives_a_file_and_is_reported_by_kind(endpoint, gradebot):
    endpoint.script = generate_writer_reply
    generation = gradebot("generate", write_guide(40), "--count", 20, "-o", "pairs.csv", "--json")
    shares = {"direct": 4, "reworded": 6, "two_passages": 3, "unanswerable": 3, "false_premise": 2, "conversation": 2}
    assert (generation["kinds"], generation["added"]) == (shares, 22)
    assert has_message(gradebot("datasets", "add", "pairs.csv", "--save-as", "guide", "--append"), "saving.unchanged")

    del os.environ["OPENAI_BASE_URL"], os.environ["OPENAI_API_KEY"]
    Path("gradebot.toml").write_text('[targets.one]\nkind = "docs"\ndocuments = ["guide.md"]\npassages = 1')
    for target, hits in (("docs", 3), ("one", 0)):
        run = gradebot("evaluate", "guide", "--target", target, "-e", "retrieval_hit", "--by", "kind", "--json")
        passed = {group["value"]: group["passed"] for group in run["slices"]}
        assert (passed["two_passages"], passed["conversation"]) == (hits, 4)
        assert run["evaluators"]["retrieval_hit"]["not_applicable"] == 3


@pytest.mark.parametrize(
    ("kind", "reading", "reason"),
    [
        ("unanswerable", {"answer": "Green"}, "answerable"),
        ("false_premise", {"mistaken": False}, "true_premise"),
        ("two_passages", {"answer": "501 and 500"}, "one_passage"),
        ("direct", {"clear": False}, "not_standalone"),
        ("direct", {"clear": "perhaps"}, "unverified"),
    ],
)
def test_a_pair_that_does_not_match_its_kind_is_dropped(kind, reading, reason, endpoint, gradebot):
    def script(call):
        return (
            json.dumps(json.loads(generate_writer_reply(call)) | reading)
            if get_schema_name(call) == "reading"
            else generate_writer_reply(call)
        )

    endpoint.script = script
    generation = gradebot("generate", write_guide(2), "--count", 1, "--kind", kind, "--json")
    assert (generation["kept"], generation["dropped_pairs"][0]["reason"]) == (0, reason)


def test_a_conversation_that_is_dropped_for_its_follow_up_shows_that_turn(endpoint, gradebot):
    def script(call):
        reply = json.loads(generate_writer_reply(call))
        return json.dumps(reply | {"follow_up_answer": f"It is not {reply['follow_up_answer']}."})

    endpoint.script = script
    dropped = gradebot("generate", write_guide(2), "--count", 1, "--kind", "conversation", "--json")["dropped_pairs"][0]
    assert (dropped["reason"], dropped["evidence"]) == ("contradicts", dropped["follow_up_reference"])
    assert dropped["evidence"].removeprefix("It is not ").rstrip(".") in dropped["second_quote"]


def test_sections_without_a_question_are_listed_and_filled(endpoint, gradebot):
    endpoint.script = generate_writer_reply
    first = gradebot("generate", write_guide(6), "--count", 2, "--json")
    assert first["uncovered"] == [f"guide.md, Gate {n}" for n in (0, 2, 3, 5)]
    filled = gradebot("generate", "guide.md", "--fill", "--json")
    assert (filled["added"], filled["uncovered"]) == (4, [])
    call_count = len(endpoint.calls)
    assert has_message(gradebot("generate", "guide.md", "--fill"), "generate.covered", count=6)
    assert len(endpoint.calls) == call_count


def test_a_partial_failure_is_reported_and_generation_resumes(endpoint, gradebot):
    endpoint.script = lambda call: (
        build_error_response(400, "Unknown field.") if call.number > 4 else generate_writer_reply(call)
    )
    command = ("generate", write_guide(4), "--count", 4, "--kind", "direct", "--concurrency", 1)
    for _ in range(2):
        output = gradebot(*command, status=3)
        assert ("Unknown field." in output, has_message(output, "cli.generate_again")) == (True, True)
    endpoint.script = generate_writer_reply
    assert gradebot(*command, "--json").items() >= {"kept": 4, "uncovered": [], "notes": []}.items()


def test_a_repeatedly_rejected_passage_is_skipped_with_its_error(endpoint, gradebot):
    def script(call):
        return (
            build_error_response(400, "Flagged by the content_filter.")
            if "Gate 1" in str(call.material)
            else generate_writer_reply(call)
        )

    endpoint.script = script
    command = ("generate", write_guide(3), "--count", 3, "--kind", "direct")
    gradebot(*command, status=3)
    output = gradebot(*command)
    assert has_message(output, "generate.counts", kept=2)
    assert has_message(output, "generate.refused", count=1)
    assert "content_filter" in output
    assert not has_message(output, "generate.short")


def test_a_server_that_refuses_every_passage_is_reported(endpoint, gradebot):
    endpoint.script = lambda call: build_error_response(400, "Context length exceeded")
    assert "Context length exceeded" in gradebot("generate", write_guide(3), status=3)


def test_generation_stops_and_reports_an_exhausted_source(endpoint, gradebot):
    endpoint.script = generate_writer_reply
    output = gradebot("generate", write_guide(2), "--kind", "direct")
    assert has_message(output, "generate.counts", kept=2)
    assert has_message(output, "flaw.repeat")
    assert has_message(output, "generate.short")
    assert endpoint.calls[-1].material["already_asked"]
    assert "in English" in endpoint.calls[0].body["messages"][0]["content"]


@pytest.mark.slow
async def test_a_killed_generation_resumes(endpoint, gradebot):
    endpoint.script = lambda call: wait_forever() if call.number > 10 else generate_writer_reply(call)
    command = ("generate", write_guide(30), "--count", 30, "--kind", "direct", "--concurrency", 1)
    async with start_process(*command):
        await wait_until(lambda: len(endpoint.calls) == 11)
    endpoint.script = generate_writer_reply
    generation = await asyncio.to_thread(gradebot, *command, "--json")
    assert (generation["made"], generation["kept"], len(endpoint.calls)) == (30, 30, 61)


def test_the_docs_target_with_a_model_and_no_embeddings(endpoint, gradebot):
    def script(call):
        if "input" in call.body:
            return build_error_response(404)
        return call.material["passages"][0] if get_schema_name(call) is None else generate_writer_reply(call)

    endpoint.script = script
    gradebot("generate", write_guide(6), "--count", 6, "--kind", "direct")
    summary = gradebot("evaluate", "guide", "--target", "docs", "--json")
    assert summary["evaluators"]["qa"]["passed"] == 6
    assert has_message(summary["notes"][-1], "run.own_work")
    row = gradebot("show", 1, "--row", 1, "--json")
    search, answer = row["trace"]["steps"]
    assert (len(row["retrieved"]), search["to"], answer["input_tokens"]) == (4, "BM25", 100)
    assert has_message(search["reply"], "target.no_vectors")
    assert "CORRECT" in row["results"][0]["trace"]["steps"][0]["reply"]
    assert has_message(
        gradebot("show", 1, "--row", 1), "trace.sent", who=get_text("trace.judge", name="qa"), role="system"
    )


def test_embeddings_find_a_passage_that_shares_no_word(endpoint, gradebot):
    Path("cases.csv").write_bytes(
        as_csv([("Feline?", "x", "Cats purr."), ("Canine?", "x", "Dogs bark.")], ["question", "reference", "context"])
    )
    endpoint.vectors = {"Feline?": [1, 0], "Cats purr.": [1, 0], "Canine?": [0, 1], "Dogs bark.": [0, 1]}
    endpoint.script = lambda call: None if "input" in call.body else "An answer."
    gradebot("evaluate", "cases.csv", "--target", "docs", "-e", "retrieval_hit")
    assert gradebot("show", 1, "--row", 2, "--json")["retrieved"] == ["Dogs bark.", "Cats purr."]


def test_a_report_on_generated_cases_is_by_kind_unless_another_column_is_named(gradebot):
    Path("hats.csv").write_text("name,price\nCap,$1\nHat,$2\nFez,$3\n")
    gradebot("generate", "hats.csv", "-o", "pairs.csv")
    for source in ("hats", "pairs.csv"):
        assert "direct 3/3" in gradebot("evaluate", source, "--target", "docs")
    assert "direct 3/3" not in gradebot("show", 1, "--by", "origin")
    assert "direct 3/3" in gradebot("evaluate", "hats", "--target", "docs", "--suite", "nightly")
    gradebot("suite", "nightly", "--by", "origin")
    output = gradebot("show", 3)
    assert (has_message(output, "change.by", column="origin"), has_message(output, "change.by", column="kind")) == (
        True,
        False,
    )

    Path("own.csv").write_text("question,reference,answer,kind\nWho?,Ann,Ann,a\nWhere?,Oslo,Oslo,b\n")
    assert not has_message(gradebot("evaluate", "own.csv"), "change.by", column="kind")


@pytest.mark.parametrize(
    ("reference", "finding", "answer", "dropped"),
    [
        ("No", "denied", "NOT_MENTIONED", {}),
        ("No", "denied", "NONE", {}),
        ("No", "not_mentioned", "No", {}),
        ("No", "not_mentioned", "Not mentioned.", {"not_answerable"}),
        ("Yes", "denied", "NOT_MENTIONED", {"disagrees"}),
    ],
)
def test_the_answer_no_is_distinguished_from_a_missing_answer(reference, finding, answer, dropped, endpoint, gradebot):
    quote = "Dogs are not allowed on the ferry."
    replies = {
        "pair": {"quote": quote, "question": "Can I bring my dog on the ferry?", "answer": reference},
        "reading": {"finding": finding, "answer": answer, "mistaken": False, "clear": True},
    }
    endpoint.script = lambda call: (
        json.dumps(replies[get_schema_name(call)]) if get_schema_name(call) in replies else None
    )
    Path("ferry.md").write_text(quote)
    generation = gradebot("generate", "ferry.md", "--count", 1, "--kind", "direct", "--json")
    assert (generation["kept"], set(generation["dropped"]) - {"repeat"}) == (0 if dropped else 1, set(dropped))


def test_an_output_file_keeps_its_pairs_when_gaps_are_filled_or_none_is_kept(endpoint, gradebot):
    endpoint.script = generate_writer_reply
    command = ("generate", write_guide(4), "--count", 2, "--kind", "direct", "-o", "pairs.jsonl")
    gradebot(*command)
    for flags in (["--fill"], ["--fill"], ["--language", "ja"]):
        output = gradebot(*command, *flags)
        assert sorted(pair["reference"] for pair in read_jsonl(Path("pairs.jsonl"))) == ["500", "501", "502", "503"]
    assert has_message(output, "cli.no_pairs_to_write", path="pairs.jsonl")


@pytest.mark.parametrize("is_approved", [True, False])
async def test_a_generation_over_the_threshold_asks_before_it_spends(endpoint, monkeypatch, is_approved):
    Path("gradebot.toml").write_text("confirm_above = 5")
    endpoint.script = generate_writer_reply
    monkeypatch.setattr("click.testing._NamedTextIOWrapper.isatty", lambda _: True)
    arguments = ["generate", write_guide(6), "--count", "4", "--json"]
    result = await asyncio.to_thread(CliRunner().invoke, main, arguments, input="y\n" if is_approved else "n\n")
    assert has_message(result.stderr, "generate.confirm", count=4)
    assert (result.exit_code, bool(endpoint.calls)) == ((0, True) if is_approved else (3, False))
    assert has_message(result.stderr, "generate.declined") != is_approved
