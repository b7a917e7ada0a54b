"""Runs the invoice example in subprocesses that are killed with SIGKILL."""

import os
import random
import runpy
import signal
import subprocess
import sys
import time
from decimal import Decimal
from pathlib import Path

import pytest

from toolwire.testing import ScriptedModel, call

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "invoice_assistant.py"))
INVOICE = EXAMPLE["Invoice"](number="INV-7", total=Decimal(27671), paid=True)


def generate_reply(request):
    results = [result for message in request.messages for result in message.results]
    if not results:
        return call("calculator", expression="23450 + 18%")
    if len(results) == 1:
        return call("pay", invoice="INV-7", amount=27671)
    return call("final_answer", number="INV-7", total=27671, paid=not results[1].is_error)


def pay_invoice(directory, answer="y"):
    return EXAMPLE["pay_invoice"](
        ScriptedModel(generate_reply, repeat=True), directory, lambda _: answer
    )


def count_payments(directory):
    bank_file = directory / "bank.txt"
    return len(bank_file.read_text(encoding="utf-8").splitlines()) if bank_file.exists() else 0


def test_example_pays_once_and_only_after_approval(tmp_path):
    assert pay_invoice(tmp_path) == pay_invoice(tmp_path) == INVOICE
    assert count_payments(tmp_path) == 1
    assert not pay_invoice(tmp_path / "denied", "n").paid
    assert count_payments(tmp_path / "denied") == 0


def run_in_child(function):
    if (child_pid := os.fork()) == 0:
        try:
            function()
        finally:
            os._exit(0)
    return child_pid


def run_and_kill_at_step(step, directory):
    """Kill the process at `step`. Steps are counted before and after each file write or sync."""
    steps = iter(range(step, -1, -1))

    def count_step(frame, event, function):
        touches_disk = getattr(function, "__name__", "") in ("flush", "fsync", "open", "print")
        is_payment = frame.f_code.co_name == "pay"
        if (is_payment or (event.startswith("c_") and touches_disk)) and not next(steps):
            os.kill(os.getpid(), signal.SIGKILL)

    sys.setprofile(count_step)
    sys.modules["threading"].setprofile(count_step)
    pay_invoice(directory)


def assert_run_resumes(directory):
    assert count_payments(directory) <= 1
    assert pay_invoice(directory) == INVOICE
    assert count_payments(directory) == 1


def kill_at_every_step(root):
    for step in range(1000):
        directory = root / str(step)
        _, status = os.waitpid(run_in_child(lambda: run_and_kill_at_step(step, directory)), 0)  # noqa: B023
        assert_run_resumes(directory)
        if not os.WIFSIGNALED(status):
            return step
    raise AssertionError("the run never ended")


def kill_at_random_times(root):
    def kill_after(delay, directory):
        child_pid = run_in_child(lambda: pay_invoice(directory))
        if delay is not None:
            time.sleep(delay)
            os.kill(child_pid, signal.SIGKILL)
        return os.WIFSIGNALED(os.waitpid(child_pid, 0)[1])

    start_time = time.monotonic()
    kill_after(None, root / "timed")
    duration, rng, kill_count = time.monotonic() - start_time, random.Random(6), 0
    for attempt in range(5000):
        kill_count += kill_after(rng.uniform(0, duration), root / str(attempt))
        assert_run_resumes(root / str(attempt))
        if kill_count == 200:
            break
    return kill_count


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL")
@pytest.mark.parametrize(
    ("kill_strategy", "min_kill_count"), [("every_step", 30), ("random_times", 200)]
)
def test_killed_run_resumes_without_duplicate_payment(tmp_path, kill_strategy, min_kill_count):
    # Fork from a separate process, which has none of pytest's threads.
    process = subprocess.run(
        [sys.executable, __file__, kill_strategy, tmp_path],
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert process.returncode == 0, process.stderr
    assert int(process.stdout) >= min_kill_count


if __name__ == "__main__":
    pay_invoice(Path(sys.argv[2]) / "warm")
    print(globals()[f"kill_at_{sys.argv[1]}"](Path(sys.argv[2])))
