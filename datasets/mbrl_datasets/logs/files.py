"""Finding the table in a CSV, xlsx or Parquet file, below any title and above any totals."""

import csv
import datetime
import itertools
import re
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from mbrl_datasets.errors import MbrlError
from mbrl_datasets.limits import require_memory, require_shape
from mbrl_datasets.logs.cells import TEXT, as_text, is_array, is_number, is_value
from mbrl_datasets.logs.table import Table, same_letters
from mbrl_datasets.options import ReadOptions
from mbrl_datasets.validation import list_rows

SAMPLE_LINES = 300
_MOST_HEADER_ROWS = 6
LARGE_FILE = 1 << 22  # bytes
MAX_LINE = 1 << 20
MAX_WORKBOOK_BYTES = 2 << 30
SEPARATORS = ("\t", ";", "|", ",")
UNITS = re.compile(r"[\[(].*[\])]|.?[%°].?|-|s|sec|min|h|deg ?[CF]|[kM]?(W|Pa|g|V|A)h?|K|bar|rpm|\w{1,3}/\w{1,3}")
SUMMARY = re.compile(r"(grand )?(totals?|sum|average|mean):?", re.IGNORECASE)
NO_ROWS = "It holds no steps: no rows of numbers were found. Check that it is a table of logged values."


def read_table(path: Path, kind: str, options: ReadOptions) -> Table:
    wanted = {same_letters(name) for name in (*options.observation, *options.action, options.time) if name}
    if kind == "parquet":
        table = _parquet_table(path)
    else:
        table = _workbook_table(path, options.sheet, wanted) if kind == "xlsx" else _text_table(path, options, wanted)
    if table.cells.empty:
        raise MbrlError(NO_ROWS)
    table.decimal = options.decimal
    return _with_vectors_spread(table)


def _with_vectors_spread(table: Table) -> Table:
    """Cells such as `[0.9 0.1]` or `[0.9, 0.1]`, as pandas writes arrays, become numbered columns."""
    is_vector = [is_array(str(cell)) for cell in table.cells.iloc[0]]
    if not any(is_vector):
        return table
    names, columns = [], []
    for position, name in enumerate(table.names):
        parts = table.cells[[position]]
        if is_vector[position]:
            numbers = as_text(table.cells[position]).str.replace(r"dtype=\w+|[\w.]+\(|[\[\](),]", " ", regex=True)
            if numbers.str.contains("...", regex=False).any():
                raise MbrlError(f"NumPy shortened the arrays in '{name}' with '...'. Save them as lists, or as .npz.")
            parts = numbers.str.split(expand=True).astype(TEXT)
        names += [f"{name}_{part}" for part in parts] if is_vector[position] else [name]
        columns += [parts[part] for part in parts]
    return Table(names, pd.DataFrame(dict(enumerate(columns))), ".", table.notes)


def _text_table(path: Path, options: ReadOptions, wanted: set[str]) -> Table:
    with path.open(encoding=options.encoding or "utf-8-sig", errors="replace") as file:
        lines = list(itertools.islice(iter(lambda: file.readline(MAX_LINE), ""), SAMPLE_LINES))
        if any("\0" in line or len(line) == MAX_LINE for line in lines[:20]):
            raise MbrlError(
                "It is neither a known dataset format nor a text table. "
                "If it is text in UTF-16, add --encoding utf-16; `mbrl import --help` lists the formats."
            )
        separator = _separator(lines)
        rows = [_split(line, separator) for line in lines]
        header, start = _find_header(rows, wanted)
        width = max(map(len, [header, *rows[start:]]))
        require_shape("The table", 1, width)
        if regular := _regular_table(path, options, separator, header, start, lines):
            return regular
        require_memory(8 * path.stat().st_size)
        file.seek(0)
        for _ in range(start):
            file.readline()
        try:
            chunks = pd.read_csv(
                file,
                sep=r"\s+" if separator == " " else separator,
                names=range(width + 1),
                dtype=TEXT,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                chunksize=1 + 1_000_000 // width,
            )
            cells = pd.concat(chunks, ignore_index=True)
        except pd.errors.ParserError as error:
            cause = re.sub(r"(?<=line )\d+", lambda line: str(int(line[0]) + start), str(error).split(": ")[-1].strip())
            raise MbrlError(f"Its rows do not form a table ({cause}). Repair that line.") from error
    cells.index += start + 1
    spilled = (cells.iloc[:, len(header) or width :].fillna("") != "").any(axis=1)
    if spilled.any() and (header or spilled.mean() < 0.5):
        # R leaves the first column, a quoted row label, out of the header.
        if not (spilled.all() and width == len(header) + 1 and lines[start].startswith('"1"')):
            raise MbrlError(
                f"Line {spilled.idxmax()} has more fields than the table has columns, so its values may be shifted. "
                "Repair it; numbers with decimal commas need quotes or another separator."
            )
        header = ["", *header]
    table = _tidy(header, cells.iloc[:, : len(header) or width])
    with path.open("rb") as raw:
        raw.seek(-1, 2)
        ends_mid_line = raw.read() not in b"\r\n\0"
    if ends_mid_line and len(table.cells) > 2 and table.cells.index[-1] == cells.index[-1]:
        filled = [len(np.trim_zeros((row != "").to_numpy(bool), "b")) for _, row in table.cells.tail(3).iterrows()]
        if filled[2] < min(filled[:2]):
            table.notes.append(f"Left out line {cells.index[-1]}, which is cut off.")
            table.cells = table.cells.iloc[:-1]
    return table


