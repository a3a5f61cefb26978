"""Atomic file writes."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from evaluators.catalogue import translate


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and rename it to `path` if the block raises no exception."""
    # A pipe or a device cannot be replaced.
    if path.exists() and not path.is_file():
        yield path
        return
    resolved = path.resolve()
    temp_path = resolved.with_name(f".{secrets.token_hex(4)}.partial")
    try:
        yield temp_path
        with suppress(FileNotFoundError):
            shutil.copymode(resolved, temp_path)
        temp_path.replace(resolved)
    except OSError as error:
        raise OSError(translate("error.not_written", path=path, cause=error.strerror or error)) from error
    finally:
        temp_path.unlink(missing_ok=True)
