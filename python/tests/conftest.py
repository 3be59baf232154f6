"""One folder bucket for the whole run, so that its snapshots are taken once."""

import os
import shutil
import subprocess
import sys

import holdfast
import pytest
from rig import vms


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("HOLDFAST_", "AWS_")) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        for name, value in {
            "HOLDFAST_BUCKET": folder / "bucket",
            "HOLDFAST_ACCEL": "tcg",
            "HOLDFAST_CPUS": 4,
            "HOLDFAST_MEMORY": "8GiB",
            "XDG_STATE_HOME": folder / "state",
            "XDG_DATA_HOME": folder / "data",
            "AWS_EC2_METADATA_DISABLED": "true",
        }.items():
            patch.setenv(name, str(value))
        yield folder
        assert not vms()


@pytest.fixture(scope="session")
def busybox_root(home):
    root, busybox = home / "root", shutil.which("busybox")
    for folder in "bin", "etc", "home", "usr":
        (root / folder).mkdir(parents=True)
    shutil.copy(busybox, root / "bin")
    for applet in set(subprocess.check_output([busybox, "--list"], text=True).split()) - {
        "busybox"
    }:
        (root / "bin" / applet).symlink_to("busybox")
    (root / "usr/bin").symlink_to("../bin")
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\napp:x:500:500::/tmp:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\napp:x:500:\n")
    # Debian's busybox has none. The user's name comes last.
    (root / "bin/adduser").write_text(
        '#!/bin/sh\nfor name; do :; done\n[ "$name" = --help ] || echo "$name:x:$$:$$::/:" >>/etc/passwd\n'
    )
    (root / "bin/adduser").chmod(0o755)
    return root


@pytest.fixture(scope="session")
def busybox(busybox_root):
    holdfast.Client().build_template("busybox", busybox_root)
    return "busybox"


@pytest.fixture(scope="module")
def client(busybox):
    with holdfast.Client() as client:
        yield client


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture
def start(tmp_path):
    """Starts a program in a session of its own, as a terminal would."""
    started = []

    def start(*words, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        started.append(
            subprocess.Popen(words, cwd=tmp_path, start_new_session=True, **pipes | options)
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def script(start, busybox):
    """Starts Python on some lines, in which `hf` is a client."""

    def script(lines, **options):
        source = f"import holdfast\nhf = holdfast.Client()\n{lines}"
        return start(sys.executable, "-uc", source, **options)

    return script
