"""A log's time column as seconds, and the steps in it that are real gaps."""

import re
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format

from mbrl_datasets.errors import MbrlError
from mbrl_datasets.logs.cells import as_text
from mbrl_datasets.logs.table import Table

Seconds = NDArray[np.float64]
DAY = 86400.0
UNITS = {
    r"ms|msec|millis(econds?)?": 1e-3,
    r"[uµμ]s(ec)?|micros(econds?)?": 1e-6,
    r"ns(ec)?|nanos(econds?)?": 1e-9,
    r"s|secs?|seconds?": 1.0,
    r"min(ute)?s?": 60.0,
    r"h|hrs?|hours?": 3600.0,
    r"days?": DAY,
}
PACKED_DATES = {14: "%Y%m%d%H%M%S", 12: "%Y%m%d%H%M", 10: "%Y%m%d%H", 8: "%Y%m%d"}  # by their digits
SUMMER_ZONES = r"(?:[A-Z]+DT|[CEW]EST|MESZ|BST)"
_ZONE = r"[\dM] [A-Z]{3,5}"
_SAMPLED_STAMPS = 50_000  # on either side of the middle
_GIVE_THE_STEP = "Give the seconds between rows with --step-seconds."
TIME_OF_DAY = r"\d+:\d+:\d\d(?:[.,]\d+)?"


@dataclass
class Clock:
    seconds: Seconds  # NaN where a stamp is missing
    resolution: float  # how far rounding alone can stretch a step


def read_clock(table: Table, name: str, time_format: str | None, step_seconds: float | None = None) -> Clock:
    """`name` is one column, or a date column and a time column joined by '+'. `step_seconds` settles the unit."""
    parts = [name] if "+" not in name or table.search(name, str) is not None else name.split("+")
    first, *others = map(table.find, parts)
    if not others and not time_format and (date := date_beside(table, first)) is not None:
        table.notes.append(f"Read the times in '{name}' with the dates in '{table.names[date]}'.")
        first, others = date, [first]
    column = table.cells[first]
    if others:
        column = as_text(column).str.removesuffix(" 00:00:00") + " " + as_text(table.cells[others[0]])
    if column.dtype.kind in "mM":
        seconds = _elapsed(column)
    elif not others and not time_format and np.isfinite(numbers := table.numbers(first)).mean() > 0.5:
        return _numeric_clock(numbers, table.names[first], step_seconds, table.notes)
    else:
        seconds = _parse_moments(as_text(column), time_format, step_seconds, table.notes)
    if np.isfinite(seconds).mean() <= 0.5:
        line = column.index[np.isnan(seconds).argmax()]
        raise MbrlError(
            f"Cannot read '{column[line]}' (line {line}) in column '{name}' as a time. "
            "Name another column, or give its spelling, as in --time-format '%d.%m.%Y %H:%M'."
        )
    return Clock(seconds, _resolution(seconds))


