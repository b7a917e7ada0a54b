"""Runs the gateway as a standalone server on uvicorn."""

from __future__ import annotations

import gc
import logging
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from queue import Empty, SimpleQueue

import uvicorn

from toolwire.errors import UsageError
from toolwire.gateway.app import Gateway
from toolwire.gateway.auth import is_loopback
from toolwire.gateway.config import Config
from toolwire.gateway.connection import CLIENT_TIMEOUT_SECONDS
from toolwire.gateway.http_protocol import BoundedProtocol, track_requests
from toolwire.gateway.supervisor import Supervisor

logger = logging.getLogger("toolwire.gateway")

SHUTDOWN_TIMEOUT_SECONDS = 600
"""The time that open requests have to finish after SIGTERM. It is the official SDKs' timeout."""

ORPHAN_TIMEOUT_SECONDS = 2
"""The time that open requests have to finish in a worker whose parent was killed."""

_BACKLOG = 4096


def create_listener(host: str, port: int, has_keys: bool) -> socket.socket:
    """Bind a listening socket. A `host` other than loopback requires `has_keys`."""
    if not has_keys and not is_loopback(host):
        raise UsageError(
            f"Anyone who can reach {host or 'this machine'} could spend your providers' credit. "
            "Add a [keys.NAME] table to the config, run `toolwire keys create NAME`, "
            "or leave out --host."
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, OverflowError) as error:
        raise UsageError(f"Cannot listen on {host}, port {port}: {error}") from None
    # Accepted sockets inherit these options. The last two detect half-open connections.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if sys.platform == "linux":
        timeout_milliseconds = int(CLIENT_TIMEOUT_SECONDS * 1000)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, timeout_milliseconds)
    return listener


def run_server(
    gateway: Gateway,
    load_config: Callable[[], Config],
    listener: socket.socket,
    workers: int,
    announce_start: Callable[[], None],
) -> None:
    """Serve until SIGTERM or Ctrl-C, then wait for the open requests to finish.

    Args:
        gateway: The app. With several workers, it only validates each config.
        load_config: Reads the config again, after SIGHUP.
        listener: The listening socket.
        workers: The number of processes that serve requests.
        announce_start: Called once the signal handlers are installed.
    """
    _raise_file_descriptor_limit()
    _tune_process()
    # Unlike a lock, a SimpleQueue is safe to use in a signal handler.
    signals: SimpleQueue[int] = SimpleQueue()
    if sys.platform != "win32":
        signal.signal(signal.SIGHUP, lambda number, frame: signals.put(number))
    if workers > 1:
        for name in ("SIGINT", "SIGTERM", "SIGBREAK"):
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), lambda number, frame: signals.put(number))
        announce_start()
        _supervise_workers(gateway, load_config, listener, workers, signals)
        return

    def reload_on_signal() -> None:
        while signals.get():
            _reload_config(gateway, load_config)

    threading.Thread(target=reload_on_signal, name="reload", daemon=True).start()
    server = _create_server(gateway, 1)
    announce_start()
    server.run([listener])


def _supervise_workers(
    gateway: Gateway,
    load_config: Callable[[], Config],
    listener: socket.socket,
    workers: int,
    signals: SimpleQueue[int],
) -> None:
    with tempfile.TemporaryDirectory(prefix="toolwire-") as directory:
        target = partial(_run_worker, listener, Path(directory), workers)
        supervisor = Supervisor(target, gateway.config, workers)
        try:
            while True:
                try:
                    signal_number = signals.get(timeout=1)
                except Empty:
                    supervisor.replace_dead_workers()
                    continue
                if signal_number != getattr(signal, "SIGHUP", None):
                    break
                if _reload_config(gateway, load_config):
                    supervisor.update_state(gateway.config)
        finally:
            # The port stays open while any process has the socket.
            listener.close()
            supervisor.stop_workers()


def _reload_config(gateway: Gateway, load_config: Callable[[], Config]) -> bool:
    """Apply the config, and return whether it was valid."""
    try:
        ignored_settings = gateway.reload_config(load_config())
    except Exception as error:
        cause = None if isinstance(error, UsageError) else error
        logger.error(
            "Reload failed, so the previous config stays in force: %s", error, exc_info=cause
        )
        return False
    if ignored_settings:
        logger.warning("These settings need a restart to change: %s", ", ".join(ignored_settings))
    logger.info("Reloaded the config")
    return True


def _run_worker(
    listener: socket.socket, metrics_directory: Path, workers: int, pipe: Connection, config: Config
) -> None:
    if sys.platform != "win32":
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # The supervisor sends the new config.
    gateway = Gateway(config, metrics_directory)
    server = _create_server(gateway, workers)
    _tune_process()
    threading.Thread(target=_read_commands, args=(pipe, gateway, server), daemon=True).start()
    with suppress(KeyboardInterrupt):
        server.run([listener])


def _read_commands(pipe: Connection, gateway: Gateway, server: uvicorn.Server) -> None:
    """Apply the supervisor's messages. If it dies, stop this process."""
    with suppress(EOFError, OSError):
        while True:
            if (config := pipe.recv()) is None:
                server.should_exit = True
                continue
            try:
                gateway.reload_config(config)
            except UsageError as error:
                logger.error("Worker %d keeps the previous config: %s", os.getpid(), error)
    server.config.timeout_graceful_shutdown = ORPHAN_TIMEOUT_SECONDS
    server.should_exit = True
    # A shutdown that had already begun has the longer timeout.
    time.sleep(2 * ORPHAN_TIMEOUT_SECONDS)
    os._exit(1)


def _create_server(gateway: Gateway, workers: int) -> uvicorn.Server:
    settings = uvicorn.Config(
        track_requests(gateway),
        workers=workers,
        http=BoundedProtocol,
        ws="none",
        lifespan="on",
        backlog=_BACKLOG,
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        # Longer than the idle timeouts of clients and load balancers, so that they close first.
        timeout_keep_alive=75,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
    )
    server = uvicorn.Server(settings)
    # After shutdown, uvicorn raises the signal again for the previous handler.
    signal.signal(signal.SIGTERM, server.handle_exit)
    return server


def _tune_process() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logger.setLevel(logging.INFO)
    # A long history allocates thousands of short-lived objects, which would trigger a garbage
    # collection on every request.
    gc.freeze()
    gc.set_threshold(20_000)
    # Once glibc has freed a block this large, it reuses a body's pages instead of mapping new ones.
    bytes(4 << 20)


def _raise_file_descriptor_limit() -> None:
    """A stream uses two file descriptors, and the usual soft limit is 1,024."""
    if sys.platform != "win32":
        import resource

        soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        target_limit = 65536 if hard_limit == resource.RLIM_INFINITY else hard_limit
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft_limit, target_limit), hard_limit))
