"""The quality flags that a historian writes beside each value."""

import numpy as np
from numpy.typing import NDArray

from mbrl_datasets.logs.cells import as_text
from mbrl_datasets.logs.table import Table, same_letters

_WORDS = ("quality", "qual", "status")
_GOOD = r"(?:good.*|g|ok|valid|(?:192|216)(?:\.0)?)"  # the numbers are OPC's


def bad_rows(table: Table, position: int) -> NDArray[np.bool_]:
    """By the column that is named after this one, or else that follows it, if that calls most rows good."""
    names = list(map(same_letters, table.names))
    flags = [at for at, name in enumerate(names) if name.removeprefix(names[position]) in _WORDS and name not in _WORDS]
    flags += [position + 1] * any(name in _WORDS for name in names[position + 1 : position + 2])
    for at in flags:
        text = as_text(table.cells[at]).str.lower()
        good, filled = text.str.fullmatch(_GOOD).to_numpy(bool), (text != "").to_numpy(bool)
        if good.sum() > filled.sum() / 2:
            return filled & ~good
    return np.zeros(len(table.cells), np.bool_)
