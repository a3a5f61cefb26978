import os
import shutil
from pathlib import Path

import pytest


def skip_or_fail(reason):
    """Skip the test, or fail it if REQUIRE_ALL_TESTS is set."""
    (pytest.fail if os.environ.get("REQUIRE_ALL_TESTS") else pytest.skip)(reason)


def find_chromium():
    executable = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    return executable or skip_or_fail("browser tests need Chromium on PATH, or its path in CHROMIUM")


def get_node_tools_directory():
    """Return the directory whose node_modules/ has @slack/types, typescript and emulate."""
    return Path(
        os.environ.get("NODE_TOOLS") or skip_or_fail("this test needs the NODE_TOOLS directory that .ci/run creates")
    )
