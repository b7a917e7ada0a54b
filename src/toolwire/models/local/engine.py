"""Runs llama.cpp in this process, behind a loopback port that requires a random API key."""

from __future__ import annotations

import atexit
import hashlib
import os
import secrets
import threading
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

import msgspec

from toolwire._util import json as json_util
from toolwire._util.paths import get_cache_directory
from toolwire.conversation import Json
from toolwire.errors import (
    BadRequestError,
    ContextLengthError,
    ProviderError,
    ServerError,
    UsageError,
    require_extra,
)
from toolwire.models.local.weights import resolve_model_path

CONTEXT_TOKENS = 8192
DEFAULT_MAX_TOKENS = 1024
MAX_STATE_CACHE_BYTES = 1_000_000_000

Slot = Literal[0, 1]
"""A KV cache slot. Each prompt type has its own, so alternating does not evict a prefix."""

_engines: dict[str, Engine] = {}
_engines_lock = threading.Lock()


def get_engine(source: str) -> Engine:
    """Return the process-wide engine for `source`, loading it on first use."""
    if source not in _engines:
        with _engines_lock:
            if source not in _engines:
                _engines[source] = Engine(source)
    return _engines[source]


class Engine:
    """A llama.cpp server for one model, with an on-disk cache of prompt prefix states."""

    def __init__(self, source: str) -> None:
        # OpenMP threads busy-wait by default, which is several times slower on shared cores.
        os.environ.setdefault("OMP_WAIT_POLICY", "passive")
        with require_extra("local"):
            import xllamacpp

        path = resolve_model_path(source)
        self._state_directory = get_cache_directory().resolve() / "prompts-v1"
        with suppress(OSError):
            self._state_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        file_stat = path.stat()
        self._fingerprint = (
            str(path),
            file_stat.st_size,
            file_stat.st_mtime_ns,
            xllamacpp.__version__,
        )
        self._prefix_digests: dict[Slot, str] = {}
        self.api_key = secrets.token_urlsafe()
        self._submit_lock = threading.Lock()

        params = xllamacpp.CommonParams()
        params.model.path = str(path)
        params.model_alias = {"local"}
        params.api_keys = [self.api_key]
        params.ui = False
        params.verbosity = -1
        params.warmup = False
        params.n_ctx = CONTEXT_TOKENS
        params.n_batch = 128  # A cancelled request stops at the end of a batch.
        params.flash_attn_type = 0  # Off: on a CPU it is slower after a long tool prompt.
        params.n_parallel = 2
        params.kv_unified = True
        params.cache_ram_mib = 0
        params.cache_idle_slots = False
        params.slot_save_path = f"{self._state_directory}{os.sep}"
        try:
            self._server = xllamacpp.Server(params)
        except RuntimeError as error:
            raise UsageError(
                f"llama.cpp cannot load {path}: invalid or incomplete GGUF file, or out of memory."
            ) from error
        atexit.register(delattr, self, "_server")
        self.address: str = self._server.listening_address
        self.properties: Json = self.request_json("/props")

    def request_json(self, path: str, body: Json | None = None) -> Any:
        """Send a request to `path` and return the decoded JSON response."""
        with self.open_response(path, body) as response:
            return msgspec.json.decode(response.read())

    def tokenize(self, text: str, *, special: bool = False) -> list[int]:
        """Return the token IDs of `text`. Special tokens are parsed only if `special` is true."""
        tokens: list[int] = self.request_json(
            "/tokenize", {"content": text, "parse_special": special}
        )["tokens"]
        return tokens

    def stream_completion(
        self, slot: Slot, prefix: list[int], suffix: list[int], **options: Any
    ) -> Generator[Json, None, None]:
        """Yield completion chunks. Closing the generator disconnects, which stops generation.

        The state after `prefix` is cached on disk, so `prefix` must contain no private data.
        """
        body = {"prompt": prefix + suffix, "id_slot": slot, "stream": True, **options}
        with ExitStack() as stack:
            # llama.cpp queues later requests, so the lock is released before reading the stream.
            with self._submit_lock:
                if prefix:
                    self._load_prefix(slot, prefix)
                else:
                    self._prefix_digests.pop(slot, None)
                response = stack.enter_context(self.open_response("/completion", body))
            for line in response:
                if line.startswith(b"data: "):
                    chunk = msgspec.json.decode(line[6:])
                    if "error" in chunk:
                        raise _create_provider_error(chunk["error"])
                    yield chunk

    def _load_prefix(self, slot: Slot, prefix: list[int]) -> None:
        """Load the state for `prefix` into `slot`, from the disk cache if possible."""
        digest = hashlib.sha256(repr((self._fingerprint, prefix)).encode()).hexdigest()[:32]
        if digest == self._prefix_digests.get(slot):
            return
        self._prefix_digests.pop(slot, None)
        if not self._restore_state(slot, digest):
            self.request_json("/completion", {"prompt": prefix, "id_slot": slot, "n_predict": 0})
            # The cache is optional, so ignore a full or read-only disk.
            with suppress(ProviderError, OSError):
                self._save_state(slot, digest)
        self._prefix_digests[slot] = digest

    def _restore_state(self, slot: Slot, digest: str) -> bool:
        for state_path in self._state_directory.glob(f"{digest}-*.bin"):
            with suppress(ProviderError, OSError):
                if state_path.name == _get_state_filename(digest, state_path):
                    self._run_slot_action(slot, "restore", state_path)
                    os.utime(state_path)
                    return True
        return False

    def _save_state(self, slot: Slot, digest: str) -> None:
        partial_path = self._state_directory / f"{digest}.{os.getpid()}.partial"
        try:
            self._run_slot_action(slot, "save", partial_path)
            partial_path.replace(partial_path.with_name(_get_state_filename(digest, partial_path)))
        finally:
            partial_path.unlink(missing_ok=True)
        remaining_bytes = MAX_STATE_CACHE_BYTES
        for state_path in sorted(
            self._state_directory.iterdir(), key=os.path.getmtime, reverse=True
        ):
            remaining_bytes -= state_path.stat().st_size
            if remaining_bytes < 0:
                state_path.unlink()

    def _run_slot_action(self, slot: Slot, action: str, state_path: Path) -> None:
        self.request_json(f"/slots/{slot}?action={action}", {"filename": state_path.name})

    @contextmanager
    def open_response(self, path: str, body: Json | msgspec.Raw | None) -> Iterator[HTTPResponse]:
        """POST `body` to `path`, or GET if it is None. Raise `ProviderError` on failure."""
        with closing(HTTPConnection(urlsplit(self.address).netloc)) as connection:
            try:
                connection.request(
                    "GET" if body is None else "POST",
                    path,
                    None if body is None else json_util.encode_json(body),
                    {"Authorization": f"Bearer {self.api_key}", "Content-Type": "application/json"},
                )
                with connection.getresponse() as response:
                    if response.status != 200:
                        raise _create_provider_error(msgspec.json.decode(response.read())["error"])
                    yield response
            except (OSError, HTTPException) as error:
                raise ServerError(f"The connection to llama.cpp failed: {error}") from error


def _get_state_filename(digest: str, state_path: Path) -> str:
    """Include the size in the name: llama.cpp aborts the process on a truncated file."""
    return f"{digest}-{state_path.stat().st_size}.bin"


def _create_provider_error(error: Json) -> ProviderError:
    if error.get("type") == "exceed_context_size_error":
        return ContextLengthError(error["message"])
    return (BadRequestError if error.get("code") == 400 else ServerError)(error["message"])
