"""Conversion of provider errors to exceptions, and of exceptions to client responses."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from toolwire import errors
from toolwire._util import json as json_util
from toolwire.conversation import Json
from toolwire.errors import ProviderError, ToolwireError

_RETRY_HEADERS = ("retry-after", "retry-after-ms", "x-should-retry")
_MESSAGE_FIELDS = ("message", "error", "detail", "msg")
_MAX_MESSAGE_LENGTH = 2000
_MAX_HTML_BYTES = 20_000
_MAX_HTML_TEXT_LENGTH = 300

_ERRORS_BY_STATUS: dict[int, type[ProviderError]] = {
    400: errors.BadRequestError,
    401: errors.AuthenticationError,
    402: errors.BillingError,
    403: errors.PermissionDeniedError,
    404: errors.NotFoundError,
    408: errors.ServerError,
    429: errors.RateLimitError,
}
_ERRORS_BY_CODE: dict[str, type[ProviderError]] = {
    "context_length_exceeded": errors.ContextLengthError,
    "exceed_context_size_error": errors.ContextLengthError,
    "tool_use_failed": errors.BadCallError,
    "invalid_api_key": errors.AuthenticationError,
    "billing_error": errors.BillingError,
    "billing_hard_limit_reached": errors.BillingError,
    "insufficient_quota": errors.BillingError,
    "insufficient_credits": errors.BillingError,
    "monthly_spend_cap_exceeded": errors.BillingError,
    "enforced_spend_limit_reached": errors.BillingError,
    "billing_not_active": errors.BillingError,
    "credit_balance_exhausted": errors.BillingError,
    "organization_spend_limit_exceeded": errors.BillingError,
    "project_spend_limit_exceeded": errors.BillingError,
    "organization_usage_limit_exceeded": errors.BillingError,
    "exceeded_current_quota_error": errors.BillingError,
    "blocked_api_access": errors.BillingError,
    "model_not_allowed_on_key": errors.PermissionDeniedError,
    "model_not_found": errors.NotFoundError,
    "invalid_model": errors.NotFoundError,
    "unknown_model": errors.NotFoundError,
    "model_decommissioned": errors.NotFoundError,
    "DeploymentNotFound": errors.NotFoundError,
    "window_exhausted": errors.RateLimitError,
    "rate_limit_exceeded": errors.RateLimitError,
}
# Causes that providers identify only in the message of a generic 400 response.
_BAD_REQUEST_PATTERNS: dict[str, type[ProviderError]] = {
    r"context (length|window|size|limit)|(prompt|input) is too long|maximum prompt length"
    r"|input token count.{0,40}exceeds|reduce the length of|allowed input length"
    r"|model token limit": errors.ContextLengthError,
    r"(incorrect|invalid|valid) api.key|api key (not valid|expired)": errors.AuthenticationError,
    r"credit balance is too low|api usage limits": errors.BillingError,
    r"^(invalid|unknown) model( name)?\b(?! (param|output|response))|^model not (exist|found)"
    r"|not a valid model id|model identifier is invalid": errors.NotFoundError,
}
# Causes that are matched under any status, to prevent retries that cannot succeed.
_ANY_STATUS_PATTERNS: dict[str, type[ProviderError]] = {
    r"insufficient (account )?(balance|credits)|credits are depleted"
    r"|(reached|exceeded) (its|your) (monthly )?spend(ing)? (limit|cap)": errors.BillingError,
    r"error parsing tool call": errors.BadCallError,
}
_CLIENT_ERROR_CODE = re.compile(r"invalid_|image|policy|content_filter|residency")
"""Error codes that imply status 400 in a failed response, which has no HTTP status."""
ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    504: "timeout_error",
    529: "overloaded_error",
}
_STATUS_BY_TYPE = {name: status for status, name in ERROR_TYPES.items()}


def decode_error(status: int | None, headers: Mapping[str, str], body: bytes) -> ProviderError:
    """Decode an error response, whose `body` may be JSON, HTML or plain text."""
    try:
        content = json_util.decode_json(body)
    except (ValueError, RecursionError):
        content = body[:_MAX_HTML_BYTES].decode(errors="replace")
    return create_typed_error(content, status, headers)


def is_error(body: Json) -> bool:
    """Return whether a reply or event that was received with status 200 is an error."""
    if body.get("error") or "error" in (body.get("type"), body.get("object")):
        return True
    is_reply = "choices" in body or "type" in body or "content" in body or "output" in body
    return not is_reply and any(isinstance(body.get(key), str) for key in _MESSAGE_FIELDS)


def create_typed_error(
    body: Any, status: int | None = None, headers: Mapping[str, str] | None = None
) -> ProviderError:
    """Return the exception for a decoded error `body`. If `status` is None, it is inferred."""
    headers = headers or {}
    outer = body[0] if isinstance(body, list) and body else body
    if not isinstance(outer, dict):
        outer = {"message": _extract_html_text(outer) if isinstance(outer, str) else None}
    inner = outer["error"] if isinstance(outer.get("error"), dict) else outer
    message = _extract_message(inner) or "The provider gave no reason"
    codes = _extract_codes(inner)
    error_type = next((_ERRORS_BY_CODE[code] for code in codes if code in _ERRORS_BY_CODE), None)
    status = status or _infer_status(inner, codes, error_type)
    error_type = error_type or _classify_error(message, status)
    ids = [*map(headers.get, ("request-id", "x-request-id")), outer.get("request_id")]
    return error_type(
        message,
        status=status,
        code=codes[0] if codes else None,
        request_id=next((x for x in (*ids, inner.get("request_id")) if isinstance(x, str)), None),
        headers={name: headers[name] for name in _RETRY_HEADERS if name in headers},
        body=body,
    )


def _extract_codes(error: Json) -> list[str]:
    values = [
        _get_nested(error, "details", "error_code"),
        *map(error.get, ("error_code", "code", "type", "status")),
    ]
    return [x for x in values if isinstance(x, str) and x and x != "error" and not x.isdigit()]


def _classify_error(message: str, status: int) -> type[ProviderError]:
    """Return the exception class for an error that has no known code."""
    patterns = _ANY_STATUS_PATTERNS | (_BAD_REQUEST_PATTERNS if status in (400, 413, 422) else {})
    for pattern, error_type in patterns.items():
        if re.search(pattern, message, re.IGNORECASE):
            return error_type
    if status >= 500:
        return errors.ServerError
    default = errors.BadRequestError if status >= 400 else errors.BrokenReplyError
    return _ERRORS_BY_STATUS.get(status, default)


def _get_nested(source: Json, outer: str, inner: str) -> Any:
    value = source.get(outer)
    return value.get(inner) if isinstance(value, dict) else None


def _extract_html_text(page: str) -> str:
    title = re.search(r"<title>([^<]+)</title>", page, re.IGNORECASE)
    text = title[1] if title else re.sub(r"<[^<>]*>", " ", page)
    return " ".join(text.split())[:_MAX_HTML_TEXT_LENGTH]


def _extract_message(error: Json) -> str:
    value = next(filter(None, map(error.get, _MESSAGE_FIELDS)), "")
    text = value if isinstance(value, str) else json_util.encode_json(value).decode()
    # OpenRouter's own message is only "Provider returned error".
    if isinstance(cause := _get_nested(error, "metadata", "raw"), str):
        text = f"{text}: {cause}"
    return text[:_MAX_MESSAGE_LENGTH]


def _infer_status(error: Json, codes: list[str], error_type: type[ProviderError] | None) -> int:
    for value in map(error.get, ("status_code", "code", "status")):
        if isinstance(value, int | str) and re.fullmatch(r"[45][0-9][0-9]", str(value)):
            return int(value)
    if error_type:
        return _get_default_status(error_type)
    default = 400 if any(map(_CLIENT_ERROR_CODE.search, codes)) else 500
    return next((_STATUS_BY_TYPE[code] for code in codes if code in _STATUS_BY_TYPE), default)


def _get_default_status(error_type: type[ToolwireError]) -> int:
    if issubclass(error_type, errors.UsageError):
        return 400
    if issubclass(error_type, errors.NetworkError | errors.BrokenReplyError):
        return 502
    return next(
        (
            s
            for s, candidate in _ERRORS_BY_STATUS.items()
            if s != 408 and issubclass(error_type, candidate)
        ),
        500,
    )


def describe_error(error: ToolwireError) -> tuple[int, Json]:
    """Return the HTTP status and the `type`, `message` and `code` fields for `error`."""
    status, message, code = (
        _get_default_status(type(error)),
        str(error),
        getattr(error, "code", None),
    )
    if isinstance(error, ProviderError):
        message = error.message
        if error.status and error.status >= 400:
            status = error.status
    if isinstance(error, errors.ContextLengthError):
        code = "context_length_exceeded"
    error_type = ERROR_TYPES.get(status) or ERROR_TYPES[500 if status >= 500 else 400]
    return status, {"type": error_type, "message": message, "code": code}


def get_upstream_error_fields(error: ToolwireError, messages_format: bool) -> Json:
    """Return the upstream error object if it is in the client's format, or else an empty dict."""
    body = getattr(error, "body", None)
    if not isinstance(body, dict) or not isinstance(body.get("error"), dict):
        return {}
    is_messages_format = body.get("type") == "error" and "code" not in body["error"]
    return body["error"] if is_messages_format == messages_format else {}
