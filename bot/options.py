"""The contents of `gradebot.toml`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, ValidationInfo, field_validator
from pydantic_core import PydanticCustomError

from bot.monitor_options import MonitorOptions, TrafficOptions
from evaluators.catalogue import translate
from evaluators.errors import InputError
from evaluators.models.config import ModelConfig
from evaluators.models.prices import Price
from evaluators.targets.settings import TargetSettings, expand_variants
lazy from evaluators.scoring.checks import CODE_DIRECTORY_KEY, is_code_evaluator, load_checks, parse_checks
lazy from evaluators.scoring.registry import get_evaluator_kind, validate_options

# A name instead of an id would match no user, and deny everyone access.
_UserId = Annotated[str, Field(pattern=r"^[UW][A-Z0-9]+$")]
CHANNEL_ID_PATTERN = r"^[CGD][A-Z0-9]+$"
_ChannelId = Annotated[str, Field(pattern=CHANNEL_ID_PATTERN)]
_Count = Annotated[int, Field(ge=0)]
_TableName = Annotated[str, Field(pattern=r"^[\w.-]{1,70}$")]


class _NamedCheck(BaseModel):
    """Any other key is an option of the evaluator."""

    model_config = ConfigDict(frozen=True, extra="allow")

    kind: str
    min_pass_rate: Annotated[float, Field(ge=0, le=1)] | None = None
    alert: bool = True
    strict: bool | None = None

    def to_table(self, directory: Path) -> dict[str, Any]:
        """Return the check's settings, with `directory` as the base of its path if it runs code."""
        table = self.model_dump(mode="json")
        return table | {CODE_DIRECTORY_KEY: str(directory.absolute())} if is_code_evaluator(self.kind) else table


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    concurrency: PositiveInt | None = None
    timeout: PositiveFloat | None = None
    # In Slack or on a terminal, a run with more paid calls than this needs confirmation.
    confirm_above: _Count = 500
    # US dollars for model calls in a UTC day.
    daily_budget: Annotated[float, Field(ge=0)] | None = None
    # The limit on a run's rechecks, which distinguish broken cases from flaky ones. The default grows with the suite.
    max_extra_questions: _Count | None = None
    retention_days: Annotated[int, Field(ge=1, le=36_500)] | None = None
    # None uses each user's Slack locale.
    language: Literal["en", "ja", "zh"] | None = None
    admins: list[_UserId] = []
    # None allows all.
    allowed_users: list[_UserId] | None = None
    allowed_channels: list[_ChannelId] | None = None
    prices: dict[str, Price] = {}
    targets: dict[_TableName, TargetSettings] = {}
    checks: dict[_TableName, _NamedCheck] = {}
    monitors: dict[_TableName, MonitorOptions] = {}
    traffic: TrafficOptions = TrafficOptions.model_construct()

    @field_validator("targets", mode="before")
    @classmethod
    def _expand_target_variants(cls, targets: object) -> object:
        return expand_variants(targets) if isinstance(targets, dict) else targets

    @field_validator("checks")
    @classmethod
    def _validate_checks(cls, checks: dict[str, _NamedCheck], info: ValidationInfo) -> dict[str, _NamedCheck]:
        """Reject an invalid check. `info.context` is the settings file's directory."""
        if "all" in checks:
            raise PydanticCustomError("check", "{cause}", {"cause": translate("error.check_named_all")})
        for name, check in checks.items():
            try:
                parsed = parse_checks([name], {name: check.to_table(info.context or Path())})
                validate_options(check.kind, parsed[name].options)
                # Loading reads the code file without running it. Other checks may need a model that is not set yet.
                if get_evaluator_kind(check.kind).implementation.runs_code:
                    load_checks(parsed, ModelConfig(), None)
            except InputError as error:
                raise PydanticCustomError("check", "{cause}", {"cause": f"{name}: {error}"}) from None
        return checks
