"""How a tool's exception is classified and masked."""

import pytest

from toolwire import Agent, tool
from toolwire.testing import ScriptedModel, call


class WriteError(Exception):
    """Named like the error of httpx."""


def run_failing_payment(error):
    @tool
    def pay() -> str:
        """Pay the invoice."""
        raise error

    return Agent(ScriptedModel(call("pay"), call("pay"), "Paid."), [pay]).run("Pay.")


@pytest.mark.parametrize(
    "error",
    [
        WriteError(),
        RuntimeError("Error code: 500 - failed"),
        RuntimeError("The bank returned 503."),
        RuntimeError("server closed the connection unexpectedly"),
        RuntimeError("(2013, 'Lost connection to MySQL server during query')"),
        ConnectionError("Connection lost"),
    ],
)
def test_server_error_or_lost_connection_is_not_repeated(error):
    result = run_failing_payment(error)
    assert [record.outcome for record in result.calls] == ["unknown", "not_started"]
    assert result.status == "stopped"


@pytest.mark.parametrize(
    "error",
    [
        ValueError("The customer returned 500 items."),
        ValueError("Error code: 402"),
        ConnectionRefusedError("Connection refused"),
        RuntimeError("connection failed: server closed the connection unexpectedly"),
    ],
)
def test_definite_failure_can_be_retried(error):
    assert [record.outcome for record in run_failing_payment(error).calls] == ["ran", "ran"]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("https://user:pass/word@host/pay", "https://[key]@host/pay"),
        ("X-Api-Key: 0123456789", "X-Api-Key: [key]"),
        ("Authorization: Token 0123456789", "Authorization: Token [key]"),
        ("https://host:8443/users/mina@example.com", "https://host:8443/users/mina@example.com"),
    ],
)
def test_credentials_in_exception_are_masked(message, expected):
    assert (
        run_failing_payment(ValueError(message)).calls[0].result.text == f"ValueError: {expected}"
    )
