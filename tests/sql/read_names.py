"""Prints each inserted row with the column names that python-mysql-replication finds for it.

Arguments: the hub's port, the GTID set to start after, how many rows to print, and a behaviour:
`plain`; `retry`, which connects once more after an error; `clear`, which also clears the library's
cache then; or `late`, which reads no row before a line comes on standard input.
"""

import sys

import pymysql
from pymysqlreplication import BinLogStreamReader, row_event
from pymysqlreplication.event import RotateEvent

port, start, count, behaviour = sys.argv[1:]
login = {"host": "127.0.0.1", "port": int(port), "user": "repl", "password": "secret"}
left = int(count)
place = {"auto_position": start}

for _ in range(2 if behaviour in ("retry", "clear") else 1):
    stream = BinLogStreamReader(
        login,
        server_id=42,
        blocking=behaviour != "late",
        use_column_name_cache=True,
        only_events=[RotateEvent, row_event.WriteRowsEvent],
        **place,
    )
    try:
        if behaviour == "late":
            stream.fetchone()
            print("connected", flush=True)
            sys.stdin.readline()
        for event in stream:
            for row in getattr(event, "rows", []):
                print(row["values"], flush=True)
                left -= 1
                if left == 0:
                    sys.exit()
    except pymysql.OperationalError as error:
        print(error.args[1], flush=True)
        place = {"log_file": stream.log_file, "log_pos": stream.log_pos, "resume_stream": True}
        stream.close()
        if behaviour == "clear":
            row_event._COLUMN_NAME_CACHE.clear()
