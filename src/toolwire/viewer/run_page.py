"""Builds the context of `templates/run.html`: a run's summary, steps and requests."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from toolwire._util.json import encode_json
from toolwire._util.text import format_count
from toolwire.conversation import NamedTool, ServerCall, Usage
from toolwire.cost.prices import sum_costs
from toolwire.run.result import CallRecord
from toolwire.viewer.formatting import (
    format_dollars,
    format_duration,
    format_percentage,
    format_range,
)
from toolwire.viewer.overview import LinkGroup, build_chart, list_link_groups
from toolwire.viewer.page import render_page
from toolwire.viewer.parts import Badge
from toolwire.viewer.timeline import Exchange, RunTimeline, Step
from toolwire.viewer.wire import WIRE_DIALECTS, encode_wire_messages

_MAX_TITLE_CHARS = 160
_END_REASON_TEXTS = {
    "max_rounds": "The model was still working at the round limit.",
    "max_cost": "The next request could have passed the cost limit.",
    "length": "The answer was cut off at the output limit.",
    "refusal": "The model refused.",
    "tool_choice": "The model did not make the call that was demanded.",
    "empty": "The model's reply was empty.",
    "leaked_call": "The model kept writing its call as text, so nothing ran.",
    "output": "The model did not give an answer of the type that was asked for.",
    "doubts": "Do not trust this answer.",
}
_STOP_LABELS = {"length": "Cut off", "refusal": "Refused", "invalid": "Discarded"}


class _RunStatus(NamedTuple):
    label: str
    severity: str
    explanation: str
    unknown_outcome_tools: list[str]


class _StepView(NamedTuple):
    step: Step
    heading: str
    badges: list[Badge]
    request_summary: str


def render_timeline(timeline: RunTimeline) -> str:
    """Render `timeline` as an HTML document."""
    started, exchanges = timeline.state.started, timeline.exchanges
    prompt = " ".join(timeline.prompt.split()) or "A run"
    choice, link_groups = started.tool_choice, list_link_groups(timeline)
    return render_page(
        "run.html",
        stylesheet_name="run.css",
        script_names=("wire.js", "run.js"),
        title=prompt if len(prompt) <= _MAX_TITLE_CHARS else f"{prompt[:_MAX_TITLE_CHARS]}…",
        timeline=timeline,
        started=started,
        start_time=f"{datetime.fromtimestamp(started.at, UTC).astimezone():%Y-%m-%d %H:%M %Z}",
        status=_get_run_status(timeline, link_groups),
        link_groups=link_groups,
        chart=build_chart(timeline.page.billed_exchanges),
        metrics=_format_metrics(timeline),
        request_rows=[(exchange, _format_request_cells(exchange)) for exchange in exchanges],
        max_input_tokens=max([1, *(exchange.round.usage.input_tokens for exchange in exchanges)]),
        tool_choice=choice.name if isinstance(choice, NamedTool) else choice,
        wire_data=_format_wire_data(timeline),
        iterate_step_views=_iterate_step_views,
        describe_sub_agent=_describe_sub_agent,
        format_count=format_count,
    )


def _format_wire_data(timeline: RunTimeline) -> str:
    """Return the data of the JSON views: a line that describes each agent, then the fragments."""
    pool = timeline.page.pool
    agents = [
        {
            dialect: {
                "bodies": each.encoders[dialect].bodies,
                "messages": list(encode_wire_messages(each.state.messages, dialect, pool)),
            }
            for dialect in WIRE_DIALECTS
        }
        for each in timeline.page.timelines
    ]
    return f"{encode_json(agents).decode()}\n{pool.format_lines()}"


def _format_metrics(timeline: RunTimeline) -> dict[str, str]:
    rounds = timeline.state.list_billed_rounds()
    usage = sum((round_.usage for round_ in rounds), Usage())
    call_count = sum(len(each.state.calls) for each in timeline.page.timelines)
    resent_tokens = sum(exchange.resent_tokens for exchange in timeline.page.billed_exchanges)
    server_call_count = sum(
        isinstance(part, ServerCall) for round_ in rounds for part in round_.reply.message.parts
    )
    reported_count = sum(round_.reply.usage is not None for round_ in rounds)
    # The totals are lower bounds if a reply did not report its usage.
    prefix = "" if reported_count == len(rounds) else "≥ "
    return {
        "Requests": f"{len(rounds):,}",
        "Tool calls": f"{call_count + server_call_count:,}",
        "Tokens in": f"{prefix}{usage.input_tokens:,}" if reported_count else "unknown",
        "Tokens out": f"{prefix}{usage.output_tokens:,}" if reported_count else "unknown",
        "Resent history": format_percentage(resent_tokens, usage.input_tokens),
        "Model time": format_duration(sum(round_.seconds for round_ in rounds)),
        "Cost": format_dollars(sum_costs([round_.cost for round_ in rounds])),
    }


def _get_run_status(timeline: RunTimeline, link_groups: Sequence[LinkGroup]) -> _RunStatus:
    ended = timeline.state.ended
    unknown_names = (
        record.name
        for each in timeline.page.timelines
        for record in each.state.calls
        # The call of a paused sub-agent has started, but its record shows what happened.
        if record.outcome == "unknown" and not (record.needs and record in each.children)
    )
    unknown_tools = list(dict.fromkeys(unknown_names))
    if ended is None:
        explanation = "The record stops here: the run crashed, failed, or is still going."
        return _RunStatus("Unfinished", "bad", explanation, unknown_tools)
    has_problems = unknown_tools or any(group.severity != "plain" for group in link_groups)
    severities = {"done": "warn" if has_problems else "good", "paused": "warn", "stopped": "bad"}
    explanation = _END_REASON_TEXTS.get(ended.reason, ended.reason) if ended.reason else ""
    if ended.status == "paused":
        explanation = _describe_pause(timeline.state.list_pending())
    if ended.reason == "doubts" and any(each.kind == "unknown_outcome" for each in ended.doubts):
        explanation += " Check whether the call took effect before you run this again."
    return _RunStatus(ended.status.title(), severities[ended.status], explanation, unknown_tools)


def _describe_pause(pending: Sequence[CallRecord]) -> str:
    sentences = []
    if names := [record.name for record in pending if record.needs == "approval"]:
        verb = "waits" if len(names) == 1 else "wait"
        sentences.append(
            f"{format_count(len(names), 'call')} {verb} for approval: {', '.join(names)}. "
            "Resume the run with a decision for each."
        )
    if names := [record.name for record in pending if record.needs == "outcome"]:
        sentences.append(
            f"{format_count(len(names), 'call')} may or may not have taken effect: "
            f"{', '.join(names)}. Find out, then resume with each outcome."
        )
    return " ".join(sentences)


def _describe_sub_agent(timeline: RunTimeline) -> str:
    state, rounds = timeline.state, timeline.state.list_billed_rounds()
    fields = [state.started.model, format_count(len(rounds), "request")]
    if (cost := sum_costs([round_.cost for round_ in rounds])) is not None:
        fields.append(format_dollars(cost))
    return " · ".join([*fields, state.ended.status if state.ended else "unfinished"])


def _iterate_step_views(timeline: RunTimeline) -> Iterator[_StepView]:
    for step in timeline.steps:
        summary = _summarize_request(step.exchange, timeline) if step.exchange else ""
        heading = _get_step_heading(step, timeline)
        yield _StepView(step, heading, _list_step_badges(timeline, step), summary)


def _get_step_heading(step: Step, timeline: RunTimeline) -> str:
    message = step.message
    if step.is_failed_attempt:
        return "The request fails"
    if step.compacted:
        return "Toolwire compacts the conversation"
    if message is None:
        return "Results still missing"
    if message.role == "assistant":
        return "The model asks for a tool" if message.calls else "The model answers"
    if message.from_loop:
        return "Toolwire tells the model"
    if message.role == "tool":
        names = {record.name for record in step.records}
        is_builtin = names and names <= timeline.requests.registry.tools.keys()
        return "Toolwire answers" if is_builtin else "Your code answers"
    if message.role == "user":
        return "The parent agent asks" if timeline.path else "The user asks"
    return "System prompt"


def _list_step_badges(timeline: RunTimeline, step: Step) -> list[Badge]:
    if step.is_failed_attempt:
        return [("Error", "bad")]
    badges = [("Withdrawn", "bad")] if step.withdrawn else []
    if step.exchange and (stop_label := _STOP_LABELS.get(step.exchange.round.reply.stop)):
        badges.append((stop_label, "bad"))
    ended = timeline.state.ended
    if ended and step is timeline.steps[-1]:
        if ended.doubts:
            badges.append(("Doubted", "warn"))
        elif ended.status == "done" and step.records:
            badges.append(("Ends the run", "good"))
    return badges


def _summarize_request(exchange: Exchange, timeline: RunTimeline) -> str:
    round_, usage = exchange.round, exchange.round.reply.usage
    fields = [] if round_.model == timeline.state.started.model else [f"to {round_.model}"]
    if usage is not None:
        notes = []
        if exchange.resent_tokens:
            notes.append(f"{format_percentage(exchange.resent_tokens, usage.input_tokens)} resent")
        if usage.cache_read_tokens:
            notes.append(f"{usage.cache_read_tokens:,} cached")
        suffix = f" ({', '.join(notes)})" if notes else ""
        fields.append(f"{format_count(usage.input_tokens, 'token')} in{suffix}")
        fields.append(f"{usage.output_tokens:,} out")
    if exchange.body_index is not None:  # The duration of a failed attempt is not recorded.
        fields.append(format_duration(round_.seconds))
    if round_.cost is not None:
        fields.append(format_dollars(round_.cost))
    return " · ".join([f"carries {format_range(1, exchange.message_count)}", *fields])


def _format_request_cells(exchange: Exchange) -> list[str]:
    round_, usage = exchange.round, exchange.round.usage
    has_usage = round_.reply.usage is not None
    return [
        f"{usage.input_tokens:,}" if has_usage else "?",
        f"{usage.output_tokens:,}" if has_usage else "?",
        format_duration(round_.seconds),
        "?" if round_.cost is None else format_dollars(round_.cost),
    ]
