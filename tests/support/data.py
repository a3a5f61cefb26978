import csv
import io
import json
from pathlib import Path

import pytest
import xlsxwriter

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "bot/sandbox/examples"


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text("utf-8").split("\n") if line]


def load_cases(name):
    return read_jsonl(ROOT / "tests/cases" / f"{name}.jsonl")


def get_shared_data_path(name):
    """Return the path of third-party data in ../shared/data, or skip the test if it is missing."""
    path = ROOT.parent / "shared/data" / name
    if not path.exists():
        pytest.skip("../shared/data is not beside this checkout")
    return path


def as_csv(rows, header=("question", "reference", "prediction")):
    buffer = io.StringIO()
    csv.writer(buffer).writerows([header, *rows])
    return buffer.getvalue().encode()


def as_xlsx(**sheets):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer) as workbook:
        for title, rows in sheets.items():
            sheet = workbook.add_worksheet(title)
            for row_index, cells in enumerate(rows):
                sheet.write_row(row_index, 0, cells)
    return buffer.getvalue()


def from_csv(data):
    return list(csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline="")))


def build_numbered_rows(count):
    """Return `count` rows for the scripted judge. Every fourth prediction is incorrect."""
    return [(f"Question {n}?", f"item {n}", f"item {n}" if n % 4 else "something else") for n in range(1, count + 1)]


def write_dataset(rows=8, header=("question", "reference", "prediction")):
    """Write rows.csv. `rows` is a list of rows, or the number of rows to generate."""
    Path("rows.csv").write_bytes(as_csv(build_numbered_rows(rows) if isinstance(rows, int) else rows, header))
    return "rows.csv"


def get_outcome_counts(summary, evaluator="qa"):
    return tuple(summary["evaluators"][evaluator][key] for key in ("passed", "failed", "ungraded"))
