"""Records of the data that a translation dropped or rewrote."""

from __future__ import annotations

import re

from msgspec import Struct

from toolwire.conversation import Json, Opaque, Part, ServerCall

_MAX_LOSSES = 100
_MAX_NAME_LENGTH = 64
# These fields are envelope metadata and do not affect the model.
_METADATA_FIELDS = frozenset({"type", "id", "index", "status", "item", "caller", "fields"})


class Loss(Struct, frozen=True):
    """One field or part that a translation dropped or rewrote."""

    name: str
    """A short ASCII identifier, usually the field name."""
    detail: str


class Losses(list[Loss]):
    """A bounded list of unique losses, in insertion order."""

    def add_loss(self, name: str, detail: str) -> None:
        """Append a loss, unless it is a duplicate or the list is full."""
        # `name` can be client input, and is written to an HTTP header.
        if not (name.isascii() and name.isidentifier()):
            name = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)
        loss = Loss(name[:_MAX_NAME_LENGTH], detail)
        if len(self) < _MAX_LOSSES and loss not in self:
            self.append(loss)

    def add_dropped_fields(self, extra: Json, owner: str) -> None:
        """Add a loss for each significant field of `extra`."""
        for name in list_significant_fields(extra):
            self.add_loss("developer_role" if name == "role" else name, f"dropped from {owner}")

    def add_dropped_part(self, part: Part, detail: str) -> None:
        """Add a loss that is named after the type of `part`."""
        if isinstance(part, ServerCall):
            self.add_loss("server_call", detail)
        elif isinstance(part, Opaque):
            self.add_loss(str(part.extra.get("type", "block")), detail)
        else:
            self.add_loss(type(part).__name__.lower(), detail)


def list_significant_fields(extra: Json | None) -> list[str]:
    """Return the keys of `extra` that are neither empty nor envelope metadata."""
    return [
        name
        for name, value in (extra or {}).items()
        if name not in _METADATA_FIELDS and value not in (None, "", [], {})
    ]
