"""What the binary does for one sandbox: its life, and the way to its worker."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from ._binary import Binary, flags
from ._errors import InputError
from ._process import Line, call

# A token is replaced at half its life, which leaves the rest for clocks that disagree.
TOKEN_SECONDS = 3600


@dataclass(frozen=True)
class Door:
    """Where a worker listens, and under TLS the one certificate to trust there."""

    url: str
    certificate: str | None


class Handle:
    """`owned` has the handles that their client destroys when it closes."""

    def __init__(
        self, binary: Binary, line: Line, owned: set["Handle"], ensure_cell: Callable[[], None]
    ) -> None:
        self._binary, self._owned, self._ensure_cell = binary, owned, ensure_cell
        self.id: str = line["id"]
        self.name: str = line["name"]
        self.is_new: bool = line.get("new", False)
        self.door = door_in(line)
        self._token, self._token_due = "", 0.0
        self._is_destroyed = False

    def fresh_token(self) -> str | None:
        given = self._binary.env.get("HOLDFAST_TOKEN", "").strip()
        return given or (self._token if time.time() < self._token_due else None)

    def renew_token(self) -> str:
        how = flags(sandbox=self.id, allow="exec,files", ttl=f"{TOKEN_SECONDS}s")
        [line] = call(self._binary, ["token", *how])
        self._token, self._token_due = str(line["token"]), time.time() + TOKEN_SECONDS / 2
        return self._token

    def state(self) -> str:
        """Also finds out which worker has it now."""
        return str(self._ask("show")["state"])

    def wake(self) -> None:
        self._ensure_cell()
        self._ask("wake")

    def hibernate(self) -> None:
        self._ask("hibernate")

    def fork(self, count: int) -> list["Handle"]:
        words = ["sandbox", "fork", *flags(count=count), self.id]
        lines = call(self._binary, words, is_firm=True, undo=lambda it: self._like(it).destroy())
        copies = [self._like(line) for line in lines]
        self._owned.update(copies)
        return copies

    def destroy(self) -> None:
        if not self._is_destroyed:
            try:
                call(self._binary, ["sandbox", "destroy", self.id], is_firm=True)
            except InputError:
                # It has ended already.
                pass
        self._is_destroyed = True
        self._owned.discard(self)

    def discard(self) -> None:
        """For one that nobody waits for any more. One that was there before stays."""
        if self.is_new:
            self.destroy()

    def _like(self, line: Line) -> "Handle":
        return Handle(self._binary, line, self._owned, self._ensure_cell)

    def _ask(self, verb: str) -> Line:
        [line] = call(self._binary, ["sandbox", verb, self.id])
        self.door = door_in(line)
        return line


def door_in(line: Line) -> Door | None:
    return Door(line["url"], line["certificate"]) if line["url"] else None
