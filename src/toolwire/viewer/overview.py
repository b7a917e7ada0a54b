"""Builds the header of a run's page: links to notable steps, and the cost chart."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from toolwire._util.text import format_count
from toolwire.conversation import Opaque, ServerCall
from toolwire.run.result import CallRecord
from toolwire.viewer import parts
from toolwire.viewer.formatting import format_dollars
from toolwire.viewer.timeline import Exchange, RunTimeline, Step

_SEVERITIES = {
    "pending call": "warn",
    "error": "bad",
    "finding": "warn",
    "denied call": "warn",
    "compaction": "plain",
    "tool search": "plain",
    "sub-agent": "plain",
}
_CHART_HEIGHT = 100
_MIN_CHART_REQUESTS = 3


class Link(NamedTuple):
    """A link to the element with the ID `target`."""

    text: str
    target: str
    note: str = ""


class LinkGroup(NamedTuple):
    """The links of one category. `label` includes their count."""

    label: str
    severity: str
    links: list[Link]


class Bar(NamedTuple):
    """One request in the chart."""

    title: str
    target: str
    height: int
    css_class: str


class Chart(NamedTuple):
    """The cost of each request, or its tokens if no request has a price."""

    title: str
    bars: list[Bar]
    maximum_label: str
    maximum: Bar
    has_secondary_requests: bool


def list_link_groups(timeline: RunTimeline) -> list[LinkGroup]:
    """Return the notable events of `timeline` and its sub-agents, by category."""
    links: dict[str, list[Link]] = {category: [] for category in _SEVERITIES}
    for category, link in _iterate_links(timeline):
        links[category].append(link)
    return [
        LinkGroup(format_count(len(group), category), _SEVERITIES[category], group)
        for category, group in links.items()
        if group
    ]


def _iterate_links(timeline: RunTimeline) -> Iterator[tuple[str, Link]]:
    request_label, ended = "", timeline.state.ended
    for step in timeline.steps:
        if step.exchange:
            request_label = step.exchange.label
        if step.exchange and not step.compacted:
            for name in _list_reply_errors(step):
                yield "error", Link(name, step.id, request_label)
        if step.compacted:
            text = f"{format_count(step.omitted_count, 'result')} omitted"
            yield "compaction", Link(text, step.id, f"before request {step.next_request_number}")
        if step.nudge and step.nudge.reason == "bad_call":
            yield "error", Link("Rejected call", step.id)
        for doubt in step.nudge.doubts if step.nudge else ():
            yield "finding", Link(doubt.message, step.id, request_label)
        for record in step.records:
            yield from _iterate_call_links(timeline, record, request_label)
    # A run that stops at a limit repeats the findings of its last correction.
    if ended and ended.reason not in ("max_rounds", "max_cost"):
        for doubt in ended.doubts:
            yield "finding", Link(doubt.message, timeline.steps[-1].id, "unresolved")


def _list_reply_errors(step: Step) -> list[str]:
    if step.message is None:
        return ["Failed attempt"]
    if step.number is None:
        return ["Discarded reply"]
    content = step.message.parts
    names = {part.id: part.name for part in content if isinstance(part, ServerCall)}
    return [
        names.get(str(part.extra.get("tool_use_id")), "Provider tool")
        for part in content
        if isinstance(part, Opaque) and parts.is_provider_error(part)
    ]


def _iterate_call_links(
    timeline: RunTimeline, record: CallRecord, request_label: str
) -> Iterator[tuple[str, Link]]:
    child = timeline.children.get(record)
    if record.needs and not child:
        category = "pending call"
        need = "approval" if record.needs == "approval" else "its outcome"
        request_label = f"{timeline.label_prefix}waits for {need}, ID {timeline.path}{record.id}"
    elif record.result and parts.is_denied(record.result):
        category = "denied call"
    elif record.is_error:
        category = "error"
    elif record.name == timeline.requests.registry.search_tool_name:
        category = "tool search"
    else:
        category = ""
    if category or child:
        target = f"result-{timeline.anchors.get_key(record.call)}"
        link = Link(record.name, target, request_label)
        if category:
            yield category, link
        if child:
            yield "sub-agent", link
            yield from _iterate_links(child)


def build_chart(exchanges: Sequence[Exchange]) -> Chart | None:
    """Return the chart of the billed `exchanges`, or None if there is too little to compare."""
    costs = [exchange.round.cost for exchange in exchanges]
    has_costs = any(costs)
    usages = (exchange.round.usage for exchange in exchanges)
    values: Sequence[Decimal | int | None] = (
        costs if has_costs else [usage.input_tokens + usage.output_tokens for usage in usages]
    )
    if len(exchanges) < _MIN_CHART_REQUESTS or not any(values):
        return None
    maximum = max(filter(None, values))
    maximum_index = values.index(maximum)
    bars = []
    for index, (exchange, value) in enumerate(zip(exchanges, values, strict=True)):
        amount = format_dollars(costs[index]) if has_costs else f"{value:,} tokens"
        css_class = "primary" if exchange.is_primary else "secondary"
        bars.append(
            Bar(
                f"{exchange.label}, {amount}",
                exchange.step_id,
                max(1, round((value or 0) * _CHART_HEIGHT / maximum)),
                "maximum" if index == maximum_index else css_class,
            )
        )
    return Chart(
        "Cost per request" if has_costs else "Tokens per request",
        bars,
        "Most expensive" if has_costs else "Largest",
        bars[maximum_index],
        not all(exchange.is_primary for exchange in exchanges),
    )
