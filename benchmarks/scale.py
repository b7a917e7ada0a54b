"""Measures the process CPU time of each feature at a typical input size and at ten times it."""

import asyncio
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import count
from pathlib import Path

from loop import start_provider
from loop_workloads import create_tool_functions

from toolwire import Agent, Hooks, Model, tool
from toolwire.cli import COMMANDS
from toolwire.lab.eval import Case, evaluate
from toolwire.lab.lint import lint_tools
from toolwire.testing import ScriptedModel, call
from toolwire.tools import calculator
from toolwire.viewer import render_run

SAMPLE_COUNT = 5
DIALECTS = ("chat", "messages", "responses")


def measure_min_cpu(run_workload, clock=time.process_time):
    """Return the minimum CPU seconds of `run_workload`, after one warm-up call."""
    run_workload()
    samples = []
    for _ in range(SAMPLE_COUNT):
        start_time = clock()
        run_workload()
        samples.append(clock() - start_time)
    return min(samples)


def create_runner(interface, agent, prompt="Go"):
    """Return a function that runs `agent` through the method named `interface`."""

    async def consume_stream():
        return [event async for event in agent.astream(prompt)][-1]

    def run_workload():
        result = {
            "run": lambda: agent.run(prompt),
            "stream": lambda: list(agent.stream(prompt))[-1],
            "astream": lambda: asyncio.run(consume_stream()),
        }[interface]()
        assert result.text == "Done.", result

    return run_workload


def build_http_cases(port, dialect):
    """Yield (title, size, prepare) cases that use the mock provider."""

    def create_agent(workload, tools=None):
        base_url = f"http://127.0.0.1:{port}" + ("" if dialect == "messages" else "/v1")
        model = Model(workload, dialect=dialect, base_url=base_url)
        return Agent(model, tools or create_tool_functions(workload), max_rounds=1000)

    @tool(name="tool_0")
    def save(text: str) -> int:
        return len(text)

    def prepare_rounds(interface, size):
        return create_runner(interface, create_agent(f"20_{size - 1}_1_0"))

    def prepare_tools(size):
        return lambda: create_runner("run", create_agent(f"{size}_1_1_0"))()

    def prepare_arguments(size):
        return create_runner("stream", create_agent(f"1_1_1_0_{size * 1000}", [save]))

    def prepare_prompt(size):
        return create_runner("run", create_agent("1_1_1_0"), "A line of text. " * (size * 62_500))

    yield f"Rounds, {dialect}", 50, partial(prepare_rounds, "run")
    yield f"Rounds, {dialect}, async and streamed", 50, partial(prepare_rounds, "astream")
    yield f"Tools, defined and sent, {dialect}", 20, prepare_tools
    yield f"KB of arguments, streamed 5 bytes at a time, {dialect}", 100, prepare_arguments
    yield f"MB of prompt, sent twice, {dialect}", 2, prepare_prompt


def build_in_process_cases(output_directory):
    """Yield (title, size, prepare) cases that use a scripted model."""
    counter = count()

    def write_journal(rounds):
        calls = [call("calculator", expression=f"{n * 7} + 7") for n in range(rounds - 1)]
        agent = Agent(ScriptedModel(*calls, "Done."), [calculator], max_rounds=rounds)
        path = output_directory / f"{next(counter)}.jsonl"
        assert agent.run("Go", journal=path).status == "done"
        return agent, path

    def prepare_resume(rounds):
        agent, path = write_journal(rounds)
        return partial(agent.run, journal=path)

    def prepare_view(rounds):
        return partial(render_run, write_journal(rounds)[1])

    def prepare_verification(line_count):
        prices = range(1007, 1007 + 13 * line_count, 13)
        calls = [call("calculator", expression=f"{price} * 3") for price in prices]
        answer = "\n".join(f"Three at {price:,} come to {price * 3:,} taka." for price in prices)
        agent = Agent(ScriptedModel(calls, answer, repeat=True), [calculator])
        question = "What are three of each? " + "; ".join(f"Tk {price:,}" for price in prices)
        assert agent.run(question).status == "done"
        return partial(agent.run, question)

    def prepare_lint(tools):
        return partial(lint_tools, create_tool_functions(f"{tools}_0_0_0"))

    def prepare_evaluation(cases):
        model = ScriptedModel("Hello.", repeat=True)
        cases = [Case(f"Say hello {index}", tool="none") for index in range(cases)]
        return partial(evaluate, cases, model, [calculator])

    yield "Rounds of a journal, resumed", 100, prepare_resume
    yield "Rounds of a journal, rendered as HTML", 50, prepare_view
    yield "Expressions in one turn, with the answer verified", 20, prepare_verification
    yield "Tools, linted", 20, prepare_lint
    yield "Cases, evaluated", 100, prepare_evaluation


