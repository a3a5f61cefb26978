"""Count a monitor's undecided and ungraded rows separately, and add the volume of each period."""

from sqlite_utils import Database


def track_monitor_outcomes(db: Database) -> None:
    db.executescript("""
        -- undecided is null where it is unknown. estimated_passed counts undecided rows by the judge's estimate.
        alter table traffic_rates add column undecided integer;
        alter table traffic_rates add column estimated_passed integer not null default 0;
        alter table traffic_rates add column ungraded integer not null default 0;
        alter table traffic_rates add column baseline_from integer not null default 0;
        alter table monitors add column period_started_at real;
        -- As in traffic_rates, a row outlives its run. hourly_counts is null for a log file, and otherwise JSON pairs
        -- of hours since the epoch and a count. expected_count is set if the volume has collapsed.
        create table traffic_volumes (
            suite_id integer not null references monitors on delete cascade,
            run_id integer not null,
            started_at real not null, ended_at real not null,
            answer_count integer not null, hourly_counts text, expected_count integer,
            primary key (suite_id, run_id)
        );
    """)
    # The stored rates, and so the open incidents, followed the judge's estimate.
    db.execute("""update traffic_rates set estimated_passed = passed,
        incident = json_set(incident, '$.metric', 'estimated'),
        baseline_from = coalesce((select rules ->> '$.baseline_from' from suites
            where id = suite_id and rules ->> '$.baseline_from' < run_id), 0)""")
    db.execute("""update traffic_rates set (passed, undecided, ungraded) = (
            select count(*) filter (where results.passed and unsure is null), count(unsure),
                count(*) filter (where results.passed is null and results.not_applicable is null)
            from results where results.run_id = traffic_rates.run_id and evaluator = (
                select evaluator from comparisons
                where comparisons.run_id = traffic_rates.run_id and comparisons.check_id = traffic_rates.check_id))
        where (run_id, check_id) in (select run_id, check_id from comparisons)""")