def _regular_table(
    path: Path, options: ReadOptions, separator: str, header: list[str], start: int, lines: list[str]
) -> Table | None:
    """A large file with decimal points and no ragged line is read by Arrow, straight into numbers and times."""
    size = path.stat().st_size
    has_commas = options.decimal == "," or (separator != "," and any("," in line for line in lines[start:]))
    if size < LARGE_FILE or not header or separator == " " or has_commas or '"' in "".join(lines[start:]):
        return None
    require_memory(4 * size)
    try:
        read = arrow_csv.read_csv(
            path,
            arrow_csv.ReadOptions(
                skip_rows=start, column_names=list(map(str, range(len(header)))), encoding=options.encoding or "utf8"
            ),
            arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(null_values=[""], strings_can_be_null=True),
        )
    except (pa.ArrowInvalid, UnicodeError):
        return None
    arrays, columns = read.columns, {}
    del read
    for position in range(len(header)):
        column = arrays.pop(0)
        if pa.types.is_binary(column.type):
            return None
        is_typed = column.type in (pa.float64(), pa.int64(), pa.bool_()) or pa.types.is_timestamp(column.type)
        columns[position] = column.to_pandas() if is_typed else pd.Series(column.cast(pa.string()), dtype=TEXT)
        del column
        pa.default_memory_pool().release_unused()
    cells = pd.DataFrame(columns, copy=False)
    cells.index += start + 1
    if cells[0].hasnans:
        cells = cells.dropna(how="all")
    return _without_totals(header, cells)


def _split(line: str, separator: str) -> list[str]:
    line = " ".join(line.split()) if separator == " " else line
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
    except csv.Error:
        return [line]


