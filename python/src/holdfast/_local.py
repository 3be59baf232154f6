"""The cell that starts and stops with a script. `holdfast local` decides whether one is needed."""

import socket
import threading
from collections.abc import Sequence

from ._binary import Binary
from ._errors import Error, UnavailableError
from ._process import Process, log


class LocalCell:
    def __init__(self, binary: Binary, flags: Sequence[str] | None) -> None:
        """With no `flags`, not even empty ones, it never starts."""
        self._binary, self._flags = binary, flags
        self._lock = threading.Lock()
        self._running: tuple[socket.socket, threading.Thread] | None = None
        # Whether the work goes to one, in this script or in another.
        self.is_in_use = False

    def ensure(self) -> None:
        """Returns once there is a cell. One that has died starts again."""
        with self._lock:
            if self._running and self.is_in_use and not self._running[1].is_alive():
                self._stop()
            if self._running is None and self._flags is not None:
                self._start(self._flags)

    def stop(self) -> None:
        """Returns once its VMs have gone, unless another script still uses it."""
        with self._lock:
            self._stop()

    def _start(self, flags: Sequence[str]) -> None:
        # Unlike a pipe, a socket can be ended while a forked child has a copy of it.
        ours, theirs = socket.socketpair()
        with theirs:
            process = Process(self._binary, ["local", *flags], theirs.fileno())
        try:
            if (line := process.next_line()) is None:
                process.check()
                raise UnavailableError("the local cell was stopped while it started")
        except BaseException:
            ours.close()
            process.stop()
            raise
        self.is_in_use = line["state"] == "local"
        listener = threading.Thread(target=listen, args=[process], daemon=True)
        listener.start()
        self._running = ours, listener

    def _stop(self) -> None:
        if self._running is not None:
            (ours, listener), self._running = self._running, None
            with ours:
                ours.shutdown(socket.SHUT_WR)
            listener.join()


def listen(process: Process) -> None:
    """Logs what it says, until it has ended or runs on for others."""
    while (line := process.next_line(is_firm=True)) is not None:
        if line["state"] == "shared":
            return process.let_go()
    try:
        process.check()
    except Error as error:
        log.warning("the local cell has stopped: %s", error)
