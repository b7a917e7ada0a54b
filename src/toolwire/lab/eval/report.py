"""Formats an evaluation as plain text or JSON, and supplies the text of the HTML page."""

from __future__ import annotations

from collections import Counter

import msgspec

from toolwire._util.text import format_count, format_table
from toolwire.definition.errors import truncate_text
from toolwire.lab.eval.matching import has_ambiguous_date
from toolwire.lab.eval.results import EvaluationResults, Scores
from toolwire.lab.eval.scoring import MAX_RECORDED_RESULT_CHARS, ObservedCall, Trial
from toolwire.lab.eval.variants import DEFAULT_STUB_RESULT
from toolwire.viewer.formatting import format_dollars

FAULT_MEASURES = ("missed_calls", "needless_calls", "wrong_tools", "wrong_arguments")
RATE_MEASURES = ("passed", "right_answers", *FAULT_MEASURES)

_MAX_LISTED_FAILURES = 10
_MAX_LISTED_ERRORS = 3
_MAX_ERROR_CHARS = 300
_MAX_LINE_CHARS = 200
_MAX_TEXT_CHARS = 2000
_STOP_DESCRIPTIONS = {
    "doubts": "the loop doubted the answer",
    "max_rounds": "it ran out of rounds",
    "length": "the answer hit the output limit",
}


def format_label(name: str) -> str:
    """Return the display label for a measure or fault name."""
    return name.replace("_", " ")


def build_score_table(evaluation: EvaluationResults) -> list[list[str]]:
    """Return rows with one column per variant, omitting measures that apply to no case."""
    columns = [_format_scores(scores) for scores in evaluation.scores.values()]
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    return [
        ["", *evaluation.scores],
        *([cell or "–" for cell in row] for row in rows if any(row[1:])),
    ]


def _format_scores(scores: Scores) -> dict[str, str]:
    mean_cost = scores.cost_per_case
    return {format_label(name): str(getattr(scores, name) or "") for name in RATE_MEASURES} | {
        "rounds a case": scores.rounds.format_interval(2) if scores.rounds else "",
        "tokens a case": scores.tokens.format_interval(0) if scores.tokens else "",
        "cost a case": mean_cost.format_interval(6, "$") if mean_cost and mean_cost.value else "",
        "cost": format_dollars(scores.cost),
        "provider errors": str(scores.errors or ""),
        "not run": str(scores.not_run or ""),
    }


def format_summary(evaluation: EvaluationResults) -> str:
    """Return one line with the case count and the models."""
    baseline_model = evaluation.models["baseline"]
    other_models = [
        f"; {name}: {model}"
        for name, model in evaluation.models.items()
        if model not in (baseline_model, name)
    ]
    cases = format_count(len(evaluation.get_trials("baseline")), "case")
    return f"{cases} on {baseline_model}{''.join(other_models)}. Ranges are 95% intervals."


def list_warnings(evaluation: EvaluationResults) -> list[str]:
    """Return warnings about an early halt, provider errors, stubbed tools and resumed runs."""
    warnings = [f"Stopped early: {evaluation.halt_reason}."] if evaluation.halt_reason else []
    errors = Counter(trial.error for trial in evaluation.errors)
    if errors:
        summary = "; ".join(
            truncate_text(str(error), _MAX_ERROR_CHARS)
            for error, _ in errors.most_common(_MAX_LISTED_ERRORS)
        )
        warnings.append(
            f"Not scored, since the provider failed: {errors.total()} of the runs. {summary}"
        )
    if evaluation.stubbed_tools:
        names = ", ".join(evaluation.stubbed_tools)
        warnings.append(
            f"Not really run, as they are not repeatable or need approval: {names}. "
            f'The model got the case\'s result instead, or "{DEFAULT_STUB_RESULT}".'
        )
    cases = (trial.case for trial in evaluation.get_trials("baseline"))
    if ambiguous := [f"{c.id} ({c.answer})" for c in cases if has_ambiguous_date(c.answer)]:
        warnings.append(
            "Matched only as written, as the day and month are ambiguous: "
            f"{_truncate_line(', '.join(ambiguous))}. Write each date as YYYY-MM-DD."
        )
    if evaluation.resumed_count:
        warnings.append(
            f"Kept from before: {evaluation.resumed_count} of {len(evaluation.trials)} runs."
        )
    return warnings


