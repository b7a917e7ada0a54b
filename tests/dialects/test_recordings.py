"""Checks the codecs on recorded exchanges against the official SDKs and the request rules."""

import json
import random
from itertools import pairwise

import pytest
from dialects import wire
from dialects.wire import create_client, load_recordings, summarize_reply, summarize_with_sdk

from toolwire import errors
from toolwire.conversation import ArgumentsDelta, Call, PartEnd, Text, TextDelta
from toolwire.dialects import DIALECTS, get_codec
from toolwire.dialects.errors import decode_error
from toolwire.dialects.history import export_history, import_history
from toolwire.dialects.rules import find_violations

pytestmark = pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
each_dialect = pytest.mark.parametrize("dialect", DIALECTS)
each_target = pytest.mark.parametrize("target", DIALECTS)

# docs/providers-checked.md gives the reason for each.
SDK_DIFFERENCES = {
    "text": {
        *("e6eb7913cf3c-0", "efb327f4cb33-0", "9aa7308cea7c-0", "9aa7308cea7c-1"),
        *("5cc3b83d4e6b-0", "e23600bc1da1-0", "942e56556746-0"),
        *("7d894b914a67-0", "ed24a4a91aa6-0", "ed24a4a91aa6-1", "45e1d680f706-0"),
        *("5eb0e6f050de-0", "e70539531465-0", "e70539531465-1", "95a2326af95c-0"),
    },
    "calls": {"e00531747a4a-0", "c5c2abf61aa4-0"},
    "tokens": {"f1536cedc101-0", "d07719dfb262-0", "b0258fb8cf63-0"},
}
SDK_CRASH_ID = "b497c69fa06b-0"
TRUNCATED_CALL_ID = "c5c2abf61aa4-0"
STREAM_ERRORS = {
    "bc6447f83e6e-0": errors.BadCallError,
    "b144fae11f25-0": errors.BadRequestError,
    "6a51d3c00a4a-0": errors.BillingError,
}
ERRORS_BY_CAUSE = {
    "515ed21bf3dd-0": errors.BadCallError,
    "ac062182d4d7-0": errors.AuthenticationError,
    **dict.fromkeys(("79b4fdebc817-0", "c70814be5549-0"), errors.ContextLengthError),
    "4ff1a37a74f9-0": errors.ContextLengthError,
}
ERRORS_BY_STATUS = {
    400: errors.BadRequestError,
    401: errors.AuthenticationError,
    404: errors.NotFoundError,
    429: errors.RateLimitError,
}
STATE_FIELDS = ("signature", "data", "encrypted_content", "encrypted_index", "reasoning_content")


def list_successful_recordings(shared_directory, dialect):
    return [
        x
        for x in load_recordings(shared_directory, dialect)
        if x.status == 200 and x.id not in STREAM_ERRORS
    ]


def decode_recording(recording):
    codec_client = create_client(recording.dialect)
    codec_client.encode_request(wire.create_request())
    return wire.decode_body(codec_client, recording.body, recording.stream)


@each_dialect
def test_decoded_reply_matches_official_sdk(shared_directory, dialect):
    for recording in list_successful_recordings(shared_directory, dialect):
        decoded = summarize_reply(decode_recording(recording))._asdict()
        if recording.id != SDK_CRASH_ID:
            sdk_decoded = summarize_with_sdk(dialect, recording.body, recording.stream)._asdict()
            differing = {field for field in decoded if decoded[field] != sdk_decoded[field]}
            expected_differences = {
                field for field, ids in SDK_DIFFERENCES.items() if recording.id in ids
            }
            assert differing == expected_differences, recording.id


@each_dialect
def test_decoded_error_has_expected_type(shared_directory, dialect):
    for recording in load_recordings(shared_directory, dialect):
        if recording.status != 200:
            error = decode_error(recording.status, {}, recording.body)
            expected = ERRORS_BY_CAUSE.get(recording.id) or ERRORS_BY_STATUS[recording.status]
            assert (type(error), error.status) == (expected, recording.status), recording.id
            assert error.message[:12].encode() in recording.body
        elif recording.id in STREAM_ERRORS:
            with pytest.raises(STREAM_ERRORS[recording.id]):
                decode_recording(recording)


@each_dialect
def test_next_request_preserves_state_sent_in_recording(shared_directory, dialect):
    checked_count = 0
    for first, second in pairwise(load_recordings(shared_directory, dialect)):
        if first.source != second.source or first.status != 200:
            continue
        if first.id in STREAM_ERRORS or not second.request or second.status != 200:
            continue
        reply = decode_recording(first)
        history = wire.append_results(reply)[: 2 if reply.stop == "pause" else 3]
        body = wire.encode_body(dialect, wire.create_request(messages=history))
        sent_values = {value for _, value in wire.list_leaf_values(body)}
        original = set(wire.list_leaf_values(first.request))
        # Streamed state is fragmented in the body, so also search the decoded parts.
        reply_content = first.body.decode() + repr(reply.message.parts)
        for field, value in set(wire.list_leaf_values(second.request)) - original:
            if (
                field in (*STATE_FIELDS, "id", "call_id", "tool_use_id")
                and value
                and value in reply_content
            ):
                assert value in sent_values, (first.id, field)
                checked_count += 1
        assert [x for x in find_violations(dialect, body) if x.code != "call-id"] == [], first.id
    assert checked_count > 50


