"""Convert any exception to a notice that is safe to show and to store."""

import logging

from evaluators.catalogue import Notice
from evaluators.errors import CodedError
from storage.store import StorageError

log = logging.getLogger(__name__)


def to_notice(error: BaseException) -> Notice:
    """An unexpected error's text may quote a secret, so the notice has only its type and the log has the rest."""
    if isinstance(error, CodedError):
        return error.notice
    if isinstance(error, StorageError):
        return Notice("error.storage", cause=error)
    log.error("An operation failed", exc_info=error)
    return Notice("error.unexpected", kind=type(error).__name__)
