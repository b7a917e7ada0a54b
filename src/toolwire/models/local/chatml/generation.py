"""Guided generation for ChatML models without a tool template: classify, then call or answer."""

from __future__ import annotations

import json
import re
import secrets
from collections.abc import Generator, Sequence
from contextlib import closing

from toolwire.conversation import (
    ArgumentsDelta,
    Call,
    Event,
    Json,
    Message,
    PartEnd,
    PartStart,
    Reply,
    Request,
    Stop,
    Text,
    TextDelta,
    ToolSpec,
    Usage,
)
from toolwire.models.local.chatml import prompt
from toolwire.models.local.chatml.call_filter import remove_dependent_calls, remove_duplicate_calls
from toolwire.models.local.engine import DEFAULT_MAX_TOKENS, Engine, Slot
from toolwire.models.local.grammar import build_calls_grammar

_CALL_SLOT: Slot = 0
_ANSWER_SLOT: Slot = 1
_CALL_PREFIX = re.compile(r'\{"name": ("(?:[^"\\]|\\.)*"), "arguments": ')
# A quote followed by "(" is a single token. After sampling the bare quote, the model generates
# "(" only if the prompt contains the two as separate tokens.
_BEFORE_PARENTHESIS = re.compile(r'(?<=": ")(?=\()')


class GuidedGenerator:
    """Generates one reply. `allowed_tools` is the subset of `tools` that `tool_choice` permits."""

    def __init__(
        self,
        engine: Engine,
        request: Request,
        tools: Sequence[ToolSpec],
        allowed_tools: Sequence[ToolSpec],
    ) -> None:
        self._engine, self._request, self._tools, self._allowed_tools = (
            engine,
            request,
            tools,
            allowed_tools,
        )
        self._is_call_required = request.tool_choice not in (None, "auto", "none")
        self._sampling_options: Json = {
            "n_predict": request.max_tokens or DEFAULT_MAX_TOKENS,
            "temperature": request.temperature or 0,
            "top_p": 1 if request.top_p is None else request.top_p,
        }

    def generate_events(self) -> Generator[list[Event], None, None]:
        """Yield the event batches of either tool calls or a text answer."""
        messages = self._request.messages
        if self._allowed_tools:
            prefix = self._tokenize_turns(prompt.build_tool_prefix(self._tools))
            suffix = self._tokenize_turns(
                prompt.render_transcript(messages, self._allowed_tools), add_generation_prompt=True
            )
            should_call = self._is_call_required or self._predict_tool_use(prefix, suffix)
            if should_call and (events := self._generate_calls(prefix, suffix)):
                yield events
                return
        examples, turns = prompt.build_answer_prompt(messages)
        yield from self._generate_answer(
            self._tokenize_turns(examples), self._tokenize_turns(turns, add_generation_prompt=True)
        )

    def _tokenize_turns(
        self, turns: Sequence[prompt.Turn], *, add_generation_prompt: bool = False
    ) -> list[int]:
        """Parse special tokens only in delimiters, so that message text cannot inject a turn."""
        tokenize = self._engine.tokenize
        start, *end = tokenize("<|im_start|><|im_end|>\n", special=True)
        tokens: list[int] = []
        for role, text in turns:
            segments = _BEFORE_PARENTHESIS.split(f"{role}\n{text}")
            tokens += [start, *(token for segment in segments for token in tokenize(segment)), *end]
        return [*tokens, start, *tokenize("assistant\n")] if add_generation_prompt else tokens

    def _predict_tool_use(self, prefix: list[int], suffix: list[int]) -> bool:
        first_chunk, *_ = self._engine.stream_completion(
            _CALL_SLOT, prefix, suffix, n_predict=1, temperature=0
        )
        return str(first_chunk["content"]).startswith("<")

    def _generate_calls(self, prefix: list[int], suffix: list[int]) -> list[Event]:
        """Return the events of the generated calls, or an empty list if none remain."""
        grammar = build_calls_grammar(
            self._allowed_tools,
            optional=not self._is_call_required,
            parallel=self._request.parallel is not False,
        )
        suffix = suffix + self._engine.tokenize("<tool_call>")
        options = self._sampling_options | {"grammar": grammar}
        chunks = list(self._engine.stream_completion(_CALL_SLOT, prefix, suffix, **options))
        stop: Stop = "length" if chunks[-1]["stop_type"] == "limit" else "calls"
        calls = _parse_calls("".join(chunk["content"] for chunk in chunks))
        calls = remove_duplicate_calls(
            calls, [] if self._is_call_required else self._request.messages
        )
        calls = remove_dependent_calls(calls, self._tools, self._request.messages)
        if not calls and stop == "calls":
            return []
        events: list[Event] = []
        for index, call in enumerate(calls):
            events += [
                PartStart(index, Call(call.id, call.name, "")),
                ArgumentsDelta(index, call.arguments),
                PartEnd(index, call),
            ]
        return [*events, Reply(Message("assistant", [*calls]), stop, _parse_usage(chunks[-1]))]

    def _generate_answer(
        self, prefix: list[int], suffix: list[int]
    ) -> Generator[list[Event], None, None]:
        options = self._sampling_options | {"stop": list(self._request.stop)}
        deltas: list[str] = []
        with closing(
            self._engine.stream_completion(_ANSWER_SLOT, prefix, suffix, **options)
        ) as chunks:
            for chunk in chunks:
                if delta := chunk["content"]:
                    start_events: list[Event] = [] if deltas else [PartStart(0, Text(""))]
                    deltas.append(delta)
                    yield [*start_events, TextDelta(0, delta)]
        parts = [Text("".join(deltas))] if deltas else []
        stop: Stop = "length" if chunk["stop_type"] == "limit" else "end"
        yield [
            *(PartEnd(0, part) for part in parts),
            Reply(Message("assistant", [*parts]), stop, _parse_usage(chunk)),
        ]


def _parse_calls(text: str) -> list[Call]:
    """Parse the grammar-constrained output. Truncated arguments are kept verbatim."""
    calls, position = [], 0
    while match := _CALL_PREFIX.search(text, position):
        try:
            position = json.JSONDecoder().raw_decode(text, match.end())[1]
        except ValueError:
            position = len(text)
        arguments = text[match.end() : position]
        calls.append(Call(f"call_{secrets.token_hex(12)}", json.loads(match[1]), arguments))
    return calls


def _parse_usage(last_chunk: Json) -> Usage:
    return Usage(
        input_tokens=last_chunk["tokens_evaluated"],
        output_tokens=last_chunk["tokens_predicted"],
        cache_read_tokens=last_chunk["timings"]["cache_n"],
    )
