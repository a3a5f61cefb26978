from pathlib import Path

import pytest

from tests.support.data import read_jsonl
from tests.support.endpoint import build_error_response
from tests.support.messages import has_message
from tests.support.writer import generate_writer_reply, get_schema_name, write_guide

HANDBOOK = "# Returns\nWindow: 30 days\nFee: $5\n\n# Shipping\nCarrier: Posten\n\n# Gifts\nWrapping: $2\n"
WINDOW, FEE, WRAPPING = (
    "What is the window of Returns?",
    "What is the fee of Returns?",
    "What is the wrapping of Gifts?",
)


def export_cases_by_question(gradebot, name="handbook"):
    gradebot("datasets", "export", name, "all.jsonl")
    return {case["question"]: case for case in read_jsonl(Path("all.jsonl"))}


def generate_from_text(gradebot, text, *flags, name="handbook.md"):
    Path(name).write_text(text)
    return gradebot("generate", name, *flags)


def test_stale_cases_are_listed_and_change_only_when_asked(gradebot):
    assert generate_from_text(gradebot, HANDBOOK, "--json")["stale"] == []
    before, changed = export_cases_by_question(gradebot), HANDBOOK.replace("30", "60").partition("# Gifts")[0]
    assert generate_from_text(gradebot, changed, "--json")["stale"] == [
        before[question]["id"] for question in (WINDOW, FEE, WRAPPING)
    ]
    output = generate_from_text(gradebot, changed)
    assert has_message(output, "stale.new_reference", old="30 days", new="60 days")
    assert has_message(output, "stale.same_reference", old="$5")
    assert "--retire" in output
    assert export_cases_by_question(gradebot) == before

    assert gradebot("stale", "handbook", "--update", "--json")["stale"] == [before[WRAPPING]["id"]]
    assert has_message(
        gradebot("stale", "handbook", before[WRAPPING]["id"], "--update", status=2), "stale.cannot_update"
    )
    assert has_message(gradebot("stale", "handbook", "--retire"), "stale.none")
    after = export_cases_by_question(gradebot)
    assert (after[WINDOW]["reference"], "60 days" in after[FEE]["context"], WRAPPING in after) == (
        "60 days",
        True,
        False,
    )
    assert (
        generate_from_text(gradebot, changed, "--json").items() >= {"stale": [], "differing": 0, "version": 3}.items()
    )


def test_reverting_a_document_withdraws_the_proposed_update(gradebot):
    for text in (HANDBOOK, HANDBOOK.replace("30", "60"), HANDBOOK):
        generate_from_text(gradebot, text)
    assert gradebot("stale", "handbook", "--update", "--json").items() >= {"updated": [], "version": 1}.items()


def test_an_edited_case_changes_only_by_its_id(gradebot):
    generate_from_text(gradebot, HANDBOOK)
    Path("edit.csv").write_text(f"question,reference\n{WINDOW},One month\n")
    gradebot("datasets", "add", "edit.csv", "--save-as", "handbook", "--append")
    assert has_message(generate_from_text(gradebot, HANDBOOK.replace("30", "60")), "stale.edited")
    (stale_id,) = gradebot("stale", "handbook", "--update", "--retire", "--json")["stale"]
    assert export_cases_by_question(gradebot)[WINDOW]["reference"] == "One month"
    gradebot("stale", "handbook", stale_id, "--update")
    assert export_cases_by_question(gradebot)[WINDOW]["reference"] == "60 days"


def test_a_second_download_is_the_same_document_and_another_file_is_not(gradebot):
    generate_from_text(gradebot, HANDBOOK)
    other = generate_from_text(gradebot, "# Hats\nPrice: $1\n", "--save-as", "handbook", "--json", name="hats.md")
    assert (other["stale"], has_message(other["notes"][-1], "stale.unchecked", files="handbook.md")) == ([], True)
    assert (
        len(
            generate_from_text(gradebot, HANDBOOK.replace("Posten", "Bring"), "--json", name="handbook (1).md")["stale"]
        )
        == 1
    )


def test_files_with_the_same_name_are_reported_as_one_document(gradebot):
    for directory, text in (("shop", HANDBOOK), ("outlet", "# Hats\nPrice: $1\n")):
        Path(directory).mkdir()
        Path(directory, "faq.md").write_text(text)
    for _ in range(2):
        generation = gradebot("generate", "shop/faq.md", "outlet/faq.md", "--json")
        assert (generation["kept"], generation["stale"]) == (5, [])
        assert has_message(generation["notes"][0], "generate.same_name", count=2, name="faq.md")
    assert gradebot("generate", "shop/faq.md", "--save-as", "shop", "--json")["notes"] == []


