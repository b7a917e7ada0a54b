"""Formats a lint report as plain text, with errors first and repeated findings grouped."""

from __future__ import annotations

from collections import defaultdict

from toolwire._util.text import format_count
from toolwire.lab.lint.findings import RULES, Finding, Report

_MAX_LISTED_TOOLS = 20
_MAX_UNGROUPED_ADVICE = 20
_MIN_GROUP_SIZE = 3
_MAX_GROUP_EXAMPLES = 3


def format_report(report: Report, is_grouped: bool = True) -> str:
    """Return the text of `report`. Every error's location is listed, even if `is_grouped`."""
    errors = [finding for finding in report.findings if finding.is_error]
    advice = [finding for finding in report.findings if not finding.is_error]
    sections = []
    if errors:
        lines = _group_errors(errors) if is_grouped else list(map(_format_finding, errors))
        sections.append(["Errors:", *lines])
    if advice:
        is_summarized = is_grouped and len(advice) > _MAX_UNGROUPED_ADVICE
        lines = _group_advice(advice) if is_summarized else list(map(_format_finding, advice))
        sections.append(["Advice:", *lines])
    total = (
        f"{format_count(len(report.findings), 'finding')}: "
        f"{format_count(len(errors), 'error')} and {len(advice):,} advisory."
    )
    sections.append(
        [*_format_tokens(report.tokens), *report.notes, total if sections else "No findings."]
    )
    return "\n\n".join(map("\n".join, sections))


def _format_finding(finding: Finding) -> str:
    return f"{finding.place}: {finding.code}: {finding.message}\n    {finding.fix}"


def _group_errors(errors: list[Finding]) -> list[str]:
    groups = defaultdict(list)
    for finding in errors:
        groups[finding.code, finding.message, finding.fix].append(finding)
    lines: list[str] = []
    for (code, message, fix), group in groups.items():
        if len(group) < _MIN_GROUP_SIZE:
            lines += map(_format_finding, group)
        else:
            lines.append(f"{code}: {format_count(len(group), 'finding')}: {message}\n    {fix}")
            lines += [f"    - {finding.place}" for finding in group]
    return lines


def _group_advice(advice: list[Finding]) -> list[str]:
    groups = defaultdict(list)
    for finding in advice:
        groups[finding.code].append(finding)
    lines: list[str] = []
    for code, group in sorted(groups.items(), key=lambda item: len(item[1])):
        if len(group) < _MIN_GROUP_SIZE:
            lines += map(_format_finding, group)
            continue
        tools = format_count(len({finding.tool for finding in group}), "tool")
        lines.append(f"{code}: {format_count(len(group), 'finding')} in {tools}\n    {RULES[code]}")
        lines += [f"    - {item.place}: {item.message}" for item in group[:_MAX_GROUP_EXAMPLES]]
        if unlisted := group[_MAX_GROUP_EXAMPLES:]:
            lines.append(f"    - {len(unlisted):,} more, which --all lists")
    return lines


def _format_tokens(tokens: dict[str, int]) -> list[str]:
    if not tokens:
        return []
    ranked = sorted(tokens.items(), key=lambda item: -item[1])
    lines = [f"Tokens in every round, estimated: {sum(tokens.values()):,}"]
    lines += [f"{count:8,}  {name}" for name, count in ranked[:_MAX_LISTED_TOOLS]]
    if unlisted := ranked[_MAX_LISTED_TOOLS:]:
        lines.append(
            f"{sum(count for _, count in unlisted):8,}  {len(unlisted):,} others, "
            "which --json lists"
        )
    if len(tokens) > _MAX_LISTED_TOOLS and len(tokens) > (limit := _get_max_tools()):
        lines.append(
            f"With more than {limit} tools, an Agent sends only those that a search finds."
        )
    return lines


def _get_max_tools() -> int:
    from toolwire.run.options import DEFAULTS  # It loads the models, which lint does not need.

    return DEFAULTS["max_tools"]
