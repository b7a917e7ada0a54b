"""Built-in tools."""

from toolwire.tools.arithmetic import calculator
from toolwire.tools.clock import get_current_time
from toolwire.tools.search import web_search

__all__ = ["calculator", "get_current_time", "web_search"]
