"""pandas objects are read by their labels. Nothing here imports pandas, which is slow to load."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeGuard

from mbrl_datasets.errors import MbrlError

if TYPE_CHECKING:
    import pandas as pd


def is_frame(value: object) -> "TypeGuard[pd.DataFrame]":
    return isinstance(value, getattr(sys.modules.get("pandas"), "DataFrame", ()))


def by_labels(values: Any, names: Sequence[str]) -> Any:
    """A DataFrame's columns, or a Series' entries, in the order of `names`. Without those labels, as they stand."""
    if not hasattr(values, "iloc"):
        return values
    labels = {str(label): label for label in values.keys()}  # noqa: SIM118  # a Series iterates over its values
    if labels.keys().isdisjoint(names):
        return values
    if missing := [name for name in names if name not in labels]:
        raise MbrlError(f"There is no column '{missing[0]}'. Give all of: {', '.join(names)}.")
    return values[[labels[name] for name in names]]
