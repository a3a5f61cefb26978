"""Add columns for chats, tool calls, an answer's time and tokens, and the outcome "not applicable"."""

from sqlite_utils import Database


def widen_cases_and_answers(db: Database) -> None:
    columns = {
        "cases": ("messages text", "expected_tools text"),
        "answers": ("tool_calls text", "seconds real", "usage text"),
        "results": ("not_applicable integer",),
    }
    for table, added in columns.items():
        for column in added:
            db.execute(f"alter table {table} add column {column}")
    db.execute("drop view result_list")
    db.execute("""create view result_list as
        select results.run_id as run, results.row, case_id as id, question, refs as reference, context, prediction,
            evaluator,
            case when passed then 'passed' when not passed then 'failed'
                when not_applicable then 'not_applicable' else 'ungraded' end as outcome,
            score, value, reasoning, judge, prompt_version, cause, answers.error as target_error
        from results
        join runs on runs.id = results.run_id
        join answers on answers.run_id = results.run_id and answers.row = results.row
        join cases on cases.version_id = runs.version_id and cases.position = answers.position""")
