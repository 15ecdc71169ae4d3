"""What storing and chaining cost a Responses request.

Usage, after `make test`: .venv/bin/python -m benchmarks.store_cost
"""

import statistics
import tempfile
import time
from pathlib import Path

import psutil

from tests.support.engine import ScriptedEngine
from tests.support.postgres import Postgres
from tests.support.stores import Site

REQUESTS = 300


def measure(gateway, **fields):
    process, cpu, waits = psutil.Process(gateway.process.pid), [], []
    for _ in range(3):
        before = sum(process.cpu_times()[:2])
        for _ in range(REQUESTS):
            started = time.perf_counter()
            gateway.http.post("/v1/responses", json={"input": "Hello", **fields}).raise_for_status()
            waits.append(time.perf_counter() - started)
        cpu.append((sum(process.cpu_times()[:2]) - before) / REQUESTS)
    return f"{statistics.median(cpu) * 1e3:.1f} ms CPU, {statistics.median(waits) * 1e3:.1f} ms wall"


def main():
    with ScriptedEngine() as engine, Postgres() as postgres, tempfile.TemporaryDirectory() as folder:
        for name, location in (("SQLite", Path(folder, "store")), ("PostgreSQL", postgres.new_database())):
            with Site(engine, location).replica() as gateway:
                chain = [None]
                for number in range(200):
                    text = f"{number}" + " word" * 50
                    chain.append(gateway.respond(input=text, previous_response_id=chain[-1])["id"])
                print(name, "store: false:", measure(gateway, store=False))
                print(name, "stored:", measure(gateway))
                for turns in (20, 200):
                    print(name, f"stored, after {turns} turns:", measure(gateway, previous_response_id=chain[turns]))


if __name__ == "__main__":
    main()
