"""Add monitors: the traffic that waits for a report, and the counts of each report."""

from sqlite_utils import Database


def watch_traffic(db: Database) -> None:
    db.executescript("""
        -- A suite that is here is a monitor. bytes is the size of its waiting traffic. Times are in Unix seconds.
        create table monitors (
            suite_id integer primary key references suites on delete cascade,
            bytes integer not null default 0,
            last_answer_at real
        );
        -- A trace that has been reported stays for a day without its spans, so that a late copy is no second answer.
        -- A trace is a request if it has a question, or if its root span failed.
        create table traffic_traces (
            id integer primary key,
            suite_id integer not null references monitors on delete cascade,
            trace_id text not null,
            first_at real not null, last_at real not null,
            has_root integer not null default 0, is_request integer not null default 0,
            spans integer not null default 0, bytes integer not null default 0,
            is_reported integer not null default 0,
            unique (suite_id, trace_id)
        );
        create table traffic_spans (
            trace integer not null references traffic_traces on delete cascade,
            span_id text not null,
            body text not null,
            primary key (trace, span_id)
        );
        -- What could not be used. name is a monitor's, or for the kind unknown_service, a service's.
        create table traffic_losses (
            name text not null, kind text not null,
            count integer not null, at real not null,
            primary key (name, kind)
        );
        -- One check's counts in one report. They hold no text and outlive the run, so run_id is no foreign key.
        create table traffic_rates (
            suite_id integer not null references monitors on delete cascade,
            run_id integer not null,
            check_id text not null, judge text not null,
            created_at text not null,
            passed integer not null, graded integer not null, not_applicable integer not null,
            is_whole integer not null,
            incident text not null,
            file_digest text,
            primary key (suite_id, check_id, run_id)
        );
    """)
