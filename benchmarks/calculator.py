"""Compares the CPU time of the calculator and simpleeval, interleaved. Neither has a cache."""

import subprocess
import sys
from statistics import median

from peers import get_peer_python

ROUND_COUNT = 5
EXPRESSIONS = ("23450 * 0.18", "(1250.5 * 3 + 349.5 * 2) * 1.15", "round(87315 * 7.5 / 100, 2)")
TIMER = """
import sys, time, timeit
{}
timer = timeit.Timer(lambda text=sys.argv[1]: str(evaluate(text)), timer=time.process_time)
print(min(timer.repeat(5, 2000)) / 2000 * 1e6)
"""
TOOLWIRE_SETUP = "from toolwire.calc import calculate as evaluate"
# Reusing the evaluator is fastest: simple_eval() builds one for each expression.
SIMPLEEVAL_SETUP = (
    "from simpleeval import SimpleEval; evaluate = SimpleEval(functions={'round': round}).eval"
)


def measure_microseconds(python, setup, expression):
    return float(subprocess.check_output([python, "-c", TIMER.format(setup), expression]))


def main():
    libraries = [
        (sys.executable, TOOLWIRE_SETUP),
        (get_peer_python("simpleeval", "simpleeval>=1,<2"), SIMPLEEVAL_SETUP),
    ]
    print("| Expression | Toolwire, µs | simpleeval, µs | Less CPU |\n" + "|---" * 4 + "|")
    for expression in EXPRESSIONS:
        rounds = [
            [measure_microseconds(*library, expression) for library in libraries]
            for _ in range(ROUND_COUNT)
        ]
        toolwire_time, simpleeval_time = map(median, zip(*rounds, strict=True))
        times = f"{toolwire_time:.1f} | {simpleeval_time:.1f}"
        print(
            f"| `{expression}` | {times} | {simpleeval_time / toolwire_time:.1f}x |",
            flush=True,
        )


if __name__ == "__main__":
    main()
