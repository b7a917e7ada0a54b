"""The types that a script is made of."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Union

from msgspec import Struct, structs

from toolwire.conversation import Part, Reply, Request


class RawResponse(Struct):
    """An HTTP response that `ScriptedServer` sends verbatim."""

    body: bytes
    status: int
    headers: Mapping[str, str]


class Fault(Struct, omit_defaults=True):
    """A turn and the failures to inject while sending it."""

    turn: Any = None
    dropped: bool = False
    cut_mode: Literal["abruptly", "cleanly"] | None = None
    cut_fraction: float = 0.5
    truncated: bool = False
    without_ids: bool = False
    bytewise: bool = False
    delay: float = 0
    chunk_delay: float = 0

    def merge_into(self, inner: Fault) -> Fault:
        """Return `inner` with this fault's non-default options applied."""
        defaults = Fault()
        overrides = {
            name: value
            for name, value in structs.asdict(self).items()
            if value != getattr(defaults, name)
        }
        return structs.replace(inner, **overrides | {"turn": inner.turn})


Turn = Union[  # noqa: UP007
    str, Part, Sequence[str | Part], Reply, BaseException, Fault, Callable[[Request], "Turn"]
]
