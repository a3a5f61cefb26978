from sqlite_utils import Database


def checkpoint_trial_runs(db: Database) -> None:
    """Move the run ids of rule trials and example trials into the checkpoint `runs`."""
    db.execute("""update jobs set state = json_set(
            json_remove(state, '$.trial'), '$.checkpoints.runs', json_array(state ->> 'run', state ->> 'trial'))
        where kind = 'try_rule' and state ->> 'trial'""")
    db.execute("""update jobs set state = json_set(json_remove(state, '$.runs'), '$.checkpoints.runs', state -> 'runs')
        where kind = 'lesson' and json_array_length(state, '$.runs')""")
