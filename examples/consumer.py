"""Prints the changes of `shop` from a hub on this machine: python consumer.py PORT."""

import json
import sys

import pymysql


def consume(port: int) -> None:
    hub = pymysql.connect(host="127.0.0.1", port=port, user="repl", password="secret").cursor()
    hub.execute("CREATE SUBSCRIPTION IF NOT EXISTS shop TABLES 'shop.*' FROM EARLIEST")
    while True:
        hub.execute("FETCH 1000 FROM shop WAIT 5")
        rows = hub.fetchall()
        for change in (json.loads(text) for _batch, _gtid, text in rows):
            print(change["op"], change["source"]["table"], change["after"])
        if rows:
            hub.execute("ACK shop BATCH %s", (rows[0][0],))


if __name__ == "__main__":
    consume(int(sys.argv[1]))
