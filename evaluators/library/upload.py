"""Upload a run and its results to a Gradebot server."""

import base64
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import httpx2

from evaluators.catalogue import Notice, translate
from evaluators.core.checks import Check
from evaluators.datasets.rows import SkippedRow
from evaluators.errors import InputError
from evaluators.version import VERSION, VERSION_HEADER, require_same_version

TIMEOUT_SECONDS = 120


def upload_run(
    server: str,
    token: str | None,
    options: Mapping[str, Any],
    checks: Mapping[str, Check],
    run: bytes,
    skipped_rows: Sequence[SkippedRow],
) -> int:
    """Return the run's number on `server`. Raises `InputError` if it is rejected, or `ConnectionError`."""
    if not (token := token or os.environ.get("GRADEBOT_API_TOKEN", "").strip()):
        raise InputError("library.no_token")
    check_settings = {}
    for name, check in checks.items():
        policy = {"min_pass_rate": check.min_pass_rate, "alert": check.alert, "strict": check.strict}
        check_settings[name] = {"kind": check.kind, **check.options, **policy}
    data, skipped = base64.b64encode(run).decode(), list(map(asdict, skipped_rows))
    body = {"options": options, "checks": check_settings, "data": data, "skipped_rows": skipped}
    url, headers = f"{server.rstrip('/')}/api/results", {"Authorization": f"Bearer {token}", VERSION_HEADER: VERSION}
    try:
        response = httpx2.post(url, json=body, headers=headers, timeout=TIMEOUT_SECONDS)
        if response.status_code in (401, 404):
            raise InputError("library.refused")
        if response.status_code == 400:
            error_message = response.json()["error"]
            require_same_version(VERSION, response.headers.get(VERSION_HEADER))
            raise InputError(Notice.from_text(error_message))
        return int(response.raise_for_status().json()["run"])
    except InputError:
        raise
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, KeyError) as error:
        is_status_error = isinstance(error, httpx2.HTTPStatusError)
        cause = f"HTTP {response.status_code}" if is_status_error else type(error).__name__
        raise ConnectionError(translate("library.not_sent", server=server.rpartition("@")[2], cause=cause)) from None
