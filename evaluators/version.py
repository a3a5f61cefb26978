"""The package's version, which a client and a server must share."""

from evaluators.errors import InputError

VERSION = "0.2.0"
VERSION_HEADER = "Gradebot-Version"


def require_same_version(client_version: str | None, server_version: str | None) -> None:
    """Raise `InputError` unless the versions are equal. 0.1.0 sends no version header, so None stands for it."""
    if client_version != server_version:
        raise InputError("library.version_mismatch", client=client_version or "0.1.0", server=server_version or "0.1.0")
