"""Measures how a model uses tools on a set of cases, and compares variants on the same cases."""

from toolwire.lab.eval.cases import Case, read_cases
from toolwire.lab.eval.evaluation import Evaluation
from toolwire.lab.eval.runner import evaluate
from toolwire.lab.eval.variants import Variant, read_variants

__all__ = ["Case", "Evaluation", "Variant", "evaluate", "read_cases", "read_variants"]
