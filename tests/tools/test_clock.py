from datetime import UTC, datetime

import pytest

from toolwire.tools import clock
from toolwire.tools.clock import get_current_time


@pytest.fixture(autouse=True)
def frozen_clock(monkeypatch):
    class FrozenDatetime(datetime):
        @classmethod
        def now(cls, zone):
            return datetime(2026, 7, 1, 20, 30, tzinfo=UTC).astimezone(zone)

    monkeypatch.setattr(clock, "datetime", FrozenDatetime)


@pytest.mark.parametrize(
    ("zone", "expected"),
    [
        ("Asia/Dhaka", "02:30 on Thursday, 2026-07-02 in Asia/Dhaka (UTC+06:00)"),
        ("Europe/London", "21:30 on Wednesday, 2026-07-01 in Europe/London (UTC+01:00)"),
        (" america/new york", "16:30 on Wednesday, 2026-07-01 in America/New_York (UTC-04:00)"),
        ("asia/dacca", "02:30"),
        ("GMT+6", "02:30"),
        ("UTC-03:30", "17:00"),
    ],
)
def test_get_current_time_valid_zone_returns_local_time(zone, expected):
    assert get_current_time(zone).startswith(expected)


@pytest.mark.parametrize(
    ("zone", "hint"),
    [
        ("Dhaka", "Asia/Dhaka"),
        ("Asia/Dahka", "Asia/Dhaka"),
        ("Bangladesh", "Asia/Dhaka"),
        ("Chittagong, Bangladesh", "Asia/Dhaka"),
        ("Asia/London", "Europe/London"),
        ("Asia/Delhi", "Area/City"),
        ("../zones", "Area/City"),
        ("", "Area/City"),
    ],
)
def test_get_current_time_unknown_zone_raises_with_hint(zone, hint):
    with pytest.raises(ValueError, match=hint):
        get_current_time(zone)
