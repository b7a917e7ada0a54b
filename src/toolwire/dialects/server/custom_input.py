"""Conversion between a custom tool's text input and the JSON arguments of a function."""

from __future__ import annotations

import json
import re

from toolwire._util.json import encode_json

INPUT_SCHEMA = {
    "type": "object",
    "properties": {"input": {"type": "string", "description": "The tool's complete raw input."}},
    "required": ["input"],
    "additionalProperties": False,
}
_MAX_PREFIX_LENGTH = 64
_PREFIX = re.compile(r'\s*\{\s*"input"\s*:\s*"')
# A high surrogate is complete only with the escape that follows it.
_COMPLETE_CHARACTERS = re.compile(
    r'(?:[^"\\]+|\\["\\/bfnrt]|\\u(?![dD][89abAB])[0-9a-fA-F]{4}|(?:\\u[0-9a-fA-F]{4}){2})*+'
)


def wrap_input(text: str) -> str:
    """Return the function arguments for the input `text`."""
    return encode_json({"input": text}).decode()


def unwrap_input(arguments: str) -> str:
    """Return the input in `arguments`, or `arguments` itself if it has none.

    Truncated JSON is not unwrapped, so that a client cannot execute a prefix of the input.
    """
    try:
        fields = json.loads(arguments, strict=False)
    except (ValueError, RecursionError):
        return arguments
    text = fields.get("input") if isinstance(fields, dict) else fields
    return text if isinstance(text, str) else arguments


class InputStreamDecoder:
    """Extracts the input incrementally from fragments of function arguments."""

    def __init__(self) -> None:
        self._buffer = ""
        self._is_in_string = False
        self._fragments: list[str] = []

    def decode_fragment(self, fragment: str) -> str:
        """Return the input text that `fragment` completes, which may be empty."""
        if len(self._buffer) > _MAX_PREFIX_LENGTH:  # Not decodable: `get_remainder` handles it.
            return ""
        self._buffer += fragment
        if not self._is_in_string:
            if not (prefix := _PREFIX.match(self._buffer)):
                return ""
            self._buffer, self._is_in_string = self._buffer[prefix.end() :], True
        match = _COMPLETE_CHARACTERS.match(self._buffer)
        assert match is not None
        self._buffer = self._buffer[match.end() :]
        self._fragments.append(json.loads(f'"{match[0]}"', strict=False))
        return self._fragments[-1]

    def get_remainder(self, final_input: str) -> str:
        """Return the suffix of `final_input` that `decode_fragment` has not returned."""
        decoded = "".join(self._fragments)
        return final_input[len(decoded) :] if final_input.startswith(decoded) else ""
