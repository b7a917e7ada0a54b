"""Recorded provider replies and errors, replayed through the gateway."""

import pytest
from dialects import wire
from gateway.helpers import parametrize_target, parse_with_sdk

from toolwire.dialects import DIALECTS
from toolwire.errors import ProviderError
from toolwire.testing import faults

pytestmark = pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")


@parametrize_target
def test_replayed_recording_preserves_text_calls_and_status(
    start_gateway, shared_directory, target
):
    queued_turns = []
    gateway = start_gateway(lambda _: queued_turns.pop(), repeat=True)
    other_dialects = [dialect for dialect in DIALECTS if dialect != target]
    # A sample suffices: the codec tests translate every recording to every dialect.
    for index, recorded in enumerate(wire.load_recordings(shared_directory, target)[::5]):
        headers = {"content-type": "text/event-stream"} if recorded.stream else {}
        queued_turns.append(faults.raw(recorded.body, status=recorded.status, headers=headers))
        dialect = other_dialects[index % 2]
        response = gateway.send_prompt(dialect, target, tool="add", stream=recorded.stream)
        if recorded.status != 200:
            expected_status = 502 if recorded.status == 401 else recorded.status
            assert response.status_code == expected_status, recorded.id
            continue
        try:
            reply = wire.decode_body(wire.create_client(target), recorded.body, recorded.stream)
        except ProviderError:
            assert "error" in response.text, recorded.id
        else:
            assert parse_with_sdk(dialect, response)[:2] == wire.summarize_reply(reply)[:2], (
                recorded.id
            )
