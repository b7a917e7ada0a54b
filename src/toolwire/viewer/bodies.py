"""Encodes request bodies for the page, in space that is linear in the length of the run.

Each request repeats the previous one. The page therefore holds each distinct JSON fragment once,
and each body as its changes from the previous body. `templates/wire.js` assembles them.
"""

from __future__ import annotations

from collections.abc import Sequence

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from toolwire._util.json import encode_json
from toolwire.conversation import Dialect, Message, Request
from toolwire.dialects import get_codec
from toolwire.dialects.fields import DECODE_ERRORS, describe_decode_error
from toolwire.dialects.profile import Profile
from toolwire.errors import UsageError
from toolwire.viewer.wire import FragmentPool

Delta = list[int]
"""The length of a list of fragment IDs, followed by an index and an ID for each changed item."""
Body = list[Delta] | str
"""The changes to the fields, the tools and the messages, or the reason that there is no body."""

_PROFILE = Profile("export", web_search=True)
_decode_items = msgspec.json.Decoder(list[Raw]).decode
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode


class BodyEncoder:
    """Encodes the consecutive requests of one agent in `dialect`, and adds their JSON to `pool`."""

    def __init__(self, dialect: Dialect, pool: FragmentPool) -> None:
        self.bodies: list[Body] = []
        self._dialect = dialect
        self._pool = pool
        self._request: Request | None = None
        self._error = ""
        self._message_count = 0
        self._batch_count = 0
        self._final_count = 0
        """The number of leading items in the message list that later messages cannot change."""
        self._id_lists: tuple[list[int], list[int], list[int]] = [], [], []

    def append_request(self, request: Request) -> None:
        """Append the body of `request` to `bodies`."""
        previous, self._request = self._request, request
        is_continuation = (
            previous is not None
            and previous.messages is request.messages
            and previous.tools is request.tools
            and (previous.model, previous.tool_choice) == (request.model, request.tool_choice)
        )
        try:
            if not is_continuation:
                self._error = ""
                self.bodies.append(self._encode_whole_body(request))
            else:
                self.bodies.append(self._error or self._encode_new_messages(request.messages))
        except (UsageError, *DECODE_ERRORS) as error:
            self._error = f"This format cannot carry the request: {describe_decode_error(error)}"
            self.bodies.append(self._error)
        self._message_count = len(request.messages)

    def _encode_whole_body(self, request: Request) -> Body:
        self._client = get_codec(self._dialect).Client(_PROFILE, request.model)
        portable = replace(request, messages=_remove_providers(request.messages))
        fields = _decode_fields(self._client.encode_request(portable))
        tools = _decode_items(fields["tools"]) if "tools" in fields else []
        self._batch_count = self._final_count = 0
        message_delta = self._update_messages()
        # The short fields come first. The script fills in the two lists.
        lists = [f'"{name}":[]'.encode() for name in ("tools", "messages") if fields.pop(name, 0)]
        members = [b"%b:%b" % (encode_json(name), value) for name, value in fields.items()]
        field_ids, tool_ids, _ = self._id_lists
        return [
            self._update_ids(field_ids, members + lists),
            self._update_ids(tool_ids, tools),
            message_delta,
        ]

    def _encode_new_messages(self, messages: Sequence[Message]) -> Body:
        self._client.append_messages(_remove_providers(messages[self._message_count :]))
        field_ids, tool_ids, _ = self._id_lists
        return [[len(field_ids)], [len(tool_ids)], self._update_messages()]

    def _update_messages(self) -> Delta:
        """The client's history is a list of encoded batches, followed by the turns still open."""
        history = self._client.get_encoded_history()[self._batch_count :]
        items = _decode_items(encode_json(history))
        open_count = sum(not isinstance(each, Raw) for each in history)
        delta = self._update_ids(self._id_lists[2], items, self._final_count)
        self._batch_count += len(history) - open_count
        self._final_count += len(items) - open_count
        return delta

    def _update_ids(self, ids: list[int], items: Sequence[Raw | bytes], start: int = 0) -> Delta:
        """Replace `ids[start:]` with the fragment IDs of `items`, and return the changes."""
        new_ids = [self._pool.add_json(item) for item in items]
        delta = [start + len(new_ids)]
        for index, fragment_id in enumerate(new_ids, start):
            if index >= len(ids) or ids[index] != fragment_id:
                delta += index, fragment_id
        ids[start:] = new_ids
        return delta


def _remove_providers(messages: Sequence[Message]) -> list[Message]:
    """Keep each reply's reasoning in its own dialect, whichever provider sent it."""
    return [
        replace(each, origin=replace(each.origin, provider=None)) if each.origin else each
        for each in messages
    ]
