"""Generated cases across the versions of their document."""

from pathlib import Path

import pytest

from tests.bot.cli.test_stale import FEE, HANDBOOK, WINDOW, export_cases_by_question, generate_from_text
from tests.support.data import as_xlsx, read_jsonl
from tests.support.messages import has_message
from tests.support.writer import generate_writer_reply

CHANGED_HANDBOOK = HANDBOOK.replace("30 days", "60 days").replace("Posten", "Bring")
CARRIER = "What is the carrier of Shipping?"


def evaluate_docs_target(gradebot, name="handbook"):
    """Return each question's result, and all the text that was retrieved."""
    gradebot("evaluate", name, "--target", "docs", "-e", "contains", "-o", "run.jsonl")
    results = read_jsonl(Path("run.jsonl"))
    retrieved = " ".join(f"{result['prediction']} {result.get('retrieved')}" for result in results)
    return {result["question"]: result["outcome"] for result in results}, retrieved


def get_references(gradebot, name="handbook"):
    gradebot("datasets", "export", name, "all.jsonl")
    return [(case["question"], case["reference"]) for case in read_jsonl(Path("all.jsonl"))]


@pytest.mark.parametrize(("updated", "stale"), [(WINDOW, CARRIER), (CARRIER, WINDOW)])
def test_the_docs_target_searches_only_the_new_version_after_a_partial_update(gradebot, updated, stale):
    generate_from_text(gradebot, HANDBOOK)
    generate_from_text(gradebot, CHANGED_HANDBOOK, name="handbook (1).md")
    gradebot("stale", "handbook", export_cases_by_question(gradebot)[updated]["id"], "--update")
    outcomes, retrieved = evaluate_docs_target(gradebot)
    assert (outcomes[updated], outcomes[stale]) == ("passed", "failed")
    assert ("30 days" in retrieved, "Posten" in retrieved) == (False, False)


def test_the_docs_target_takes_each_file_from_its_own_newest_generation(gradebot):
    Path("hats.md").write_text("# Hats\nPrice: $1\n")
    generate_from_text(gradebot, HANDBOOK, "hats.md")
    generate_from_text(gradebot, "# Hats\nPrice: $7\n", "--save-as", "handbook", name="hats.md")
    outcomes, _ = evaluate_docs_target(gradebot)
    assert [question for question in outcomes if outcomes[question] == "failed"] == ["What is the price of Hats?"]


def test_the_docs_target_keeps_sheets_that_were_read_separately(gradebot):
    sheets = {name: [("name", "price"), (f"{name} cap", "$7"), (f"{name} hat", "$8")] for name in ("Shop", "Shop 2")}
    Path("hats.xlsx").write_bytes(as_xlsx(**sheets))
    for sheet in reversed(sheets):
        assert gradebot("generate", "hats.xlsx", "--sheet", sheet, "--kind", "direct", "--json")["stale"] == []
    assert list(evaluate_docs_target(gradebot, "hats")[0].values()) == ["passed"] * 4


@pytest.mark.parametrize("deleted", ["first", "second"])
def test_versions_are_not_mixed_once_one_was_deleted_with_another_dataset(gradebot, deleted):
    generate_from_text(gradebot, HANDBOOK, "--save-as", "first")
    gradebot("datasets", "export", "first", "copy.jsonl")
    gradebot("datasets", "add", "copy.jsonl")
    generate_from_text(gradebot, CHANGED_HANDBOOK, "--save-as", "second")
    gradebot("stale", "copy", export_cases_by_question(gradebot, "copy")[WINDOW]["id"], "--update")
    gradebot("datasets", "delete", deleted, "--yes")
    outcomes, retrieved = evaluate_docs_target(gradebot, "copy")
    assert (outcomes[WINDOW], "30 days" in retrieved) == ("passed", False)


def test_a_dataset_under_another_name_gets_a_stale_notice(gradebot):
    generate_from_text(gradebot, HANDBOOK, "--save-as", "shop")
    assert "gradebot stale shop --update" in generate_from_text(gradebot, CHANGED_HANDBOOK)
    before = export_cases_by_question(gradebot, "shop")
    expected_ids = [before[question]["id"] for question in (WINDOW, FEE, CARRIER)]
    assert generate_from_text(gradebot, CHANGED_HANDBOOK, "--json")["stale_in_other_datasets"] == {"shop": expected_ids}
    assert gradebot("stale", "shop", "--update", "--json")["updated"] == expected_ids


