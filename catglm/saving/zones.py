"""Time zones as text, and back."""

from __future__ import annotations

import datetime
import re

import pandas as pd


def zone_name(zone: datetime.tzinfo | str) -> str:
    """Name a zone so that pandas finds it on any machine."""
    text = str(zone)
    if match := re.fullmatch(r"tzfile\('(?:.*zoneinfo[^/]*/)?(.*)'\)", text):
        return f"dateutil/{match[1]}"
    offset = None if isinstance(zone, str) else zone.utcoffset(None)
    # Format 1 wrote whatever a zone printed as.
    if match := re.fullmatch(r"tzoffset\(.*, (-?\d+)\)|pytz.FixedOffset\((-?\d+)\)", text):
        offset = datetime.timedelta(seconds=int(match[1] or 0), minutes=int(match[2] or 0))
    if offset is not None:
        return str(datetime.timezone(offset))
    return "UTC" if text == "tzutc()" else text


def in_zone(moment: pd.Timestamp | pd.DatetimeIndex, name: str) -> pd.Timestamp | pd.DatetimeIndex:
    """Show instants in the named zone, or as they are if this machine does not know it."""
    try:
        return moment.tz_convert(zone_name(name))
    except (KeyError, ValueError, TypeError):
        return moment
