"""Compares the process CPU time of tool loops with interleaved samples."""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

from loop_workloads import WORKLOADS
from peers import DISABLE_TELEMETRY_ENV, get_peer_python

BENCHMARK_DIRECTORY = Path(__file__).parent
SAMPLE_COUNT = 7
SAMPLE_SECONDS = 0.25
PAIRS = [
    ("toolwire", "openai loop"),
    ("toolwire responses", "openai loop"),
    ("toolwire messages", "anthropic runner"),
    ("toolwire async", "openai-agents"),
    ("toolwire async", "pydantic-ai"),
]
PEERS = {
    "openai loop": ("openai", "openai>=3.77,<4"),
    "anthropic runner": ("anthropic", "anthropic>=2.25,<3"),
    "openai-agents": ("openai-agents", "openai-agents>=0.30,<1"),
    "pydantic-ai": ("pydantic-ai", "pydantic-ai-slim[openai]>=2.85,<3"),
}


def start_runner(name, port):
    """Start the subprocess that runs library `name`."""
    python = get_peer_python(*PEERS[name]) if name in PEERS else sys.executable
    return subprocess.Popen(
        [python, BENCHMARK_DIRECTORY / "loop_contenders.py", name, port],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | DISABLE_TELEMETRY_ENV,
    )


def measure_cpu_per_run(process, workload, run_count):
    """Return the mean CPU seconds of `run_count` runs of `workload`."""
    print(workload, run_count, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def measure_warm_runs(processes, workload):
    """Return each library's median CPU seconds per run, after a warm-up."""
    run_counts = {}
    for name, process in processes.items():
        measure_cpu_per_run(process, workload, 2)
        run_counts[name] = max(2, round(SAMPLE_SECONDS / measure_cpu_per_run(process, workload, 2)))
    samples = [
        {
            name: measure_cpu_per_run(process, workload, run_counts[name])
            for name, process in processes.items()
        }
        for _ in range(SAMPLE_COUNT)
    ]
    return {name: median(sample[name] for sample in samples) for name in processes}


def measure_cold_start(name, port):
    """Return the CPU seconds and peak MB of a new process that completes one run."""
    with start_runner(name, port) as process:
        measure_cpu_per_run(process, "short", 1)
        # A child's ru_maxrss would include this process's pages.
        status = Path(f"/proc/{process.pid}/status").read_text(encoding="utf-8")
        process.stdin.close()
        usage = os.wait4(process.pid, 0)[2]
    return usage.ru_utime + usage.ru_stime, int(status.split("VmHWM:")[1].split()[0]) / 1024


def print_row(title, toolwire_name, peer, seconds, title_suffix=""):
    """Print one comparison as a table row."""
    ratio = seconds[peer] / seconds[toolwire_name]
    cells = (
        f"{seconds[toolwire_name] * 1e3:.2f} | {peer} | {seconds[peer] * 1e3:.2f} | {ratio:.1f}x"
    )
    print(
        f"| {title}{title_suffix} | {toolwire_name.partition(' ')[2] or 'chat'} | {cells} |",
        flush=True,
    )


@contextmanager
def start_provider():
    """Start the mock provider and yield its port."""
    command = [sys.executable, BENCHMARK_DIRECTORY / "loop_provider.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


def main():
    """Print the table."""
    print(
        "| Workload | Interface | Toolwire, ms | Peer | Peer, ms | Less CPU |\n" + "|---" * 6 + "|"
    )
    with ExitStack() as stack:
        port = stack.enter_context(start_provider())
        names = dict.fromkeys(name for pair in PAIRS for name in pair)
        processes = {name: stack.enter_context(start_runner(name, port)) for name in names}
        for workload, definition in WORKLOADS.items():
            seconds = measure_warm_runs(processes, workload)
            for toolwire_name, peer in PAIRS:
                print_row(definition.title, toolwire_name, peer, seconds)
        samples = [{name: measure_cold_start(name, port) for name in names} for _ in range(5)]
        seconds = {name: median(sample[name][0] for sample in samples) for name in names}
        for toolwire_name, peer in PAIRS:
            memory = f" ({samples[0][toolwire_name][1]:.0f} MB vs. {samples[0][peer][1]:.0f})"
            print_row("New process to first answer", toolwire_name, peer, seconds, memory)


if __name__ == "__main__":
    main()
