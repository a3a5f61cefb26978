"""The input values and private metadata of a Slack form."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from pydantic import BaseModel

from evaluators.text import replace_surrogates

_VALUE_KEYS = ("value", "files", "selected_conversation", "selected_users", "selected_time")


class FormMetadata(BaseModel):
    """A form's `private_metadata`. Slack submits a form without its channel."""

    channel: str
    thread_ts: str | None = None
    response_url: str | None = None
    # The value of the button that opened it.
    about: str = ""
    reply_to: str | None = None
    # The source message's quotes were normalised, so the form's inputs must be too.
    straightened: bool = False
    # Text over `INPUT_LIMIT` is stored in a held job: the job's key, and a preview of each such field.
    held_key: str | None = None
    held: dict[str, str] = {}
    # The number of history messages in that job, or None if the thread could not be read.
    thread_messages: int | None = 0
    # By field, the digests of the stored text that is being edited, and of the part of it that fits in the input.
    base_digests: dict[str, str] = {}
    shown_digests: dict[str, str] = {}


@dataclass(frozen=True)
class FormValues:
    """Values by block id: text, a list of chosen values, or a list of files."""

    values: Mapping[str, Any]

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        values = {}
        for block_id, elements in state["values"].items():
            for element in elements.values():
                selected = element.get("selected_options") or filter(None, [element.get("selected_option")])
                value = next(filter(None, map(element.get, _VALUE_KEYS)), None)
                values[block_id] = value or [option["value"] for option in selected]
        return cls(values)

    @property
    def by_name(self) -> Self:
        """The same values, keyed by block id without the space-separated suffix that makes it unique."""
        return type(self)({block.partition(" ")[0]: value for block, value in self.values.items()})

    def get_text(self, name: str) -> str | None:
        return self.values.get(name) or None

    def get_stripped_text(self, name: str) -> str:
        """Return the text without surrounding whitespace or lone surrogates."""
        return replace_surrogates(self.get_text(name) or "").strip()

    def get_choices(self, name: str) -> list[Any]:
        return list(self.values.get(name) or [])

    def get_choice(self, name: str) -> str | None:
        return next(iter(self.get_choices(name)), None)

    @property
    def evaluators(self) -> list[str]:
        return self.get_choices("evaluators")

    @property
    def specs(self) -> list[str]:
        return list(map(self.get_spec, self.evaluators))

    def get_spec(self, evaluator: str) -> str:
        criteria = "+".join(self.get_choices(f"criteria.{evaluator}"))
        options = ",".join(filter(None, (criteria and f"criteria={criteria}", self.get_text(f"options.{evaluator}"))))
        return f"{evaluator}:{options}" if options else evaluator
