"""Replace the literal secrets of promptfoo's providers with environment variables."""

import re
from itertools import count
from typing import Any

from evaluators.catalogue import translate
from evaluators.redaction import find_variable_name, redact_output, register_secret
from evaluators.secrets import VARIABLE_PATTERN, find_literal_secrets, to_variable_name


class SecretVariables:
    """The variables of one configuration. Each distinct secret gets its own, so no provider is sent another's key."""

    def __init__(self) -> None:
        self._names_by_value: dict[str, str] = {}

    def assign(self, preferred_name: str, value: str) -> str:
        """Return the `${NAME}` that stands for `value`. A variable that already has that value is reused."""
        if value not in self._names_by_value:
            stem, taken_names = to_variable_name(preferred_name), self._names_by_value.values()
            candidates = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
            name = find_variable_name(value) or next(name for name in candidates if name not in taken_names)
            self._names_by_value[value] = name
            # The configuration's tests may quote the value too.
            register_secret(name, value)
        return f"${{{self._names_by_value[value]}}}"

    def replace_literals(self, table: dict[str, Any]) -> dict[str, Any]:
        """Return a target's table with a variable for each credential in its URL, its headers and its body."""
        literals = {value: self.assign(f"target_{name}", value) for name, value in find_literal_secrets(table)}
        pattern = "|".join(map(re.escape, sorted(literals, key=len, reverse=True)))

        def replace(value: Any, is_url: bool) -> Any:
            if isinstance(value, dict):
                return {key: replace(item, key in ("url", "base_url")) for key, item in value.items()}
            if isinstance(value, list):
                return [replace(item, False) for item in value]
            if not (literals and isinstance(value, str)):
                return value
            # A password such as "postgres" may be the URL's user or host as well.
            url_pattern = f"(?<==)(?:{pattern})|(?<=:)(?:{pattern})(?=@)"
            return re.sub(url_pattern if is_url else pattern, lambda match: literals[match[0]], value)

        request_settings = {key: table[key] for key in ("url", "base_url", "headers", "body") if key in table}
        return table | dict(redact_output(replace(request_settings, False)))

    def describe_used(self, table: dict[str, Any]) -> list[str]:
        """Return a note for each variable in `table` that the operator has to set."""
        used_names = re.findall(VARIABLE_PATTERN, repr(table))
        unset_names = (name for value, name in self._names_by_value.items() if not find_variable_name(value))
        return [translate("promptfoo.secret", variable=name) for name in unset_names if name in used_names]
