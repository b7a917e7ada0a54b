"""Call assembly is independent of provider conventions and fragment boundaries."""

import json
from itertools import pairwise

import pytest
from dialects import wire
from dialects.wire import create_chunk, create_client, create_fragment, decode_events, encode_sse
from hypothesis import given, settings
from hypothesis import strategies as st

from toolwire.conversation import ToolSpec
from toolwire.dialects import DIALECTS

BRACE_STRINGS = st.sampled_from(["a", "{}", '{"a":', "}{", "ক"])
VALUES = st.recursive(
    BRACE_STRINGS, lambda inner: st.dictionaries(BRACE_STRINGS, inner, max_size=2)
)
INDEXES = {"own": lambda number: {"index": number}, "zero": lambda _: {"index": 0}}
INDEXES["none"] = lambda _: {}


@settings(max_examples=300)
@given(
    calls=st.lists(st.dictionaries(BRACE_STRINGS, VALUES, max_size=2), min_size=1, max_size=3),
    index=st.sampled_from(list(INDEXES)),
    repeated=st.sets(st.sampled_from(["id", "name"])),
    dialect=st.sampled_from(DIALECTS),
    data=st.data(),
)
def test_call_assembler_any_argument_split_yields_same_calls(calls, index, repeated, dialect, data):
    chunks = []
    for number, arguments in enumerate(calls):
        text = json.dumps(arguments, separators=(",", ":"), ensure_ascii=False)
        offsets = sorted(data.draw(st.lists(st.integers(0, len(text)), max_size=8)))
        header = {"id": f"call_{number}", "name": "add"}
        for start, end in pairwise([0, *offsets, len(text)]):
            chunks.append(create_fragment(text[start:end], **header, **INDEXES[index](number)))
            header = {key: header[key] for key in repeated}
    events = decode_events(
        create_client("chat"), encode_sse(*chunks, create_chunk("tool_calls"), "[DONE]")
    )
    expected = [("add", arguments) for arguments in calls]
    assert wire.summarize_reply(events[-1]).calls == expected
    relayed = wire.translate_events(events, wire.create_request(dialect), stream=True)
    assert (
        wire.summarize_reply(wire.decode_body(create_client(dialect), relayed, True)).calls
        == expected
    )


