"""The calls of a run and of all its sub-agents, among which a side effect happens once."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from toolwire.run.entries import decode_entry
from toolwire.run.result import CallRecord
from toolwire.run.state import State, replay_entries


class RunTree:
    """The states of `root` and its descendants.

    Attributes:
        lock: Held while a run decides which calls start, since children run on other threads.
    """

    def __init__(self, root: State) -> None:
        self.lock = threading.RLock()
        self._root = root
        self._live_states: dict[str, State] = {}

    def add_state(self, state: State) -> None:
        """Use a running child's own `state`, which is ahead of its parent's copy."""
        self._live_states[state.started.run_id] = state

    def list_other_calls(self, state: State, tool_name: str) -> list[CallRecord]:
        """Return the calls of `tool_name` that have started in runs other than that of `state`."""
        states = {each.started.run_id: each for each in _walk_states(self._root)}
        return [
            record
            for run_id, each in (states | self._live_states).items()
            if run_id != state.started.run_id
            for record in each.calls[:]
            if record.name == tool_name and record.outcome != "not_started"
        ]

    @cached_property
    def unknown_in_history(self) -> list[CallRecord]:
        """The calls with an unknown outcome of sub-agents that earlier prompts left unfinished."""
        children: list[State] = []
        started = self._root.started
        # The last message holds the placeholders of the calls that this run continues.
        for message in started.messages[:-1] if started.reopened else started.messages:
            for result in message.results:
                if result.child_entries:
                    with suppress(ValueError, KeyError, AssertionError):  # An edited history.
                        children.append(replay_entries([*map(decode_entry, result.child_entries)]))
        return [
            record
            for child in children
            for state in _walk_states(child)
            for record in state.calls
            if record.outcome == "unknown"
        ]


def _walk_states(state: State) -> Iterator[State]:
    yield state
    for child in list(state.children.values()):
        yield from _walk_states(child)
