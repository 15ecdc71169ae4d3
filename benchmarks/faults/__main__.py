"""Keeps streams open while engines, a replica and the database fail. Exits with 1 on a breach.

Usage, after `make test`: .venv/bin/python -m benchmarks.faults [--minutes 10] [--streams 1000] [--quick]
"""

import argparse
import signal
import sys

from benchmarks.faults import isolation
from benchmarks.faults.run import QUICK, Scale, run
from harness.postgres import Postgres


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--streams", type=int, default=Scale.streams)
    parser.add_argument("--quick", action="store_true", help="two short rounds with few streams, as in `make test`")
    arguments = parser.parse_args()
    seconds = 60 * arguments.minutes
    # Memory is measured from the end of the first round.
    rounds = max(2, round(seconds / Scale.round_seconds))
    # PostgreSQL is no child of this process, and would outlive it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    with Postgres() as postgres:
        figures = run(postgres, QUICK if arguments.quick else Scale(arguments.streams, rounds, seconds / rounds))
    print(figures.table())
    # `make test` has a test of its own for each of these.
    is_isolated = arguments.quick or isolation.run()
    return 0 if is_isolated and not figures.breaches() else 1


if __name__ == "__main__":
    sys.exit(main())
