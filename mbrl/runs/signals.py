"""Ctrl-C and SIGTERM: wait for the next point where the work can be saved, but not for long."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import NoReturn

GRACE_SECONDS = 4.0


class Terminated(SystemExit):
    """By SIGTERM, as against a call of `sys.exit` in the user's code."""


class StopRequest:
    """Until `deferring` is set, and at a second signal, a signal stops the job at once."""

    def __init__(self) -> None:
        self.deferring = False
        self.signal: int | None = None
        self._deadline: threading.Timer | None = None

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        numbers = [signal.SIGINT, signal.SIGTERM] if threading.current_thread() is threading.main_thread() else []
        previous = {number: signal.signal(number, self._receive) for number in numbers}
        try:
            yield
        finally:
            self.lift_deadline()
            for number, handler in previous.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def _receive(self, number: int, _frame: object) -> None:
        repeated = self.signal is not None
        self.signal = number
        if repeated or not self.deferring:
            self.stop()
        if hasattr(signal, "pthread_kill"):  # Windows lacks it, and waits for a second signal
            self._deadline = threading.Timer(GRACE_SECONDS, signal.pthread_kill, [threading.get_ident(), number])
            self._deadline.daemon = True
            self._deadline.start()

    def lift_deadline(self) -> None:
        if self._deadline:
            self._deadline.cancel()

    def stop(self) -> NoReturn:
        self.lift_deadline()
        raise Terminated(128 + signal.SIGTERM) if self.signal == signal.SIGTERM else KeyboardInterrupt
