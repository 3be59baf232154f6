"""Bridges between blocking code and asyncio, which carry an interruption across.

The binary is driven by blocking code, and a worker's API by async code. Each is written once.
"""

import asyncio
import functools
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextvars import ContextVar, copy_context
from typing import TypeVar

T = TypeVar("T")

# For a cancelled call to tell its worker so.
FAREWELL_SECONDS = 5

_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)


class Abandoned(BaseException):
    """To a thread whose task is cancelled, what KeyboardInterrupt is to the main one."""


def raise_if_abandoned() -> None:
    if (event := _abandoned.get()) is not None and event.is_set():
        raise Abandoned


async def in_thread(work: Callable[[], T], undo: Callable[[T], object] = lambda _: None) -> T:
    """If the task is cancelled and `work` succeeds all the same, `undo` gets its answer.

    Each call has its own thread: in a pool, creates that wait for room would hold up the destroys
    that make it. Python waits for these threads before it exits.
    """
    answer: Future[T] = Future()
    abandoned = threading.Event()

    def run() -> None:
        _abandoned.set(abandoned)
        try:
            answer.set_result(work())
        except BaseException as error:
            answer.set_exception(error)

    answer.set_running_or_notify_cancel()
    threading.Thread(target=copy_context().run, args=[run], daemon=False).start()
    try:
        return await asyncio.wrap_future(answer)
    except asyncio.CancelledError:
        abandoned.set()
        answer.add_done_callback(lambda done: done.exception() or undo(done.result()))
        raise


def block_on(work: Awaitable[T]) -> T:
    """Also where a loop is running already, as in a notebook. Ctrl-C cancels the work."""
    has_ended = threading.Event()

    async def watched() -> T:
        try:
            return await work
        finally:
            has_ended.set()

    answer = asyncio.run_coroutine_threadsafe(watched(), background_loop())
    try:
        return answer.result()
    finally:
        if answer.cancel():
            has_ended.wait(FAREWELL_SECONDS)


@functools.cache
def background_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="holdfast", daemon=True).start()
    return loop


# No thread survives a fork.
os.register_at_fork(after_in_child=background_loop.cache_clear)
