"""A real PostgreSQL server of the tests' own."""

import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg

from harness.gateway import free_port
from harness.real_engines import ROOT


class Postgres:
    """Runs the server in a temporary folder. Without `flushes` it outlasts its own crash, but not the machine's."""

    def __init__(self, flushes=True):
        self._fsync = "on" if flushes else "off"
        self._folder = Path(tempfile.mkdtemp())
        self._programs = (ROOT / ".tools/postgresql").resolve()
        assert self._programs.exists(), "PostgreSQL is missing; `make test` installs it"
        self._user = None
        if os.geteuid() == 0:
            # It refuses to run as root.
            self._user = "nobody"
            shutil.chown(self._folder, self._user)
        self._port = free_port()
        self._numbers = itertools.count()
        self._run("initdb", "--auth=trust", "--username=tests", "--no-sync", "--encoding=UTF8", "--locale=C")
        self.start()

    def _run(self, program, *arguments):
        command = [self._programs / "bin" / program, "-D", self._folder / "data", *arguments]
        subprocess.run(command, user=self._user, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-p {self._port} -h 127.0.0.1 -k {self._folder} -c fsync={self._fsync}"
        self._run("pg_ctl", "start", "--wait", "-o", options, "-l", self._folder / "log")

    def stop(self):
        self._run("pg_ctl", "stop", "--wait", "-m", "immediate")

    def new_database(self):
        name, server = f"store{next(self._numbers)}", f"postgresql://tests@127.0.0.1:{self._port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)
