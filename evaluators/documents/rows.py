"""Convert a table's rows to passages, each titled by its subject."""

import re
from collections.abc import Collection, Sequence

from evaluators.datasets.names import Role, get_column_role, is_placeholder_name, normalize_name
from evaluators.documents.document import Passage
from evaluators.documents.faq import parse_faq_question
from evaluators.documents.labels import is_subject_label, starts_with_label

_KIND_COLUMN = re.compile("plan|model|プラン|機種|套餐|型号", re.I)
_QUESTION_COLUMN = re.compile(r"q|questions?|faqs?|(?:よくある|ご)?質問(?:内容)?|(?:常[见見])?(?:问题|問題)|[问問]")
_ANSWER_COLUMN = re.compile(r"a|answers?|reply|response|回答(?:内容)?|答え|答案|解答|答[复覆]|回[复覆]|答")
_WORD = re.compile(r"[a-z]+|[^\W\da-z_]+")

Cells = dict[str, str]


def find_faq_columns(header: Sequence[str], rows: Collection[Cells]) -> tuple[str, str] | None:
    """Return the question and answer columns if the table is an FAQ.

    A header may name a column in two languages. Without a known name, question marks identify the question column.
    """

    def find_matching_columns(pattern: re.Pattern[str]) -> list[str]:
        words = {column: _WORD.findall(column.casefold()) for column in header}
        return [column for column in header if words[column] and all(map(pattern.fullmatch, words[column]))]

    def has_questions(column: str) -> bool:
        return 2 * sum(bool(parse_faq_question(cells.get(column, "").strip())) for cells in rows) > len(rows)

    inferred_columns = list(filter(has_questions, header))
    named_columns = sorted(find_matching_columns(_QUESTION_COLUMN), key=lambda column: column not in inferred_columns)
    if not (question_columns := named_columns or inferred_columns):
        return None
    others = [column for column in header if column not in question_columns]
    reference_columns = [column for column in others if get_column_role(column) is Role.REFERENCE]
    answer_columns = find_matching_columns(_ANSWER_COLUMN) or reference_columns
    if not answer_columns and inferred_columns:
        others = [column for column in others if not all(cells.get(column, "").isdecimal() for cells in rows)]
        answer_columns = others if len(others) == 1 else []
    return (question_columns[0], answer_columns[0]) if answer_columns else None


def drop_index_columns(header: Sequence[str], rows: Collection[Cells]) -> list[str]:
    """Return `header` without unnamed columns that are blank, or that come first and only number the rows."""

    def is_index(index: int, column: str) -> bool:
        values = [value for cells in rows if (value := cells.get(column, "").strip())]
        is_first = all(map(is_placeholder_name, header[:index])) and not all(map(is_placeholder_name, header[1:]))
        return not values or (is_first and all(map(str.isdecimal, values)))

    return [name for index, name in enumerate(header) if not (is_placeholder_name(name) and is_index(index, name))]


def find_title_columns(header: Sequence[str], rows: Collection[Cells]) -> list[str]:
    """Return the column that names each row, and a second if rows share a name, as sizes of one product do."""

    def compute_distinct_ratio(*columns: str) -> float:
        names = (" ".join(cells.get(column, "").strip() for column in columns) for cells in rows)
        return len({name for name in names if len(name) <= 120 and re.search(r"[^\W\d_]", name)}) / (len(rows) or 1)

    def can_be_title(column: str) -> bool:
        """Return whether a column could name its rows. Ids and "Label: value" descriptions do not."""
        labelled_count = sum(starts_with_label(cells.get(column, "")) for cells in rows)
        return normalize_name(column) != "id" and 2 * labelled_count <= len(rows)

    if find_faq_columns(header, rows):
        return []
    name_column = next(filter(is_subject_label, header), None) or next(filter(_KIND_COLUMN.fullmatch, header), None)
    if not name_column:
        return [column for column in header if can_be_title(column) and compute_distinct_ratio(column) >= 0.8][:1]
    if compute_distinct_ratio(name_column) >= 0.8:
        return [name_column]
    candidates = (column for column in header if column != name_column and can_be_title(column))
    others = filter(compute_distinct_ratio, candidates)
    return [name_column, *[column for column in others if compute_distinct_ratio(name_column, column) >= 0.8][:1]]


def build_row_passages(header: Sequence[str], rows: dict[int, Cells], source: str) -> list[Passage]:
    title_columns, faq_column_pair = find_title_columns(header, rows.values()), find_faq_columns(header, rows.values())
    passages = []
    for row_number, cells in rows.items():
        text = ""
        for column in sorted(header, key=lambda column: column not in title_columns):
            if value := cells.get(column, "").strip():
                is_block = ("\n" in value or starts_with_label(value)) and bool(title_columns)
                if is_placeholder_name(column):
                    text += f"{value}\n\n"
                else:
                    text += f"\n{column}:\n{value}\n\n" if is_block else f"{column}: {value}\n"
        title = " ".join(word for column in title_columns for word in cells.get(column, "").split()) or None
        passage = Passage(text.strip(), f"{source}, row {row_number}", title, is_row=True)
        if faq_column_pair:
            question, answer = (cells.get(column, "").strip() for column in faq_column_pair)
            passage = passage._replace(question=parse_faq_question(question) or question, answer=answer)
        passages.append(passage)
    return passages
