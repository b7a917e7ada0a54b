"""Mutate recorded traffic, and check that each decoder raises only `ToolwireError`.

Accepted input is also encoded again, in every dialect. Run from the `tests` directory:

    python -m dialects.fuzz SECONDS [SEED [DECODER ...]]    # CPU seconds for each decoder
"""

import json
import random
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import pairwise
from pathlib import Path

from dialects import wire

from toolwire import Model, Price
from toolwire.cost.prices import get_reported_cost
from toolwire.dialects import DIALECTS, get_codec, reply_to_events
from toolwire.dialects.errors import decode_error
from toolwire.dialects.history import export_history, import_history
from toolwire.errors import ToolwireError

PRICED_MODEL = Model("m", base_url="http://127.0.0.1:9", price=Price(1, 2))
EDGE_VALUES = [
    None,
    True,
    0,
    -1,
    1.5,
    10**30,
    "",
    " ",
    "{",
    "\ud83d",
    "%s",
    "error",
    [],
    [None],
    [[]],
    {},
    [{}],
    [{"type": []}],
    {"type": {}},
    "NUMBER",
    "DEEP",
    "fallback",
]
UNRECORDED_KEYS = ["incomplete", "thinking_blocks", "iterations", "cost", "phase"]
# Placeholders for tokens that `json.dumps` cannot produce.
TOKENS = {
    b'"NUMBER"': [b"0.10", b"1e999", b"-0", b"1E2", b"9" * 5000, b"NaN", b"-Infinity"],
    b'"DEEP"': [
        *(b"[" * depth + b"]" * depth for depth in (200, 490, 900, 5000)),
        *(b'{"a":' * depth + b"1" + b"}" * depth for depth in (200, 490, 900)),
    ],
}
BYTE_INSERTIONS = [
    b"\n",
    b"\r",
    b"\xff",
    b'"',
    b"\\",
    b"\\ud83d",
    b"data:",
    b"event: error\n",
    b"1e999",
    b"[" * 2000,
]


def iterate_locations(value):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from iterate_locations(value[key])


def mutate_json(value, rng):
    locations = list(iterate_locations(value))
    for _ in range(rng.randint(1, 3) if locations else 0):
        (parent, key), (other, other_key) = rng.choice(locations), rng.choice(locations)
        with suppress(LookupError):
            roll = rng.random()
            replacement = rng.choice(EDGE_VALUES) if roll < 0.6 else other[other_key]
            replacement = json.loads(json.dumps(replacement))
            if roll < 0.15:
                del parent[key]
            elif roll < 0.85:
                parent[key] = replacement
            elif isinstance(parent, list):
                parent.insert(key, replacement)
            else:
                parent[rng.choice([str(other_key), rng.choice(UNRECORDED_KEYS)])] = replacement
    return value


def mutate_bytes(body, rng):
    for name, tokens in TOKENS.items():
        body = body.replace(name, rng.choice(tokens))
    return body if rng.random() < 0.85 else corrupt_bytes(body, rng)


def corrupt_bytes(body, rng):
    offset = rng.randrange(len(body) + 1)
    return (
        body[:offset]
        + rng.choice([b"", *BYTE_INSERTIONS])
        + body[offset + rng.choice([0, 1, 9, 10**6]) :]
    )


def mutate_body(value, rng):
    return mutate_bytes(json.dumps(mutate_json(json.loads(value), rng)).encode(), rng)


def reencode_events(events, rng):
    PRICED_MODEL.calculate_reply_cost(events[-1])
    get_reported_cost((events[-1].extra or {}).get("usage"))
    dialect = rng.choice(DIALECTS)
    request = wire.create_request(dialect, extra=rng.choice([{}, {"thinking": {}}]))
    assert is_json(get_codec(dialect).encode_reply(events[-1], request))
    lines = get_codec(dialect).StreamEncoder(request).feed(events).split(b"\n")
    assert all(is_json(line[6:]) for line in lines if line.startswith(b"data: {"))
    assert is_json(
        wire.create_client(dialect).encode_request(
            wire.create_request(messages=wire.append_results(events[-1]))
        )
    )


def is_json(data):
    try:
        return isinstance(json.loads(data, parse_int=str), dict)
    except RecursionError:
        return True


def create_client(dialect, rng):
    client = wire.create_client(dialect)
    client.encode_request(wire.create_request(rng.choice([None, dialect])))
    return client


def fuzz_reply(recording, rng):
    reply = create_client(recording.dialect, rng).decode_reply(mutate_body(recording.body, rng))
    reencode_events(reply_to_events(reply), rng)


