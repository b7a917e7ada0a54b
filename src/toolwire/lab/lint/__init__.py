"""Checks tool definitions and saved message lists, without asking a model."""

from toolwire.lab.lint.findings import RULES, Finding, Report
from toolwire.lab.lint.messages import lint_messages, repair_messages
from toolwire.lab.lint.tools import lint_tools

__all__ = ["RULES", "Finding", "Report", "lint_messages", "lint_tools", "repair_messages"]
