"""Turns an environment call that never returns into an error."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import TypeVar

T = TypeVar("T")

_CHECKS = 4  # within one timeout


class Hung(BaseException):
    """Not an `Exception`, so that an environment's own retry loop does not swallow it."""


class Watchdog:
    """Watched code holds a new object in `call` for the length of each call, and None in between."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.call: object = None

    def run(self, work: Callable[[], T]) -> T:
        """Raise `Hung` from `work`, or in its place, once a call has lasted too long."""
        if threading.current_thread() is threading.main_thread() and hasattr(signal, "SIGUSR2"):
            previous = signal.signal(signal.SIGUSR2, _raise_hung)
            main = threading.get_ident()
            try:
                with self._watching(lambda: signal.pthread_kill(main, signal.SIGUSR2)):
                    return work()
            finally:
                signal.signal(signal.SIGUSR2, previous or signal.SIG_DFL)

        # Other threads, such as a Dask worker's, take no signals, nor does Windows.
        # The work gets a thread that can be left behind.
        outcome: futures.Future[T] = futures.Future()

        def attempt() -> None:
            with contextlib.suppress(futures.InvalidStateError):
                try:
                    outcome.set_result(work())
                except BaseException as error:
                    outcome.set_exception(error)

        with self._watching(lambda: outcome.set_exception(Hung())):
            threading.Thread(target=attempt, daemon=True).start()
            return outcome.result()

    @contextlib.contextmanager
    def _watching(self, alarm: Callable[[], None]) -> Iterator[None]:
        finished = threading.Event()

        def watch() -> None:
            seen, checks = None, 0
            while not finished.wait(min(self.seconds / _CHECKS, threading.TIMEOUT_MAX)):
                checks = checks + 1 if seen is not None and self.call is seen else 0
                seen = self.call
                if checks == _CHECKS:
                    alarm()

        thread = threading.Thread(target=watch, daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()


def _raise_hung(_number: int, _frame: object) -> None:
    raise Hung
