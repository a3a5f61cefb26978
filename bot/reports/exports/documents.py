"""The HTML report and JUnit XML, from the templates beside this file."""

import re
from itertools import batched
from pathlib import Path

lazy from jinja2 import Environment, FileSystemLoader, StrictUndefined

from bot.reports import wording
from evaluators.catalogue import current_language, translate
from evaluators.redaction import redact_output

_FRAGMENTS_PER_WRITE = 1000
# XML 1.0 forbids these characters, even as character references.
_INVALID_XML_CHARS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def render_template(path: Path, /, template: str, **values: object) -> None:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    fragments = environment.get_template(template).generate(
        values, language=current_language.get(), set=set, translate=translate, wording=wording
    )
    with path.open("w", encoding="utf-8") as file:
        for chunk in batched(fragments, _FRAGMENTS_PER_WRITE, strict=False):
            file.write(_INVALID_XML_CHARS.sub("\ufffd", redact_output("".join(chunk))))
