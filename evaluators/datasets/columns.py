"""Assign roles, such as question and reference, to a file's columns from its header."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from evaluators.catalogue import Notice
from evaluators.datasets.grids import Grid
from evaluators.datasets.names import (
    AMBIGUOUS_NAMES,
    CONTEXTS_COLUMN,
    RANKED_ROLES,
    Role,
    get_assertion_kind,
    get_column_role,
    is_assertion_column,
    is_known_column,
    is_metadata_column,
    is_placeholder_name,
    normalize_name,
    split_nested_name,
)
from evaluators.errors import InputError
from evaluators.text import truncate_text

ColumnsByRole = dict[Role, str]

_ANSWER_ROLES = (Role.REFERENCE, Role.PREDICTION)
# LangChain's keys for the question, the reference and the prediction.
_LANGCHAIN_KEYS = frozenset({"query", "answer", "result"})


class AmbiguousColumnsError(InputError):
    """The column for `role` cannot be inferred, so the user must specify it."""

    def __init__(
        self, message: Notice, role: Role, header: Sequence[str], columns: ColumnsByRole, grid: Grid | None = None
    ) -> None:
        super().__init__(message)
        self.role = role
        self.header = tuple(header)
        self.columns = columns
        self.grid = grid


class MissingColumnError(AmbiguousColumnsError):
    """The header has no column for a required role."""


def resolve_column_overrides(overrides: Mapping[str, str], header: Sequence[str]) -> ColumnsByRole:
    """Return the column for each role in `overrides`. An empty name means that no column has the role."""
    explicit = {_parse_role(role): name for role, name in overrides.items()}
    list_roles = (Role.CHOICES, Role.ASSERTIONS)
    listed = [(role, name) for role in list_roles for name in resolve_columns(explicit.pop(role, ""), header)]
    explicit = {role: resolve_column(name, header) for role, name in explicit.items()}
    roles: dict[str, Role] = {}
    for role, name in [*explicit.items(), *listed]:
        if name and roles.setdefault(name, role) is not role:
            message = Notice("columns.twice", name=name, role=roles[name], other=role)
            raise AmbiguousColumnsError(message, role, header, {role: name for name, role in roles.items()})
    return explicit


def infer_columns(
    header: Sequence[str],
    explicit: ColumnsByRole,
    non_boolean: Collection[str],
    has_data: Callable[[str], bool],
    has_answer_rules: bool = False,
) -> ColumnsByRole:
    """Return the column for each role, inferring those not in `explicit`, or raise `AmbiguousColumnsError`.

    `non_boolean` lists the columns with a boolean role's name but other content. `has_answer_rules` means that the rows
    have assertions, and so need no reference.
    """
    columns = {role: name for role, name in explicit.items() if name}
    unassigned = [name for name in header if name not in columns.values()]
    answer_columns = [columns[role] for role in _ANSWER_ROLES if role in columns]
    eligible = [name for name in unassigned if name not in non_boolean]
    candidates, ambiguous = _rank_candidates(name for name in eligible if not _overlaps_answer(name, answer_columns))
    errors: dict[Role, Notice] = {}

    for role, ranked in candidates.items():
        if role in explicit:
            continue
        best = [name for rank, name in ranked if rank == min(ranked)[0]]
        # `result` may be a verdict and `target` a model's name, so such a name does not outrank an `answer`.
        other_role = Role.REFERENCE if role is Role.PREDICTION else Role.PREDICTION
        is_weak_name = role in _ANSWER_ROLES and min(ranked)[0] == 2
        if is_weak_name and (other_role in columns or any(rank < 2 for rank, _ in candidates.get(other_role, ()))):
            best += ambiguous
        elif is_weak_name and not _LANGCHAIN_KEYS.issubset(header):
            best += [name for name in ambiguous if _can_share_role(best[0], name)]
        if len(best) == 1:
            columns[role] = best[0]
        else:
            errors[role] = Notice("columns.several", role=role, names=format_names(best))

    contexts = next((name for name in unassigned if normalize_name(name) == CONTEXTS_COLUMN), None)
    assigned_roles = {*columns, *explicit, *errors}
    open_roles = [role for role in _ANSWER_ROLES if role not in assigned_roles]
    if ambiguous and open_roles:
        log_columns = [contexts, *map(columns.get, (Role.RETRIEVED, Role.LABEL, Role.PREDICTION_B))]
        is_log = has_answer_rules or any(map(has_data, filter(None, log_columns)))
        ambiguous_role = _infer_ambiguous_role(ambiguous, open_roles, is_log)
        is_uncertain = ambiguous_role is Role.REFERENCE and Role.PREDICTION not in assigned_roles
        unknown = [name for name in unassigned if name in non_boolean or not is_known_column(name)]
        if is_uncertain and (others := [name for name in unknown if not is_metadata_column(name) and has_data(name)]):
            errors[Role.REFERENCE] = Notice("columns.unknown_reference", name=ambiguous[0], names=format_names(others))
        elif ambiguous_role:
            columns[ambiguous_role] = ambiguous[0]
        else:
            errors[open_roles[0]] = Notice("columns.either", names=format_names(ambiguous))
    contexts_role = Role.RETRIEVED if Role.PREDICTION in columns else Role.CONTEXT
    if contexts and contexts_role not in explicit:
        columns.setdefault(contexts_role, contexts)

    variables = [name for name in unassigned if not name.startswith("__") and name not in columns.values()]
    variables = [name for name in variables if not is_placeholder_name(name) and not is_assertion_column(name)]
    is_promptfoo = any(get_assertion_kind(name) in ("assert", "__expected") for name in header)
    if Role.QUESTION not in assigned_roles and is_promptfoo and len(variables) == 1:
        columns[Role.QUESTION] = variables[0]
    if not errors and not columns.keys() & {Role.QUESTION, *_ANSWER_ROLES}:
        key = "columns.unnamed" if all(map(is_placeholder_name, header)) else "columns.none"
        errors[Role.QUESTION] = Notice(key, names=format_names(header))

    columns = {role: columns[role] for role in Role if role in columns}
    if errors:
        raise AmbiguousColumnsError(Notice.join(errors.values()), next(iter(errors)), header, columns)
    return columns


def _can_share_role(name: str, ambiguous_name: str) -> bool:
    """Return whether `ambiguous_name` competes for the role of a column named `result` or `target`.

    With a `target` column, `output` is the prediction, but `answer` could be the reference.
    """
    is_output = normalize_name(ambiguous_name).startswith("output")
    return normalize_name(name) == "result" or (normalize_name(name) == "target" and not is_output)


def _overlaps_answer(name: str, answer_columns: Sequence[str]) -> bool:
    """Return whether the column contains a chosen answer column, is part of one, or is a key of the same output.

    One output cannot be both the reference and the answer under test, but a chat can hold both question and answer.
    """
    is_parent = any(answer.startswith((f"{name}.", f"{name}[")) for answer in answer_columns)
    is_child = any(name.startswith(f"{answer}.") for answer in answer_columns)
    group, key = split_nested_name(name)
    is_passages = key == CONTEXTS_COLUMN or RANKED_ROLES.get(key, (None, 0))[0] in (Role.CONTEXT, Role.RETRIEVED)
    is_sibling = group == "output" and any(split_nested_name(answer)[0] == group for answer in answer_columns)
    return (is_parent and get_column_role(name) is not Role.QUESTION) or is_child or (is_sibling and not is_passages)


def format_names(names: Sequence[str]) -> str:
    return ", ".join(f"“{truncate_text(name, 40)}”" for name in names[:25]) + (", …" if len(names) > 25 else "")


def _rank_candidates(header: Iterable[str]) -> tuple[dict[Role, list[tuple[int, str]]], list[str]]:
    """Return each role's candidate columns with their ranks, and the columns that may be reference or prediction."""
    candidates: defaultdict[Role, list[tuple[int, str]]] = defaultdict(list)
    ambiguous = []
    outputs: list[tuple[int, str]] = []
    for name in header:
        group, key = split_nested_name(name)
        role, rank = RANKED_ROLES.get(key, (None, 3))
        if not group and key in AMBIGUOUS_NAMES:
            ambiguous.append(name)
        elif not group and role:
            candidates[role].append((rank, name))
        elif role in (Role.CONTEXT, Role.RETRIEVED) or (group and key == CONTEXTS_COLUMN):
            candidates[role or Role.CONTEXT].append((3, name))
        elif group == "input" and role in _ANSWER_ROLES:
            candidates[role].append((3, name))
        elif group == "input":
            candidates[Role.QUESTION].append((3 + (rank if role is Role.QUESTION else 3), name))
        elif group and key != "role" and not is_metadata_column(name):
            is_answer_like = key in (*AMBIGUOUS_NAMES, "content", "text") or role in _ANSWER_ROLES
            (outputs if group == "output" else candidates[Role.REFERENCE]).append((3 if is_answer_like else 4, name))
    # If a prediction column is explicitly named, the other outputs are scores.
    outputs = [(rank, name) for rank, name in outputs if rank == 3 or not candidates.get(Role.PREDICTION)]
    return candidates, ambiguous + [name for rank, name in outputs if rank == min(outputs)[0]]


