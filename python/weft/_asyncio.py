"""Awaiting an Op. Workers wake an event loop through a descriptor, and never take the GIL for it."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Generator
from typing import TYPE_CHECKING, Any, TypeVar

import weft

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")


class _Waker:
    """The futures of one event loop, which keeps this alive as a reader."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._mailbox = weft._core.Mailbox()
        self._futures: dict[int, asyncio.Future[None]] = {}
        self._tokens = itertools.count()
        loop.add_reader(self._mailbox.fileno(), self._wake)

    def watch(self, op: weft.Op[Any], future: asyncio.Future[None]) -> None:
        token = next(self._tokens)
        op._notify(self._mailbox, token)
        self._futures[token] = future

    def _wake(self) -> None:
        for token in self._mailbox.take():
            future = self._futures.pop(token)
            if not future.done():
                future.set_result(None)


_wakers: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, weakref.ref[_Waker]] = weakref.WeakKeyDictionary()


def _when_done(op: weft.Op[Any]) -> asyncio.Future[None]:
    import asyncio  # It takes longer to import than all of Weft.

    loop = asyncio.get_running_loop()
    waker = _wakers[loop]() if loop in _wakers else None
    if waker is None:
        waker = _Waker(loop)
        _wakers[loop] = weakref.ref(waker)
    future = loop.create_future()
    waker.watch(op, future)
    return future


def _give_up(op: weft.Op[Any], error: BaseException) -> None:
    """Cancel the operation and raise `error`, unless that would lose what it has received.

    A receive can end between the cancelling of its task and that task's next step.
    It then gives its result, and the cancel comes at the task's next await instead.
    """
    import asyncio

    if isinstance(error, GeneratorExit):
        raise error  # Only the coroutine is dropped, so the operation goes on.
    op.cancel()
    if not isinstance(error, asyncio.CancelledError) or not op._consumed():
        raise error
    task: Any = asyncio.current_task()
    requests = task.cancelling()

    def cancel_again() -> None:
        # A timeout whose block has ended has withdrawn its request.
        if task.cancelling() >= requests and task.cancel(*error.args[:1]):
            task.uncancel()

    if requests > 0:
        task.get_loop().call_soon(cancel_again)


def iterate(op: weft.Op[T]) -> Generator[Any, None, T]:
    """Op.__await__."""
    if not op.done():
        try:
            yield from _when_done(op)
        except BaseException as error:
            _give_up(op, error)
    return op.wait()


def step(op: weft.Op[Any]) -> object:
    """Op.send."""
    if op.done():
        raise StopIteration(op.wait())
    return next(iter(_when_done(op)))


def interrupt(op: weft.Op[Any], error: BaseException | type[BaseException]) -> object:
    """Op.throw."""
    _give_up(op, error() if isinstance(error, type) else error)
    raise StopIteration(op.wait())


async def after(op: weft.Op[Any] | None, value: T) -> T:
    if op is not None:
        await op
    return value
