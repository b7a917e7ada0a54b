"""Runs every case under every variant."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from toolwire import errors
from toolwire.conversation import ServerTool, Usage
from toolwire.definition import Tool
from toolwire.errors import BadCallError, ProviderError, UsageError
from toolwire.execution.registry import ToolInput, ToolRegistry, normalize_tools
from toolwire.lab.eval.cases import Case, read_cases
from toolwire.lab.eval.evaluation import Evaluation
from toolwire.lab.eval.record import (
    RunRecord,
    calculate_fingerprint,
    describe_settings,
    get_source_code,
)
from toolwire.lab.eval.scoring import (
    Expectation,
    Observation,
    ObservedCall,
    ToolsByName,
    Trial,
    create_observation,
)
from toolwire.lab.eval.shared_budget import (
    BudgetedModel,
    CostMeter,
    EvaluationHaltedError,
    SharedBudget,
)
from toolwire.lab.eval.sub_agents import (
    copy_sub_agent,
    describe_sub_agent,
    get_sub_agent,
    iterate_sub_agents,
)
from toolwire.lab.eval.variants import (
    Variant,
    create_trial_tool,
    list_differences,
    resolve_descriptions,
)
from toolwire.models import resolve_model
from toolwire.models.base import LanguageModel
from toolwire.run.agent import Agent
from toolwire.run.options import DEFAULTS, Settings, merge_settings

MAX_CONCURRENCY = 256
MAX_CONSECUTIVE_FAILURES = 10

_FATAL_ERRORS = (
    errors.AuthenticationError,
    errors.BillingError,
    errors.NotFoundError,
    errors.PermissionDeniedError,
)


def evaluate(
    cases: str | os.PathLike[str] | Iterable[Case],
    model: str | LanguageModel = "local",
    tools: Iterable[ToolInput] = (),
    *,
    variants: Iterable[Variant] = (),
    really_run: Collection[str] = (),
    concurrency: int = 4,
    record: str | os.PathLike[str] | None = None,
    resume: bool = True,
    progress: Callable[[int, int], object] | None = None,
    **settings: Unpack[Settings],
) -> Evaluation:
    """Run each case under the baseline and each variant, and score the runs.

    Args:
        cases: The cases, or the path of a CSV or JSON Lines file.
        model: The baseline model, or its name.
        tools: The tools, as for `Agent`. A JSON definition needs no function.
        variants: The configurations to compare with the baseline.
        really_run: Names of tools to execute although they are not repeatable. Other non-repeatable
            tools, sub-agents and calls that need approval are stubbed.
        concurrency: The number of concurrent runs, from 1 to 256. The local model uses 1.
        record: A file to which each completed run is appended.
        resume: Whether to reuse the unchanged runs in `record`.
        progress: Called with the completed and total run counts.
        **settings: `Agent` settings, except `fallback`. `max_cost` limits the whole evaluation.

    Returns:
        The trials, scores and comparisons.

    Raises:
        UsageError: A case, variant, tool, setting or record file is invalid.
        ProviderError: An authentication, billing, permission or not-found error occurred.
    """
    settings = merge_settings(DEFAULTS, settings)
    _validate_arguments(concurrency, settings)
    budget = SharedBudget(settings.pop("max_cost"))  # type: ignore[arg-type]
    normalized_tools = _normalize_tools(tools)
    builtin_names = _list_builtin_names(ToolRegistry(normalized_tools, settings))
    tools_by_name = {tool.name: tool for tool in normalized_tools}
    executable_names = _select_executable_tools(tools_by_name, really_run)
    expectations = [Expectation(case, tools_by_name, builtin_names) for case in _load_cases(cases)]
    baseline = resolve_model(model)
    runners = [
        _VariantRunner(variant, baseline, tools_by_name, executable_names, settings, budget)
        for variant in (Variant("baseline"), *variants)
    ]
    _validate_variant_names([runner.name for runner in runners])
    tasks = [task for runner in runners for task in _create_tasks(runner, expectations)]
    run_record = None if record is None else RunRecord(Path(record))
    pending_tasks = _restore_tasks(tasks, run_record) if run_record and resume else tasks.copy()
    if budget.limit is not None:
        # Interleave the variants, so that they cover the same cases if the limit is reached.
        pending_tasks.sort(key=lambda task: task.case_index)
    if all(runner.model.provider == "local" for runner in runners):
        concurrency = 1
    report_progress = progress or (lambda done, total: None)
    _run_tasks(
        pending_tasks,
        concurrency,
        budget,
        run_record,
        lambda remaining_count: report_progress(len(tasks) - remaining_count, len(tasks)),
    )
    return Evaluation(
        [_score_task(task) for task in tasks],
        models={runner.name: runner.model.name for runner in runners},
        variants_without_tools={runner.name for runner in runners if not runner.has_tools},
        stubbed_tools=_list_stubbed_tools(tools_by_name, executable_names),
        resumed_count=len(tasks) - len(pending_tasks),
        halt_reason=budget.halt_reason,
        differences=[each for runner in runners for each in runner.differences],
    )


def _restore_tasks(tasks: list[_Task], run_record: RunRecord) -> list[_Task]:
    """Give each task its saved run, and return those that have none."""
    for task in tasks:
        task.trial.run = run_record.runs.get(task.key)
    return [task for task in tasks if task.trial.run is None]


def _load_cases(source: str | os.PathLike[str] | Iterable[Case]) -> list[Case]:
    """Return the cases in `source`, each with an ID."""
    cases = read_cases(source) if isinstance(source, str | os.PathLike) else list(source)
    if not cases:
        raise UsageError("`cases` is empty.")
    return [replace(case, id=case.id or f"case {number}") for number, case in enumerate(cases, 1)]


def _list_stubbed_tools(tools_by_name: ToolsByName, executable_names: set[str]) -> list[str]:
    return [
        name
        for name, tool in tools_by_name.items()
        if name not in executable_names or getattr(tool, "approve", False)
    ]


def _score_task(task: _Task) -> Trial:
    if task.trial.run:
        task.trial.checks = task.expectation.score_run(task.trial.run, task.runner.has_tools)
    return task.trial


def _validate_arguments(concurrency: int, settings: Settings) -> None:
    if not (type(concurrency) is int and 1 <= concurrency <= MAX_CONCURRENCY):
        raise UsageError(f"concurrency must be from 1 to {MAX_CONCURRENCY}, got {concurrency!r}")
    if settings["fallback"]:
        raise UsageError("evaluate does not support `fallback`. Use a variant for that model.")


def _validate_variant_names(names: list[str]) -> None:
    if len(set(names)) < len(names):
        raise UsageError('Each variant needs a unique name other than "baseline".')


def _list_builtin_names(registry: ToolRegistry) -> set[str]:
    """Return the names of the tools that the loop itself may offer."""
    names = {registry.read_tool_name}
    if registry.catalog:
        names.add(registry.search_tool_name)
    if registry.output:
        names.add(registry.output.name)
    return names


def _normalize_tools(tools: Iterable[ToolInput]) -> list[Tool[..., Any] | ServerTool]:
    """Normalize `tools`. A JSON definition gets a placeholder function."""
    if isinstance(tools, Iterable) and not isinstance(tools, str | dict):
        tools = [(tool, _raise_not_implemented) if _is_definition(tool) else tool for tool in tools]  # type: ignore[misc]
    return normalize_tools(tools)


def _is_definition(tool: object) -> bool:
    return isinstance(tool, dict) and tool.get("type", "function") in ("function", "custom")


def _raise_not_implemented(**arguments: Any) -> None:
    raise NotImplementedError


def _select_executable_tools(tools_by_name: ToolsByName, really_run: Collection[str]) -> set[str]:
    allowed = {really_run} if isinstance(really_run, str) else set(really_run)
    for name in allowed:
        if (
            getattr(tools_by_name.get(name), "function", None) is _raise_not_implemented
            or name not in tools_by_name
        ):
            raise UsageError(f"`really_run` names {name!r}, which has no function to execute.")
    for name, tool in tools_by_name.items():
        if isinstance(tool, ServerTool) and name != "web_search" and name not in allowed:
            raise UsageError(
                f"The provider would execute {name}. Add it to `really_run` or remove it."
            )
    safe_names = (
        n
        for n, tool in tools_by_name.items()
        if isinstance(tool, ServerTool) or (tool.repeatable and not get_sub_agent(tool))
    )
    return allowed.union(safe_names)


class _VariantRunner:
    """Runs cases under one variant."""

    def __init__(
        self,
        variant: Variant,
        baseline: LanguageModel,
        tools_by_name: ToolsByName,
        executable_names: set[str],
        settings: Settings,
        budget: SharedBudget,
    ) -> None:
        self.name = variant.name
        self.model = resolve_model(variant.model or baseline)
        self.has_tools = variant.tools
        self._tools_by_name = tools_by_name if variant.tools else {}
        self._descriptions = resolve_descriptions(variant, tools_by_name)
        self._executable_names = executable_names
        self._settings = settings.copy()
        if variant.system is not None:
            self._settings["system"] = variant.system or None
        if self.model.provider != baseline.provider:  # may contain the baseline's API key
            self._settings["headers"], self._settings["extra"] = {}, {}
        if not variant.tools:
            self._settings["pinned_tools"] = ()
        executable = {n: t for n, t in self._tools_by_name.items() if n in executable_names}
        sub_agents = list(iterate_sub_agents(executable.values()))
        budget.validate_model(self.model)
        for agent in sub_agents:
            for model in (agent.model, *agent.settings["fallback"]):
                budget.validate_model(resolve_model(model))
        sources = {n: get_source_code(t) for n, t in executable.items() if isinstance(t, Tool)}
        validators, values = describe_settings(self._settings)
        inputs = (self._tools_by_name, dict(self._descriptions), sources | validators, values)
        self.fingerprint = calculate_fingerprint(
            self.model, *inputs, *map(describe_sub_agent, sub_agents)
        )
        self.differences = list_differences(variant, tools_by_name, settings["system"])
        if embed := settings["embed"]:  # Each case builds an index of the same texts.
            embed_once = cache(lambda texts: list(embed(list(texts))))
            self._settings["embed"] = lambda texts: embed_once(tuple(texts))

    def run_case(self, case: Case, meter: CostMeter) -> Observation:
        """Run `case`, charge its requests to `meter`, and return the observation."""
        tools, deps = [], self._settings["deps"]
        for name, tool in self._tools_by_name.items():
            is_executable = name in self._executable_names
            sub_agent = copy_sub_agent(tool, meter, case.result, deps) if is_executable else None
            description = self._descriptions.get(name)
            tools.append(
                create_trial_tool(tool, description, is_executable, case.result, sub_agent, deps)
            )
        # Validating the defaults again would take a large part of a scripted case's time.
        changed: Any = {k: v for k, v in self._settings.items() if v is not DEFAULTS.get(k)}
        agent = Agent(BudgetedModel(self.model, meter), tools, **changed)
        try:
            result = agent.run(case.prompt)
        except BadCallError as error:
            # The provider rejected every call that the model made: a model fault.
            tool_names = [name for name in self._tools_by_name if name in error.message] or [
                *self._tools_by_name
            ]
            calls = [
                ObservedCall(name, "", error.message, accepted=False) for name in tool_names[:1]
            ]
            return Observation("", calls, 1, Usage(), meter.total_cost, "bad_call")
        if meter.is_halted:  # A sub-agent reports the halt as a tool error.
            raise EvaluationHaltedError
        return create_observation(result, meter.total_cost)


class _Task(NamedTuple):
    runner: _VariantRunner
    expectation: Expectation
    case_index: int
    key: str
    trial: Trial


def _create_tasks(runner: _VariantRunner, expectations: list[Expectation]) -> Iterable[_Task]:
    key_counts: Counter[str] = Counter()
    for case_index, expectation in enumerate(expectations):
        case = expectation.case
        key = calculate_fingerprint(runner.fingerprint, case.prompt, case.result)
        key_counts[key] += 1  # a repeated prompt is another sample
        yield _Task(
            runner, expectation, case_index, f"{key}-{key_counts[key]}", Trial(case, runner.name)
        )


def _run_tasks(
    pending_tasks: list[_Task],
    concurrency: int,
    budget: SharedBudget,
    record: RunRecord | None,
    report_remaining: Callable[[int], object],
) -> None:
    failure_counts: Counter[str] = Counter()

    def run_task(task: _Task) -> None:
        trial, meter = task.trial, CostMeter(budget)
        try:
            trial.run = task.runner.run_case(trial.case, meter)
        except EvaluationHaltedError:
            trial.failed_run_cost = meter.total_cost
            return
        except ProviderError as error:
            if isinstance(error, _FATAL_ERRORS):
                budget.halt_requests("an error")
                raise
            trial.error, trial.failed_run_cost = str(error), meter.total_cost
            failure_counts[trial.variant] += 1
            if failure_counts[trial.variant] >= MAX_CONSECUTIVE_FAILURES:
                budget.halt_requests(
                    f"{task.runner.model.name} failed {MAX_CONSECUTIVE_FAILURES} times in a row"
                )
            return
        failure_counts[trial.variant] = 0
        if record:
            record.append_run(task.key, trial.run)

    report_remaining(len(pending_tasks))
    pool = ThreadPoolExecutor(concurrency)
    try:
        for done, future in enumerate(
            as_completed(pool.submit(run_task, t) for t in pending_tasks), 1
        ):
            future.result()
            if not budget.halt_reason:
                report_remaining(len(pending_tasks) - done)
    except BaseException:
        budget.halt_requests("an interruption")
        raise
    finally:
        pool.shutdown(cancel_futures=True)
