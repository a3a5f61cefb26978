"""Add the events table, and convert the jobs that events and the server's own jobs replace."""

from sqlite_utils import Database


def store_events(db: Database) -> None:
    # `autoincrement` keeps an event that replaces one being handled from reusing its id.
    db.execute("""create table events (
        id integer primary key autoincrement,
        kind text not null,
        run_id integer references runs on delete cascade,
        row integer,
        payload text not null default ''
    )""")
    db.execute("create index events_by_run on events (run_id)")
    db.execute("""insert into events (kind, run_id, row)
        select distinct iif(state ->> 'row' is null, 'baseline_accepted', 'review_changed'), runs.id, state ->> 'row'
        from jobs join runs on runs.id = state ->> 'run' where jobs.kind = 'redraw' and pending""")
    db.execute("delete from jobs where kind = 'redraw'")
    _submit_planned_reports(db)
    is_grading = "kind = 'report' and state ->> 'request' = 'grade'"
    db.execute(f"""update jobs set kind = 'grade_and_report', state = json_set(state, '$.request', null)
        where {is_grading} and pending and turn = 0""")
    db.execute(
        f"update jobs set state = json_set(state, '$.request', null, '$.is_resuming', json('true')) where {is_grading}"
    )
    db.execute("""update jobs set state = json_set(state, '$.checkpoints.runs', state -> 'runs')
        where kind = 'build_baseline' and json_array_length(state, '$.runs') > 0""")
    db.execute("update jobs set state = json_remove(state, '$.runs') where kind = 'build_baseline'")


def _submit_planned_reports(db: Database) -> None:
    """Complete each pending slot that had planned its reports, since they cannot be planned again."""
    planned = "jobs, json_each(state, '$.reports') as report where kind = 'slot' and pending and report.type = 'object'"
    db.execute(f"""insert or ignore into jobs (key, kind, workspace, channel, creator, state, pending, created_at)
        select format('report %d of job %d', report.key, jobs.id), 'report', workspace, channel, creator,
            json_set(value, '$.follows', iif(report.key, format('report %d of job %d', report.key - 1, jobs.id), null)),
            1, created_at
        from {planned}""")
    db.execute(f"""update schedules set reported_run = max(reported_run,
        coalesce((select max(value ->> 'run') from {planned} and state ->> 'schedule' = schedules.id), 0))""")
    db.execute("""update jobs set pending = pending and state ->> 'reports' is null,
        state = json_remove(state, '$.reports') where kind = 'slot'""")
