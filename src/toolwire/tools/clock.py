"""The built-in `get_current_time` tool."""

from __future__ import annotations

import re
from datetime import datetime, timedelta, tzinfo
from datetime import timezone as FixedOffset
from functools import cache
from typing import Annotated

from toolwire.definition import tool

_UTC_OFFSET = re.compile(r"(?:UTC|GMT)? ?([+-])(0?\d|1[0-4])(?::?([0-5]\d))?", re.I)
_MAX_NAME_LENGTH = 60
_MAX_SUGGESTIONS = 3
_MIN_SIMILARITY = 0.78
_UNKNOWN_CITY_HINT = (
    "Few cities have an IANA name. Give Area/City for a large city in the same zone."
)


@tool(repeatable=True, inline=True)
def get_current_time(
    timezone: Annotated[str, "An IANA time zone name, written Area/City, such as Asia/Tokyo."],
) -> str:
    """Get the current time and date in one time zone. Use it whenever the user asks what time, \
day or date it is now; call it once for each place. The input is an IANA time zone name. Returns \
the local time, weekday, date and UTC offset."""
    zone = _find_zone(timezone.strip())
    now = datetime.now(zone)
    offset = f"{now:%z}"
    return f"{now:%H:%M on %A, %Y-%m-%d} in {zone} (UTC{offset[:3]}:{offset[3:]})"


def _find_zone(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo

    # Etc/GMT+6 is six hours behind UTC, so a fuzzy match would suggest the wrong zone.
    if offset := _UTC_OFFSET.fullmatch(name):
        sign, hours, minutes = offset.groups("0")
        return FixedOffset(timedelta(hours=int(sign + hours), minutes=int(sign + minutes)))
    if zone_name := _load_zone_names().get(_normalize_name(name)):
        return ZoneInfo(zone_name)
    suggestions = _suggest_zones(_normalize_name(name[:_MAX_NAME_LENGTH]))
    hint = f"Did you mean {' or '.join(suggestions)}?" if suggestions else _UNKNOWN_CITY_HINT
    raise ValueError(f"Unknown time zone {name[:_MAX_NAME_LENGTH]!r}. {hint}")


def _normalize_name(name: str) -> str:
    return name.lower().replace(" ", "_")


def _read_tzdata_lines(file_name: str) -> list[str]:
    from importlib.resources import files

    return files("tzdata").joinpath(file_name).read_text("utf-8").splitlines()


@cache
def _load_zone_names() -> dict[str, str]:
    return {_normalize_name(zone): zone for zone in _read_tzdata_lines("zones")}


def _suggest_zones(name: str) -> list[str]:
    """Suggest zones by city or country, since models most often get the area wrong."""
    from difflib import get_close_matches

    def read_table(file_name: str) -> list[list[str]]:
        return [
            line.split("\t")
            for line in _read_tzdata_lines(f"zoneinfo/{file_name}")
            if line[0] != "#"
        ]

    zones_by_location: dict[str, list[str]] = {}
    for normalized_name, zone in _load_zone_names().items():
        zones_by_location.setdefault(normalized_name.rpartition("/")[2], []).append(zone)
    countries = dict(read_table("iso3166.tab"))
    for code, _, zone, *_ in read_table("zone.tab"):
        zones_by_location.setdefault(_normalize_name(countries[code]), []).append(zone)
    for part in reversed(re.split(r"[/,]_?", name)):
        for location in get_close_matches(part, zones_by_location, n=1, cutoff=_MIN_SIMILARITY):
            return list(dict.fromkeys(zones_by_location[location]))[:_MAX_SUGGESTIONS]
    return []
