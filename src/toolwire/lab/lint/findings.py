"""Lint findings and rule codes. Codes are stable, because scripts and `ignore` lists use them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from toolwire.errors import UsageError

RULES = {
    "description-missing": "Say what it does, when to use it, what it takes and what it returns.",
    "description-vague": "Say in one sentence what it does, and to what.",
    "description-when": 'Add a sentence such as "Use this when the user asks for ...".',
    "description-input": "Describe the input's format, with an example.",
    "description-returns": 'Add a sentence such as "Returns the total in taka, as a number".',
    "parameter-undescribed": "Say what it means, with its format or unit.",
    "deep-nesting": "Flatten the parameters, or split the tool.",
    "confusable-tools": "Merge them, or say in each description when to use the other.",
    "inconsistent-schema": "Make the two agree.",
    "invalid-definition": "Give a name, a description and a JSON Schema of the type object.",
    # The rest are the codes of `dialects.rules`.
    "tool-name": "Rename it, with ASCII letters, digits, _ and - only.",
    "duplicate-tool": "Rename or remove one of them.",
    "tool-count": "Offer fewer tools in one request, as an Agent does with tool search.",
    "tool-schema": "Change the schema.",
    "strict-schema": "Change the schema, or turn strict off.",
    "tool-choice": "Change it or leave it out.",
    "unanswered-call": "Put its result straight after the turn; an error result, if it has none.",
    "orphan-result": "Restore the call that it answers, or pass the result as the user's text.",
    "duplicate-result": "Keep one result for each call.",
    "result-order": "Move the results before any text in their message.",
    "result-content": "Keep only text in the result, and put images after all the results.",
    "call-id": "Use an accepted id, in both the call and its result.",
    "duplicate-call-id": "Give each call its own id, and use it in its result.",
    "call-arguments": "Messages takes an object; Chat and Responses take JSON in a string.",
    "empty-content": "Remove the message, or give it content.",
    "empty-text": "Remove the block.",
    "empty-tool-calls": "Leave tool_calls out when there are none.",
    "unsigned-thinking": "Send the block back as it came, or remove it.",
    "orphan-reasoning": "Keep the item that followed it, or remove both.",
    "role": "Calls go in the assistant's message, and results in the message after it.",
    "unknown-field": "Write the whole request in one dialect.",
    "model-rule": "Change or remove the field, or use a model that accepts it.",
    "max-tokens": "Add max_tokens.",
    "malformed": "Correct the JSON at that path.",
}
"""The default fix for each rule code."""
_ADVICE_CODES = frozenset(code for code in RULES if code.startswith("description-")) | {
    "parameter-undescribed",
    "deep-nesting",
    "confusable-tools",
}


@dataclass
class Finding:
    """One lint violation.

    Attributes:
        code: The rule code, a key of `RULES`.
        message: A description of the violation.
        fix: The suggested correction.
        tool: The tool name, if the finding concerns one tool.
    """

    code: str
    place: str
    """A tool with a path in its schema, or a path in a request such as `messages.2.content.0`."""
    message: str
    fix: str = ""
    tool: str | None = None

    def __post_init__(self) -> None:
        self.fix = self.fix or RULES.get(self.code, "Change the request.")

    @property
    def is_error(self) -> bool:
        """Whether the input is invalid or inconsistent. Any other finding is advice."""
        return self.code not in _ADVICE_CODES


@dataclass
class Report:
    """The findings of a lint run, with token estimates and notes."""

    findings: list[Finding]
    tokens: dict[str, int] = field(default_factory=dict)
    """The estimated input tokens that each tool's definition adds to every request."""
    notes: list[str] = field(default_factory=list)
    """Remarks on the scope of the checks, such as tools that were skipped."""


def filter_ignored(findings: Iterable[Finding], ignore: Iterable[str]) -> list[Finding]:
    """Remove the findings that match `ignore`, whose entries are CODE or CODE:TOOL."""
    rules = {ignore} if isinstance(ignore, str) else set(ignore)
    for rule in rules:
        if rule.partition(":")[0] not in RULES:
            raise UsageError(f"There is no rule {rule!r}. The rules are: {', '.join(RULES)}.")
    return [
        finding
        for finding in findings
        if finding.code not in rules and f"{finding.code}:{finding.tool}" not in rules
    ]
