"""YAML, typed as JSON is, so that 007, NO and 12:30 stay text."""

import re
from collections.abc import Hashable
from typing import Any

import yaml

from evaluators import limits
from evaluators.catalogue import Notice
from evaluators.datasets.cells import DECODER
from evaluators.datasets.content import DecodedFile
from evaluators.datasets.tables import is_code_fence
from evaluators.errors import InputError

_JSON_VALUE_TAG = "tag:gradebot:json"
_MERGE_TAG = "tag:yaml.org,2002:merge"


class _Loader(yaml.CSafeLoader):
    yaml_implicit_resolvers: dict[Any, Any] = {}

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        """Reject duplicate keys. PyYAML keeps the last one, so a missing "-" would silently drop a case."""
        names = set()
        for key, _ in node.value:
            if (name := str(key.value)) in names:
                raise InputError("file.repeated_key", name=name, line=key.start_mark.line + 1)
            names.add(name)
            if key.tag != _MERGE_TAG and isinstance(key, yaml.ScalarNode):
                key.tag = self.DEFAULT_SCALAR_TAG
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver(_MERGE_TAG, re.compile("<<$"), ["<"])
_Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile("(?:~|null|)$"), ["~", "n", ""])
_JSON_VALUE = re.compile(r"(?:true|false|0|-?[1-9][0-9]{0,99}|-?(?:0|[1-9][0-9]*)\.[0-9]+)$")
_Loader.add_implicit_resolver(_JSON_VALUE_TAG, _JSON_VALUE, list("tf-0123456789"))
_Loader.add_constructor(_JSON_VALUE_TAG, lambda _, node: DECODER.decode(node.value))
for _tag in ("binary", "set", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.yaml_constructors[_Loader.DEFAULT_SCALAR_TAG])


def load_yaml(name: str, data: bytes) -> tuple[list[Any], list[Notice]]:
    """Return a file's documents and parse notes."""
    decoded = DecodedFile(data)
    text = "".join("\n" if is_code_fence(line) else line for line in decoded.open())
    documents, notes = parse_yaml_documents(name, text)
    return documents, [*decoded.notes, *notes]


def parse_yaml_documents(name: str, text: str) -> tuple[list[Any], list[Notice]]:
    """Return the documents in `text` and parse notes. `name` identifies the text in a syntax error."""
    try:
        comment_line = _validate_yaml(text)
        documents = [document for document in yaml.load_all(text, _Loader) if document is not None]
    except InputError:
        raise
    except (yaml.YAMLError, ValueError) as error:
        cause = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        raise InputError("file.not_yaml", name=name, cause=cause) from None
    return documents, [Notice("file.yaml_comment", line=comment_line)] if comment_line else []


def _validate_yaml(text: str) -> int | None:
    """Raise if `text` exceeds the depth limit, or the size limit once its aliases are expanded.

    Return the first line number at which a "#" that resembles text, as in "order #12", truncates a value.
    """
    anchor_sizes: dict[str, int] = {}
    stack: list[tuple[str | None, int]] = []
    size, comment_line = 0, None
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            stack.append((event.anchor, size))
            size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, size_before = stack.pop()
            anchor_sizes[anchor or ""] = size - size_before
        elif isinstance(event, yaml.ScalarEvent):
            anchor_sizes[event.anchor or ""] = len(event.value) + 1
            size += len(event.value) + 1
            if (end := event.end_mark) and not event.style and re.match(r" #\w", text[end.index : end.index + 3]):
                comment_line = comment_line or end.line + 1
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in stack):
                raise limits.build_limit_error("depth", limits.MAX_JSON_DEPTH)
            size += anchor_sizes.get(event.anchor or "", 0)
        if len(stack) > limits.MAX_JSON_DEPTH:
            raise limits.build_limit_error("depth", limits.MAX_JSON_DEPTH)
        if size > max(len(text), limits.MAX_EXPANDED_YAML_BYTES):
            raise limits.build_limit_error("unpacked", limits.MAX_EXPANDED_YAML_BYTES // limits.MB)
    return comment_line
