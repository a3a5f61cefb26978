"""The schema, as one migration per file. A released migration never changes: append a new one.

Each runs in one transaction with foreign keys on, so dropping or rebuilding a referenced table would cascade to the
referencing rows. Add columns to such a table instead.
"""

from sqlite_utils import Migrations

from storage.migrations.checkpoint_trial_runs import checkpoint_trial_runs
from storage.migrations.compare_every_check import compare_every_check
from storage.migrations.complete_format_1_records import complete_format_1_records
from storage.migrations.drop_secret_flags import drop_secret_flags
from storage.migrations.first_tables import first_tables
from storage.migrations.link_experiments import link_experiments
from storage.migrations.record_saves import record_saves
from storage.migrations.record_uploads import record_uploads
from storage.migrations.remember_saved_pairs import remember_saved_pairs
from storage.migrations.review_by_check import review_by_check
from storage.migrations.share_long_texts import share_long_texts
from storage.migrations.split_parent_links import split_parent_links
from storage.migrations.store_answer_costs import store_answer_costs
from storage.migrations.store_assertions import store_assertions
from storage.migrations.store_conversations import store_conversations
from storage.migrations.store_events import store_events
from storage.migrations.store_notices import store_notices
from storage.migrations.store_rechecks import store_rechecks
from storage.migrations.store_reworded_questions import store_reworded_questions
from storage.migrations.store_suite_definitions import store_suite_definitions
from storage.migrations.store_verdicts import store_verdicts
from storage.migrations.track_monitor_outcomes import track_monitor_outcomes
from storage.migrations.track_schedules import track_schedules
from storage.migrations.verify_and_renew_pairs import verify_and_renew_pairs
from storage.migrations.watch_traffic import watch_traffic
from storage.migrations.widen_cases_and_answers import widen_cases_and_answers

migrations = Migrations("gradebot")
for step in (
    first_tables,
    compare_every_check,
    review_by_check,
    store_suite_definitions,
    split_parent_links,
    widen_cases_and_answers,
    remember_saved_pairs,
    share_long_texts,
    track_schedules,
    store_answer_costs,
    store_assertions,
    store_conversations,
    link_experiments,
    store_rechecks,
    watch_traffic,
    verify_and_renew_pairs,
    complete_format_1_records,
    store_verdicts,
    track_monitor_outcomes,
    drop_secret_flags,
    store_reworded_questions,
    record_saves,
    record_uploads,
    store_notices,
    store_events,
    checkpoint_trial_runs,
):
    migrations()(step)
