"""Sizes that are refused before anything is allocated."""

from contextlib import suppress
from pathlib import Path

from mbrl_datasets.errors import MbrlError

MAX_STEPS = 1_000_000_000
MAX_COLUMNS = 20_000
MAX_PIXELS = 50_000_000
# Asking the system costs an import, which a small file need not pay for.
ALWAYS_FITS = 256 << 20


def require_shape(name: str, rows: int, columns: int, are_pixels: bool = False) -> None:
    most = MAX_PIXELS if are_pixels else MAX_COLUMNS
    if rows > MAX_STEPS or columns > most:
        raise MbrlError(
            f"{name} declares {rows:,} rows of {columns:,} columns, over the limit of {MAX_STEPS:,} rows and "
            f"{most:,} columns held in memory. Import a part of it."
        )


def require_memory(size: float) -> None:
    if size > ALWAYS_FITS and size > (free := free_memory()):
        raise MbrlError(
            f"Reading it needs {size / 2**30:,.1f} GiB of memory, and {free / 2**30:,.1f} GiB is free. "
            "Import a part of it, or use a larger machine."
        )


def require_room(size: float, what: str, remedy: str) -> None:
    """For work that is still to come, so against all of the machine's memory."""
    import psutil

    if size > (total := psutil.virtual_memory().total):
        raise MbrlError(f"{what} need {size / 1e9:,.0f} GB of memory, and this machine has {total / 1e9:.0f}. {remedy}")


def free_memory() -> int:
    import psutil

    free = psutil.virtual_memory().available
    # A container's limit does not show in the machine's figure.
    for limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            free = min(free, int(Path(limit).read_text()))
    return free
