"""The monitor and traffic sections of `gradebot.toml`."""

from typing import Annotated

import regex
from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator
from pydantic_core import PydanticCustomError

from evaluators.judges import JUDGES


class MonitorOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    # The traces' service.name. A monitor without one takes only files.
    service: str | None = None
    channel: Annotated[str, Field(pattern=r"^[CGD][A-Z0-9]+$")] | None = None
    checks: Annotated[list[str], Field(min_length=1)]
    judge: Annotated[str, Field(pattern=f"^({'|'.join(JUDGES)})$")] | None = None
    sample: Annotated[int, Field(ge=1, le=10_000)] = 500
    # The attribute that reports are broken down by, unless the suite's rules name another.
    by: str | None = None
    # A schedule that finds no traffic raises an alert once none has arrived for this long.
    max_silence_hours: NonNegativeFloat = 1


class TrafficOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    mask: list[str] = []
    retention_days: Annotated[int, Field(ge=1, le=36_500)] = 7
    max_request_megabytes: PositiveFloat = 64
    max_spans_per_second: PositiveInt = 5000
    # For each monitor, between two reports.
    max_stored_megabytes: PositiveFloat = 1024
    # How long a report waits for the remaining spans of incomplete traces. SDKs send a batch every 5 seconds.
    settle_seconds: Annotated[float, Field(ge=0, le=600)] = 6

    @field_validator("mask")
    @classmethod
    def _validate_patterns(cls, patterns: list[str]) -> list[str]:
        for pattern in patterns:
            try:
                regex.compile(pattern)
            except regex.error as error:
                raise PydanticCustomError("mask", "{cause}", {"cause": f"{pattern}: {error}"}) from None
        return patterns