def test_a_dataset_under_another_name_is_checked_when_the_document_gives_no_pair(gradebot):
    generate_from_text(gradebot, "# Returns\nWindow: 30 days\n", "--save-as", "shop")
    assert has_message(
        generate_from_text(gradebot, "# Returns\nYou may send things back for 60 days.\n"),
        "stale.count",
        name="shop",
        count=1,
    )


@pytest.mark.parametrize(("text", "flags"), [("# Hats\nPrice: $1\n", ()), (CHANGED_HANDBOOK, ("--channel", "C2"))])
def test_an_unrelated_file_of_the_same_name_or_another_channel_changes_nothing(gradebot, text, flags):
    generate_from_text(gradebot, HANDBOOK, "--save-as", "shop")
    assert generate_from_text(gradebot, text, *flags, "--json")["stale_in_other_datasets"] == {}
    assert set(evaluate_docs_target(gradebot, "shop")[0].values()) == {"passed"}


FAQ = "Q: How long can I return an item?\nA: Within 30 days.\n\nQ: Do you ship abroad?\nA: Only to Norway.\n"
TABLE = "| Name | Price | Weight |\n|---|---|---|\n| Cap | $1 | 1 kg |\n| Hat | $2 | 2 kg |\n"


@pytest.mark.parametrize(
    ("text", "replacements"),
    [
        (HANDBOOK, {"Returns": "Refund policy"}),
        (HANDBOOK, {"Returns": "Returns and refunds", "30": "60"}),
        (HANDBOOK, {"Window": "Deadline"}),
        (FAQ, {"How long can I return an item?": "What is the deadline for refunds?"}),
        (FAQ, {"return an item": "send an item back", "Within 30 days": "You have two months"}),
        ("## 返品はできますか？\n30日以内です。\n\n## 送料は？\n無料です。\n", {"返品はできますか": "返品の期限は"}),
        ("## 可以退货吗？\n30天内可以。\n\n## 运费多少？\n免费。\n", {"可以退货吗": "退货期限是多久", "30": "60"}),
        (TABLE, {"Cap": "Beret"}),
        (TABLE, {"Price": "Cost"}),
    ],
)
def test_a_reworded_question_or_heading_is_offered_as_an_update(gradebot, text, replacements):
    generate_from_text(gradebot, text, "--kind", "direct")
    for old, new in replacements.items():
        text = text.replace(old, new)
    assert has_message(generate_from_text(gradebot, text, "--kind", "direct"), "stale.new_question")
    assert gradebot("stale", "handbook", "--update", "--json")["stale"] == []
    generate_from_text(gradebot, text, "--kind", "direct", "--save-as", "fresh")
    assert sorted(get_references(gradebot)) == sorted(get_references(gradebot, "fresh"))
    assert generate_from_text(gradebot, text, "--kind", "direct", "--json").items() >= {"added": 0, "stale": []}.items()


def test_a_comparison_follows_a_renamed_row(gradebot):
    generate_from_text(gradebot, TABLE, "--kind", "two_passages")
    generate_from_text(gradebot, TABLE.replace("Cap", "Beret"), "--kind", "direct")
    assert gradebot("stale", "handbook", "--update", "--json")["stale"] == []
    assert "Cap" not in str(get_references(gradebot))


def test_an_update_keeps_the_added_columns_and_an_edited_case_with_the_new_question(gradebot):
    generate_from_text(gradebot, HANDBOOK)
    Path("edit.csv").write_text(f"question,owner\n{WINDOW},Ann\n")
    gradebot("datasets", "add", "edit.csv", "--save-as", "handbook", "--append")
    generate_from_text(gradebot, HANDBOOK.replace("Returns", "Refunds"))
    Path("edit.csv").write_text("question,reference\nWhat is the fee of Refunds?,Five dollars\n")
    gradebot("datasets", "add", "edit.csv", "--save-as", "handbook", "--append")
    gradebot("stale", "handbook", "--update")
    after = export_cases_by_question(gradebot)
    assert (len(get_references(gradebot)), after["What is the window of Refunds?"]["metadata.owner"]) == (4, "Ann")
    assert after["What is the fee of Refunds?"]["reference"] == "Five dollars"


