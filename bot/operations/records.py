"""The record types in operations' requests and results, and their pure functions. No query is exported here."""

from storage.comparisons import CaseOutcomeRecord, TrendPoint
from storage.datasets import Dataset, DatasetVersion
from storage.events import Event
from storage.generations import Draft, Generation
from storage.inbox import PendingRequests
from storage.outbox import OutboxEntry, TrackedMessage
from storage.results import GradedRow, StoredResult, Tally
from storage.reviews import (
    Review,
    ReviewedAnswer,
    ReviewKind,
    count_reviews,
    get_consensus,
    get_verdict_after_fix,
    is_disputed,
)
from storage.run_requests import RunRequest
from storage.runs import ACTIVE_STATUSES, RunStatus, StoredRun
from storage.schedules import Schedule, ScheduleConfig, ScheduleMessage
from storage.shares import ShareKind
from storage.stale_cases import StaleCase
from storage.store import StorageError, get_timestamp
from storage.suites import CustomRule, RuleKind, Suite
from storage.thread_messages import ThreadMessage

__all__ = [
    "ACTIVE_STATUSES",
    "CaseOutcomeRecord",
    "CustomRule",
    "Dataset",
    "DatasetVersion",
    "Draft",
    "Event",
    "Generation",
    "GradedRow",
    "OutboxEntry",
    "PendingRequests",
    "Review",
    "ReviewKind",
    "ReviewedAnswer",
    "RuleKind",
    "RunRequest",
    "RunStatus",
    "Schedule",
    "ScheduleConfig",
    "ScheduleMessage",
    "ShareKind",
    "StaleCase",
    "StorageError",
    "StoredResult",
    "StoredRun",
    "Suite",
    "Tally",
    "ThreadMessage",
    "TrackedMessage",
    "TrendPoint",
    "count_reviews",
    "get_consensus",
    "get_timestamp",
    "get_verdict_after_fix",
    "is_disputed",
]