def build_application_cases():
    """Yield (title, size, prepare) cases for hooks, compaction, tool search and sub-agents."""

    class AuditCalls(Hooks):
        def before_tool_call(self, call, context):
            return None

        def after_tool_call(self, call, value, context):
            return value

    class AuditRequests(Hooks):
        def before_model_request(self, request, context):
            return request

    @tool(repeatable=True)
    def read_page(number: int, size: int) -> str:
        return "entry " * (size // 6)

    def create_agent(rounds, size=100, **settings):
        calls = [call("read_page", number=number, size=size) for number in range(rounds - 1)]
        model = ScriptedModel(*calls, "Done.", repeat=True)
        return Agent(model, [read_page], max_rounds=rounds, **settings)

    def prepare_rounds(rounds, **options):
        return create_runner("run", create_agent(rounds, **options))

    def prepare_search(tool_count):
        model = ScriptedModel(call("search_tools", query="tool 7"), "Done.", repeat=True)
        return create_runner("run", Agent(model, create_tool_functions(f"{tool_count}_0_0_0")))

    def prepare_child(rounds):
        model = ScriptedModel(call("agent", prompt="Read."), "Done.", repeat=True)
        return create_runner("run", Agent(model, [create_agent(rounds).as_tool()]))

    yield "Rounds, scripted", 20, prepare_rounds
    yield "Rounds, scripted, with tool hooks", 20, partial(prepare_rounds, hooks=[AuditCalls()])
    request_hooks = [AuditRequests()]
    yield "Rounds, scripted, with a request hook", 20, partial(prepare_rounds, hooks=request_hooks)
    compaction = {"size": 30_000, "context_window": 50_000}
    yield "Rounds of 30 KB, scripted and compacted", 20, partial(prepare_rounds, **compaction)
    yield "Rounds of a sub-agent, scripted", 20, prepare_child
    yield "Tools, in a run with one search", 100, prepare_search


def build_journal_case(port, output_directory):
    """Return the case that writes a journal."""
    counter = count()

    def prepare_journaled_run(rounds):
        workload = f"20_{rounds - 1}_1_0"
        model = Model(workload, base_url=f"http://127.0.0.1:{port}/v1")
        agent = Agent(model, create_tool_functions(workload), max_rounds=rounds)
        return lambda: agent.run("Go", journal=output_directory / f"written-{next(counter)}.jsonl")

    return "Rounds, chat, with a journal", 50, prepare_journaled_run


def build_concurrency_case(port):
    """Return the case that runs agents concurrently."""
    agent = Agent(
        Model("1_1_1_0", base_url=f"http://127.0.0.1:{port}/v1"), create_tool_functions("1_1_1_0")
    )

    async def run_concurrently(run_count):
        await asyncio.gather(*(agent.arun("Go") for _ in range(run_count)))

    return (
        "Concurrent async runs, chat",
        80,
        lambda run_count: lambda: asyncio.run(run_concurrently(run_count)),
    )


def get_children_cpu_seconds():
    """Return the CPU time of all terminated child processes."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main():
    """Print the tables."""
    print("| Workload | Size | ms | At ten times, ms | Growth |\n" + "|---" * 5 + "|")
    with start_provider() as port, tempfile.TemporaryDirectory() as name:
        rows = [row for dialect in DIALECTS for row in build_http_cases(port, dialect)]
        rows += [
            build_concurrency_case(port),
            build_journal_case(port, Path(name)),
            *build_in_process_cases(Path(name)),
            *build_application_cases(),
        ]
        for title, size, prepare in rows:
            base_ms = measure_min_cpu(prepare(size)) * 1e3
            scaled_ms = measure_min_cpu(prepare(size * 10)) * 1e3
            cells = f"{base_ms:.1f} | {scaled_ms:.1f} | {scaled_ms / base_ms:.1f}x"
            print(f"| {title} | {size} | {cells} |", flush=True)
    print("\n| Command | Start-up, ms |\n|---|---|")
    for name in COMMANDS:
        command = [sys.executable, "-m", "toolwire", name, "--help"]
        run_command = partial(subprocess.run, command, check=True, capture_output=True)
        startup_ms = measure_min_cpu(run_command, get_children_cpu_seconds) * 1e3
        print(f"| `{name} --help` | {startup_ms:.0f} |", flush=True)


if __name__ == "__main__":
    main()
