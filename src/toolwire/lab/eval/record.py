"""The append-only file from which an evaluation resumes.

Each run is keyed by a hash of all its inputs, so a changed prompt, variant or tool never matches a
stale run. The file format and the hashed values must stay compatible across versions.
"""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec

from toolwire.definition import Tool
from toolwire.errors import UsageError
from toolwire.lab.eval.scoring import Observation
from toolwire.models.base import LanguageModel
from toolwire.run.options import DEFAULTS

_FORMAT = b'{"format":"toolwire-eval",'
_HEADER = _FORMAT + b'"version":1}'
_RECORD_V1_SETTINGS = frozenset(
    """system max_rounds parallel max_tokens temperature top_p stop extra headers fallback max_cost
    max_result_chars strict cache check recover_calls output deps""".split()  # noqa: SIM905
)


class _RecordEntry(msgspec.Struct):
    key: str
    run: Observation


class RunRecord:
    """The recorded runs in `path`, by key. A missing file is created."""

    def __init__(self, path: Path) -> None:
        self.runs: dict[str, Observation] = {}
        self._path = path
        self._lock = threading.Lock()
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        if not path.exists() or not path.stat().st_size:
            path.touch(0o600)
            path.write_bytes(_HEADER)
        header, *lines = path.read_bytes().splitlines()
        if header != _HEADER:
            problem = (
                "is from another version of" if header.startswith(_FORMAT) else "was not made by"
            )
            raise UsageError(f"{path} {problem} toolwire eval. Use another record file.")
        for line in lines:
            with suppress(ValueError):  # truncated by a crash, so that case runs again
                entry = msgspec.json.decode(line, type=_RecordEntry)
                self.runs[entry.key] = entry.run

    def append_run(self, key: str, run: Observation) -> None:
        """Append `run` to the file under `key`. Thread-safe."""
        with self._lock, self._path.open("ab") as file:
            file.write(b"\n" + msgspec.json.encode(_RecordEntry(key, run)))


def calculate_fingerprint(*values: Any) -> str:
    """Return a stable hash of `values`."""
    return sha256(msgspec.json.encode(values, enc_hook=_encode_identity)).hexdigest()[:32]


def describe_settings(settings: Mapping[str, Any]) -> tuple[dict[str, str], dict[str, Any]]:
    """Return the source code of the validators, and the other settings, for a fingerprint."""
    # A setting that is newer than the record format is part of the key only if it is set.
    values = {
        name: value
        for name, value in settings.items()
        if name in _RECORD_V1_SETTINGS or (name != "store" and value != DEFAULTS.get(name))
    }
    validators = enumerate(values.pop("validators", ()))
    sources = {f"validator {index}": get_source_code(each) for index, each in validators}
    for name in ("system", "embed"):
        if callable(values.get(name)):
            values[name] = _describe_code(values[name])
    if "hooks" in values:
        values["hooks"] = list(map(_describe_code, values["hooks"]))
    if "pinned_tools" in values:
        values["pinned_tools"] = [getattr(t, "__name__", t) for t in values["pinned_tools"]]
    return sources, values


def _describe_code(value: Any) -> object:
    """Identify a function or an object by its source code and the values that it holds."""
    if isinstance(value, partial):
        return _describe_code(value.func), repr(value.args), repr(value.keywords)
    if inspect.ismethod(value):
        return _describe_code(value.__func__), _describe_code(value.__self__)
    if inspect.isfunction(value):
        code, captured = value.__code__, inspect.getclosurevars(value).nonlocals
        constants = [each for each in code.co_consts if not inspect.iscode(each)]
        state = value.__qualname__, code.co_firstlineno, constants, value.__defaults__, captured
        return get_source_code(value), repr(state)
    attributes = getattr(value, "__dict__", None)
    return get_source_code(type(value)), type(value).__qualname__, repr(attributes)


def _encode_identity(value: Any) -> Any:
    if isinstance(value, LanguageModel):
        return value.provider, value.name, getattr(value, "url", None)
    if isinstance(value, Tool):
        return value.spec, value.repeatable, value.check, value.final, bool(value.approve)
    if hasattr(value, "model_json_schema"):
        return value.model_json_schema() if callable(value) else value.model_dump()
    return repr(value)


def get_source_code(tool: Callable[..., Any]) -> str:
    """Return the source of the module of `tool`, or of the function in a script or notebook."""
    function = inspect.unwrap(tool)
    module = inspect.getmodule(function)
    try:
        return inspect.getsource(
            function if not module or module.__name__ == "__main__" else module
        )
    except (OSError, TypeError):
        code = getattr(function, "__code__", None)
        return repr(code and (code.co_code, code.co_consts, code.co_names))
