"""Commands seed generators and switch modes that the whole process shares, so they must not meet the caller's."""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_TURN = threading.RLock()


@contextlib.contextmanager
def torch_defaults() -> Iterator[None]:
    """Gradients and float32, whatever the caller has chosen. One who has not imported torch has chosen nothing."""
    if (torch := sys.modules.get("torch")) is None:
        yield
        return
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        torch.set_default_dtype(before)


def isolated(command: Callable[P, T]) -> Callable[P, T]:
    """Calls from several threads take turns."""

    @functools.wraps(command)
    def run(*arguments: P.args, **options: P.kwargs) -> T:
        with _TURN, torch_defaults():
            return command(*arguments, **options)

    return run
