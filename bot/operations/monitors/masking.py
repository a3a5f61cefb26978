"""Create the masker for a monitor's traffic, and mark the substitutes in its rows."""

import hashlib
import secrets
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache

from bot.operations.monitors.definitions import Monitor
from bot.operations.runtime.context import Context
from evaluators.catalogue import Notice
from evaluators.core.cases import Row
from evaluators.core.checks import Check
from evaluators.errors import InputError
from evaluators.scoring.checks import parse_checks
from evaluators.traces.assembly import assemble_trace
from evaluators.traces.masking.literals import collect_literals
from evaluators.traces.masking.masker import MAX_LISTED_SUBSTITUTES, Masked, Masker
from evaluators.traces.spans import Span

SUBSTITUTES_COLUMN = "substitutes"
KEY_BYTES = 32


def create_trace_masker(context: Context, monitors: Iterable[Monitor]) -> Masker:
    """Return a masker keyed from the server's token, so that the key survives a restart and is never stored."""
    settings, checks = context.settings, list[Check]()
    for monitor in monitors:
        custom_checks = monitor.suite.custom_checks
        # Traffic is stored even if a check is invalid. The next report names that check.
        with suppress(InputError):
            specs = [*monitor.options.checks, *custom_checks]
            checks += parse_checks(specs, {**settings.named_checks, **custom_checks}).values()
    key = _derive_key(settings.trace_token or settings.api_token)
    return Masker(key, settings.traffic.mask, collect_literals(checks))


def create_file_masker(context: Context, checks: Iterable[Check]) -> Masker:
    """Return a masker with a random key. A file is masked all at once, so nothing needs the key afterwards."""
    return Masker(secrets.token_bytes(KEY_BYTES), context.settings.traffic.mask, collect_literals(checks))


def assemble_row(masker: Masker, number: int, trace_id: str, spans: Sequence[Span]) -> Row:
    """Return the row of a stored trace, with the literals of the monitor's current checks unmasked."""
    substitutes = tuple(dict.fromkeys(substitute for span in spans for substitute in span.substitutes))
    masked_row = Masked(Row(number, *assemble_trace(trace_id, spans)), substitutes)
    return mark_substitutes(*masker.restore_literals(masked_row))


def mark_substitutes(row: Row, substitutes: Sequence[str]) -> Row:
    """Return the masked row with a column that lists its substitutes, if it has any."""
    if not substitutes:
        return row
    column_text = ", ".join(substitutes[:MAX_LISTED_SUBSTITUTES])
    return row._replace(case=row.case._replace(metadata={**row.case.metadata, SUBSTITUTES_COLUMN: column_text}))


def describe_substitutes(rows: Iterable[Row]) -> list[Notice]:
    row_count = sum(SUBSTITUTES_COLUMN in row.case.metadata for row in rows)
    return [Notice("monitor.substitutes", count=row_count, column=SUBSTITUTES_COLUMN)] if row_count else []


@cache
def _derive_key(token: str) -> bytes:
    """A slow hash makes a weak token expensive to guess from a known value's substitute."""
    if not token:
        return secrets.token_bytes(KEY_BYTES)
    return hashlib.scrypt(token.encode(), salt=b"gradebot traffic masking", n=2**14, r=8, p=1, dklen=KEY_BYTES)
