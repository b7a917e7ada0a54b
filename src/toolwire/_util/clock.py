"""The time in the unit that the gateway stores."""

import time


def get_timestamp() -> int:
    """Return the current time in Unix milliseconds."""
    return int(time.time() * 1000)
