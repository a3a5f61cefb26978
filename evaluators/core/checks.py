"""A check is an evaluator with its options and a name."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from evaluators.core.evaluator import InputField


@dataclass(frozen=True)
class Check:
    # The name of its results in one run.
    name: str
    kind: str
    options: Mapping[str, Any]
    # A digest of the validated options, which identifies the check across runs regardless of its name, syntax or
    # position. Empty if `kind` is unknown, as when a named check was removed from the settings.
    id: str
    needs: tuple[InputField, ...]
    # The text that selects it: its name, or the evaluator with its options.
    spec: str
    min_pass_rate: float | None = None
    # A check without alerts is shown and compared, and never fails a regression gate.
    alert: bool = True
    # Whether any case that newly fails raises an alert. None leaves that to the evaluator's options.
    strict: bool | None = None
    # The base directory of a check that runs code, which cannot be built without it. Only the operator sets it.
    code_directory: str | None = None

    @property
    def is_known(self) -> bool:
        return bool(self.id)
