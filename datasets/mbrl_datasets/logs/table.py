"""A table of cells, in which columns are found by name or position."""

import difflib
import unicodedata
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mbrl_datasets.errors import MbrlError, MissingColumn
from mbrl_datasets.logs.cells import as_text, decimal_mark, parse_numbers
from mbrl_datasets.stores import MemoryStore, Store


def same_words(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def same_letters(name: str) -> str:
    return "".join(filter(str.isalnum, same_words(name)))


@dataclass
class Table:
    names: list[str]
    cells: pd.DataFrame  # columns by position; the index holds each row's line number in the file
    decimal: str | None = None
    notes: list[str] = field(default_factory=list)
    is_joined: bool = False  # from points that each have their own rows

    @cached_property
    def _usual_mark(self) -> str | None:
        sample = self.cells.iloc[:: max(1, self.cells.size // 50_000)].select_dtypes(exclude=["number", "bool"])
        return decimal_mark(as_text(pd.Series(sample.to_numpy(object).ravel()))) if sample.size else None

    def numbers(self, position: int) -> NDArray[np.float64]:
        return parse_numbers(self.cells[position], self.names[position], self.decimal, self._usual_mark)

    def blank(self, position: int) -> NDArray[np.bool_]:
        column = self.cells[position]
        return (column.isna() if pd.api.types.is_numeric_dtype(column) else as_text(column) == "").to_numpy(bool)

    def search(self, name: str, loosest: Callable[[str], str] = same_letters) -> int | None:
        """A column's position: by its exact name, by position, then ignoring case, spaces and punctuation."""
        name = name.strip()
        for form in (str, same_words, loosest):
            found = [position for position, own in enumerate(self.names) if form(own) == form(name) != ""]
            if len(found) > 1:
                places = " and ".join(map(str, found))
                raise MbrlError(f"'{name}' names the columns at positions {places}. Give the position instead.")
            if found:
                return found[0]
            if name.isdecimal():
                return int(name) if int(name) < len(self.names) else None
        return None

    def find(self, name: str) -> int:
        if (position := self.search(name)) is not None:
            return position
        close = difflib.get_close_matches(name, self.names, n=1)
        listed = ", ".join(f"{position}: '{own}'" for position, own in enumerate(self.names[:40]))
        hint = f"Did you mean '{close[0]}'? " if close else ""
        raise MissingColumn(f"It has no column '{name}'. {hint}Its columns, by position, are {listed}.")


def table_of_arrays(store: Store) -> Table:
    """The vectors and matrices of the most usual length. A matrix gives numbered columns."""
    shapes = {name: found[0] for name in store.names if len((found := store.declared(name))[0]) in (1, 2)}
    if not shapes:
        raise MbrlError("It holds no steps: there are no vectors in it. Save one for each column.")
    lengths = Counter(shape[0] for shape in shapes.values())
    rows, columns = max(lengths, key=lambda length: (lengths[length], length)), dict[str, NDArray[np.float64]]()
    for name in (name for name, shape in shapes.items() if shape[0] == rows):
        if store.declared(name)[1].kind in "fiub":
            values = store.exact(name).reshape(rows, -1).T
            columns |= {f"{name}_{at}" if len(values) > 1 else name: part for at, part in enumerate(values)}
        elif isinstance(store, MemoryStore) and len(shapes[name]) == 1:
            columns[name] = store.stored(name)
    return Table(list(columns), pd.DataFrame(dict(enumerate(columns.values())), pd.RangeIndex(1, rows + 1)))
