"""One call in a sandbox, over as many WebSockets as that takes. openapi.yaml has the frames.

The guest keeps output until it is acknowledged, and all the input is here. So after a restart of
the worker, or a move, each end goes on from what the other has.
"""

import asyncio
import functools
import json
import random
import secrets
import ssl
import time
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any, Literal, TypeAlias

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidHandshake, InvalidStatus

from ._errors import BadCall, Error, InputError, UnavailableError
from ._handle import Door, Handle
from ._process import Line
from ._threads import in_thread

Stream: TypeAlias = Literal["stdout", "stderr"]

STREAMS: tuple[Stream, Stream] = ("stdout", "stderr")

# The API's limits.
CHUNK_BYTES = 32 << 10
WINDOW_BYTES = 512 << 10
MAX_FRAME_BYTES = 4 << 20
SILENCE_SECONDS = 60

# For so long the guest keeps a call that has no connection.
LINGER_SECONDS = 300

# A new call tries a worker that cannot be reached for so long: enough for a restart of its daemon.
UNREACHABLE_SECONDS = 15

LONGEST_PAUSE_SECONDS = 1.0

# The event loop keeps no task alive by itself.
_farewells: set[asyncio.Task[None]] = set()


class Refusal(Exception):
    def __init__(self, why: str, message: str) -> None:
        super().__init__(message)
        self.why = why

    def as_error(self, name: str) -> Error:
        text = f"sandbox {name}: {self}"
        match self.why:
            case "bad_request" | "too_large":
                return BadCall(text)
            case "ended":
                return InputError(text)
            case "hibernated":
                return UnavailableError(f"{text}\nhelp: let commands end before it hibernates")
        return UnavailableError(f"{text}\nhelp: see `holdfast sandbox show`, and its worker's log")


