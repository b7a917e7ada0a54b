"""The return value of `evaluate`: its results, with text, JSON and HTML output."""

from __future__ import annotations

import os

from toolwire.lab.eval.results import EvaluationResults


class Evaluation(EvaluationResults):
    """The result of `evaluate`. `str()` returns the plain-text report.

    Attributes:
        trials: One trial for each case and variant.
        scores: The scores by variant name, with "baseline" first.
        comparisons: The comparisons of each other variant with the baseline.
        failures: The trials that failed a check.
        errors: The trials that ended in a provider error.
    """

    # The formatters are imported lazily, because they load the viewer.

    def __str__(self) -> str:
        from toolwire.lab.eval.report import format_report

        return format_report(self)

    def to_json(self) -> str:
        """Serialize the evaluation.

        Returns:
            The scores, comparisons and trials as JSON text.
        """
        from toolwire.lab.eval.report import format_json_report

        return format_json_report(self)

    def save_html(self, path: str | os.PathLike[str], title: str = "Evaluation") -> None:
        """Write the report as a self-contained HTML page that only its owner can read.

        Args:
            path: The output file.
            title: The page title.
        """
        from toolwire.lab.eval.page import render_evaluation
        from toolwire.viewer.page import save_page

        save_page(render_evaluation(self, title), path)