def fuzz_stream(recording, rng):
    body = (
        corrupt_bytes(recording.body, rng) if rng.random() < 0.2 else mutate_stream(recording, rng)
    )
    offsets = sorted(rng.randrange(len(body) + 1) for _ in range(rng.choice([1, 1, 3, 30])))
    chunks = [body[start:end] for start, end in pairwise([0, *offsets, len(body)])]
    client = create_client(recording.dialect, rng)
    unsplit, split = decode_stream(client, body), decode_stream(client, *chunks)
    with suppress(RecursionError):
        assert unsplit == split
    if unsplit[1] is None:
        reencode_events(unsplit[0], rng)


def mutate_stream(recording, rng):
    frames = mutate_json(wire.split_frames(recording.body.replace(b"\r", b"")), rng)
    named, spacing = rng.random() < 0.5, rng.choice([(",", ":"), None])
    lines = []
    for frame in frames:
        if named and isinstance(frame, dict) and isinstance(frame.get("type"), str):
            lines.append(f"event: {frame['type']}")
        lines += [f"data: {json.dumps(frame, separators=spacing)}", ""]
    lines += rng.choice([["data: [DONE]", "", ""], ["data: [DONE]"], [""]])
    body = rng.choice(["\n", "\n", "\r\n"]).join(lines).encode(errors="replace")
    return mutate_bytes(body, rng)


def decode_stream(client, *chunks):
    decoder, events = client.create_stream_decoder(), []
    try:
        for chunk in chunks:
            events += decoder.feed(chunk)
        return events + decoder.close(), None
    except ToolwireError as error:
        for dialect in DIALECTS:
            get_codec(dialect).StreamEncoder(wire.create_request(dialect)).encode_failure(error)
        return events, str(error)


def fuzz_request(recording, rng):
    request = get_codec(recording.dialect).decode_request(
        mutate_body(json.dumps(recording.request), rng)
    )
    assert is_json(wire.create_client(rng.choice(DIALECTS)).encode_request(request))


def fuzz_history(recording, rng):
    items = recording.request.get("messages") or recording.request.get("input")
    export_history(
        import_history(mutate_json(json.loads(json.dumps(items)), rng)), rng.choice(DIALECTS)
    )


def fuzz_error(recording, rng):
    error = decode_error(rng.choice([302, 400, 429, 500]), {}, mutate_body(recording.body, rng))
    assert str(error)
    assert is_json(get_codec(rng.choice(DIALECTS)).encode_error(error)[1])


TARGETS = {
    "reply": (fuzz_reply, lambda x: x.status == 200 and not x.stream),
    "stream": (fuzz_stream, lambda x: x.status == 200 and x.stream),
    "request": (fuzz_request, lambda x: x.request),
    "history": (fuzz_history, lambda x: x.request),
    "error": (fuzz_error, lambda x: x.status != 200),
}
DECODERS = [
    *(f"{kind}:{dialect}" for kind in ("reply", "stream", "request") for dialect in DIALECTS),
    "history",
    "error",
]


def run_cases(shared_directory, decoder, seed):
    """Run one case per iteration, and yield the case count."""
    kind, _, dialect = decoder.partition(":")
    fuzz_target, predicate = TARGETS[kind]
    pools = [
        [
            x
            for x in wire.load_recordings(shared_directory, name)
            if predicate(x) and len(x.body) < 20_000
        ]
        for name in ([dialect] if dialect else DIALECTS)
    ]
    for number in range(sys.maxsize):
        rng = random.Random(f"{seed} {number}")
        recording = rng.choice(rng.choice(pools))
        try:
            fuzz_target(recording, rng)
        except ToolwireError:
            pass
        except Exception as error:
            error.add_note(f"{decoder}: seed {seed}, case {number}, recording {recording.id}")
            raise
        yield number + 1


def run_decoder(seconds, seed, decoder):
    end = time.process_time() + seconds
    run = run_cases(Path(__file__).parents[3] / "shared", decoder, seed)
    try:
        print(decoder, next(n for n in run if time.process_time() > end), "cases", flush=True)
    except Exception:
        traceback.print_exc()  # The other decoders continue.
        return False
    return True


if __name__ == "__main__":
    seconds, seed = float(sys.argv[1]), "".join(sys.argv[2:3]) or "0"
    with ProcessPoolExecutor() as pool:
        passed = list(pool.map(partial(run_decoder, seconds, seed), sys.argv[3:] or DECODERS))
    sys.exit(not all(passed))
