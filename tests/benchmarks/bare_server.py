"""The baseline: a Flask route with one durable SQLite insert, and no token, rule, hash or log.

It runs on granian's plain WSGI. Usage: bare_server.py DATABASE PORT
"""

import sqlite3
import sys
import threading

from flask import Flask, request
from granian import Granian


def make_app(path):
    app = Flask(__name__)
    # One connection behind a lock: with one for each thread, SQLite's busy waits are far slower.
    database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    lock = threading.Lock()
    database.execute("PRAGMA journal_mode = WAL")
    database.execute("PRAGMA synchronous = FULL")
    database.execute("PRAGMA fullfsync = ON")
    database.execute("CREATE TABLE responses (seq INTEGER PRIMARY KEY, trial TEXT, body BLOB)")

    @app.put("/v1/runs/<run>/trials/<trial>/response")
    def respond(run, trial):
        row = trial, request.get_data()
        with lock:
            seq = database.execute("INSERT INTO responses VALUES (NULL, ?, ?)", row).lastrowid
        return {"seq": seq}, 201

    return app


if __name__ == "__main__":
    path, port = sys.argv[1:]
    server = Granian(
        "bare", port=int(port), interface="wsgi", blocking_threads=4, log_enabled=False
    )
    server.serve(target_loader=lambda: make_app(path), wrap_loader=False)
