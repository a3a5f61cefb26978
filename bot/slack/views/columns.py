"""Menus for selecting a file's sheet, header row and columns."""

from bot.slack.views import blocks as ui
from bot.slack.views.blocks import OPTIONS_LIMIT, Block, SlackMessage
from evaluators.catalogue import translate
from evaluators.datasets.columns import AmbiguousColumnsError
from evaluators.datasets.grids import MAX_TITLE_ROWS, NO_HEADER, AmbiguousHeaderError, Grid
from evaluators.datasets.names import Role, is_placeholder_name
from evaluators.text import truncate_text

# Characters for one menu's options. Seven menus have to fit in a message.
MAX_MENU_CHARS = 1200
NO_COLUMN = "none"


def render_column_picker(name: str, error: AmbiguousColumnsError, ticket: str, is_update: bool) -> SlackMessage:
    """Return a menu for each role. Its values are header indexes, since a name may exceed Slack's value limit.

    Selecting a sheet or header row wakes the job, which re-renders the message with that table's columns.
    """
    question = translate("run.which_columns", name=truncate_text(name, 100), cause=error)
    blocks = [ui.build_paragraph(question.strip(), 1200)]
    # Slack keeps a block's selection while its id is unchanged, even if the options change.
    suffix = f" {ticket}" if is_update else ""
    if grid := error.grid:
        if len(grid.sheets) > 1:
            width = _get_option_width(len(grid.sheets))
            sheets = {f"{ticket} {sheet}": truncate_text(sheet, width) for sheet in grid.sheets}
            select = ui.build_menu("choose_sheet", translate("run.sheet"), sheets, f"{ticket} {grid.sheet}")
            blocks.append(_build_menu_row(f"sheet{suffix}", translate("run.sheet"), select))
        select = _build_header_menu("choose_header", grid, f"{ticket} ")
        blocks.append(_build_menu_row(f"header{suffix}", translate("run.header"), select))
    width = _get_option_width(len(error.header))
    labels = {index: truncate_text(_label_column(column, grid), width) for index, column in enumerate(error.header)}
    options = {NO_COLUMN: translate("run.no_column")} | labels
    if len(options) > OPTIONS_LIMIT:
        blocks.append(ui.build_note(translate("run.many_columns", shown=OPTIONS_LIMIT - 1)))
    roles = {Role.QUESTION, Role.REFERENCE, Role.CONTEXT, Role.PREDICTION, error.role}
    for role in (role for role in Role if role in roles):
        selected = error.header.index(error.columns[role]) if role in error.columns else None
        select = ui.build_menu("column", translate("run.choose_column"), options, selected)
        blocks.append(_build_menu_row(f"{role}{suffix}", translate(f"role.{role}"), select))
    blocks.append(ui.build_button_row("use_columns", ticket, "primary"))
    return SlackMessage(str(error) or translate("run.choose_column"), blocks)


def render_header_picker(error: AmbiguousHeaderError, ticket: str) -> SlackMessage:
    select = _build_menu_row(f"header {ticket}", translate("run.header"), _build_header_menu("column", error.grid))
    button = ui.build_button_row("use_header", ticket, "primary")
    return SlackMessage(str(error), [ui.build_paragraph(f"💬 {error}"), select, button])


def _build_header_menu(action: str, grid: Grid, prefix: str = "") -> Block:
    lines = {line: " | ".join(filter(str.strip, cells)) for line, cells in grid.first_rows.items()}
    # The last row would leave no rows under it.
    candidates = sorted({*list(lines)[:-1][: MAX_TITLE_ROWS + 1], grid.header_line} - {NO_HEADER})
    texts = {line: translate("run.header_on", line=line, cells=" ".join(lines[line].split())) for line in candidates}
    width = _get_option_width(len(texts))
    labels = {f"{prefix}{NO_HEADER}": translate("run.no_header")}
    labels |= {f"{prefix}{line}": truncate_text(text, width) for line, text in texts.items()}
    return ui.build_menu(action, translate("run.header"), labels, f"{prefix}{grid.header_line}")


def _label_column(column: str, grid: Grid | None) -> str:
    """Return the column's name, or its first cell if it has no name."""
    if not (grid and is_placeholder_name(column) and column.startswith("column")):
        return column
    index = int(column.split()[1]) - 1
    cells = next((cells for line, cells in grid.first_rows.items() if line > grid.header_line), ())
    return f"{column}: {' '.join(cells[index].split())}" if 0 <= index < len(cells) else column


def _get_option_width(count: int) -> int:
    return min(75, MAX_MENU_CHARS // min(max(count, 1), OPTIONS_LIMIT))


def _build_menu_row(block_id: str, label: str, select: Block) -> Block:
    return ui.build_section(label, select) | {"block_id": block_id}