A, B = '{"a":1}', '{"b":2}'
COMPLETE_CALL = {"id": "a", "function": {"name": "add", "arguments": A}}
END = (create_chunk("tool_calls"), "[DONE]")
ASSEMBLY_CASES = {
    "one index for two calls": (
        [create_fragment(A, "add", id="a", index=0), create_fragment(B, "add", id="b", index=0)],
        [A, B],
    ),
    "no index": (
        [
            create_fragment('{"a"', "add", id="a"),
            create_fragment(":1}"),
            create_fragment("", "add", id="b"),
            create_fragment(B),
        ],
        [A, B],
    ),
    "no index, interleaved by id": (
        [
            *(create_fragment('{"a"', "add", id="a"), create_fragment('{"b"', "add", id="b")),
            *(create_fragment(":1}", id="a"), create_fragment(":2}", id="b")),
        ],
        [A, B],
    ),
    **{
        f"headers first, then interleaved by id, with {index_fields}": (
            [
                *(create_fragment("", "add", id=call_id, **index_fields) for call_id in "ab"),
                *(
                    create_fragment('{"a"', id="a", **index_fields),
                    create_fragment('{"b"', id="b", **index_fields),
                ),
                *(
                    create_fragment(":1}", id="a", **index_fields),
                    create_fragment(":2}", id="b", **index_fields),
                ),
            ],
            [A, B],
        )
        for index_fields in ({}, {"index": 0})
    },
    "id and name on every fragment": (
        [create_fragment(text, "add", id="a", index=0) for text in ("", '{"a":', "{}", "}", "")],
        ['{"a":{}}'],
    ),
    "name on every fragment, and no id": (
        [create_fragment(text, "add", index=0) for text in ('{"a":', "1}", "")],
        [A],
    ),
    "no ids and one index": ([create_fragment(A, "add", id="", index=0)] * 2, [A, A]),
    "no ids and one index, headers first": (
        [
            create_fragment("", "add", index=0),
            create_fragment(A, index=0),
            create_fragment("", "add", index=0),
            create_fragment(B, index=0),
        ],
        [A, B],
    ),
    "one id for two calls": (
        [create_fragment(A, "add", id="a", index=0), create_fragment(B, "add", id="a", index=1)],
        [A, B],
    ),
    "a new id on every fragment": (
        [create_fragment('{"a"', "add", id="x", index=0), create_fragment(":1}", id="y", index=0)],
        [A],
    ),
    **{
        f"a new id on empty fragments too, named {name!r}": (
            [
                create_fragment(text, name if number else "add", id=f"id{number}", index=0)
                for number, text in enumerate(("", "", '{"a"', ":1}", ""))
            ],
            [A],
        )
        for name in (None, "add")
    },
    "an empty repeat at a new index": (
        [create_fragment(A, "add", id="a", index=0), create_fragment("", "add", id="a", index=1)],
        [A],
    ),
    "the call again, now with its id": (
        [create_fragment(A, "add", index=0), create_fragment(A, "add", id="a", index=0)],
        [A],
    ),
    "a placeholder after the next call has opened": (
        [
            create_fragment(A, "add", id="a", index=0),
            create_fragment(B, "add", id="b", index=1),
            create_fragment("{}", index=0),
        ],
        [A, B],
    ),
    "a prefix, then the complete arguments": (
        [create_fragment(x, "add", id="a") for x in ('{"a"', ":1", A)],
        [A],
    ),
    "parameters for arguments": (
        [
            create_chunk(
                tool_calls=[{"id": "a", "function": {"name": "add", "parameters": {"a": 1}}}]
            )
        ],
        [A],
    ),
    "a new index on every fragment": (
        [create_fragment('{"a"', "add", id="a", index=0), create_fragment(":1}", index=1)],
        [A],
    ),
    "indexes that start at one": (
        [create_fragment("", "add", id="a", index=1), create_fragment(A, index=1)],
        [A],
    ),
    "alternating indexes": (
        [
            *(
                create_fragment("", "add", id="a", index=0),
                create_fragment("", "add", id="b", index=1),
            ),
            *(create_fragment('{"a"', index=0), create_fragment('{"b"', index=1)),
            *(create_fragment(":1}", index=0), create_fragment(":2}", index=1)),
        ],
        [A, B],
    ),
    "a fragmented name": (
        [create_fragment(None, "a", id="a", index=0), create_fragment(A, "dd", index=0)],
        [A],
    ),
    "arguments before the name": (
        [create_fragment(A, id="a", index=0), create_fragment("", "add", index=0)],
        [A],
    ),
    "a placeholder first": (
        [create_fragment("{}", "add", id="a", index=0), create_fragment(A, index=0)],
        [A],
    ),
    "the complete call repeated at the end": (
        [
            create_fragment('{"a"', "add", id="a", index=0),
            create_fragment(":1}", index=0),
            create_fragment(A, "add", id="a", index=0),
        ],
        [A],
    ),
    **{
        f"the arguments again, with {sorted(header)}": (
            [
                create_fragment(A, "add", id="a", index=0),
                create_fragment('{"a": 1}', **{"index": 0} | header),
            ],
            [A],
        )
        for header in ({}, {"name": "add"}, {"id": "a"}, {"name": "add", "id": "a", "index": 1})
    },
    "a placeholder last": (
        [create_fragment(A, "add", id="a", index=0), create_fragment("{}", index=0)],
        [A],
    ),
    "cumulative fragments": (
        [create_fragment(A[:end], "add", id="a", index=0) for end in (2, 5, 7)],
        [A],
    ),
    "a nested object that has its parent's prefix": (
        [
            create_fragment('{"a":', "add", id="a", index=0),
            create_fragment(A, index=0),
            create_fragment("}", index=0),
        ],
        ['{"a":{"a":1}}'],
    ),
    "a new index beside the id and name": (
        [create_fragment(x, "add", id="a", index=i) for i, x in enumerate(("", '{"a"', ":1}"))],
        [A],
    ),
    "a call in a choice of its own": (
        [
            create_chunk(content="Hm"),
            {"choices": [{"index": 1, "delta": {"tool_calls": [COMPLETE_CALL]}}]},
        ],
        [A],
    ),
    "calls only in a closing message": (
        [
            create_chunk(content="Hm"),
            {"choices": [{"message": {"tool_calls": [COMPLETE_CALL]}, "finish_reason": "stop"}]},
        ],
        [A],
    ),
    "keep-alives as data": (["null", "ping", ": alive", create_fragment(A, "add", id="a")], [A]),
    "no arguments": (
        [
            create_fragment("", "add", id="a", index=0),
            create_fragment(None, "add", id="b", index=1),
        ],
        ["{}", "{}"],
    ),
    "null arguments": ([create_fragment("null", "add", id="a", index=0)], ["{}"]),
    "an object": ([create_fragment({"a": 1}, "add", id="a", index=0)], [A]),
    "text encoded twice": ([create_fragment(json.dumps(A), "add", id="a", index=0)], [A]),
    "a finish after each call": (
        [
            create_fragment(A, "add", id="a", index=0),
            create_chunk("tool_calls"),
            create_fragment(B, "add", id="b", index=1),
        ],
        [A, B],
    ),
    "the old function_call": (
        [create_chunk(function_call={"name": "add"}), create_chunk(function_call={"arguments": A})],
        [A],
    ),
}


@pytest.mark.parametrize("case", ASSEMBLY_CASES)
def test_call_assembler_irregular_fragments_yield_expected_calls(case):
    chunks, arguments = ASSEMBLY_CASES[case]
    chat_client = create_client("chat")
    chat_client.encode_request(
        wire.create_request(tools=[ToolSpec("add", "", {"properties": {"a": {}}})])
    )
    events = decode_events(chat_client, encode_sse(*chunks, *END))
    calls = events[-1].message.calls
    assert [(call.name, call.arguments) for call in calls] == [("add", x) for x in arguments]
    assert len({call.id for call in calls} - {""}) == len(calls)
    for dialect in DIALECTS:
        body = wire.translate_events(events, wire.create_request(dialect), stream=True)
        assert (
            wire.summarize_with_sdk(dialect, body, True).calls
            == wire.summarize_reply(events[-1]).calls
        )
