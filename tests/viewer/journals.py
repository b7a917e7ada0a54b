"""Builds journals from runs of scripted models."""

import struct
import zlib
from contextlib import suppress
from decimal import Decimal

from toolwire import Agent, image, tool
from toolwire.conversation import (
    Citation,
    Image,
    Message,
    Opaque,
    Origin,
    Reasoning,
    Reply,
    ServerCall,
    Text,
    Usage,
)
from toolwire.testing import ScriptedModel, call, raw_call
from toolwire.tools import calculator

QUESTION = "What is 23,450 × 18%?"
VAT_CALL = call("calculator", expression="23450 * 18%")
MARKUP = (
    "</pre></script></title><script>window.broken=1</script>\"'><img src=x onerror=window.broken=1>"
    "<!-- &amp; \u202e0001"
)


def make_reply(*parts, tokens=(100, 10), stop=None, dialect=None):
    message = Message("assistant", list(parts), dialect and Origin(dialect, "provider"))
    return Reply(message, stop or ("calls" if message.calls else "end"), Usage(*tokens))


class PricedModel(ScriptedModel):
    def calculate_cost(self, usage):
        return Decimal(usage.input_tokens + 5 * usage.output_tokens) / 10**6


def make_png(width=120, height=40):
    def make_chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    head = make_chunk(b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    pixels = make_chunk(b"IDAT" + zlib.compress((b"\0" + bytes(range(width))) * height, 0))
    return b"\x89PNG\r\n\x1a\n" + head + pixels + make_chunk(b"IEND")


@tool(approve=True)
def pay(amount: Decimal) -> str:
    """Pay an invoice."""
    if amount == 13:
        raise KeyboardInterrupt
    if amount == 14:
        raise TimeoutError("the bank did not answer")
    return f"paid {amount}"


def echo(text: str) -> str:
    """Say it back."""
    return text


def scan() -> list:
    """Scan the invoice."""
    return ["চালান ১", image(make_png()), Image(url="https://shop.example/logo.png")]


def record_run(path, *turns, prompt=QUESTION, tools=(calculator, pay, echo, scan), **options):
    agent = Agent(PricedModel(*turns), tools, max_rounds=10_000)
    with suppress(KeyboardInterrupt):
        agent.run(prompt, journal=path, **options)
    return path


def record_calculator_run(path):
    call_reply = make_reply(
        raw_call(VAT_CALL.name, VAT_CALL.arguments, id="call_1"), tokens=(300, 20)
    )
    return record_run(
        path, call_reply, make_reply(Text("It is 4,221."), tokens=(400, 10)), tools=[calculator]
    )


def record_mixed_run(path):
    source = Citation("https://shop.example/vat", "VAT rates", "The rate is 18%.")
    search_result = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    search_reply = make_reply(
        Reasoning("I need the rate.", {"signature": "c2ln"}),
        ServerCall("srvtoolu_1", "web_search", '{"query":"ভ্যাটের হার"}'),
        Opaque(search_result),
        Text("ভ্যাটের হার "),
        Text("১৮%", (source,)),
        Text("।"),
        raw_call("scan", id="functions.scan:0"),
        dialect="messages",
    )
    return record_run(
        path,
        search_reply,
        [VAT_CALL, call("calculator", expression="1 / 0"), raw_call("pey", '{"amount":')],
        make_reply(Text("garbled"), stop="invalid"),
        "ভ্যাট ৪,২৬০ টাকা।",
        "ভ্যাট ৪,২২১ টাকা।",
        prompt="রাফির ২৩,৪৫০ টাকার চালানে ১৮% ভ্যাট কত?",
        system="Answer in Bengali.",
    )


def record_markup_run(path):
    sources = (Citation("javascript:window.broken=1", MARKUP), Citation(f"https://{MARKUP}"))
    parts = [
        Text(MARKUP, sources),
        Reasoning(MARKUP),
        Image(MARKUP, MARKUP),
        Opaque({"type": MARKUP, "tool_use_id": MARKUP}),
        raw_call(MARKUP, MARKUP, id=MARKUP),
        call("echo", text=MARKUP + "x" * 500),
    ]
    markup_tool = tool(echo, name=MARKUP, description=MARKUP)
    return record_run(path, parts, MARKUP, prompt=MARKUP, system=MARKUP, tools=[echo, markup_tool])


def record_long_run(path, rounds):
    return record_run(path, *(call("echo", text=f"line {n}") for n in range(rounds - 1)), "Done.")


@tool(repeatable=True)
def read_page(number: int) -> str:
    """Read a page of the ledger."""
    if number == 36:
        raise ValueError("Page 36 is missing.")
    return f"Page {number}. " + "entry " * 200


def record_ledger_run(path, rounds=100, context_window=36_000):
    """Record a run in which request 37 has a failed call and request 61 costs the most."""
    replies = [
        make_reply(
            raw_call("read_page", f'{{"number":{n}}}', id=f"call_{n}"),
            tokens=(100_000 + 450 * (n % 65), 19_000 if n == 60 else 40),
        )
        for n in range(rounds - 1)
    ]
    answer = make_reply(Text("The ledger balances."), tokens=(120_000, 20))
    options = {"tools": [read_page], "context_window": context_window}
    return record_run(path, *replies, answer, prompt="Check the ledger.", **options)


def create_manager():
    """Return an agent whose sub-agent pauses for the approval of two payments."""
    payments = [raw_call("pay", f'{{"amount":{n}}}', id=f"pay_{n}") for n in (500, 900)]
    clerk_model = PricedModel(make_reply(*payments, tokens=(2000, 50)), make_reply(Text("Paid.")))
    clerk = Agent(clerk_model, [pay]).as_tool(name="clerk", description="Pays invoices.")
    delegation = raw_call("clerk", '{"prompt":"Pay both invoices."}', id="job")
    return Agent(PricedModel(make_reply(delegation), make_reply(Text("Settled."))), [clerk])
