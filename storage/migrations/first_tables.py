"""The tables of the first release."""

from sqlite_utils import Database


def first_tables(db: Database) -> None:
    db.executescript("""
        -- workspace, channel and creator are a thing's scope. They are '' for work from the command line.

        -- A single grade's case has a dataset with no name.
        create table datasets (
            id integer primary key autoincrement,
            name text,
            workspace text not null, channel text not null, creator text not null,
            unique (channel, name)
        );
        create table versions (
            id integer primary key autoincrement,
            dataset_id integer not null references datasets on delete cascade,
            number integer not null,
            digest text not null,
            cases integer not null,
            created_at text not null,
            unique (dataset_id, number)
        );
        create table cases (
            version_id integer not null references versions on delete cascade,
            position integer not null,
            case_id text not null,
            fingerprint text not null,
            question text, refs text not null, reference_json text, context text, metadata text,
            should_decline integer,
            primary key (version_id, position)
        );
        create table suites (
            id integer primary key autoincrement,
            name text not null unique,
            workspace text not null, channel text not null, creator text not null,
            rules text not null default '{}'
        );
        -- channel is where the reports go. reported_run and reported_state are those of the last report.
        create table schedules (
            id integer primary key autoincrement,
            suite_id integer not null references suites on delete cascade,
            workspace text not null, channel text not null, creator text not null,
            terms text not null,
            paused integer not null default 0,
            next_at text not null,
            reported_run integer not null, reported_state text
        );

        -- key is what Slack repeats when it delivers something twice.
        create table jobs (
            id integer primary key autoincrement,
            key text not null unique,
            kind text not null,
            workspace text not null, channel text not null, creator text not null,
            state text not null,
            pending integer not null,
            turn integer not null default 0,
            created_at text not null
        );
        create index pending_jobs on jobs (workspace) where pending;

        create table corpora (id integer primary key autoincrement, digest text not null unique);
        create table passages (
            corpus_id integer not null references corpora on delete cascade,
            position integer not null,
            digest text not null,
            text text not null, source text not null, title text, is_row integer not null, language text not null,
            primary key (corpus_id, position)
        );
        create index passages_by_digest on passages (digest);
        -- key is what makes a request the same one, so that asking again goes on where it stopped.
        create table generations (
            id integer primary key autoincrement,
            key text not null,
            workspace text not null, channel text not null, creator text not null,
            corpus_id integer not null references corpora,
            dataset_id integer references datasets on delete cascade,
            brief text not null,
            finished integer not null default 0,
            calls integer not null default 0,
            input_tokens integer not null default 0, output_tokens integer not null default 0,
            created_at text not null
        );
        -- flaw is null for a pair that is kept.
        create table drafts (
            generation_id integer not null references generations on delete cascade,
            number integer not null,
            passage integer not null, question text not null, reference text not null, quote text not null,
            flaw text,
            primary key (generation_id, number)
        );

        create table runs (
            id integer primary key autoincrement,
            kind text not null,
            status text not null,
            workspace text not null, channel text not null, creator text not null,
            private integer not null,
            job_id integer unique references jobs on delete set null,
            version_id integer not null references versions on delete cascade,
            suite_id integer references suites,
            -- The run that this one confirms, regrades or has rows of.
            parent_id integer references runs on delete cascade,
            corpus_id integer references corpora,
            plan text not null,
            source text not null,
            error text,
            seconds real not null default 0,
            created_at text not null
        );
        create index runs_by_channel on runs (channel);
        create index runs_by_version on runs (version_id);
        create index runs_by_suite on runs (suite_id) where suite_id is not null;
        create index runs_by_parent on runs (parent_id) where parent_id is not null;
        create table skipped (
            run_id integer not null references runs on delete cascade,
            row integer not null, line integer, cause text not null,
            primary key (run_id, row)
        );
        -- A row that a target has yet to answer has neither a prediction nor an error.
        create table answers (
            run_id integer not null references runs on delete cascade,
            row integer not null,
            position integer not null,
            prediction text, prediction_b text, retrieved text, label integer,
            error text, trace text, cause text,
            primary key (run_id, row)
        );
        -- again marks an ungraded result that is to be tried once more.
        create table results (
            run_id integer not null references runs on delete cascade,
            evaluator text not null,
            row integer not null,
            passed integer, score numeric, value text, reasoning text, raw_reply text, trace text,
            judge text, prompt_version text, decided_by text, unsure integer,
            again integer not null default 0,
            primary key (run_id, evaluator, row)
        ) without rowid;
        create table usage (
            run_id integer not null references runs on delete cascade,
            model text not null,
            calls integer not null, cached integer not null,
            input_tokens integer not null, output_tokens integer not null,
            cost real,
            primary key (run_id, model)
        );
        -- A cached reply quotes the data, so it goes when the run that paid for it goes.
        create table cache (
            key text primary key,
            run_id integer not null references runs on delete cascade,
            value blob not null
        );
        create index cache_by_run on cache (run_id);
        -- US dollars by UTC day, kept while a budget is set.
        create table spending (day text primary key, cost real not null);

        create table comparisons (
            run_id integer primary key references runs on delete cascade,
            in_baseline integer not null,
            rate real,
            detail text not null
        );
        -- One of the three ids is set.
        create table shares (
            channel text not null,
            suite_id integer references suites on delete cascade,
            dataset_id integer references datasets on delete cascade,
            run_id integer references runs on delete cascade
        );

        -- A review is of an answer, wherever in the suite that comes up, so it keeps a copy and can outlive its run.
        create table reviews (
            id integer primary key autoincrement,
            run_id integer references runs on delete cascade,
            suite_id integer references suites on delete cascade,
            dataset_id integer not null references datasets on delete cascade,
            evaluator text not null, fingerprint text not null, answer_digest text not null,
            copy text not null,
            judged integer, judge text, prompt_version text,
            person text not null, kind text not null, passed integer, reason text,
            created_at text not null
        );
        create index reviews_by_case on reviews (fingerprint);
        create index reviews_by_run on reviews (run_id);
        create index reviews_by_suite on reviews (suite_id);
        -- Rows drawn at random. Those not asked had a review already, or were shown with the judge's verdict.
        create table spot_checks (
            run_id integer not null references runs on delete cascade,
            row integer not null,
            asked integer not null,
            primary key (run_id, row)
        );
        -- text is null once the message is deleted, so that a late copy of it does not bring it back.
        create table remarks (
            channel text not null, ts text not null,
            run_id integer not null references runs on delete cascade,
            person text not null, text text, rows text not null,
            edited_ts text not null,
            primary key (channel, ts)
        );
        create index remarks_by_run on remarks (run_id);
        create table people (id text primary key, name text not null);

        -- A message that has a marker and no ts may or may not have reached Slack.
        create table outbox (
            job_id integer not null references jobs on delete cascade,
            step text not null,
            marker text not null,
            tried_at real not null,
            ts text,
            primary key (job_id, step)
        );
        -- The messages that show a run or one of its rows, to be drawn again when a review changes it.
        create table shown (
            channel text not null, ts text not null, thread_ts text not null,
            run_id integer not null references runs on delete cascade,
            row integer,
            look text not null,
            primary key (channel, ts)
        );
        create index shown_by_run on shown (run_id);
        create index shown_by_thread on shown (channel, thread_ts);

        create view run_list as
        select runs.id as run, kind, status, runs.created_at, runs.workspace, runs.channel, runs.creator,
            datasets.name as dataset, versions.number as version, suites.name as suite,
            json_extract(plan, '$.label') as label, json_extract(plan, '$.target') as target, seconds
        from runs
        join versions on versions.id = version_id
        join datasets on datasets.id = dataset_id
        left join suites on suites.id = suite_id;

        create view result_list as
        select results.run_id as run, results.row, case_id as id, question, refs as reference, context, prediction,
            evaluator, case passed when 1 then 'passed' when 0 then 'failed' else 'ungraded' end as outcome,
            score, value, reasoning, judge, prompt_version, cause, answers.error as target_error
        from results
        join runs on runs.id = results.run_id
        join answers on answers.run_id = results.run_id and answers.row = results.row
        join cases on cases.version_id = runs.version_id and cases.position = answers.position;
    """)
