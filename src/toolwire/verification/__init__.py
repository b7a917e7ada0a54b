"""Finds demonstrable contradictions in an answer or in a call's arguments, without a model.

`quantities`, `expressions` and `tables` parse text. `evidence` holds the conversation's numbers.
`rules` verifies an answer and `arguments` a call; they are imported on first use.
"""

from typing import Literal

from toolwire.verification.doubt import Doubt, format_correction

__all__ = ["Doubt", "ToolRole", "format_correction"]

ToolRole = Literal["calculator", "checked", "output"]
"""How a tool's calls count. Those of an "output" tool are answers, not evidence."""
