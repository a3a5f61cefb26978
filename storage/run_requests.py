"""The specification of a run, shared by the front ends, the operations and storage."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from evaluators.core.checks import Check
from evaluators.scoring.checks import parse_checks
from evaluators.version import VERSION

# A confirmation reruns a run's cases against the target, and a regrade grades its answers again.
RunKind = Literal["grade", "evaluate", "calibrate", "confirm", "regrade"]


@dataclass(frozen=True)
class RunRequest:
    """A run's parameters. Stored as JSON, so a new field needs a default.

    The user sets the fields up to `private`. Defaults and the other fields are filled in when the run is created.
    """

    # Each check as it was typed: by its name, or as an evaluator with its options.
    evaluators: list[str] = field(default_factory=list)
    judge: str | None = None
    target: str | None = None
    suite: str | None = None
    label: str | None = None
    # A trial, such as a pull request's, is compared with its suite's baseline and never joins it.
    trial: bool = False
    use_cache: bool = True
    kind: RunKind = "evaluate"
    # With more targets or more than one repeat, the request is for an experiment, which has a run for each.
    more_targets: list[str] = field(default_factory=list)
    repeats: int = 1
    # Whether the run is visible only to its creator.
    private: bool = False

    # Whether `judge` is the settings' default and not the user's choice.
    is_default_judge: bool = False
    # The fields of the reviewed examples that a model judge is given, by check.
    examples: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    # The settings of the named checks among `evaluators`, as they were when the run was made.
    named: dict[str, dict[str, Any]] = field(default_factory=dict)
    # Whether the run's suite has another target. The suite's own runs are then not compared with this one.
    is_other_target: bool = False
    # The directory of each Python check that the operator specified. Only the CLI may set this.
    code_folders: dict[str, str] = field(default_factory=dict)
    # A digest of each target's request configuration when the run was created.
    target_versions: dict[str, str] = field(default_factory=dict)
    # Whether the run uses its suite's definition, so that a missing check was removed intentionally.
    follows_definition: bool = False
    # The release that created the run. A rule-based check may grade differently in another.
    gradebot_version: str = VERSION

    @cached_property
    def checks(self) -> dict[str, Check]:
        return parse_checks(self.evaluators, self.named, self.code_folders)

    @property
    def targets(self) -> list[str]:
        return [self.target, *self.more_targets] if self.target else []

    @property
    def is_experiment(self) -> bool:
        return bool(self.more_targets) or self.repeats > 1

    def find_check_name(self, check: Check) -> str | None:
        """Return this request's name for another run's `check`, or None if it has no such check."""
        names = [name for name, candidate in self.checks.items() if candidate.id == check.id]
        return check.name if check.name in names else next(iter(names), None)

    def with_single_check(self, kind: RunKind, name: str, examples: list[dict[str, Any]]) -> RunRequest:
        """Return a request that grades copied answers outside the suite, under the check `name` with `examples`."""
        request = replace(self, evaluators=[self.checks[name].spec], kind=kind, target=None, suite=None, label=None)
        return replace(request, examples=dict.fromkeys(request.checks, examples) if examples else {})
