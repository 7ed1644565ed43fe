"""Errors that a user can act on."""

import importlib
from types import ModuleType
from typing import Any


class MbrlError(Exception):
    """Names the input, the cause and the remedy. The CLI prints it without a traceback."""


class ColumnsNeeded(MbrlError):
    """A table was given without naming its columns. The message lists them, and `metrics` holds the same as data."""

    metrics: dict[str, Any]


class MissingColumn(MbrlError):
    """A table lacks a column that the user named. Another of several files may have it."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MbrlError(
            f"This needs the package '{error.name}'. In the mbrl checkout, run: pip install '.[{extra}]'"
        ) from error