def describe_trial(trial: Trial) -> list[tuple[str, str]]:
    """Return labeled lines with the expected and actual outcome of `trial`."""
    case, run = trial.case, trial.run
    expected = [
        f"{name} {_encode_json(value) if isinstance(value, dict | list) else value}"
        for name in ("tool", "arguments", "answer")
        if (value := getattr(case, name)) is not None
    ]
    lines = [("expected", "; ".join(expected))] if expected else []
    if run is None:
        return [*lines, ("error", trial.error or "not run")]
    for call in run.calls:
        suffix = " (after a correction)" * call.prompted
        lines.append(("called", f"{call.name} {call.arguments}{suffix} → {call.result}"))
        if notice := _describe_truncation(call):
            lines.append(("truncated", notice))
    lines += [("answered", run.text)] if run.text else []
    return lines + (
        [("stopped", _STOP_DESCRIPTIONS.get(run.stopped, run.stopped))] if run.stopped else []
    )


def _describe_truncation(call: ObservedCall) -> str:
    shown = f"The report keeps the first {len(call.result):,}"
    if call.omitted_chars:
        return f"{shown} of this result's {len(call.result) + call.omitted_chars:,} characters."
    # Records from 0.1.0 do not store the length.
    is_at_limit = len(call.result) == MAX_RECORDED_RESULT_CHARS
    return f"{shown} characters of a result, so this one may be longer." if is_at_limit else ""


def _describe_variant(evaluation: EvaluationResults, variant: str) -> list[str]:
    """Return lines with the comparisons of `variant`, its texts, and the cases won and lost."""
    lines = [f"  {variant}, {item}" for item in evaluation.comparisons if item.variant == variant]
    for item in evaluation.differences:
        if item.variant == variant:
            lines += [
                f"    {item.subject}, {name}: {_truncate_line(text, _MAX_TEXT_CHARS) or '(none)'}"
                for name, text in (("baseline", item.baseline_text), (variant, item.variant_text))
            ]
    compared = evaluation.compare_trials(variant)
    for verdict in ("won", "lost"):
        if case_ids := [trial.case.id for trial, each in compared if each == verdict]:
            lines.append(f"    {verdict}: {_truncate_line(', '.join(case_ids))}")
    return lines


def format_report(evaluation: EvaluationResults) -> str:
    """Return the plain-text report."""
    lines = []
    for variant in evaluation.models:
        failed = [trial for trial in evaluation.get_trials(variant) if trial.passed is False]
        lines += [f"Failed under {variant}:"] if failed else []
        for trial in failed[:_MAX_LISTED_FAILURES]:
            lines.append(
                f"  {_truncate_line(trial.case.id)}: {format_label(', '.join(trial.faults))}"
            )
            fields = [("prompt", trial.case.prompt), *describe_trial(trial)]
            lines += [f"    {name:10}{_truncate_line(text)}" for name, text in fields]
        if len(failed) > _MAX_LISTED_FAILURES:
            remaining_ids = ", ".join(trial.case.id for trial in failed[_MAX_LISTED_FAILURES:])
            lines.append(
                f"  And {len(failed) - _MAX_LISTED_FAILURES} more: {_truncate_line(remaining_ids)}"
            )
        lines += [""] if failed else []
    rows = build_score_table(evaluation)
    lines += [format_summary(evaluation), ""]
    lines += format_table(rows, text_column_count=len(rows[0]))
    if evaluation.comparisons:
        lines += ["", "Against the baseline:"]
        for variant in list(evaluation.models)[1:]:
            lines += _describe_variant(evaluation, variant)
    return "\n".join([*lines, "", *list_warnings(evaluation)]).rstrip()


def _truncate_line(text: str, limit: int = _MAX_LINE_CHARS) -> str:
    return truncate_text(" ".join(text.split()), limit)


def format_json_report(evaluation: EvaluationResults) -> str:
    """Return the JSON report. Its keys are a stable format."""
    trials = [
        {
            key: getattr(trial, key)
            for key in ("variant", "case", "passed", "faults", "error", "run")
        }
        | {"against_baseline": verdict}
        for variant in evaluation.models
        for trial, verdict in evaluation.compare_trials(variant)
    ]
    report = {
        "version": 1,
        "complete": evaluation.is_complete,
        "halted": evaluation.halt_reason,
        "resumed": evaluation.resumed_count,
        "stand_ins": evaluation.stubbed_tools,
        "variants": evaluation.scores,
        "comparisons": evaluation.comparisons,
        "differences": evaluation.differences,
        "trials": trials,
    }
    return _encode_json(report)


def _encode_json(value: object) -> str:
    """Encode `value` as JSON, using `repr` for arbitrary objects in cases built in Python."""
    return msgspec.json.Encoder(enc_hook=repr, decimal_format="number").encode(value).decode()