def test_a_tables_comparisons_and_blank_cells_follow_it_and_moved_rows_are_not_stale(gradebot):
    rows = ["Cap,$1,1 kg", "Hat,$2,2 kg", "Fez,$3,"]
    kinds = ("--kind", "two_passages", "--kind", "unanswerable")
    generate_from_text(gradebot, "\n".join(["name,price,weight", *rows]), *kinds, name="hats.csv")
    moved = "\n".join(["name,price,weight", *rows[::-1]])
    assert (
        generate_from_text(
            gradebot, moved, "--kind", "direct", "--save-as", "hats", "--count", 1, "--json", name="hats.csv"
        )["stale"]
        == []
    )
    generate_from_text(
        gradebot, moved.replace("$1", "$9").replace("$3,", "$3,3 kg"), "--kind", "direct", name="hats.csv"
    )
    assert gradebot("stale", "hats", "--update", "--json")["stale"] == []
    after = export_cases_by_question(gradebot, "hats")
    assert "Cap: $9" in [case["reference"] for case in after.values()]
    assert (
        after["What is the weight of Fez?"]["reference"],
        after["What is the weight of Fez?"]["should_decline"],
    ) == ("3 kg", None)


@pytest.mark.slow
def test_a_model_gives_every_kind_its_new_reference_once(endpoint, gradebot):
    endpoint.script = generate_writer_reply
    gradebot("generate", write_guide(6), "--count", 6)
    changed = Path("guide.md").read_text().replace("code 5", "code 7")
    endpoint.script = lambda call: (
        build_error_response(400, "Not now.") if "has changed" in str(call.body) else generate_writer_reply(call)
    )
    assert "Not now." in generate_from_text(gradebot, changed, "--count", 1, name="guide.md")
    assert gradebot("stale", "guide", "--retire", "--json")["retired"] == []
    endpoint.script = generate_writer_reply
    assert len(generate_from_text(gradebot, changed, "--count", 1, "--json", name="guide.md")["stale"]) == 7
    endpoint.calls.clear()
    gradebot("generate", "guide.md", "--count", 1)
    assert "answer_again" not in map(get_schema_name, endpoint.calls)
    assert gradebot("stale", "guide", "--update", "--json")["stale"] == []
    references = " ".join(case["reference"] or "" for case in export_cases_by_question(gradebot, "guide").values())
    assert ("50" in references, "70" in references) == (False, True)


def test_retiring_a_first_turn_retires_its_follow_up(endpoint, gradebot):
    endpoint.script = generate_writer_reply
    gradebot("generate", write_guide(2), "--count", 2, "--kind", "conversation")
    text = Path("guide.md").read_text().replace("500", "700")
    first, _ = generate_from_text(gradebot, text, "--count", 1, "--kind", "unanswerable", "--json", name="guide.md")[
        "stale"
    ]
    assert has_message(gradebot("stale", "guide", first, "--retire"), "saving.counts", removed=2)


def test_a_manual_edit_stays_protected_after_an_update(endpoint, gradebot):
    endpoint.script = generate_writer_reply
    gradebot("generate", write_guide(1), "--kind", "direct", "--count", 1)
    Path("edit.csv").write_text("question,reference\nWhich code opens Gate 0?,It is 500\n")
    gradebot("datasets", "add", "edit.csv", "--save-as", "guide", "--append")
    longer = Path("guide.md").read_text() + "It is heavy."
    (edited,) = generate_from_text(gradebot, longer, "--count", 1, "--json", name="guide.md")["stale"]
    gradebot("stale", "guide", edited, "--update")
    generate_from_text(gradebot, longer.replace("500", "700"), "--count", 1, name="guide.md")
    assert gradebot("stale", "guide", "--update", "--json")["stale"] == [edited]


def test_cases_go_stale_when_their_document_no_longer_gives_a_pair(gradebot):
    generate_from_text(gradebot, "# Returns\nWindow: 30 days\n", "--save-as", "shop")
    output = generate_from_text(gradebot, "# Returns\nYou may send things back for 60 days.\n", "--save-as", "shop")
    assert has_message(output, "generate.needs_model")
    assert has_message(output, "stale.count", name="shop", count=1)
    assert "--fill" not in output
    assert [case["question"] for case in gradebot("stale", "shop", "--json")["cases"]] == [WINDOW]


@pytest.mark.parametrize(
    ("text", "old", "new"),
    [
        ("# Tents\n## Ridge tent\nWeight: 2 kg\nMaterial: ripstop nylon\nPrice: $250\n", "Ridge", "Dune"),
        ("# 山岳テント\n重さ: 2kg\n素材: リップストップナイロン\n価格: 25000円\n", "山岳", "砂丘"),
        ("# 山脊帐篷\n重量：2公斤\n材质：防撕裂尼龙\n价格：250元\n", "山脊", "沙丘"),
    ],
)
def test_a_case_about_a_renamed_product_asks_about_the_new_name(text, old, new, gradebot):
    generate_from_text(gradebot, text)
    generate_from_text(gradebot, text.replace(old, new))
    update = gradebot("stale", "handbook", "--update", "--retire", "--json")
    assert (len(update["updated"]), update["stale"]) == (3, [])
    assert [new in question for question in export_cases_by_question(gradebot)] == [True] * 3


def test_a_reference_is_not_confirmed_once_its_label_has_two_values(gradebot):
    generate_from_text(gradebot, HANDBOOK)
    generate_from_text(gradebot, HANDBOOK.replace("Fee: $5", "Fee: $5\nFee: $9"))
    offers = {case["question"]: case["new_reference"] for case in gradebot("stale", "handbook", "--json")["cases"]}
    assert offers == {WINDOW: "30 days", FEE: None}
