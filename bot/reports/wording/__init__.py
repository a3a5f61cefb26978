"""Plain-text formatting shared by Slack, the terminal and the HTML report."""

from bot.reports.wording.changes import format_headline, list_details, list_footnotes
from bot.reports.wording.datasets import (
    describe_affected_suites,
    describe_dataset,
    describe_dataset_deletion,
    describe_header,
    describe_parsed_file,
    describe_save,
    describe_save_with_command,
    describe_skipped_row,
    describe_undo,
    describe_undo_command,
    format_column_mapping,
    format_error_with_flags,
    list_change_examples,
    summarize_changes,
)
from bot.reports.wording.gates import list_failures, list_gate_failures
from bot.reports.wording.quantities import format_local_time, format_timestamp, render_sparkline
from bot.reports.wording.reviews import describe_example_trial, describe_judge_agreement, describe_review, explain_row
from bot.reports.wording.rows import (
    format_final_verdict,
    format_judge_verdict,
    format_result_source,
    has_transcript,
    list_case_fields,
    list_non_transcript_fields,
    list_overview_sections,
    list_passage_sections,
    list_row_fields,
    list_trace_sections,
    list_truncated_fields,
)
from bot.reports.wording.run_comparison import describe_run_comparison, format_change_heading, format_compared_answers
from bot.reports.wording.runs import (
    describe_run_source,
    explain_unfinished_run,
    format_approval_question,
    format_check_spec,
    format_footer,
    format_outcome_counts,
    format_pass_rate,
    format_run_identity,
    format_run_line,
    format_run_list_entry,
    format_warnings,
    get_run_title,
    list_findings,
)
from bot.reports.wording.suites import describe_schedule, describe_suite_definition, describe_suite_rules
from bot.reports.wording.transcripts import build_transcript_lines, get_failing_turns
