"""The thread that runs Python code on the workers' behalf, and the end of the process.

It passes on the log and the records of operations, and lets go of the buffers of
operations that nobody kept.
"""

from __future__ import annotations

import atexit
import logging
import os
import select
import sys
import threading
from collections.abc import Callable

import weft
from weft._errors import Error
from weft._values import OperationRecord

_logger = logging.getLogger("weft")


def log(level: int, text: str) -> None:
    # A program that has not set logging up hears of errors alone.
    if level >= logging.ERROR or _logger.hasHandlers():
        _logger.log(level, "%s", text if text.isprintable() else repr(text)[1:-1])  # A peer's text may be in it.


def report(
    hook: Callable[[OperationRecord], object],
    kind: weft.OperationKind,
    peer: str,
    size: int,
    start: float,
    end: float,
    error: Error | None,
) -> None:
    hook(OperationRecord(kind, peer, size, start, end, error))


class _Courier:
    def __init__(self) -> None:
        self._mailboxes = weft._core.courier_mailboxes()
        # Held while it delivers, so that letters keep their order and none is cut off at exit.
        self._delivering = threading.RLock()
        self._stopped = False
        threading.Thread(target=self._run, name="weft-courier", daemon=True).start()

    def deliver(self, *, last: bool = False) -> None:
        with self._delivering:
            self._stopped |= last
            for mailbox in self._mailboxes:
                for function, *arguments in mailbox.take():
                    try:
                        function(*arguments)
                    except BaseException:
                        _logger.exception("on_operation, or a handler of the log, has raised an exception")

    def _run(self) -> None:
        events = select.poll()
        for mailbox in self._mailboxes:
            events.register(mailbox, select.POLLIN)
        while events.poll():
            with self._delivering:
                if self._stopped:
                    return
                self.deliver()


_courier: _Courier | None = None
_starting = threading.Lock()


def start() -> None:
    """Make sure that this process has its courier."""
    global _courier
    with _starting:
        if _courier is None:
            _courier = _Courier()
            _finish_with_child_process()


def _forget() -> None:
    global _courier, _starting
    _courier, _starting = None, threading.Lock()


def _finish() -> None:
    try:
        weft._core.close_workers_for_good()
    finally:
        if _courier is not None:
            _courier.deliver(last=True)


def _finish_with_child_process() -> None:
    """A child that multiprocessing has forked waits for its threads, but runs no atexit.

    From Python 3.13 it runs only the handlers that it has registered itself, and does that last.
    """
    if "multiprocessing" not in sys.modules:
        return
    import multiprocessing.util

    def finish_last() -> None:
        me = threading.current_thread()
        while others := [one for one in threading.enumerate() if one is not me and not one.daemon and one.is_alive()]:
            others[0].join()
        _finish()

    if multiprocessing.parent_process() is not None:
        atexit.register(_finish)
        last = threading.Thread(target=finish_last, name="weft-exit", daemon=False)
        multiprocessing.util.Finalize(None, last.start, exitpriority=0)


os.register_at_fork(after_in_child=_forget)
atexit.register(_finish)
