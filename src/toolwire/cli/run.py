"""`toolwire run`: run a prompt on a model and print its tool calls and answer."""

from __future__ import annotations

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator, Sequence
from contextlib import redirect_stdout
from pathlib import Path

from toolwire.cli.model_options import MODEL_HELP, add_endpoint_arguments, create_model
from toolwire.cli.resume_commands import (
    RunLocation,
    print_decision_commands,
    print_recovery_command,
)
from toolwire.cli.run_options import restore_options, save_options
from toolwire.cli.store_options import (
    STORE_VARIABLE,
    StoredRunName,
    add_store_argument,
    create_run_name,
    get_store_url,
    locate_run,
    open_store,
)
from toolwire.cli.terminal import escape_controls, print_stderr
from toolwire.cli.transcript import format_pending_call, print_run, print_step
from toolwire.conversation import Message
from toolwire.definition import Tool, tool
from toolwire.errors import ProviderError, UsageError
from toolwire.execution.registry import ToolInput
from toolwire.run.agent import Agent
from toolwire.run.decisions import Decision, Deny, Happened, Rerun
from toolwire.run.entries import Started
from toolwire.run.lifecycle import RunEvent
from toolwire.run.options import RunOptions
from toolwire.run.result import CallRecord, Result
from toolwire.run.saved import create_journal_path
from toolwire.tools.targets import DEFAULT_TARGETS, TARGET_HELP, open_tools

