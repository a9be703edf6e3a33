"""The writer beside plain inserts on the same disk, and a call with and without the proxy."""

import contextlib
import json
import os
import re
import shutil
import socket
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from ledger import first_page
from measure import ONUS, ROOT, output, report

LOAD = Path(ONUS).parent / "examples/load"
# The tests' environment has a JWT library.
SIGN = [ROOT / "target/python/bin/python", ROOT / "crates/onus/tests/peers/tokens.py"]
# Between calls. No model answers faster than this.
PAUSE_SECONDS = 0.01
SERVER = """import json, sys
for line in sys.stdin:
    print(json.dumps({"id": json.loads(line)["id"], "result": {"content": [{"text": line * 20}]}}), flush=True)"""


@contextlib.contextmanager
def writer(store: str) -> Iterator[None]:
    shutil.rmtree("sink", ignore_errors=True)
    Path("writer.toml").write_text(
        f"store = '{store}'\nsocket = 'w.sock'\nsigning_key = 'key'\naudience = 'onus'\n"
        "requests_per_second = 1000000\ncheckpoints = { sink = 'sink' }\n"
        "issuer = [{ name = 'https://login.example', keys = 'jwks.json', algorithms = ['ES256'] }]\n"
        f"workload = [{{ name = 'agent', user = {os.getuid()}, rights = ['act', 'read'] }}]\n"
    )
    with subprocess.Popen([ONUS, "serve", "--config", "writer.toml"], stderr=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stderr or [] if line.startswith("listening"))
            yield
        finally:
            process.terminate()


@contextlib.contextmanager
def postgres(settings: str = "") -> Iterator[str]:
    tools = max(Path("/usr/lib/postgresql").glob("*/bin"))
    as_server = ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"] if os.getuid() == 0 else []
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        os.chmod(folder, 0o777)
        control = [*as_server, str(tools / "pg_ctl"), "-D", f"{folder}/data", "-l", f"{folder}/log"]
        output([*control, "init", "-o", "-U owner -A trust"])
        output([*control, "start", "-o", f"-p {port} -k {folder} -h 127.0.0.1 {settings}"])
        try:
            yield f"postgres://owner@127.0.0.1:{port}/postgres"
        finally:
            output([*control, "stop"])


def load(*arguments: str) -> list[float]:
    return [float(number) for number in output([LOAD, *arguments]).split()]


def sqlite_inserts(rows: int) -> float:
    with tempfile.TemporaryDirectory(dir=".") as folder:
        return load("sqlite", f"{folder}/plain.db", str(rows))[0]


def pgbench(url: str, columns: str, insert: str) -> float:
    Path("insert.sql").write_text(insert)
    output(["psql", "-c", f"CREATE TABLE plain ({columns})", url])
    command = ["pgbench", "-n", "-M", "prepared", "-D", f"body={'x' * 1024}", "-f", "insert.sql"]
    _warm_up, said = (output([*command, "-T", seconds, url]) for seconds in "14")
    output(["psql", "-c", "DROP TABLE plain", url])
    return float(re.findall(r"tps = ([\d.]+)", said)[0])


def postgres_inserts(url: str, rows: int) -> float:
    insert = f"INSERT INTO plain SELECT repeat('x', 1024) FROM generate_series(1, {rows})"
    return rows * pgbench(url, "body text", insert)


def postgres_inserts_sent(url: str, rows: int) -> float:
    """As with SQLite, a client hands over each row, and the table numbers them."""
    insert = f"INSERT INTO plain (body) VALUES {', '.join(['(:body)'] * rows)}"
    return rows * pgbench(url, "id bigserial PRIMARY KEY, body text", insert)


