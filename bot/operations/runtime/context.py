"""The first argument of every operation: who is calling, in which job, and with which services."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, ClassVar, Literal

from pydantic import BaseModel

from bot.operations.runtime.services import Services
from bot.settings import Settings
from storage import jobs
from storage.scope import Scope
from storage.store import Store


class ActorRole(Enum):
    # Has the command line or the API token, and sees everything.
    OPERATOR = auto()
    # A workspace member, who sees what the channel sees.
    MEMBER = auto()
    # The server, doing what a member asked for earlier. It sees what they see, but skips the allow lists.
    DELEGATE = auto()


@dataclass(frozen=True)
class Actor:
    role: ActorRole
    workspace: str = ""
    channel: str = ""
    user: str = ""

    def __post_init__(self) -> None:
        # Storage reads an empty user as the operator.
        if bool(self.user) == self.is_operator:
            raise ValueError(f"Invalid user {self.user!r} for role {self.role.name}.")

    @property
    def is_operator(self) -> bool:
        return self.role is ActorRole.OPERATOR

    @classmethod
    def from_owner(cls, owner: Scope) -> Actor:
        """Return the actor for stored work, such as a job or a schedule, that `owner` created."""
        role = ActorRole.OPERATOR if owner.is_operator else ActorRole.DELEGATE
        return cls(role, owner.workspace, owner.channel, owner.creator)


class JobState(BaseModel):
    """A job's request and its progress. It is stored as JSON, so a new field needs a default."""

    kind: ClassVar[str]

    # Whether the job may exceed `confirm_above` paid calls.
    approved: bool = False
    # What a person asked of the job when they last restarted it.
    request: Literal["resume", "decline"] | None = None
    # The JSON results of completed steps, by name.
    checkpoints: dict[str, Any] = {}


class JobSuspended(Exception):
    """The job stops without an error. A handler that catches `Exception` must let this pass."""


@dataclass
class Job[S: JobState]:
    """One unit of work. A job whose `id` is 0 is not stored, and ends with its caller."""

    services: Services
    actor: Actor
    state: S
    id: int = 0
    # The number of restarts by a person.
    turn: int = 0
    report_progress: Callable[[Any], None] = field(default=lambda _: None, repr=False)

    @property
    def context(self) -> Context:
        return Context(self.services, self.actor, self)

    @property
    def ticket(self) -> str:
        """The single-use token that restarts this job, so that a double click has no effect."""
        return f"{self.id}:{self.turn}"

    async def save(self, is_pending: bool = True) -> None:
        if self.id:
            await self.services.store.write(jobs.save_job, self.id, self.state.model_dump_json(), is_pending)

    async def run_once[T](self, name: str, step: Callable[[], Awaitable[T]]) -> T:
        """Return the JSON result of `step`, from its checkpoint if an earlier attempt of the job completed it."""
        if name not in self.state.checkpoints:
            self.state.checkpoints[name] = await step()
            await self.save()
        result: T = self.state.checkpoints[name]
        return result


@dataclass(frozen=True)
class Context:
    services: Services
    actor: Actor
    job: Job[Any]

    @classmethod
    def create(cls, services: Services, actor: Actor) -> Context:
        """Return a context whose job is not stored."""
        return Job(services, actor, JobState()).context

    @classmethod
    def for_operator(cls, services: Services) -> Context:
        return cls.create(services, Actor(ActorRole.OPERATOR))

    @property
    def settings(self) -> Settings:
        return self.services.settings

    @property
    def store(self) -> Store:
        return self.services.store

    @property
    def scope(self) -> Scope:
        return Scope(self.actor.workspace, self.actor.channel, self.actor.user)

    def map_progress(self, convert: Callable[[Any], object]) -> Context:
        """Return a context for a part of the job, whose progress is reported through `convert`."""
        report = self.job.report_progress
        return replace(self, job=replace(self.job, report_progress=lambda progress: report(convert(progress))))

    def with_channel(self, channel: str) -> Context:
        return replace(self, actor=replace(self.actor, channel=channel))

    def on_behalf_of(self, owner: Scope) -> Context:
        return replace(self, actor=Actor.from_owner(owner))

    def as_operator(self) -> Context:
        """Lift the actor's limits, for an operation that derives its result from runs that the actor cannot see."""
        return replace(self, actor=Actor(ActorRole.OPERATOR))
