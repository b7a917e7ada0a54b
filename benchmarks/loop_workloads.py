"""Defines the loop workloads. Peer environments import it, so it uses only the stdlib."""

from collections import namedtuple

Workload = namedtuple(
    "Workload", "title tools tool_rounds calls result_chars argument_chars", defaults=[0]
)
DELTA_COUNT = 2000
WORKLOADS = {
    "short": Workload("Two rounds, one call", 1, 1, 1, 0),
    "parallel": Workload("7 rounds of 8 parallel calls, 2 KB results", 1, 7, 8, 2000),
    "long": Workload("50 rounds, 20 tools", 20, 49, 1, 0),
    "stream": Workload("A stream of 2,000 deltas", 1, 0, 0, 0),
}
SCHEMA = {
    "type": "object",
    "properties": {
        "a": {"type": "integer", "description": "The first number."},
        "b": {"type": "integer", "description": "The second number."},
    },
    "required": ["a", "b"],
}


def get_workload(name):
    """Return a workload from `WORKLOADS`, or parse its fields from a name such as 20_49_1_0."""
    return WORKLOADS.get(name) or Workload(name, *map(int, name.split("_")))


def get_expected_answer(name):
    """Return the final text of workload `name`."""
    return " word" * DELTA_COUNT if name == "stream" else "Done."


def create_tool_functions(name):
    """Return the tools of workload `name`. They are synchronous, as most tools are."""
    workload = get_workload(name)

    def create_function(index):
        def function(a: int, b: int) -> str:
            """Add two numbers and return the sum.

            Args:
                a: The first number.
                b: The second number.
            """
            return str(a + b).ljust(workload.result_chars, "x")

        function.__name__ = f"tool_{index}"
        return function

    return [create_function(index) for index in range(workload.tools)]
