"""What a caller may say about a run. No field names a path, so no caller can make Gradebot run code or read a file."""

from typing import Any

from pydantic import BaseModel

from storage.run_requests import RunRequest


class RunOptions(BaseModel, frozen=True):
    """The fields of `RunRequest` that a caller may set. Slack jobs store it as JSON, so a new field needs a default."""

    evaluators: list[str] = []
    judge: str | None = None
    target: str | None = None
    more_targets: list[str] = []
    repeats: int = 1
    suite: str | None = None
    label: str | None = None
    trial: bool = False
    use_cache: bool = True

    def to_request(self, **resolved_fields: Any) -> RunRequest:
        """Return the request to store. `resolved_fields` are those that a remote caller must not set."""
        return RunRequest(**self.model_dump(include=set(RunOptions.model_fields)), **resolved_fields)
