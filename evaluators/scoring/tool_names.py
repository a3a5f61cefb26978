"""Classify a tool as read-only by its name. An unrecognised name counts as having side effects."""

import re

# Verbs that are never nouns, so they also identify the operation after a prefix, as in `jira_get_issue`.
_UNAMBIGUOUS_READ_VERBS = frozenset({"describe", "get", "retrieve"})
_READ_VERBS = _UNAMBIGUOUS_READ_VERBS | {
    "browse", "calculate", "check", "compute", "count", "fetch", "find", "inspect", "list", "look", "lookup", "query",
    "read", "search", "show", "think", "view",
}  # fmt: skip
# The providers' built-in tools put the resource first, as in `web_search` and `file_search`.
_RESOURCE_PREFIXES = frozenset({"file", "web"})
_WRITE_VERBS = frozenset(
    {"add", "append", "clear", "create", "delete", "insert", "remove", "replace", "send", "update", "write"}
)
_CONJUNCTIONS = frozenset({"and", "or", "then"})
_WRITE_PHRASES = (["check", "in"], ["check", "out"])

_NAMESPACE_SEPARATOR = re.compile(r"[./:]|_{2,}")
_WORD_BOUNDARY = re.compile(r"[\s_-]+|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


def is_read_only(tool_name: str) -> bool:
    """Return whether `tool_name`, without its namespace, starts with a read verb and names no second operation."""
    local_name = _NAMESPACE_SEPARATOR.split(tool_name)[-1]
    words = [word.lower() for word in _WORD_BOUNDARY.split(local_name) if word]
    if not words or not _WRITE_VERBS.isdisjoint(words) or not _CONJUNCTIONS.isdisjoint(words):
        return False
    if len(words) > 1 and (words[0] in _RESOURCE_PREFIXES or words[1] in _UNAMBIGUOUS_READ_VERBS):
        words = words[1:]
    return words[0] in _READ_VERBS and words[:2] not in _WRITE_PHRASES
