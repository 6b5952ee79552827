"""How many idle runners a pool wants at a given time, according to its `schedules`."""

from datetime import datetime, timedelta
from typing import get_args
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from warmforge.api.limits import Day, Schedule
from warmforge.api.pool import PoolSpec

_DAYS = get_args(Day)


def schedule_problem(spec: PoolSpec) -> str | None:
    for number, period in enumerate(spec.schedules):
        if _zone(period) is None:
            return f"schedules[{number}].timeZone is {period.time_zone!r}; write a name such as Europe/Berlin or UTC"
    return None


def idle_runners_wanted(spec: PoolSpec, now: float) -> int:
    return next((period.min_idle_runners for period in spec.schedules if _includes(period, now)), spec.min_idle_runners)


def _includes(period: Schedule, now: float) -> bool:
    if (zone := _zone(period)) is None:
        return False
    local = datetime.fromtimestamp(now, zone)
    minute, start, end = local.hour * 60 + local.minute, _minute(period.start), _minute(period.end)
    if end <= start and minute < end:
        local -= timedelta(days=1)  # a period that crosses midnight belongs to the day on which it began
    elif minute < start or start < end <= minute:
        return False
    return not period.days or _DAYS[local.weekday()] in period.days


def _zone(period: Schedule) -> ZoneInfo | None:
    try:
        return ZoneInfo(period.time_zone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return None


def _minute(written: str) -> int:
    hours, _, minutes = written.partition(":")
    return int(hours) * 60 + int(minutes)
