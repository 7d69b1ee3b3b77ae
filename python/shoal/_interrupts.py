"""Ctrl-C during training."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Interrupts:
    """The first Ctrl-C makes the run save and stop, and is raised afterwards; a second, at once."""

    def __init__(self) -> None:
        self._is_asked = False

    def is_asked(self) -> bool:
        return self._is_asked

    @contextmanager
    def deferred(self) -> Iterator[None]:
        is_main = threading.current_thread() is threading.main_thread()
        if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return
        signal.signal(signal.SIGINT, self._ask)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            was_asked, self._is_asked = self._is_asked, False
        if was_asked:
            raise KeyboardInterrupt

    def _ask(self, _number: int, _frame: object) -> None:
        if self._is_asked:
            raise KeyboardInterrupt
        self._is_asked = True
