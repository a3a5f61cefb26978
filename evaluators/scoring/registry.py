"""The evaluator registry, from which the forms, the CLI help and the docs' table are generated."""

import dataclasses
import difflib
import pkgutil
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

lazy from pydantic import ConfigDict, TypeAdapter, ValidationError

from evaluators import scoring
from evaluators.catalogue import Notice, find_template, translate
from evaluators.core.evaluator import Evaluator
from evaluators.errors import InputError
from evaluators.judges import JUDGES
from evaluators.models.config import ModelConfig
from evaluators.models.local import require_local_extra
from evaluators.scoring.base import ModelEvaluator
from evaluators.scoring.names import EvaluatorType
from evaluators.text import detect_language_by_script


@dataclasses.dataclass(frozen=True)
class EvaluatorKind:
    name: str
    implementation: type[Evaluator]

    @property
    def options(self) -> dict[str, Any]:
        fields = dataclasses.fields(self.implementation)
        return {field.name: field.type for field in fields if field.metadata.get("is_option", True)}

    @property
    def specific_options(self) -> list[str]:
        """The options without `negate`, which every evaluator has."""
        return [name for name in self.options if name != "negate"]

    @property
    def summary(self) -> str:
        """The catalogue's entry, or else the first line of the class's docstring, or else an empty string."""
        if find_template(code := f"evaluator.{self.name}"):
            return translate(code)
        line = (self.implementation.__doc__ or "").strip().partition("\n")[0]
        # `dataclass` gives an undocumented class its signature as a docstring.
        return "" if line.startswith(f"{self.implementation.__name__}(") else line


_registered: dict[str, EvaluatorKind] = {}


def register[E: Evaluator](name: str) -> Callable[[type[E]], type[E]]:
    """Return a class decorator that registers an evaluator under `name`."""

    def register_class(implementation: type[E]) -> type[E]:
        if name in _registered:
            raise ValueError(f"An evaluator named {name} is already registered")
        _registered[name] = EvaluatorKind(name, implementation)
        return implementation

    return register_class


def get_all_kinds() -> dict[str, EvaluatorKind]:
    """Return every evaluator by name: those in `EvaluatorType` first, and then the rest alphabetically."""
    _import_evaluators()
    return {name: _registered[name] for name in (*map(str, EvaluatorType), *sorted(_registered))}


def get_public_kinds() -> dict[str, EvaluatorKind]:
    """Return the evaluators that any user may select, which are those that run no user code."""
    return {name: kind for name, kind in get_all_kinds().items() if not kind.implementation.runs_code}


@cache
def _import_evaluators() -> None:
    for module in pkgutil.iter_modules(scoring.__path__):
        import_module(f"{scoring.__name__}.{module.name}")


def get_judge_warnings(evaluators: Iterable[Evaluator], config: ModelConfig, judge: str | None) -> list[Notice]:
    """Return a warning if the builtin judge is the implicit fallback for a configured judge model."""
    is_judged = any(evaluator.method.judge and not evaluator.runs_code for evaluator in evaluators)
    is_fallback = judge is None and config.is_judge_ignored and is_judged
    return [Notice("load.judge_ignored", model=config.judge_model)] if is_fallback else []


def get_evaluator_kind(name: str) -> EvaluatorKind:
    if isinstance(name, str) and name in (kinds_by_name := get_all_kinds()):
        return kinds_by_name[name]
    close_matches = difflib.get_close_matches(str(name).lower().partition(":")[0], list(get_all_kinds()), n=1)
    if close_matches and len(str(name).partition(":")[0].split()) <= 2:
        hint = translate("load.close", name=close_matches[0])
    elif len(str(name).split()) > 1 or detect_language_by_script(str(name)) != "en":
        hint = translate("load.rubric", sentence=name)
    else:
        hint = translate("load.known", known=", ".join(get_public_kinds()))
    raise InputError("load.unknown", name=name, hint=hint)


def get_permitted_kind(name: str, code_directory: str | None = None) -> EvaluatorKind:
    """Return the evaluator `name`. Raise `InputError` if it runs code and `code_directory` is not set.

    This is the only guard on code execution. The directory is not an option, so no spec, upload or request can set it.
    It comes only from the settings file, the command line and `load_evaluator`.
    """
    kind = get_evaluator_kind(name)
    if kind.implementation.runs_code and not code_directory:
        raise InputError("python.operator_only")
    return kind


def get_default_judge(config: ModelConfig) -> str:
    return "model" if config.is_available else "builtin"


def build_evaluator(
    name: str, options: Mapping[str, object], config: ModelConfig, judge: str | None, code_directory: str | None = None
) -> Evaluator:
    kind = get_permitted_kind(name, code_directory)
    if judge is not None and judge not in JUDGES:
        raise InputError("load.judge", judge=judge, known=", ".join(JUDGES))
    settings = coerce_options(kind, options)
    is_judged = hasattr(kind.implementation, "judge")
    if is_judged:
        settings["judge"] = judge or get_default_judge(config)
    elif embedder := config.get_local_embedding_model(judge):
        config = dataclasses.replace(config, local_embedding_model=embedder)
    if issubclass(kind.implementation, ModelEvaluator):
        settings["config"] = config
    if code_directory and kind.implementation.runs_code:
        settings["code_directory"] = Path(code_directory)
    evaluator = kind.implementation(**settings)
    evaluator.validate_options()
    if evaluator.method.load and not evaluator.runs_code:
        require_local_extra()
    if evaluator.method.sends_requests:
        if not config.is_available:
            raise InputError("load.needs_model" if is_judged else "load.needs_embeddings", name=kind.name)
        config.require_key()
        if is_judged and judge in ("builtin", "local"):
            raise InputError("load.not_builtin", name=kind.name, judge=judge)
    return evaluator


def validate_options(name: str, options: Mapping[str, object]) -> None:
    """Raise `InputError` if `build_evaluator` would reject `options`. This needs no model and loads no code."""
    kind = get_evaluator_kind(name)
    kind.implementation(**coerce_options(kind, options)).validate_options()


def coerce_options(kind: EvaluatorKind, options: Mapping[str, object]) -> dict[str, Any]:
    """Return `options` converted to their declared types, without the None values."""
    values = {key: _coerce_option(kind, key, value) for key, value in options.items()}
    for key in kind.implementation.required_options:
        if values.get(key) is None:
            raise InputError("load.required", name=kind.name, key=key)
    return {key: value for key, value in values.items() if value is not None}


def _coerce_option(kind: EvaluatorKind, key: str, value: object) -> Any:
    """Convert `value` to the type of the option `key`, so that "true" from a command line becomes True."""
    if key not in kind.options:
        known = ", ".join(kind.options) or translate("load.none")
        raise InputError("load.option", name=kind.name, key=key, known=known)
    if value is None:
        return None
    try:
        adapter = TypeAdapter(kind.options[key], config=ConfigDict(allow_inf_nan=False))
        return adapter.validate_python(value.value if isinstance(value, Enum) else value)
    except ValidationError as error:
        cause = error.errors()[0]["msg"]
        raise InputError("load.value", name=kind.name, key=key, value=str(value), cause=cause) from None