def test_a_question_that_a_person_reworded_keeps_its_wording_and_gets_the_new_reference(gradebot):
    generate_from_text(gradebot, HANDBOOK)
    case_id, question = export_cases_by_question(gradebot)[WINDOW]["id"], "How long can I keep it?"
    Path("edit.csv").write_text(f"id,question\n{case_id},{question}\n")
    gradebot("datasets", "add", "edit.csv", "--save-as", "handbook", "--append")
    for days in ("60", "90"):
        generate_from_text(gradebot, HANDBOOK.replace("30", days))
        assert gradebot("stale", "handbook", "--update", "--json")["stale"] == [case_id]
        gradebot("stale", "handbook", case_id, "--update")
        assert export_cases_by_question(gradebot)[question]["reference"] == f"{days} days"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("# Gifts\nWrapping: $2\n\n# Cards\nWrapping: $2\n", "# Cards\nWrapping: $2\n"),
        (FAQ, FAQ.replace("Do you ship abroad?\nA: Only to Norway.", "Is there a shop?\nA: Yes, in Bergen.")),
        (TABLE, TABLE.replace("Cap | $1", "Fez | $3")),
    ],
)
def test_a_removed_entry_is_not_treated_as_renamed(gradebot, before, after):
    generate_from_text(gradebot, before, "--kind", "direct")
    generate_from_text(gradebot, after, "--kind", "direct")
    assert {case["can_update"] for case in gradebot("stale", "handbook", "--json")["cases"]} == {False}


@pytest.mark.parametrize("flags", [(), ("--by-rule",)])
def test_a_written_case_keeps_a_question_that_its_renamed_section_still_answers(endpoint, gradebot, flags):
    endpoint.script = generate_writer_reply
    text = "# Gate 1\n\nGate 1 opens with the code 501.\n"
    generate_from_text(gradebot, text, "--kind", "direct", "--count", 1)
    heading = "# Entering the site through the northern gate, by day or at night"
    generate_from_text(gradebot, text.replace("# Gate 1", heading), "--kind", "direct", "--count", 1, *flags)
    assert gradebot("stale", "handbook", "--update", "--json")["stale"] == []
    assert export_cases_by_question(gradebot)["Which code opens Gate 1?"]["context"].startswith("Entering")


@pytest.mark.parametrize("flags", [(), ("--by-rule",)])
def test_a_written_question_gets_the_new_heading(endpoint, gradebot, flags):
    endpoint.script = generate_writer_reply
    text = "# Gate 1\n\nGate 1 opens with the code 501.\n"
    generate_from_text(gradebot, text, "--kind", "direct", "--count", 1)
    generate_from_text(gradebot, text.replace("Gate 1", "Gate 7"), "--kind", "direct", "--count", 1, *flags)
    (offer,) = gradebot("stale", "handbook", "--json")["cases"]
    # The quote has changed too, so only a model can confirm the reference.
    assert offer["new_question"] == (None if flags else "Which code opens Gate 7?")


@pytest.mark.parametrize("space", ["\xa0", "\u3000"])
def test_a_heading_may_start_with_a_no_break_or_full_width_space(gradebot, space):
    generate_from_text(gradebot, HANDBOOK.replace("# Shipping", f"#{space}Shipping"))
    assert export_cases_by_question(gradebot)[CARRIER]["reference"] == "Posten"


def test_a_row_at_the_top_of_a_workbook_changes_no_other_case(gradebot):
    names = ["Trail Kettle", "Ridge Tent", "Dune Lamp", "Fjord Stove"]
    rows = [(name, f"${number}0", f"{number} kg") for number, name in enumerate(names, 1)]
    Path("gear.xlsx").write_bytes(as_xlsx(Gear=[("name", "price", "weight"), *rows]))
    gradebot("generate", "gear.xlsx")
    Path("gear.xlsx").write_bytes(as_xlsx(Gear=[("name", "price", "weight"), ("Trail Mug", "$5", "9 kg"), *rows]))
    assert gradebot("generate", "gear.xlsx", "--json").items() >= {"stale": [], "differing": 0}.items()
