"""Prints the id of each row inserted, as python-mysql-replication reads them from a hub."""

import sys

from pymysqlreplication import BinLogStreamReader
from pymysqlreplication.row_event import WriteRowsEvent

port, *start = sys.argv[1:]
if len(start) == 2:
    place = {"log_file": start[0], "log_pos": int(start[1]), "resume_stream": True}
else:
    place = {"auto_position": start[0]}
login = {"host": "127.0.0.1", "port": int(port), "user": "repl", "password": "secret"}

for event in BinLogStreamReader(login, server_id=42, only_events=[WriteRowsEvent], **place):
    for row in event.rows:
        print(row["values"]["id"])
