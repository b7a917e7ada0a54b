"""Measures the wall time of `toolwire run` with and without the prompt state cache."""

import os
import re
import subprocess
import sys
import tempfile
import time
from statistics import median

from toolwire.models.local.weights import DEFAULT_REPOSITORY, resolve_model_path

QUESTION = "What is 23,450 × 18%?"
REPEAT_COUNT = 3


def measure_run_seconds(model, cache_directory):
    """Return the wall time of one `toolwire run` process."""
    command = [sys.executable, "-m", "toolwire", "run", "--no-journal", "--model", model, QUESTION]
    environment = os.environ | {"TOOLWIRE_CACHE": cache_directory}
    start = time.perf_counter()
    process = subprocess.run(command, env=environment, capture_output=True, check=True)
    elapsed = time.perf_counter() - start
    assert re.search(rb"4,?221", process.stdout), process.stdout
    return elapsed


def main():
    """Print the table."""
    model = f"local:{resolve_model_path(DEFAULT_REPOSITORY)}"
    with tempfile.TemporaryDirectory() as cache_directory:
        cold_seconds = measure_run_seconds(model, cache_directory)
        warm_seconds = median(
            measure_run_seconds(model, cache_directory) for _ in range(REPEAT_COUNT)
        )
    print("| Local model, wall time | No saved state | Repeated | Times less |\n|---|---|---|---|")
    speedup = cold_seconds / warm_seconds
    print(f"| `toolwire run` | {cold_seconds:.1f} s | {warm_seconds:.1f} s | {speedup:.1f} |")


if __name__ == "__main__":
    main()
