"""A cell that others run, whose workers speak TLS."""

import os
import signal
import socket
from pathlib import Path

import holdfast
import pytest
from rig import DEADLINE, SMALL, cli, commands, eventually, vms

TICKS = "i=0; while [ ! -e /stop ]; do echo $i; i=$((i + 1)); sleep 0.05; done; cat"


def test_a_command_loses_no_byte_to_a_restart_or_a_move(start, busybox_root, tmp_path, monkeypatch):
    monkeypatch.setenv("HOLDFAST_BUCKET", str(tmp_path / "bucket"))

    def worker(name):
        # The IPv6 spelling of 127.0.0.1 does not count as loopback, and so gets TLS.
        where = [
            "--listen",
            f"127.0.0.1:{ports[name]}",
            "--advertise",
            f"[::ffff:127.0.0.1]:{ports[name]}",
        ]
        state = Path(os.environ["XDG_STATE_HOME"], name)
        return start("holdfast", "worker", "--name", name, "--state-dir", state, *where)

    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        ports = {"a": a.getsockname()[1], "b": b.getsockname()[1]}
    with holdfast.Client(local=False) as lonely:
        lonely.build_template("busybox", busybox_root)
        with pytest.raises(holdfast.UnavailableError, match="no live planner"):
            lonely.sandbox("busybox")
    start("holdfast", "planner")
    first = worker("a")
    eventually(lambda: cli("workers"))

    with holdfast.Client() as client:
        box = client.sandbox("busybox", **SMALL)
        assert cli("sandbox", "show", box.id)[0]["url"].startswith("https://")
        stdin = "x" * (1 << 20)
        pieces = box.stream(TICKS, stdin=stdin)
        heard = next(pieces).text

        first.send_signal(signal.SIGKILL)
        first.wait(DEADLINE)
        worker("a")
        box.exec("true").check()
        worker("b")
        eventually(lambda: len(cli("workers")) == 2)
        heard += "".join(next(pieces).text for _ in range(3))
        assert cli("sandbox", "migrate", box.id, "--to", "b")[0]["worker"] == "b"
        box.write("/stop", "")
        *ticks, rest = (heard + "".join(it.text for it in pieces)).split("\n")
        assert (ticks, rest) == ([str(n) for n in range(len(ticks))], stdin)

        cli("key", "rotate")
        box._handle._token = "expired"
        assert box.exec("true").exit_code == 0
    eventually(lambda: not vms())
    assert len(commands()) == 3
