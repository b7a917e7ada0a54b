"""Evaluation results: the scores of each variant and comparisons with the baseline."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Literal

from msgspec import Struct

from toolwire.cost.prices import sum_costs
from toolwire.lab.eval.scoring import Trial
from toolwire.lab.eval.statistics import (
    SIGNIFICANCE,
    Mean,
    Rate,
    calculate_mcnemar_p_value,
    calculate_mean,
    calculate_rate,
)
from toolwire.lab.eval.variants import Difference

_COMPARED_MEASURES: dict[str, Callable[[Trial], bool | None]] = {
    "passed": lambda trial: trial.passed,
    "right answers": lambda trial: trial.checks.get("wrong_answer"),
}
_VERDICTS: dict[tuple[bool | None, bool | None], Literal["won", "lost"]] = {
    (False, True): "won",
    (True, False): "lost",
}


class Scores(Struct):
    """The metrics of one variant. A rate covers only the applicable cases, or is None."""

    model: str
    passed: Rate | None
    right_answers: Rate | None
    missed_calls: Rate | None
    needless_calls: Rate | None
    wrong_tools: Rate | None
    wrong_arguments: Rate | None
    rounds: Mean | None
    tokens: Mean | None
    cost_per_case: Mean | None
    cost: Decimal | None
    """Total US dollars, including failed runs, or None if a price is unknown."""
    errors: int
    not_run: int


class Comparison(Struct):
    """A paired comparison of a variant with the baseline, on the cases scored under both.

    `trusted` is true if `p_value` is below the significance level of 0.05.
    """

    variant: str
    measure: str
    cases: int
    wins: int
    losses: int
    difference: float
    p_value: float
    trusted: bool

    def __str__(self) -> str:
        if not (self.wins or self.losses):
            return f"{self.measure}: the same on each of {self.cases} cases"
        p_value = "p < 0.001" if self.p_value < 0.001 else f"p = {self.p_value:.3f}"
        verdict = "better" if self.wins > self.losses else "worse"
        return (
            f"{self.measure}: {self.difference * 100:+.0f} points (won {self.wins} and lost "
            f"{self.losses} of {self.cases} cases, {p_value}): "
            f"{verdict if self.trusted else 'too small to trust'}"
        )


@dataclass
class EvaluationResults:
    """One trial for each case and variant, and the statistics derived from them."""

    trials: list[Trial] = field(repr=False)
    models: dict[str, str]
    """The model of each variant, with the baseline first."""
    variants_without_tools: Collection[str]
    stubbed_tools: list[str]
    """The names of the tools that were stubbed instead of executed."""
    resumed_count: int
    halt_reason: str | None
    """The reason that the evaluation ended early, if it did."""
    differences: list[Difference] = field(default_factory=list, repr=False)
    """The descriptions and system prompts that the variants replace."""

    def get_trials(self, variant: str) -> list[Trial]:
        """Return the trials of the variant named `variant`."""
        return [trial for trial in self.trials if trial.variant == variant]

    def compare_trials(self, variant: str) -> list[tuple[Trial, Literal["won", "lost"] | None]]:
        """Return each trial of `variant`, and whether it won or lost against the baseline."""
        has_tools = variant not in self.variants_without_tools
        get_outcome = _COMPARED_MEASURES["passed" if has_tools else "right answers"]
        pairs = zip(self.get_trials("baseline"), self.get_trials(variant), strict=True)
        return [
            (trial, _VERDICTS.get((get_outcome(baseline), get_outcome(trial))))
            for baseline, trial in pairs
        ]

    @cached_property
    def scores(self) -> dict[str, Scores]:
        """The scores by variant name, with "baseline" first."""
        return {
            name: _calculate_scores(model, self.get_trials(name))
            for name, model in self.models.items()
        }

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """The comparisons of each other variant with the baseline."""
        baseline, *variant_names = self.models
        comparisons = []
        for name in variant_names:
            for measure, get_outcome in _COMPARED_MEASURES.items():
                outcomes = zip(
                    map(get_outcome, self.get_trials(baseline)),
                    map(get_outcome, self.get_trials(name)),
                    strict=True,
                )
                pairs = [pair for pair in outcomes if None not in pair]
                # Tool-call checks do not apply without tools, so compare only the answers.
                if pairs and not (measure == "passed" and name in self.variants_without_tools):
                    comparisons.append(_compare_outcomes(name, measure, pairs))
        return comparisons

    @property
    def failures(self) -> list[Trial]:
        """The trials that failed a check."""
        return [trial for trial in self.trials if trial.passed is False]

    @property
    def errors(self) -> list[Trial]:
        """The trials that ended in a provider error."""
        return [trial for trial in self.trials if trial.error]

    @property
    def is_complete(self) -> bool:
        """Whether every trial has a result."""
        return all(trial.run for trial in self.trials)

    def meets_threshold(self, threshold: float) -> bool:
        """Return whether all trials ran and the baseline's pass rate is at least `threshold`."""
        passed = self.scores["baseline"].passed
        return self.is_complete and passed is not None and passed.value >= threshold


def _calculate_scores(model: str, trials: list[Trial]) -> Scores:
    def calculate_fault_rate(check: str) -> Rate | None:
        return calculate_rate(
            [not trial.checks[check] for trial in trials if check in trial.checks]
        )

    def calculate_pass_rate(measure: str) -> Rate | None:
        return calculate_rate(
            [outcome for outcome in map(_COMPARED_MEASURES[measure], trials) if outcome is not None]
        )

    runs = [trial.run for trial in trials if trial.run]
    costs = [run.cost for run in runs if run.cost is not None]
    is_priced = len(costs) == len(runs)
    error_count = sum(bool(trial.error) for trial in trials)
    return Scores(
        model=model,
        passed=calculate_pass_rate("passed"),
        right_answers=calculate_pass_rate("right answers"),
        missed_calls=calculate_fault_rate("missed_call"),
        needless_calls=calculate_fault_rate("needless_call"),
        wrong_tools=calculate_fault_rate("wrong_tool"),
        wrong_arguments=calculate_fault_rate("wrong_arguments"),
        rounds=calculate_mean([run.rounds for run in runs]),
        tokens=calculate_mean([run.usage.input_tokens + run.usage.output_tokens for run in runs]),
        cost_per_case=calculate_mean(list(map(float, costs))) if is_priced else None,
        cost=sum_costs([run.cost for run in runs] + [trial.failed_run_cost for trial in trials]),
        errors=error_count,
        not_run=len(trials) - len(runs) - error_count,
    )


def _compare_outcomes(
    variant: str, measure: str, pairs: list[tuple[bool | None, bool | None]]
) -> Comparison:
    """Compare `pairs`, each the outcome of one case under the baseline and under `variant`."""
    wins, losses = pairs.count((False, True)), pairs.count((True, False))
    p_value = calculate_mcnemar_p_value(wins, losses)
    difference = (wins - losses) / len(pairs)
    return Comparison(
        variant, measure, len(pairs), wins, losses, difference, p_value, p_value < SIGNIFICANCE
    )
