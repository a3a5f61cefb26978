"""Convert stored sentences to literal notices."""

from sqlite_utils import Database

_NOTICE = "json_object('code', 'notice.literal', 'parameters', json_object('text', {}))"


def store_notices(db: Database) -> None:
    db.execute(f"update runs set error = {_NOTICE.format('error')} where error is not null")
    db.execute(f"update skipped set cause = {_NOTICE.format('cause')}")
    cause = _NOTICE.format("json_extract(failure, '$.cause')")
    db.execute(f"update schedules set failure = json_set(failure, '$.cause', {cause}) where failure is not null")
    lists = [("runs", "source", "$.notes"), ("runs", "source", "$.warnings"), ("generations", "brief", "$.notes")]
    for table, column, path in lists:
        notices = f"select json_group_array({_NOTICE.format('value')}) from json_each({column}, '{path}')"
        db.execute(f"update {table} set {column} = json_set({column}, '{path}', json(({notices})))")