def _infer_ambiguous_role(ambiguous: list[str], open_roles: list[Role], is_log: bool) -> Role | None:
    """Return the role of a column that may be the reference or the prediction, or None if it is unclear.

    `is_log` says that the file has something that comes only with answers, such as labels.
    """
    if len(ambiguous) > 1:
        return None
    if len(open_roles) == 1:
        return open_roles[0]
    if is_log:
        return Role.PREDICTION
    # A lone `output` is the prediction in Braintrust and the reference in training data.
    return None if normalize_name(ambiguous[0]) in ("output", "output.content") else Role.REFERENCE


def _parse_role(name: str) -> Role:
    try:
        return Role(name)
    except ValueError:
        raise InputError("columns.no_role", role=name, known=", ".join(Role)) from None


def resolve_column(name: str, header: Sequence[str]) -> str:
    """Return the column identified by `name`: an exact name, a normalised name, or a 1-based position."""
    if not name or name in header:
        return name
    for column in header:
        if normalize_name(column) == normalize_name(name):
            return column
    if name.isdecimal() and len(name) < 5 and 1 <= int(name) <= len(header):
        return header[int(name) - 1]
    raise InputError("columns.no_column", name=name, names=format_names(header))


def resolve_columns(names: str, header: Sequence[str]) -> list[str]:
    """Return the column named `names`, or else each column in that comma-separated list."""
    return [resolve_column(name.strip(), header) for name in ([names] if names in header else names.split(",")) if name]
