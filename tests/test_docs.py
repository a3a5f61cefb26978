import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from evaluators.scoring.registry import get_all_kinds
from tests.support import evaluator_table
from tests.support.data import EXAMPLES, ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def list_code_blocks(language):
    blocks_by_page = ((page, re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.S)) for page in PAGES)
    return [pytest.param(block, id=page.name) for page, page_blocks in blocks_by_page for block in page_blocks]


def parse_table(page):
    lines = (ROOT / "docs" / page).read_text("utf-8").splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line.startswith("| `")]
    return {row[0].strip("`"): row[1:] for row in rows}


@pytest.fixture(autouse=True)
def example_files(isolated):
    """Write each Python example whose first line is a filename comment to that file, for other examples to use."""
    for example in list_code_blocks("python"):
        if filename_match := re.match(r"# (\w+\.py)\n", code := example.values[0]):
            Path(filename_match[1]).write_text(code, "utf-8")


@pytest.mark.parametrize("code", list_code_blocks("python"))
def test_python_examples(code, monkeypatch):
    monkeypatch.setattr("evaluators.scoring.registry._registered", get_all_kinds())
    exec(code, {"__name__": "__main__"})


@pytest.mark.parametrize("session", list_code_blocks("console"))
def test_terminal_examples(session, gradebot):
    shutil.copytree(EXAMPLES, ".", dirs_exist_ok=True)
    # Examples run with the first TOML block that precedes them on the page.
    page = next(text for page in PAGES if session in (text := page.read_text("utf-8")))
    if settings := re.search(r"```toml\n(.*?)```", page.partition(session)[0], re.S):
        Path("gradebot.toml").write_text(settings[1], "utf-8")
    for command in re.findall(r"^\$ gradebot (.*)", session, re.M):
        assert gradebot(*shlex.split(command))


@pytest.mark.parametrize("settings", list_code_blocks("toml"))
def test_settings_examples(settings, gradebot):
    Path("gradebot.toml").write_text(settings, "utf-8")
    assert gradebot("runs", "--json") == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall("^#+ (.*)", target.read_text("utf-8"), re.M) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
        ], anchor


def test_the_evaluator_table_is_up_to_date():
    assert evaluator_table.PAGE_PATH.read_text("utf-8") == evaluator_table.render_page(), "Run make lists"


@pytest.mark.parametrize("view", ["run_list", "result_list"])
def test_the_views_have_their_documented_columns(view, gradebot):
    gradebot("runs")
    with closing(sqlite3.connect("gradebot.db")) as db:
        columns = [column[0] for column in db.execute(f"select * from {view}").description]
    assert columns == re.findall(r"`(\w+)`", parse_table("operating.md")[view][0])


@pytest.mark.slow
def test_the_pytest_example_passes():
    process = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "test_support_bot.py"], capture_output=True, text=True
    )
    assert "3 passed" in process.stdout