@each_dialect
def test_stream_split_at_any_offset_gives_same_events(shared_directory, dialect):
    rng = random.Random(1)
    for recording in (x for x in list_successful_recordings(shared_directory, dialect) if x.stream):
        body = recording.body
        offsets = [0, *sorted(rng.choices(range(len(body)), k=300)), len(body)]
        events = wire.decode_events(
            create_client(dialect), *(body[a:b] for a, b in pairwise(offsets))
        )
        assert events == wire.decode_events(create_client(dialect), body), recording.id
        ended = {event.index: event.part for event in events if isinstance(event, PartEnd)}
        for index, part in ended.items():
            if isinstance(part, Text | Call):
                deltas = [x for x in events if isinstance(x, TextDelta | ArgumentsDelta)]
                joined = "".join(delta.text for delta in deltas if delta.index == index)
                assert joined == (part.text if isinstance(part, Text) else part.arguments)


@each_dialect
@each_target
def test_translated_reply_matches_in_target_sdk(shared_directory, dialect, target):
    usage = {"stream_options": {"include_usage": True}} if target == "chat" else {}
    request = wire.create_request(target, extra=usage)
    for recording in list_successful_recordings(shared_directory, dialect):
        events = wire.decode_upstream_events(recording, request)
        decoded, usage = summarize_reply(events[-1]), events[-1].usage
        for stream in (False, True):
            sdk_decoded = summarize_with_sdk(
                target, wire.translate_events(events, request, stream), stream
            )
            assert sdk_decoded.text == decoded.text, recording.id
            assert sdk_decoded.calls == decoded.calls or recording.id == TRUNCATED_CALL_ID, (
                recording.id
            )
            # Messages cannot represent more cached than input tokens, which some providers report.
            is_representable = (
                usage and usage.cache_read_tokens + usage.cache_write_tokens <= decoded.tokens[0]
            )
            if is_representable and not (
                target == dialect and recording.id in SDK_DIFFERENCES["tokens"]
            ):
                assert sdk_decoded.tokens == decoded.tokens, recording.id


@each_dialect
@each_target
def test_state_is_preserved_by_round_trip_through_sdk(shared_directory, dialect, target):
    request = wire.create_request(target)
    for recording in list_successful_recordings(shared_directory, dialect):
        events = wire.decode_upstream_events(recording, request)
        if events[-1].stop != "calls":
            continue
        direct = wire.encode_body(
            dialect, wire.create_request(messages=wire.append_results(events[-1]))
        )
        body = wire.translate_events(events, request, recording.stream)
        history = wire.build_sdk_history(target, body, recording.stream)
        round_tripped = wire.encode_body(
            dialect, wire.build_next_request(target, history, wire.list_call_ids(history))
        )
        preserved_fields = (*STATE_FIELDS, "reasoning", "thinking", "name")
        state = [
            [x for x in wire.list_leaf_values(sent) if x[0] in preserved_fields]
            for sent in (direct, round_tripped)
        ]
        assert sorted(state[0], key=str) == sorted(state[1], key=str), recording.id
        assert find_violations(dialect, round_tripped) == [], recording.id


@each_dialect
@each_target
def test_request_translates_or_raises_unsupported_error(shared_directory, dialect, target):
    outcomes = []
    for recording in (x for x in load_recordings(shared_directory, dialect) if x.request):
        try:
            request = get_codec(dialect).decode_request(json.dumps(recording.request).encode())
            body = wire.encode_body(target, request)
        except errors.UsageError as error:
            assert isinstance(error, errors.UnsupportedError) or "needs a message" in str(error)
            outcomes.append(False)
            continue
        outcomes.append(True)
        # Some providers accepted tools that the format's vendor rejects. They are sent unchanged.
        original_violations = (
            find_violations(dialect, recording.request) if target == dialect else []
        )
        assert set(find_violations(target, body)) <= set(original_violations), recording.id
    assert sum(outcomes) > len(outcomes) * 0.6


@each_dialect
def test_request_in_upstream_dialect_preserves_every_field(shared_directory, dialect):
    for recording in (x for x in load_recordings(shared_directory, dialect) if x.request):
        codec_client = create_client(dialect)
        try:
            request = get_codec(dialect).decode_request(json.dumps(recording.request).encode())
        except errors.UnsupportedError:
            continue
        missing_keys = {
            key
            for key, _ in collect_leaf_values(recording.request)
            - collect_leaf_values(json.loads(codec_client.encode_request(request)))
        }
        assert missing_keys <= {"model", "type", "index", "tool_choice"} or codec_client.losses, (
            recording.id
        )


def collect_leaf_values(body):
    """Return the leaves of `body`, treating bare and object-wrapped text or URLs as equal."""
    wrapped = {"content": "text", "input": "text", "image_url": "url"}
    return {(wrapped.get(key, key), x) for key, x in wire.list_leaf_values(body) if x and x != " "}


@each_dialect
def test_history_import_detects_dialect_and_preserves_state(shared_directory, dialect):
    for recording in (x for x in load_recordings(shared_directory, dialect) if x.request):
        items = recording.request.get("messages") or recording.request.get("input")
        if isinstance(items, list) and items:
            original = json.dumps(items)
            exported = export_history(import_history(items), dialect)
            assert json.dumps(items) == original
            state = [
                {x for x in wire.list_leaf_values(y) if x[0] in STATE_FIELDS and x[1]}
                for y in (items, exported)
            ]
            assert state[0] <= state[1], recording.id
