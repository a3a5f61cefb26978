"""Operator settings: secrets from the environment or `.env`, and the rest from `gradebot.toml`."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

from dotenv import load_dotenv
from pydantic import AfterValidator, Field, InstanceOf, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from bot.options import Options
from evaluators.catalogue import Notice, parse_language
from evaluators.errors import InputError
from evaluators.models.config import ModelConfig
from evaluators.redaction import load_secrets, set_key_path

_SLACK_API_URL = "https://slack.com/api/"


class SlackSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="SLACK_", str_strip_whitespace=True, frozen=True)

    bot_token: str = Field(default="", repr=False)
    app_token: str = Field(default="", repr=False)
    signing_secret: str = Field(default="", repr=False)
    api_url: Annotated[str, AfterValidator(lambda url: (url or _SLACK_API_URL).rstrip("/") + "/")] = _SLACK_API_URL


class _Environment(BaseSettings):
    """The variables that choose a model are read by the library, in `ModelConfig`."""

    model_config = SettingsConfigDict(env_prefix="GRADEBOT_", str_strip_whitespace=True)

    db: str = ""
    config: str = ""
    language: str = ""
    api_token: str = Field(default="", repr=False)
    trace_token: str = Field(default="", repr=False)


class Settings(Options):
    """The options of `gradebot.toml`, plus the environment's settings."""

    database: Path
    models: InstanceOf[ModelConfig] = Field(default_factory=ModelConfig)
    slack: SlackSettings = Field(default_factory=SlackSettings)
    api_token: str = Field(default="", repr=False)
    trace_token: str = Field(default="", repr=False)
    # The base of relative paths in targets and checks.
    config_directory: Path = Path()

    @cached_property
    def named_checks(self) -> dict[str, dict[str, Any]]:
        return {name: check.to_table(self.config_directory) for name, check in self.checks.items()}

    @classmethod
    def load(cls, default_database: str = "gradebot.db", concurrency: int | None = None) -> Self:
        # Targets and the library read the environment too, so the file's variables have to be put into it.
        with _translate_read_errors(Path(".env")) as path:
            load_dotenv(path, encoding="utf-8-sig")
        load_secrets()
        environment = _Environment()
        with _translate_read_errors(Path(environment.config or "gradebot.toml")) as path:
            has_file = environment.config or path.exists()
            options = (
                Options.model_validate(tomllib.loads(path.read_text("utf-8-sig")), context=path.resolve().parent)
                if has_file
                else Options.model_construct()
            )
        load_secrets([target.model_dump(exclude={"tools"}) for target in options.targets.values()])
        database = Path(environment.db or default_database)
        set_key_path(Path(f"{database}-key").absolute())
        models = ModelConfig.from_environment()
        fields: dict[str, Any] = dict(options) | {"language": parse_language(environment.language) or options.language}
        concurrency = concurrency or options.concurrency or models.concurrency
        return cls.model_construct(
            **fields,
            database=database,
            models=replace(models, concurrency=concurrency, timeout=options.timeout or models.timeout),
            api_token=environment.api_token,
            trace_token=environment.trace_token,
            config_directory=path.resolve().parent,
        )


@contextmanager
def _translate_read_errors(path: Path) -> Iterator[Path]:
    try:
        yield path
    except ValidationError as error:
        causes = "; ".join(f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in error.errors())
        raise InputError("error.settings", path=path, cause=causes) from None
    except UnicodeError:
        raise InputError("error.settings", path=path, cause=Notice("error.not_utf8")) from None
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise InputError("error.settings", path=path, cause=error) from None
