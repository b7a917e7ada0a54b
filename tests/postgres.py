"""A private PostgreSQL server on loopback."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path


def find_initdb():
    """Return the path of `initdb`, or None if PostgreSQL cannot be started here."""
    if sys.platform == "win32":
        return None
    installed = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    return shutil.which("initdb") or max(installed, default=None)


class PostgresCluster:
    """A cluster in `directory`. Its URL has a password, so that tests can check for leaks."""

    def __init__(self, directory):
        self._directory = directory
        self._user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
        if self._user:
            shutil.chown(directory, self._user)
        with socket.create_server(("127.0.0.1", 0)) as free_socket:
            self._port = free_socket.getsockname()[1]
        self.url = f"postgresql://tests:sk-password@127.0.0.1:{self._port}"
        self._run_program("initdb", "--no-sync", "--auth=trust", "--username=tests", "-E", "UTF8")

    def start_server(self):
        """Start the server, and wait until it accepts connections."""
        options = f"-h 127.0.0.1 -p {self._port} -k {self._directory} -F"
        self._run_program("pg_ctl", "start", "-o", options, "-l", "log")

    def stop_server(self):
        """Stop the server without a checkpoint, as a crash would."""
        self._run_program("pg_ctl", "stop", "-m", "immediate")

    def restart_server(self):
        """Drop every connection, and recover from the write-ahead log."""
        self.stop_server()
        self.start_server()

    def create_database(self):
        """Create an empty database, and return its URL."""
        import psycopg

        name = f"test_{os.urandom(4).hex()}"
        with psycopg.connect(f"{self.url}/postgres", autocommit=True) as admin:
            admin.execute(f"CREATE DATABASE {name}")
        return f"{self.url}/{name}"

    def _run_program(self, program, *arguments):
        path = Path(find_initdb()).with_name(program)
        subprocess.run(
            [path, "-D", f"{self._directory}/data", *arguments],
            user=self._user,
            cwd=self._directory,
            check=True,
            stdout=subprocess.DEVNULL,
        )


@contextmanager
def run_cluster():
    """Yield a running `PostgresCluster`, and delete it afterwards."""
    with tempfile.TemporaryDirectory() as directory:
        cluster = PostgresCluster(directory)
        cluster.start_server()
        try:
            yield cluster
        finally:
            cluster.stop_server()
