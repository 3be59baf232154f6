import holdfast
import pytest
from rig import commands


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (None, "cannot find"),
        ("echo holdfast 99.0.0", f"is holdfast 99.0.0, and this package is {holdfast.__version__}"),
        ("echo no such library >&2; exit 127", "no such library"),
        ("echo hello", "another program"),
    ],
)
def test_a_missing_or_mismatched_binary_says_what_to_install(
    tmp_path, monkeypatch, script, message
):
    monkeypatch.setenv("PATH", str(tmp_path))
    if script:
        (tmp_path / "holdfast").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "holdfast").chmod(0o755)
    with pytest.raises(holdfast.BinaryError, match=f"{message}.*\nhelp: install Holdfast"):
        holdfast.Client()


def test_a_machine_without_qemu_gives_the_binary_s_own_advice(busybox, monkeypatch):
    binary = holdfast.Client()._binary.path
    monkeypatch.setenv("PATH", "/nowhere")
    with pytest.raises(holdfast.UnavailableError, match=r"(?s)qemu-system.*help: "):
        holdfast.Client(binary=binary).sandbox(busybox)
    assert commands() == []


def test_a_bad_flag_of_the_local_cell_is_an_input_error(busybox):
    with pytest.raises(holdfast.InputError, match=r"(?s)--cpu'.*--cpus"):
        holdfast.Client(local={"cpu": 2}).sandbox(busybox)


def test_a_relative_bucket_stays_where_it_was(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    app = holdfast.Client("bucket").config("app")
    app.set("a", 1)
    monkeypatch.chdir("bucket")
    assert app.get("a") == 1
