"""Group a monitor's failed rows by the topic of their questions."""

from collections.abc import Collection, Sequence
from itertools import zip_longest

from bot.operations.reports.run_report import FailureGroup
from bot.operations.runtime.access import Permission, operation
from bot.operations.runtime.context import Context
from storage import monitors
from storage.runs import StoredRun
lazy from evaluators.traces.topics import group_failures

MAX_INITIAL_TOPICS = 4
MIN_ROWS_PER_TOPIC = 2


@operation(Permission.READ)
async def load_failure_groups(context: Context, run: StoredRun) -> list[FailureGroup]:
    """Return the groups, largest first. Empty unless `run.is_traffic`."""
    if not run.is_traffic:
        return []
    questions, failed_rows = await context.store.read(monitors.load_questions_and_failures, run)
    topics = await context.services.compute(group_failures, questions, failed_rows)
    return [FailureGroup(topic.words, topic.rows, topic.question_count, questions[topic.rows[0]]) for topic in topics]


def select_topic_examples(groups: Sequence[FailureGroup], reviewed_rows: Collection[int]) -> list[int]:
    """Return a few unreviewed rows from each of the largest `groups`, and more per group if there are few groups."""
    largest_groups = groups[:MAX_INITIAL_TOPICS]
    rows_per_group = max(MIN_ROWS_PER_TOPIC, MAX_INITIAL_TOPICS // max(1, len(largest_groups)))
    unreviewed_rows = ([row for row in group.rows if row not in reviewed_rows] for group in largest_groups)
    return [row for rows in unreviewed_rows for row in rows[:rows_per_group]]


def interleave_group_rows(groups: Sequence[FailureGroup]) -> list[int]:
    """Return the rows in round-robin order, so that a large group does not displace the others."""
    return [row for rows in zip_longest(*(group.rows for group in groups)) for row in rows if row is not None]