def date_beside(table: Table, position: int) -> int | None:
    """The column of dates that precedes a column of times of day."""
    cells = [str(cell).strip() for cell in table.cells.iloc[len(table.cells) // 2, max(position - 1, 0) : position + 1]]
    is_date = re.fullmatch(r"\d{1,4}[-/.](\d\d?|[A-Za-z]{3})[-/.]\d{1,4}( 00:00:00)?", cells[0])
    return position - 1 if is_date and re.fullmatch(r"\d\d?:\d\d[\d:.,]*( ?[AaPp][Mm])?", cells[-1]) else None


def _numeric_clock(numbers: Seconds, name: str, step_seconds: float | None, notes: list[str]) -> Clock:
    known = numbers[np.isfinite(numbers)]
    step, middle = _median_step(known), float(np.median(known))
    spelling = PACKED_DATES.get(len(f"{middle:.0f}"))
    if spelling and "1970" < f"{middle:.0f}" < "2100" and not (known % 1).any():
        stamps = pd.to_datetime(pd.Series(numbers).astype("Int64").astype(str), format=spelling, errors="coerce")
        if stamps.count() == len(known):
            return Clock(_elapsed(stamps), 1.0)
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-zµμ]+|[A-Z]+(?![a-z])", name)]
    unit = next((size for pattern, size in UNITS.items() if any(re.fullmatch(pattern, word) for word in words)), None)
    if unit is None and 25569 < middle < 73050 and _counts_days(known, step, words, step_seconds):
        notes.append(f"Read '{name}' as spreadsheet dates, which count days.")
        return Clock(np.round((numbers - known[0]) * DAY), 1.0)
    # Recent epoch times reveal their unit by their size.
    unit = unit or next((size for size in (1.0, 1e-3, 1e-6, 1e-9) if 6e8 < middle * size < 4e9), None)
    if unit is None and step and step_seconds:
        unit = step_seconds / step
    elif unit is None and step >= 1000 and step % 60:  # no plant is logged at such a number of seconds
        if words != ["timestamp"] or not 1000 < step <= 1e6:
            raise MbrlError(f"'{name}' advances by {step:g}, in a unit that its name does not give. {_GIVE_THE_STEP}")
        unit = 1e-6  # as PX4 counts from its start
    unit = unit or 1.0
    notes.append(f"Read '{name}' in units of {unit:g} s, so a step is {step * unit:g} s. If not, use --step-seconds.")
    return Clock((numbers - known[0]) * unit, _resolution(known) * unit)


def _counts_days(known: Seconds, step: float, words: list[str], step_seconds: float | None) -> bool:
    """Spreadsheets count days from 1900, so their steps are whole seconds, and seldom round decimals."""
    if step_seconds or "date" in words:
        return not step_seconds or abs(step * DAY / step_seconds - 1) < 0.5
    steps = np.abs(np.diff(known))
    seconds = float(steps[np.abs(steps - step) <= step / 2].mean()) * DAY
    if abs(step - round(step, 3)) > 1e-6:
        return abs(seconds - round(seconds)) < 0.02 + 2e-4 * seconds < round(seconds)
    if step in (0.125, 0.25, 0.5):
        raise MbrlError(f"Its times, such as {known[0]:g}, may be seconds or spreadsheet dates. {_GIVE_THE_STEP}")
    return False


def _resolution(values: Seconds) -> float:
    """The last digit of most stamps. Early ones may have more, when a number of significant digits is kept."""
    known = values[np.isfinite(values)]
    known = known[max(0, len(known) // 2 - _SAMPLED_STAMPS) :][: 2 * _SAMPLED_STAMPS]
    whole = {size: np.abs(known / size - np.round(known / size)) < 1e-3 for size in (1, 0.1, 0.01, 1e-3)}
    return next((size for size, fits in whole.items() if fits.mean() > 0.8), 0)


def _median_step(values: Seconds) -> float:
    steps = np.abs(np.diff(values[np.isfinite(values)]))
    return float(np.median(steps[steps > 0])) if steps.any() else 0.0


def _elapsed(moments: pd.Series) -> Seconds:
    return (moments - moments.min()).dt.total_seconds().to_numpy(float, na_value=np.nan, copy=True)


def _parse_moments(text: pd.Series, time_format: str | None, step_seconds: float | None, notes: list[str]) -> Seconds:
    """Takes off what pandas cannot read, a zone's name and the hour 24, and adds them back as seconds."""
    sample = text.iloc[:: len(text) // 100 + 1]
    shift = np.zeros(len(text))
    if sample.str.contains(rf"{_ZONE}$").mean() > 0.5:
        zones = text.str.replace(r".* ", "", regex=True).where(text.str.contains(rf"{_ZONE}$"))
        is_summer = zones.str.fullmatch(SUMMER_ZONES).fillna(False).to_numpy(bool)
        if max(zones[is_summer].nunique(), zones[~is_summer].nunique()) > 1:
            raise MbrlError(f"Its times are in several zones: {', '.join(zones.dropna().unique()[:5])}. Use only one.")
        shift -= 3600 * is_summer
        text = text.str.replace(r" [A-Z]{3,5}$", "", regex=True)
        time_format = time_format and re.sub(r" (%Z|[A-Z]{3,5})$", "", time_format)
    if (is_midnight := text.str.contains(r"\d[ T]+24:00(?::00)?$").to_numpy(bool)).any():
        shift += DAY * is_midnight
        text = text.str.replace(" 24:00", " 00:00").str.replace("T24:00", "T00:00")
    if not time_format and sample.str.match(r"\d\d/\d\d +\d").mean() > 0.5:  # EnergyPlus gives no year
        year = 2000 if text.str.match("(?:02/29|29/02)").any() else 2001
        text = text.str.replace(r"^(\d\d/\d\d) +", rf"\1/{year} ", regex=True)
    return _read_moments(text, time_format, step_seconds, notes) + shift


def _read_moments(text: pd.Series, time_format: str | None, step_seconds: float | None, notes: list[str]) -> Seconds:
    text = text.str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
    text = text.where(text.str.contains(r"\d"))
    if text.isna().all():
        return np.full(len(text), np.nan)
    example = text.dropna().iloc[text.count() // 2]
    if time_format:
        return _elapsed(pd.to_datetime(text, format=time_format, errors="coerce", utc=True))
    if re.fullmatch(r"\d+:\d\d(\.\d+)?", example) and _counts_minutes(text, example, step_seconds):
        notes.append("Read its times as minutes and seconds.")
        seconds = _time_of_day("0:" + text, "0")
        return seconds + 3600 * np.cumsum(np.diff(seconds, prepend=0) < -1800)
    if re.fullmatch(r"\d+:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?", example):
        return _time_of_day(text, example)
    if not re.match(r"\d{1,2}[-/.]\d{1,2}[-/.]", example):
        return _dates(text, example, day_first=False)
    readings = {order: _dates(text, example, order == "day") for order in ("day", "month")}
    if np.allclose(np.diff(readings["day"]), np.diff(readings["month"]), equal_nan=True):
        return readings["day"]
    # Read in the wrong order, a log leaps by a month at midnight, or does not parse.
    faults = {
        order: (int(np.isnan(seconds).sum()), int((np.abs(np.diff(seconds)) > 20 * DAY).sum()))
        for order, seconds in readings.items()
    }
    best = min(faults, key=faults.__getitem__)
    if faults["day"] == faults["month"]:
        raise MbrlError(
            f"Dates such as '{example}' may put the day or the month first. "
            "Give their spelling, as in --time-format '%d/%m/%Y %H:%M:%S'."
        )
    notes.append(f"Read dates with the {best} first, which fits the log. Use --time-format if that is wrong.")
    return readings[best]


def _counts_minutes(text: pd.Series, example: str, step_seconds: float | None) -> bool:
    """Whether `a:b` is minutes and seconds, and not hours and minutes."""
    larger, smaller = text.str.extract(r"^(\d+):(\d\d)").dropna().astype(float).to_numpy().T
    step, wraps_at = _median_step(60 * larger + smaller), larger[:-1][np.diff(larger) < 0].max(initial=0)
    if "." in example or wraps_at > 24:
        return True
    if step_seconds:
        return step_seconds < 8 * step
    if not wraps_at and (larger.max() > 24 or (larger[0] == 0 and step == 1 and larger.max() < 23)):
        raise MbrlError(f"Times such as '{example}' may be hours and minutes, or minutes and seconds. {_GIVE_THE_STEP}")
    return False


def _dates(text: pd.Series, example: str, day_first: bool) -> Seconds:
    with warnings.catch_warnings(action="ignore"):
        spelling = "ISO8601" if re.match(r"\d{4}-", example) else guess_datetime_format(example, dayfirst=day_first)
        moments = pd.to_datetime(text, format=spelling or "mixed", dayfirst=day_first, errors="coerce", utc=True)
        # Spreadsheets drop the time at midnight, and loggers drop a zero fraction.
        if spelling and (left := moments.isna() & text.notna()).any():
            rest = pd.to_datetime(text[left], format="mixed", dayfirst=day_first, errors="coerce", utc=True)
            moments = moments.dt.as_unit("us").fillna(rest.dt.as_unit("us"))
    return _elapsed(moments)


def _time_of_day(text: pd.Series, example: str) -> Seconds:
    if example[-1].isalpha():
        seconds = _dates("2000/01/01 " + text, f"2000/01/01 {example}", day_first=False)
    else:
        padded = text.mask(text.str.fullmatch(r"\d+:\d\d").fillna(False), text + ":00")
        seconds = _elapsed(pd.to_timedelta(padded.where(padded.str.fullmatch(TIME_OF_DAY)), errors="coerce"))
    known = np.isfinite(seconds)
    steps = np.diff(seconds[known], prepend=seconds[known][:1])
    seconds[known] += DAY * np.cumsum((steps < -DAY / 2) & (steps > -DAY))
    return seconds


def spread_coarse_stamps(seconds: Seconds) -> Seconds:
    """Give evenly spaced times to runs of rows that share a stamp because the clock is coarser than the log."""
    starts = np.flatnonzero(np.diff(seconds, prepend=np.nan) != 0)
    counts, spans = np.diff(starts, append=len(seconds)), np.diff(seconds[starts], append=np.nan)
    usual = np.median((spans / counts)[spans > 0])
    spacing = np.where((spans > 0) & (spans / counts < 1.5 * usual), spans / counts, usual)
    spacing[0], seconds = min(spacing[0], usual), seconds.copy()
    # The first stamp may begin before the log does.
    seconds[: counts[0]] += max(0.0, min(spans[0], np.nanmedian(spans)) - counts[0] * spacing[0])
    return seconds + (np.arange(len(seconds)) - np.repeat(starts, counts)) * np.repeat(spacing, counts)


def find_gaps(steps: Seconds, resolution: float, max_gap: float | None) -> tuple[NDArray[np.bool_], float]:
    """Which steps are gaps or go backwards, and the usual step. NaN steps, between episodes, are neither."""
    forward = steps[steps > 0]
    if not len(forward):
        raise MbrlError("Its time column never advances. Name another with --time, or leave the option out.")
    if forward.min() == forward.max() and not (steps <= 0).any() and not max_gap:
        return np.zeros(len(steps), np.bool_), float(f"{forward[0]:.6g}")
    usual = float(np.median(forward))
    jitter = 1.5 * float(np.median(np.abs(forward - usual)))
    allowed = usual + max(usual / 2, min(4 * jitter, 2 * usual)) + (resolution if resolution > usual / 2.5 else 0)
    # A late sample is followed by a short step, and an early one is preceded by one.
    neighbour = np.fmin(np.append(steps[1:], np.nan), np.append(np.nan, steps[:-1]))
    late = (neighbour >= 0) & (steps + neighbour < 2.25 * usual)
    gaps = (steps > max_gap if max_gap else (steps > allowed) & ~late) | (steps < 0)
    regular = steps[~gaps & (steps >= 0)]
    mean = float(regular.mean()) if regular.any() else usual
    return gaps, float(f"{mean:.{6 if np.ptp(np.append(regular, mean)) < 1e-4 * mean else 3}g}")
