"""Secrets that contain a marker, and a search for it in Gradebot's outputs."""

import io
import zipfile
from pathlib import Path

SECRET_MARKER = "zq7mark"


def make_secret(label):
    """Return a secret with the marker at both ends, so that a truncated copy is also detected."""
    return f"{SECRET_MARKER}-{label}-4f9a8b7c-{SECRET_MARKER}"


def read_outputs(inputs=()):
    """Return the bytes of each file under the working directory, apart from `inputs`."""
    paths = [path for path in Path().rglob("*") if path.is_file() and path.name not in inputs]
    return {str(path): path.read_bytes() for path in paths}


def find_leaks(outputs):
    """Return the names of the outputs that contain the marker. Workbooks are decompressed first."""
    return sorted(name for name, content in outputs.items() if SECRET_MARKER.encode() in _decompress(content).lower())


def _decompress(content):
    if isinstance(content, str):
        return content.encode()
    if not content.startswith(b"PK\x03\x04"):
        return content
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return b"".join(map(archive.read, archive.namelist()))