class Channel:
    def __init__(self, handle: Handle, operation: str, call: Line, stdin: bytes) -> None:
        self._handle, self._operation, self._stdin = handle, operation, stdin
        self._number = secrets.randbits(53)
        # None once the guest has it, and so must not start it again.
        self._call: Line | None = {key: value for key, value in call.items() if value is not None}
        self._took = 0
        self._received = dict.fromkeys(STREAMS, 0)

    async def pieces(self) -> AsyncGenerator[tuple[Stream, bytes] | Line, None]:
        """The output, and last the API's `Exit`. Closing this early kills the command."""
        try:
            while True:
                socket, sent = await self._dial()
                try:
                    async for piece in self._talk(socket, sent):
                        yield piece
                    break
                except ConnectionClosed:
                    await asyncio.sleep(LONGEST_PAUSE_SECONDS / 20)
                finally:
                    await hang_up(socket)
        except Refusal as refusal:
            raise refusal.as_error(self._handle.name) from None

    async def _talk(
        self, socket: ClientConnection, sent: int
    ) -> AsyncGenerator[tuple[Stream, bytes] | Line, None]:
        has_ended_input, unacknowledged = False, 0
        while True:
            # What has arrived before a connection broke is still read.
            with suppress(ConnectionClosed):
                while sent < (end := min(len(self._stdin), self._took + WINDOW_BYTES)):
                    chunk = self._stdin[sent : min(end, sent + CHUNK_BYTES)]
                    await socket.send(chunk)
                    sent += len(chunk)
                if sent == len(self._stdin) and not has_ended_input:
                    has_ended_input = True
                    await socket.send('{"end_input": {}}')
                if unacknowledged >= WINDOW_BYTES // 4:
                    unacknowledged = 0
                    await socket.send(json.dumps({"received": self._received}))
            frame = await socket.recv()
            if isinstance(frame, bytes):
                stream, data = STREAMS[frame[0] - 1], frame[1:]
                self._received[stream] += len(data)
                unacknowledged += len(data)
                yield stream, data
            elif "exit" in (news := news_in(frame)):
                yield news["exit"]
                return
            else:
                self._took = max(self._took, min(sent, news.get("took", 0)))

    async def _dial(self) -> tuple[ClientConnection, int]:
        """Also returns how much input the guest has. A new call wakes the sandbox."""
        handle, is_new = self._handle, self._call is not None
        began, has_new_token = time.monotonic(), False
        while True:
            try:
                return await self._open()
            except Refusal as refusal:
                waited = time.monotonic() - began
                is_brief = is_new and refusal.why == "unreachable"
                if refusal.why == "unauthorized" and not has_new_token:
                    has_new_token = bool(await in_thread(handle.renew_token))
                    continue
                if refusal.why not in ("not_here", "waiting", "unreachable"):
                    raise
                if waited > (UNREACHABLE_SECONDS if is_brief else LINGER_SECONDS):
                    raise
            await asyncio.sleep(min(LONGEST_PAUSE_SECONDS, waited / 4) * random.uniform(0.5, 1))
            if is_new:
                await in_thread(handle.wake)
                continue
            # With the bucket away, the worker that had it is the only hope.
            with suppress(UnavailableError):
                state = await in_thread(handle.state)
                if state == "lost":
                    raise Refusal(state, "it was lost during the call")

    async def _open(self) -> tuple[ClientConnection, int]:
        handle, opening = self._handle, self._opening()
        if (door := handle.door) is None:
            raise Refusal("not_here", "no worker has it")
        token = handle.fresh_token() or await in_thread(handle.renew_token)
        try:
            socket = await connect(
                f"ws{door.url.removeprefix('http')}/v1/sandboxes/{handle.id}/channels/{self._operation}",
                additional_headers={"Authorization": f"Bearer {token}"},
                ssl=trust_in(door),
                proxy=None,
                compression=None,
                ping_timeout=SILENCE_SECONDS,
                # The window bounds it. With a full queue, pings would go unanswered.
                max_queue=None,
            )
        except InvalidStatus as error:
            raise refusal_in(error) from None
        except (OSError, EOFError, InvalidHandshake) as error:
            raise Refusal(
                "unreachable", f"cannot reach its worker at {door.url}: {error}"
            ) from None
        try:
            await socket.send(opening)
            received = int(news_in(await socket.recv())["opened"]["received"])
        except BaseException as error:
            await hang_up(socket)
            if isinstance(error, ConnectionClosed):
                raise Refusal("unreachable", f"its worker at {door.url} hung up") from None
            raise
        self._call = None
        return socket, received

    def _opening(self) -> str:
        order = {"channel": self._number, "call": self._call, "received": self._received}
        try:
            text = json.dumps({"open": order}, ensure_ascii=False)
            size = len(text.encode())
        except (TypeError, ValueError) as error:
            raise Refusal("bad_request", f"a command, a path or a variable: {error}") from None
        if size > MAX_FRAME_BYTES:
            raise Refusal("too_large", "the command is too long\nhelp: pass the data as `stdin`")
        return text


def news_in(frame: str | bytes) -> Line:
    news: Line = json.loads(frame)
    if "refused" in news:
        raise Refusal(news["refused"]["error"], news["refused"]["message"])
    return news


def refusal_in(error: InvalidStatus) -> Refusal:
    try:
        body: Any = json.loads(error.response.body)
        return Refusal(body["error"], body["message"])
    except (ValueError, TypeError, KeyError):
        return Refusal("unreachable", f"something else answers for its worker: {error}")


@functools.lru_cache
def trust_in(door: Door) -> ssl.SSLContext | None:
    if door.certificate is None:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=door.certificate)
    return context


async def hang_up(socket: ClientConnection) -> None:
    """In a task of its own, since one that anyio has cancelled can await nothing more."""

    async def farewell() -> None:
        with suppress(ConnectionClosed):
            await socket.send('{"close": {}}')
        await socket.close()

    task = asyncio.create_task(farewell())
    _farewells.add(task)
    task.add_done_callback(_farewells.discard)
    await asyncio.shield(task)