def _separator(lines: Sequence[str]) -> str:
    """The one that yields most numbers, among those that split most lines."""
    body = [line for line in lines if line.strip()]
    body = body[len(body) // 2 :][:30]
    counts = {}
    for separator in SEPARATORS:
        rows = [_split(line, separator) for line in body]
        if sum(len(row) > 1 for row in rows) > len(rows) / 2:
            counts[separator] = sum(is_number(cell) for row in rows for cell in row)
    if (
        "," in counts
        and len(counts) == 1
        and all(len(cells := line.split()) > 1 and all(map(is_number, cells)) for line in body)
    ):
        return " "
    return max(counts, key=counts.__getitem__, default=" ")


def _find_header(rows: Sequence[Sequence[str]], wanted: set[str]) -> tuple[list[str], int]:
    """The column names, if there are any, and the position of the first row of values."""
    values = [{column for column, cell in enumerate(row) if is_value(cell)} for row in rows]
    body = [found for found in values if found]
    if not body:
        raise MbrlError(NO_ROWS)
    body = body[len(body) // 2 :]
    numeric = {column for column in set.union(*body) if sum(column in found for found in body) > len(body) / 2} or body[
        0
    ]
    filled = [position for position, found in enumerate(values) if len(found & numeric) > len(numeric) / 2]
    # A line such as "Gains,1.5,2" above the header has a word where the table has numbers.
    clean = (
        row for row in filled[:20] if not any(rows[row][own] for own in numeric - values[row] if own < len(rows[row]))
    )
    first = next(clean, filled[0])
    if len(rows[first]) > 2 and [cell for cell in rows[first] if cell] == list(map(str, range(len(values[first])))):
        return list(rows[first]), first + 1

    def merit(position: int) -> tuple[int, bool, int, int]:
        names = {cell for cell in rows[position] if cell}
        units = sum(UNITS.fullmatch(cell) is not None for cell in names) > len(names) / 2
        return len(wanted & set(map(same_letters, names))), not units, len(names), position

    def is_names(position: int) -> bool:
        named = [column for column, cell in enumerate(rows[position]) if cell and column not in values[position]]
        if position in filled:
            return False
        return len(numeric.intersection(named)) >= max(min(2, len(numeric) - 1), len(numeric) / 2)

    if not (candidates := list(filter(is_names, range(first)))):
        return [], filled[0]
    header = max(candidates[-_MOST_HEADER_ROWS:], key=merit)
    start = next(position for position in range(header + 1, first + 1) if values[position] & numeric)
    names = [" ".join(cell.split()) for cell in rows[header]]
    if names[0].startswith("#") and len(names[0]) + (len(names) > len(rows[first])) > 1:
        names = names[1:] if names[0] == "#" else [names[0].lstrip("# "), *names[1:]]  # as numpy.savetxt writes it
    return names, start


def _tidy(header: Sequence[str], cells: pd.DataFrame) -> Table:
    cells = cells.fillna("")
    cells = cells[cells.apply(lambda column: ~column.str.strip().isin(["", "```"])).any(axis=1)]
    return _without_totals(header, cells)


def _without_totals(header: Sequence[str], cells: pd.DataFrame) -> Table:
    tail = cells.iloc[-5:, :2].iterrows()
    totals = [line for line, row in tail if any(SUMMARY.fullmatch(str(cell).strip()) for cell in row)]
    # A word that stands on every row is a label, not a total.
    totals = totals if len(totals) < 5 else []
    notes = [f"Left out the totals on {list_rows(totals, 'line')}."] if totals else []
    cells = cells.drop(totals) if totals else cells
    names = [name or f"column_{position}" for name, position in itertools.zip_longest(header, range(cells.shape[1]))]
    return Table(names, cells, notes=notes)


def _workbook_table(path: Path, sheet: str | None, wanted: set[str]) -> Table:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    if size > MAX_WORKBOOK_BYTES:
        raise MbrlError(f"The workbook unpacks to {size / 2**30:.1f} GiB, over the limit of 2 GiB. Save it as CSV.")
    require_memory(3 * size)
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        sheets = {
            own.title: own for own in book.worksheets if sheet is None or own.title.casefold() == sheet.casefold()
        }
        if not sheets:
            raise MbrlError(f"It has no sheet '{sheet}'. Choose from: {', '.join(book.sheetnames)}.")
        headers = {}
        for title, own in sheets.items():
            own.reset_dimensions()
            rows = [list(map(_cell_text, row)) for row in itertools.islice(own.values, SAMPLE_LINES)]
            if sum(sum(map(is_value, row)) > 1 for row in rows) > 1:
                headers[title] = _find_header(rows, wanted)
        if not headers:
            raise MbrlError(NO_ROWS)
        title = max(headers, key=lambda name: len(wanted & set(map(same_letters, headers[name][0]))))
        header, start = headers[title]
        body = {
            line: list(map(_cell_text, row[: len(header) or None]))
            for line, row in enumerate(sheets[title].values, start=1)
            if line > start and row
        }
    cells = pd.DataFrame(body.values(), index=list(body), dtype=TEXT)
    table = _tidy(header, cells.reindex(columns=range(len(header) or cells.shape[1])).astype(TEXT))
    if len(headers) > 1:
        table.notes.append(f"Read the sheet '{title}' only. Choose another with --sheet: {', '.join(headers)}.")
    return table


def _cell_text(value: Any) -> str:
    if isinstance(value, float):
        # An exponent keeps 1.234 from being taken for thousands among cells typed with decimal commas.
        return f"{value!r}e0" if 1 <= abs(value) < 1000 else repr(value)
    if isinstance(value, datetime.timedelta):
        return repr(value.total_seconds())
    return "" if value is None else str(value).strip()


def _parquet_table(path: Path) -> Table:
    from pyarrow import parquet

    file = parquet.ParquetFile(path)
    require_shape("The table", file.metadata.num_rows, file.metadata.num_columns)
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    require_memory(32 * sum(group.column(index).num_values for group in groups for index in range(group.num_columns)))
    return arrow_table(file.read())


def arrow_table(table: Any) -> Table:
    """A column of equally long lists becomes numbered columns."""
    names, columns = [], []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if not pa.types.is_nested(column.type):
            names.append(name.strip())
            columns.append(column.to_pandas().rename(None))
        elif (
            hasattr(column.type, "value_type") and len(widths := column.combine_chunks().value_lengths().unique()) == 1
        ):
            values = column.combine_chunks().flatten().to_numpy(zero_copy_only=False).reshape(len(column), -1)
            names += [f"{name}_{position}" for position in range(widths[0].as_py() or 0)]
            columns += map(pd.Series, values.T)
    cells = pd.DataFrame(dict(enumerate(columns)))
    cells.index += 1
    return Table(names, cells)
