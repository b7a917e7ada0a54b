"""The rules of providers and model families, as data. Rule names are the fields of `Profile`."""

from __future__ import annotations

from typing import NamedTuple

from toolwire.conversation import Dialect, Json

Version = tuple[int, int]

SAMPLING_FIELDS = frozenset({"temperature", "top_p", "top_k"})

_OFF = frozenset({"none"})
_TO_HIGH = frozenset({"low", "medium", "high"})
_TO_XHIGH = _TO_HIGH | {"xhigh"}
_TO_MAX = _TO_XHIGH | {"max"}
_NO_EFFORT: frozenset[str] = frozenset()

_OPENAI_FIELDS = frozenset(
    {"store", "metadata", "safety_identifier", "verbosity", "logit_bias", "logprobs"}
    | {"top_logprobs", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"}
)
_GEMINI_FIELDS = _OPENAI_FIELDS | {"seed", "frequency_penalty", "presence_penalty"}
_GEMINI_SIGNATURE = "skip_thought_signature_validator"
_ANTHROPIC_LIMITS: Json = {
    "rejects_blank_stop": True,
    "needs_opaque_user": True,
    "max_image_bytes": 5 << 20,
    "max_image_side": 8000,
}
_LEADING_SYSTEM: Json = {"needs_leading_system": True, "rejects_developer_role": True}
_MISTRAL_TEMPLATE: Json = {
    "call_ids": "[a-zA-Z0-9]{9}",
    "needs_turn_after_results": True,
    **_LEADING_SYSTEM,
}

DIALECT_RULES: dict[Dialect, Json] = {"messages": _ANTHROPIC_LIMITS}

PROVIDER_RULES: dict[str, Json] = {
    "anthropic": {"caches_on_request": True},
    "openai": {"token_field": "max_completion_tokens"},
    "azure": {"token_field": "max_completion_tokens"},
    "deepseek": {
        "token_field": "max_tokens",
        "needs_reasoning_content": True,
        "rejects_developer_role": True,
        "thinking_off": "disabled",
    },
    "openrouter": {"web_search": True, "search_tool": "openrouter:web_search"},
    "groq": {
        "rejected_fields": _OPENAI_FIELDS | {"reasoning_content", "reasoning_details", "name"},
        "efforts": _NO_EFFORT,
    },
    "gemini": {"placeholder_signature": _GEMINI_SIGNATURE, "rejected_fields": _GEMINI_FIELDS},
    "mistral": {
        **_MISTRAL_TEMPLATE,
        "token_field": "max_tokens",
        "rejected_fields": frozenset(
            {"stream_options", "user", "store", "reasoning_content", "reasoning"}
            | {"safety_identifier", "verbosity"}
        ),
        "efforts": _NO_EFFORT,
    },
    "ollama": {"token_field": "max_tokens", "web_search": False},
}


class FamilyRule(NamedTuple):
    """Rules for the models whose name contains `pattern` at the start of a word."""

    pattern: str
    since: Version | None
    """The first version with these rules. Later versions inherit them."""
    rules: Json
    dialect: Dialect | None = None


_REASONING_GPT: Json = {"token_field": "max_completion_tokens", "reasoning_excludes_sampling": True}
_NO_SAMPLING: Json = {"rejected_fields": SAMPLING_FIELDS}
_O_SERIES = r"((openai|azure|databricks)-|(?<!-))o[1-9]\b|codex-mini"
_GPT_WITH_NONE = r"gpt-(6-sol|[\d.]+-(luna|terra))"

# A later row overrides an earlier one, except that `rejected_fields` accumulates.
FAMILY_RULES = (
    FamilyRule("claude", None, {**_ANTHROPIC_LIMITS, "caches_on_request": True}),
    FamilyRule("claude", None, {"reasoning_excludes_sampling": True}),
    FamilyRule("claude-3-(opus|sonnet|haiku)", None, {"default_max_tokens": 4096}),
    FamilyRule("claude", (3, 0), {"efforts": _NO_EFFORT, "thinking": "budget"}),
    FamilyRule("claude", (3, 7), {"efforts": _OFF | _TO_HIGH}),
    FamilyRule(
        "claude", (4, 0), {"default_max_tokens": 16384, "rejects_both_sampling_fields": True}
    ),
    FamilyRule("claude-opus", (4, 0), {"max_thinking_budget": 15_000}),
    FamilyRule("claude-opus", (4, 5), {"max_thinking_budget": None}),
    FamilyRule("claude", (4, 5), {"defers_tools": True}, "messages"),
    FamilyRule("claude", (4, 6), {"efforts": _OFF | _TO_HIGH | {"max"}, "thinking": "adaptive"}),
    FamilyRule("claude", (4, 7), {"efforts": _OFF | _TO_MAX, **_NO_SAMPLING}),
    FamilyRule("claude", (5, 0), {"thinking_off": "disabled"}, "messages"),
    FamilyRule("claude-sonnet", (5, 5), {"thinking_off": "between_tools"}, "messages"),
    FamilyRule("claude-(fable|mythos)", (5, 0), {"efforts": _TO_MAX}),
    FamilyRule("claude-(fable|mythos)", (5, 1), {"forces_tools": False, "binds_thinking": True}),
    FamilyRule("claude", (5, 5), {"binds_thinking": True}),
    FamilyRule("claude-(opus|sonnet)", (5, 5), {"forces_tools": False}),
    FamilyRule("claude-opus", (5, 5), {"efforts": _TO_MAX}),
    FamilyRule("claude", (5, 6), {"efforts": _TO_MAX, "forces_tools": False}),
    FamilyRule(
        rf"(chat)?gpt-(?!oss)|{_O_SERIES}",
        None,
        {"call_ids": "[!-~]{1,40}", "max_image_bytes": 20 << 20},
    ),
    FamilyRule(_O_SERIES, None, {**_REASONING_GPT, **_NO_SAMPLING, "efforts": _TO_HIGH}),
    FamilyRule("o1-(mini|preview)", None, {"efforts": _NO_EFFORT}),
    FamilyRule("(chat)?gpt-[34]|gpt-audio", None, {"encrypts_reasoning": False}),
    FamilyRule("(chat)?gpt-[34]|gpt-audio", None, {"efforts": _NO_EFFORT}),
    FamilyRule("gpt-", (5, 0), {**_REASONING_GPT, "efforts": _TO_HIGH | {"minimal"}}),
    FamilyRule(r"gpt-5(?![.\d]|-\d\b|-chat)|gpt-5\.1-codex", None, _NO_SAMPLING),
    FamilyRule("gpt-", (5, 1), {"efforts": _OFF | _TO_HIGH}),
    FamilyRule("gpt-", (5, 2), {"efforts": _OFF | _TO_XHIGH}),
    FamilyRule("gpt-", (5, 4), {"tools_exclude_reasoning": True}),
    FamilyRule("gpt-", (5, 4), {"defers_tools": True}, "responses"),
    FamilyRule(r"gpt-5[.-]4-nano", None, {"defers_tools": False}),
    FamilyRule("gpt-", (5, 5), _NO_SAMPLING),
    FamilyRule("gpt-", (5, 6), {"efforts": _OFF | _TO_MAX}, "responses"),
    FamilyRule("gpt-", (6, 0), {"efforts": _TO_XHIGH}),
    FamilyRule("gpt-", (6, 0), {"efforts": _TO_MAX}, "responses"),
    FamilyRule(_GPT_WITH_NONE, (6, 0), {"efforts": _OFF | _TO_XHIGH}),
    FamilyRule(_GPT_WITH_NONE, (6, 0), {"efforts": _OFF | _TO_MAX}, "responses"),
    FamilyRule("gpt-(daybreak|rosalind)", None, {**_REASONING_GPT, **_NO_SAMPLING}),
    FamilyRule(r"gpt-5(\.1)?-codex", None, {"efforts": _TO_HIGH}),
    FamilyRule("gpt-5-pro", None, {"efforts": frozenset({"high"})}),
    FamilyRule(r"gpt-[\d.]+-pro", (5, 2), {"efforts": _TO_XHIGH - {"low"}, **_NO_SAMPLING}),
    FamilyRule("gpt-5-chat", None, {"efforts": _NO_EFFORT}),
    FamilyRule(r"gpt-[\d.]+-chat", (5, 1), {"efforts": frozenset({"medium"}), **_NO_SAMPLING}),
    FamilyRule("gpt-.*-search", None, {"web_search": True}),
    FamilyRule("gpt-oss", None, {"efforts": _TO_HIGH}),
    FamilyRule(r"gpt-(oss|3)|o[13]-mini", None, {"accepts_images": False}),
    FamilyRule("gemini", None, {"efforts": _TO_HIGH, "rejected_fields": _GEMINI_FIELDS}),
    FamilyRule("gemini", (1, 0), {"efforts": _NO_EFFORT}),
    FamilyRule("gemini", (2, 5), {"efforts": _TO_HIGH}),
    FamilyRule(r"gemini-2\.5-flash", None, {"efforts": _OFF | _TO_HIGH}),
    FamilyRule("gemini", (3, 0), {"placeholder_signature": _GEMINI_SIGNATURE}),
    FamilyRule(
        r"deepseek[-.](reasoner|flash|pro|v([4-9]|\d\d))",
        None,
        {"needs_reasoning_content": True, "forces_tools": False},
    ),
    FamilyRule(r"deepseek[-.](chat|reasoner|r1|v3)", None, {"accepts_images": False}),
    FamilyRule("qwen|qwq", None, _LEADING_SYSTEM),
    FamilyRule(r"qwen-?[12]\b|llama-?[234]", None, {"efforts": _NO_EFFORT}),
    FamilyRule("gemma", None, {**_LEADING_SYSTEM, "needs_alternating_roles": True}),
    FamilyRule(
        "(mi|mini|magi|dev|code)stral|mixtral|pixtral",
        None,
        {**_MISTRAL_TEMPLATE, "needs_alternating_roles": True},
    ),
    FamilyRule("mistral-(small|medium)", None, {"efforts": _OFF | {"high"}}),
    FamilyRule(
        "deepseek|kimi|glm|qwen|minimax",
        None,
        {"thinking": "budget", "thinking_off": "disabled", "max_thinking_budget": 16_384},
        "messages",
    ),
)