_DEFAULT_MAX_ROUNDS = 8


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `toolwire run` to `parser`."""
    parser.add_argument("prompt", nargs="*", help="if omitted: read stdin, or chat on a terminal")
    parser.add_argument("-m", "--model", help=MODEL_HELP)
    add_endpoint_arguments(parser)
    parser.add_argument(
        "-t",
        "--tool",
        action="append",
        help=f"{TARGET_HELP}; may be repeated (default: the calculator and the clock)",
    )
    parser.add_argument(
        "--ask", action="append", metavar="NAME", help="require approval for this tool's calls"
    )
    parser.add_argument("--tool-choice", help="auto, none, required or a tool's name")
    parser.add_argument("-s", "--system", help="the system prompt")
    parser.add_argument("--max-rounds", type=int, help=f"default: {_DEFAULT_MAX_ROUNDS}")
    parser.add_argument("--max-tokens", type=int, help="output token limit per reply")
    parser.add_argument("--max-cost", metavar="DOLLARS", help="cost limit for the run")
    parser.add_argument("--json", action="store_true", help="print the whole result as JSON")
    parser.add_argument("--no-journal", action="store_true", help="do not write a journal")
    add_store_argument(parser)
    parser.add_argument("--session", metavar="ID", help="continue this stored conversation")
    parser.add_argument("--run-id", metavar="ID", help="name the run (default: random)")
    resume_group = parser.add_argument_group("resuming")
    resume_group.add_argument(
        "--resume", nargs="?", const="", metavar="RUN", help="a journal or run ID (default: latest)"
    )
    for flag, metavar, help_text in (
        ("--approve", "ID", "approve a pending call"),
        ("--deny", "ID[=REASON]", "deny a pending call"),
        ("--happened", "ID[=RESULT]", "confirm that a call with an unknown outcome took effect"),
        ("--rerun", "ID", "run a call with an unknown outcome again"),
    ):
        resume_group.add_argument(
            flag, action="append", default=[], metavar=metavar, help=help_text
        )


def main(arguments: Namespace) -> int:
    """Start or resume a run, or start an interactive chat, and return the exit code."""
    decisions = _parse_decisions(arguments)
    if arguments.no_journal and _uses_store(arguments):
        raise UsageError(
            f"--no-journal conflicts with --store, --session, --run-id or {STORE_VARIABLE}."
        )
    # A relative SQLite path must be resolved before the working directory is restored.
    store = open_store(arguments.store) if _uses_store(arguments) else None
    location = None
    if arguments.resume is not None:
        location = _restore_run(arguments)
    elif decisions:
        raise UsageError("--approve, --deny, --happened and --rerun require --resume.")
    model = create_model(arguments.model, arguments)
    max_rounds = _DEFAULT_MAX_ROUNDS if arguments.max_rounds is None else arguments.max_rounds
    arguments.answer_output = sys.stdout  # output printed by tools is redirected to stderr
    with redirect_stdout(sys.stderr), open_tools(arguments.tool or DEFAULT_TARGETS) as tools:
        agent = Agent(
            model,
            _require_approval(tools, arguments.ask or []),
            system=arguments.system,
            max_rounds=max_rounds,
            max_tokens=arguments.max_tokens,
            max_cost=arguments.max_cost,
            store=store,
        )
        if location:
            result = _run_to_completion(agent, arguments, None, {"decisions": decisions}, location)
        elif arguments.prompt or not sys.stdin.isatty():
            prompt = " ".join(arguments.prompt) if arguments.prompt else _read_piped_prompt()
            if prompt.strip():
                print_step("question", prompt)
            result = _run_prompt(agent, arguments, prompt, [])
        else:
            return _run_chat(agent, arguments)
    return 0 if result.status == "done" else 1


def _uses_store(arguments: Namespace) -> bool:
    values = (get_store_url(arguments.store), arguments.session, arguments.run_id)
    return any(value is not None for value in values)


def _restore_run(arguments: Namespace) -> Path | StoredRunName:
    """Find the run that `--resume` names, and restore its options into `arguments`."""
    if arguments.prompt:
        raise UsageError("--resume takes no prompt.")
    if arguments.run_id is not None:
        raise UsageError("--resume takes no --run-id. Use --resume RUN_ID.")
    location = locate_run(arguments.resume, arguments.store, arguments.session)
    if isinstance(location, Path):
        location = location.absolute()
        restore_options(arguments, location)
    else:
        started = location.store.read_run(location.run_id)[0]
        assert isinstance(started, Started)
        restore_options(arguments, started)
    return location


def _require_approval(tools: Sequence[ToolInput], names: list[str]) -> list[ToolInput]:
    selected_tools = {
        entry.name: entry for entry in tools if isinstance(entry, Tool) and entry.name in names
    }
    if unknown_names := [name for name in names if name not in selected_tools]:
        raise UsageError(f"--ask names {unknown_names[0]!r}, which is not a locally executed tool.")
    other_tools = [entry for entry in tools if entry not in selected_tools.values()]
    return [*other_tools, *(tool(entry, approve=True) for entry in selected_tools.values())]


def _read_piped_prompt() -> str:
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig").strip()
    except UnicodeDecodeError:
        raise UsageError("The piped prompt is not UTF-8 text.") from None


def _run_chat(agent: Agent, arguments: Namespace) -> int:
    if arguments.run_id is not None:
        raise UsageError("--run-id names one run, so it requires a prompt. Use --session to chat.")
    print_stderr("Ask a question. Type exit to quit.")
    history: list[Message] = []
    while (prompt := _read_input("you> ")) not in (None, "exit", "quit"):
        try:
            if prompt:
                history = _run_prompt(agent, arguments, prompt, history).messages
        except (ProviderError, KeyboardInterrupt) as error:
            print_stderr(f"toolwire: {str(error) or 'interrupted'}")
            history = list(getattr(error, "messages", history))
    return 0


def _read_input(prompt: str) -> str | None:
    """Print `prompt` to stderr and return one line of stdin, or None at end of file."""
    print(escape_controls(prompt), end="", file=sys.stderr, flush=True)
    line = sys.stdin.readline()
    return line.strip() if line else None


def _run_prompt(agent: Agent, arguments: Namespace, prompt: str, history: list[Message]) -> Result:
    location: RunLocation = None
    options = RunOptions(tool_choice=arguments.tool_choice)
    if _uses_store(arguments):
        run_id = os.urandom(12).hex() if arguments.run_id is None else arguments.run_id
        location = create_run_name(arguments.store, run_id)
    elif not arguments.no_journal:
        location = create_journal_path()
        save_options(arguments, location)
    if history and arguments.session is None:
        options["history"] = history
    return _run_to_completion(agent, arguments, prompt, options, location)


def _run_to_completion(
    agent: Agent,
    arguments: Namespace,
    prompt: str | None,
    options: RunOptions,
    location: RunLocation,
) -> Result:
    """Run until the end, prompting for decisions on pending calls if stdin is a terminal."""
    record_options: RunOptions = (
        {"store": location.store, "run_id": location.run_id, "session_id": arguments.session}
        if isinstance(location, StoredRunName)
        else {"journal": location}
    )
    while True:
        try:
            with agent.stream(prompt, **(options | record_options)) as stream:
                events = _save_options_on_start(stream, arguments, location)
                result = print_run(events, arguments.answer_output, as_json=arguments.json)
        except ProviderError as error:
            print_recovery_command(error, location)
            raise
        if result.status != "paused":
            return result
        is_interactive = sys.stdin.isatty() and not arguments.json
        answers = (
            {record.id: _prompt_for_decision(record) for record in result.pending}
            if is_interactive
            else {}
        )
        decisions = {call_id: answer for call_id, answer in answers.items() if answer is not None}
        if not decisions:
            print_decision_commands(result, location)
            return result
        prompt = None
        options = {} if location else {"history": result.messages}
        options["decisions"] = decisions


def _save_options_on_start(
    events: Iterable[RunEvent], arguments: Namespace, location: RunLocation
) -> Iterator[RunEvent]:
    for event in events:
        if isinstance(event, Started) and isinstance(location, StoredRunName):
            save_options(arguments, event)
            print_step("run", location.run_id)
        yield event


def _prompt_for_decision(record: CallRecord) -> Decision | None:
    print_stderr(format_pending_call(record))
    if record.needs == "outcome":
        answer = (
            _read_input("Did it happen? [yes / no, run it again / Enter to wait] ") or ""
        ).lower()
        return Happened() if answer in ("y", "yes") else Rerun() if answer in ("n", "no") else None
    reply = _read_input("Run it? [y / N / a reason for the model] ")
    if reply is None:
        return None
    return reply.lower() in ("y", "yes") or Deny("" if reply.lower() in ("n", "no") else reply)


def _parse_decisions(arguments: Namespace) -> dict[str, Decision]:
    decisions: list[tuple[str, Decision]] = [(call_id, True) for call_id in arguments.approve]
    decisions += [(call_id, Rerun()) for call_id in arguments.rerun]
    for call_id, _, reason in (text.partition("=") for text in arguments.deny):
        decisions.append((call_id, Deny(reason)))
    for call_id, _, value in (text.partition("=") for text in arguments.happened):
        decisions.append((call_id, Happened(value) if value else Happened()))
    if len(dict(decisions)) < len(decisions):
        raise UsageError("A call ID was given more than one decision.")
    return dict(decisions)
