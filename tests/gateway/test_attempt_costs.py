"""The ledger and spend caps count each attempt that may have been billed."""

from gateway.helpers import parametrize_target

from toolwire.testing import faults


@parametrize_target
def test_ledger_two_truncated_attempts_bills_three(start_gateway, target):
    cut = faults.cut("Hello")
    gateway = start_gateway("Hello", cut, cut, "Hello", provider="retries = 2")
    assert [gateway.send_prompt("chat", target).status_code for _ in range(2)] == [200, 200]
    single, retried = gateway.wait_for_records(2)
    assert (retried["cost"], retried["estimated"]) == (3 * single["cost"], 1)


def test_spend_cap_retry_that_does_not_fit_is_not_sent(start_gateway):
    gateway = start_gateway(
        faults.cut("Hello"), "Hello", provider="retries = 2", key="monthly_cap = 0.15"
    )
    assert gateway.send_prompt(max_tokens=50_000).status_code == 502
    [record] = gateway.wait_for_records(1)
    assert (len(gateway.upstream_requests), record["estimated"]) == (1, 1)
    assert record["cost"] > 0
    assert gateway.query_ledger("SELECT * FROM toolwire_holds") == []


def test_spend_cap_retry_after_unbilled_error_reuses_hold(start_gateway):
    gateway = start_gateway(
        faults.status(503), "Hello", provider="retries = 2", key="monthly_cap = 0.15"
    )
    assert gateway.send_prompt(max_tokens=50_000).status_code == 200
    assert gateway.wait_for_records(1)[0]["estimated"] == 0