def appends(name: str, store: str, inserts: Callable[[int], float], clients: int = 64, rounds: int = 7) -> None:
    """Each round has its own peers, because a disk's speed drifts. The ledger grows from round to round."""
    figures = []
    for _ in range(rounds):
        single, batched = inserts(1), inserts(clients)
        with writer(store):
            rate, median, tail = load(str(clients), "w.sock", "ES256")
        figures.append([rate / single, rate / batched, rate, median, tail])
    ratios = [of_single for of_single, *_ in figures]
    of_single, of_batched, rate, median, tail = map(statistics.median, zip(*figures, strict=True))
    report(
        f"Durable appends on {name}, {clients} clients",
        f"{of_single:.1f} times one row a commit ({min(ratios):.1f} to {max(ratios):.1f}), "
        f"{of_batched:.2f} of raw batches ({rate:,.0f}/s; p50 {median:.1f} ms, p99 {tail:.1f} ms)",
        "about 2 times",
        of_single >= 2,
    )


def call_ms(*through: str, calls: int = 300, pause: float = PAUSE_SECONDS) -> float:
    times = []
    command = [*through, sys.executable, "-c", SERVER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        assert server.stdin and server.stdout
        for number in range(calls):
            call = {"id": number, "method": "tools/call", "params": {"name": "t", "arguments": {"id": f"INV-{number}"}}}
            started = time.perf_counter()
            os.write(server.stdin.fileno(), f"{json.dumps(call)}\n".encode())
            assert b'"result"' in server.stdout.readline()
            times.append(time.perf_counter() - started)
            time.sleep(pause)
    return 1000 * statistics.median(times)


def paced_commit_ms() -> float:
    """At the pace of the calls: a disk that was idle answers more slowly than a busy one."""
    times = []
    with contextlib.closing(sqlite3.connect("single.db", isolation_level=None)) as db:
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE log (body BLOB)")
        for _ in range(300):
            started = time.perf_counter()
            db.execute("INSERT INTO log VALUES (zeroblob(1024))")
            times.append(time.perf_counter() - started)
            time.sleep(PAUSE_SECONDS)
    return 1000 * statistics.median(times)


def proxy() -> None:
    output(SIGN)
    through = (ONUS, "proxy", "--ledger", "unix:w.sock", "--token-file", "ES256", "--")
    with writer("store"):
        added = call_ms(*through) - call_ms()
        commit_ms = paced_commit_ms()
        measured = f"{added:.2f} ms, where a commit takes {commit_ms:.2f} ms"
        report("What the proxy adds to a call", measured, "two commits and 2 ms", added <= 2 * commit_ms + 2)
        inputs = 300
        for wanted in (1000, 10_000):
            call_ms(*through, calls=wanted - inputs, pause=0)
            added = call_ms(*through) - call_ms()
            inputs = wanted + 300
            report(f"The same after {wanted:,} inputs of 2 KB", f"{added:.2f} ms", "20 ms", added <= 20)


def view() -> None:
    """The first page over a million actions, on each store and through the writer."""
    output(SIGN)

    def measure(name: str, store: str) -> None:
        with writer(store):
            while json.loads(output([ONUS, "checkpoint", "--json", "--ledger", "unix:w.sock"]))["size"] < 1_000_000:
                load("64", "w.sock", "ES256")
            for what, ledger in ((name, store), (f"{name}, through the writer", "unix:w.sock")):
                seconds = statistics.median(first_page(ledger) for _ in range(5))
                report(f"The first page of `view` at 1,000,000 actions, {what}", f"{seconds:.2f} s", "1 s", seconds < 1)

    measure("SQLite", "store")
    with postgres() as url:
        measure("PostgreSQL", url)


def run() -> None:
    output(SIGN)
    appends("SQLite", "store", sqlite_inserts)
    appends("SQLite", "store", sqlite_inserts, clients=640, rounds=1)
    with postgres() as url:
        appends("PostgreSQL", url, lambda rows: postgres_inserts(url, rows))
    with postgres() as url:
        appends("PostgreSQL beside rows that a client sends", url, lambda rows: postgres_inserts_sent(url, rows))
    # The server then sleeps before each flush, for the peers too, which stands in for a slower disk.
    with postgres("-c commit_delay=100 -c commit_siblings=0") as url:
        appends("PostgreSQL with 0.1 ms more for a flush", url, lambda rows: postgres_inserts(url, rows), rounds=3)
