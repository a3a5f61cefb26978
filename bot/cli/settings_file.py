"""Append targets and checks to `gradebot.toml` without changing its existing bytes."""

import os
import re
import tomllib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomlkit
from pydantic import ValidationError

from bot.options import Options
from bot.reports.exports.files import write_atomically
from evaluators.catalogue import translate
from evaluators.errors import InputError
from evaluators.promptfoo.providers import ConvertedTable


@dataclass
class AddedTables:
    # The names that the tables have in the file, by section, and each check's kind.
    names: dict[str, list[str]] = field(default_factory=dict)
    kinds: dict[str, str] = field(default_factory=dict)
    # Messages about the tables that were added or already present, and about those that were skipped.
    lines: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)


def add_tables(sections: Mapping[str, Sequence[ConvertedTable]]) -> AddedTables:
    """Add the tables whose names are unused. Existing tables are never replaced, so the call is idempotent."""
    path = Path(os.environ.get("GRADEBOT_CONFIG", "").strip() or "gradebot.toml")
    original = path.read_bytes() if path.exists() else b""
    config, added, text = tomllib.loads(original.decode("utf-8-sig")), AddedTables(), ""
    for section, tables in sections.items():
        added.names[section] = []
        defined = config.get(section, {})
        for default_name, table in _assign_names(tables).items():
            # Names are numbered by position, so an earlier import may have the same table under another name.
            name = next((key for key in (default_name, *defined) if defined.get(key) == table), default_name)
            fields = {"table": f"[{section}.{name}]", "path": path}
            if (existing := defined.get(name)) == table:
                added.lines.append(translate("import.same", **fields))
            elif existing is not None:
                added.skipped.append(translate("import.kept", **fields))
                # An edited target is still the one to call, but a different check does not apply to these tests.
                if section == "checks":
                    continue
            elif cause := _find_validation_error(section, name, table):
                added.skipped.append(f"{fields['table']}: {cause}")
                continue
            else:
                text += "\n" + tomlkit.dumps({section: {name: table}})
                added.lines.append(translate("import.added", **fields))
            added.names[section].append(name)
            added.kinds[name] = (existing or table)["kind"]
    if text:
        _append_text(path, original, text)
    return added


def _assign_names(tables: Sequence[ConvertedTable]) -> dict[str, dict[str, Any]]:
    """Return the tables by valid settings name, with a numeric suffix on duplicates."""
    tables_by_name: dict[str, dict[str, Any]] = {}
    duplicate_counts: Counter[str] = Counter()
    for converted in tables:
        name = stem = re.sub(r"[^\w.-]+", "-", converted.name)[:60].strip("-") or "promptfoo"
        while name in tables_by_name:
            duplicate_counts[stem] += 1
            name = f"{stem}-{duplicate_counts[stem] + 1}"
        tables_by_name[name] = converted.table
    return tables_by_name


def _find_validation_error(section: str, name: str, table: Mapping[str, Any]) -> str | None:
    try:
        Options.model_validate({section: {name: table}})
    except ValidationError as error:
        return "; ".join(f"{detail['loc'][-1]}: {detail['msg']}" for detail in error.errors())
    return None


def _append_text(path: Path, original: bytes, text: str) -> None:
    suffix = text if original else text.lstrip()
    updated = original + (suffix.replace("\n", "\r\n") if b"\r\n" in original else suffix).encode()
    try:
        tomllib.loads(updated.decode("utf-8-sig"))
    except tomllib.TOMLDecodeError:
        # An inline table, such as `targets = {…}`, cannot be extended later in the file.
        raise InputError("import.cannot_add", path=path, tables=text) from None
    with write_atomically(path) as temp_path:
        temp_path.write_bytes(updated)
