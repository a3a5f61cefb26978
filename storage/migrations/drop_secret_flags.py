from sqlite_utils import Database


def drop_secret_flags(db: Database) -> None:
    """Remove `hides_secret` from traces. An answer with that flag was redacted irreversibly.

    If a check has yet to grade such an answer, the answer is deleted so that a resumed run asks for it again.
    """
    flag = ',"hides_secret":true'
    query = """update answers set prediction = null, retrieved = null, trace = null
        where instr(trace, ?)
        and (select count(*) from results where run_id = answers.run_id and row = answers.row and not again)
            < (select json_array_length(plan, '$.evaluators') from runs where id = answers.run_id)
        returning run_id, row"""
    db.conn.executemany("delete from results where run_id = ? and row = ?", db.execute(query, [flag]).fetchall())
    db.execute("update answers set trace = replace(trace, ?1, '') where instr(trace, ?1)", [flag])
