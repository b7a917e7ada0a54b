"""Builds the context of the `evaluation.html` template."""

from __future__ import annotations

from typing import NamedTuple

from toolwire.lab.eval import report
from toolwire.lab.eval.results import EvaluationResults
from toolwire.lab.eval.scoring import Trial
from toolwire.lab.eval.statistics import Rate
from toolwire.viewer.page import render_page
from toolwire.viewer.parts import Badge

MAX_LISTED_CASES = 2000
"""The maximum number of cases listed per variant. Wins, losses and failures come first."""

_ComparedTrial = tuple[Trial, str | None]


class _Chart(NamedTuple):
    title: str
    is_fault: bool
    rates: dict[str, Rate]


class _TrialGroup(NamedTuple):
    variant: str
    notable: list[_ComparedTrial]
    """The trials that won, lost, failed a check or ended in a provider error."""
    others: list[_ComparedTrial]
    summary: str


def render_evaluation(evaluation: EvaluationResults, title: str) -> str:
    """Render `evaluation` as an HTML document with SVG charts."""
    return render_page(
        "evaluation.html",
        stylesheet_name="evaluation.css",
        title=title,
        summary=report.format_summary(evaluation),
        warnings=report.list_warnings(evaluation),
        comparisons=evaluation.comparisons,
        differences=evaluation.differences,
        charts=[_build_chart(evaluation, measure) for measure in report.RATE_MEASURES],
        score_table=report.build_score_table(evaluation),
        trial_groups=[_group_trials(evaluation, variant) for variant in evaluation.models],
        max_listed_cases=MAX_LISTED_CASES,
        describe_trial=report.describe_trial,
        list_trial_badges=_list_trial_badges,
    )


def _build_chart(evaluation: EvaluationResults, measure: str) -> _Chart:
    rates = {
        variant: rate
        for variant, scores in evaluation.scores.items()
        if (rate := getattr(scores, measure))
    }
    title = report.format_label(measure).capitalize()
    return _Chart(title, measure in report.FAULT_MEASURES, rates)


def _group_trials(evaluation: EvaluationResults, variant: str) -> _TrialGroup:
    notable: list[_ComparedTrial] = []
    others: list[_ComparedTrial] = []
    for trial, verdict in evaluation.compare_trials(variant):
        is_notable = verdict or trial.passed is False or trial.error
        (notable if is_notable else others).append((trial, verdict))
    notable.sort(key=lambda item: ("lost", "won", None).index(item[1]))
    summary = f"{sum(trial.passed is False for trial, _ in notable):,} failed"
    if variant != "baseline":
        verdicts = [verdict for _, verdict in notable]
        summary += f"; won {verdicts.count('won'):,} and lost {verdicts.count('lost'):,}"
    return _TrialGroup(variant, notable, others, summary)


def _list_trial_badges(trial: Trial) -> list[Badge]:
    if trial.faults:
        return [(report.format_label(fault), "bad") for fault in trial.faults]
    if trial.passed:
        return [("passed", "good")]
    return [("provider error", "warn") if trial.error else ("not scored", "plain")]
