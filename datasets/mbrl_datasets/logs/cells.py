"""Numbers as people and loggers write them."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from mbrl_datasets.errors import MbrlError

TEXT = pd.StringDtype("pyarrow")
SWITCHES = {"true": 1.0, "on": 1.0, "yes": 1.0, "open": 1.0, "false": 0.0, "off": 0.0, "no": 0.0, "closed": 0.0}
EXPONENT = r"(?:[eE][+-]?[0-9]+)?"
PLAIN = rf"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+){EXPONENT}"
WITH_POINT = rf"(?:{PLAIN}|[+-]?[1-9][0-9]{{0,2}}(?:[, '][0-9]{{3}})+(?:\.[0-9]*)?)"
WITH_COMMA = rf"[+-]?(?:(?:[0-9]+,?[0-9]*|,[0-9]+){EXPONENT}|[1-9][0-9]{{0,2}}(?:[. '][0-9]{{3}})+(?:,[0-9]*)?)"
# 1,234 and 1.234 read differently in different countries.
AMBIGUOUS = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"
UNIT = r"\s*([%°a-zA-Zµμ/]{1,6})$"
_NUMBER = re.compile(rf"(?:{WITH_POINT}|{WITH_COMMA})(?:\s+[°a-zA-Zµμ/]{{1,6}}|\s*%)?")
_ARRAY = re.compile(r"(array\(|tensor\()?\[(?=.*[.\s,])(?=.*\d)[-+\d.e,\s\[\]]+\](, dtype=\w+)?\)?", re.DOTALL)
_MOMENT = re.compile(
    r"\d{1,2}:\d\d|\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}[- ][A-Za-z]{3,9}[- ]\d{2,4}|\d\d/\d\d +\d\d:"
)


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(" ".join(cell.replace("−", "-").split())) is not None


def is_array(cell: str) -> bool:
    return _ARRAY.fullmatch(cell.strip()) is not None


def is_value(cell: str) -> bool:
    """A number, a date or a time, as opposed to a name."""
    return is_number(cell) or is_array(cell) or _MOMENT.match(cell.strip()) is not None


def as_text(column: pd.Series) -> pd.Series:
    text = column.astype(TEXT).fillna("")
    if text.str.contains(r"[^\x00-\x7f]").any():
        text = text.str.normalize("NFKC").str.replace("−", "-")
    return text.str.strip()


def decimal_mark(text: pd.Series) -> str | None:
    """The mark that most cells which can be read in only one way use."""
    point, comma = text.str.fullmatch(WITH_POINT), text.str.fullmatch(WITH_COMMA)
    points, commas = int((point & ~comma).sum()), int((comma & ~point).sum())
    return None if points == commas else "." if points > commas else ","


def parse_numbers(column: pd.Series, name: str, decimal: str | None, usual: str | None) -> NDArray[np.float64]:
    """NaN where a cell is no finite number. `decimal` is the user's word; `usual` is the file's other columns'."""
    if pd.api.types.is_numeric_dtype(column):
        values = column.to_numpy(float, na_value=np.nan)
        return np.where(np.isfinite(values), values, np.nan)
    text = as_text(column)
    plain = text.str.fullmatch(PLAIN)
    if not (plain | (text == "")).all() or "," in (decimal, usual):
        text = _standard_spelling(_without_unit(text), name, decimal, usual)
        plain = text.str.fullmatch(PLAIN)
    values = np.full(len(text), np.nan)
    numeric = plain.to_numpy(bool)
    values[numeric] = pa.array(text[numeric].str.removeprefix("+")).cast(pa.float64()).to_numpy()
    switches = text[~numeric].str.lower().map(SWITCHES).to_numpy(float, na_value=np.nan)
    # In a column of measurements, 'off' is the sensor and not a zero.
    if np.isin(values[numeric], (0, 1)).all():
        values[~numeric] = switches
    return np.where(np.isfinite(values), values, np.nan)


def _without_unit(text: pd.Series) -> pd.Series:
    filled = text[text != ""]
    unit = re.search(rf"\d{UNIT}", filled.iloc[len(filled) // 2]) if len(filled) else None
    if unit and filled.str.endswith(unit[1]).mean() > 0.9:
        return text.str.removesuffix(unit[1]).str.strip()
    return text


def _standard_spelling(text: pd.Series, name: str, decimal: str | None, usual: str | None) -> pd.Series:
    mark = decimal or decimal_mark(text) or usual
    ambiguous = text.str.fullmatch(AMBIGUOUS)
    if mark is None and (doubtful := ambiguous & text.str.contains(",")).any():
        line = doubtful.idxmax()
        raise MbrlError(
            f"In column '{name}', line {line}, the comma in '{text[line]}' may mark decimals or thousands. "
            "Give the decimal mark: --decimal , or --decimal ."
        )
    point, comma = text.str.fullmatch(WITH_POINT), text.str.fullmatch(WITH_COMMA)
    as_comma = comma & (~point | (mark == ","))
    text = text.mask(as_comma, text.str.replace(r"[. ']", "", regex=True).str.replace(",", "."))
    return text.mask(point & ~as_comma, text.str.replace(r"[, ']", "", regex=True))
