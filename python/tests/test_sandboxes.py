import asyncio
import errno
import random

import anyio
import holdfast
import pytest
from rig import SMALL, cli, eventually, vms


@pytest.fixture(scope="module")
def box(client):
    with client.sandbox("busybox", env={"BASE": "base"}, **SMALL) as box:
        yield box


def is_running(box, marker):
    return marker in box.exec(["ps"]).stdout


def test_a_command_takes_a_user_a_folder_variables_and_input(box):
    done = box.exec(
        'echo "$(whoami) $PWD $BASE $MORE $(cat)"; printf "\\377" >&2; exit 3',
        user="app",
        workdir="/etc",
        env={"MORE": "a 'b' $c"},
        stdin="é",
    )
    assert (done.exit_code, done.stdout) == (3, "app /etc base a 'b' $c é\n")
    assert (done.stderr, done.stderr_bytes) == ("\ufffd", b"\xff")
    with pytest.raises(holdfast.CommandError, match="exited with 3"):
        done.check()
    assert box.exec("echo $(whoami) $N", user=500, env={"N": 1}).stdout == "app 1\n"
    assert box.exec(["echo", "$BASE;", "--json"]).check().stdout == "$BASE; --json\n"


def test_every_ending_is_an_answer(box):
    late = box.exec("echo begun; sleep 3600", timeout=2)
    assert (late.exit_code, late.timed_out, late.stdout) == (124, True, "begun\n")
    assert not box.exec("exit 124").timed_out
    assert box.exec("kill -TERM $$").exit_code == 143
    assert [box.exec([it]).exit_code for it in ("/etc/passwd", "nope")] == [126, 127]
    assert "no such command" in box.exec(["nope"]).not_runnable


def test_more_than_a_window_goes_both_ways_at_once(box):
    data = random.Random(1).randbytes(3 << 20)
    assert box.exec(["cat"], stdin=data).stdout_bytes == data
    assert box.exec(["true"], stdin=data).exit_code == 0


def test_output_over_the_limit_is_cut_and_flagged(box, monkeypatch):
    monkeypatch.setattr("holdfast._sandbox.MAX_OUTPUT_BYTES", 5)
    done = box.exec("echo 0123456789; exit 7")
    assert (done.stdout, done.truncated, done.exit_code) == ("01234", True, 7)


def test_a_stream_shows_output_early_and_leaving_it_kills_the_command(box):
    pieces = box.stream(
        "printf 'a\\303'; until [ -e /go ]; do sleep 0.1; done; printf '\\251'; sleep 3601"
    )
    assert next(pieces) == holdfast.Output("stdout", b"a\xc3", "a")
    box.write("/go", "")
    assert next(pieces).text == "é"
    eventually(lambda: is_running(box, "sleep 3601"))
    pieces.close()
    eventually(lambda: not is_running(box, "sleep 3601"))
    with pytest.raises(holdfast.CommandError) as failure:
        list(box.stream("exit 9"))
    assert failure.value.exit.exit_code == 9


def test_files_are_exact_and_fail_as_open_does(box):
    box.write("/new folder/-é", "a\r\nb")
    assert box.read_text("/new folder/-é") == "a\r\nb"
    for fails, kind in [
        (lambda: box.read_bytes("/missing"), FileNotFoundError),
        (lambda: box.read_bytes("/etc"), IsADirectoryError),
        (lambda: box.read_bytes("/etc/passwd/x"), NotADirectoryError),
        (lambda: box.write("/etc/passwd", "", user="app"), PermissionError),
        (lambda: box.read_bytes("/etc/passwd", user="nobody-here"), holdfast.InputError),
        (lambda: box.read_bytes("a\0b"), holdfast.InputError),
        (lambda: box.write("/a", 5), holdfast.InputError),
    ]:
        with pytest.raises(kind):
            fails()
    with pytest.raises(OSError, match="/dev/zero") as failure:
        box.read_bytes("/dev/zero", limit=1000)
    assert failure.value.errno == errno.EFBIG


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        ([], {}, "is empty"),
        (["echo", None], {}, "`command` has a value of type NoneType"),
        (["echo", "x" * (2 << 20)], {}, "at most 1.5 MiB"),
        (["echo", "x" * (5 << 20)], {}, "too long"),
        (["echo", "\ud800"], {}, "surrogates"),
        (["true"], {"cwd": "/"}, "no option `cwd`"),
        (["true"], {"timeout": float("nan")}, "no length of time"),
    ],
    ids=range(7),
)
def test_a_bad_command_is_an_input_error(box, command, options, message):
    with pytest.raises(holdfast.InputError, match=message):
        box.exec(command, **options)


def test_a_fork_is_independent_and_a_command_wakes_a_hibernated_one(client, box):
    box.write("/state", "first")
    [copy] = box.fork()
    with copy:
        copy.write("/state", "second")
        copy.hibernate()
        assert copy.state() == "hibernated"
        assert [it.read_text("/state") for it in (box, copy)] == ["first", "second"]
    copy.destroy()
    with pytest.raises(holdfast.InputError, match="destroyed"):
        copy.exec("true")
    eventually(lambda: [it.id for it in client.sandboxes()] == [box.id])


def test_a_bad_sandbox_names_the_cause(client):
    for template, settings, message in [
        ("busybx", {}, "did you mean"),
        (None, {}, "a template or an `image`"),
        ("busybox", {"memory": "lots"}, "--memory"),
        ("busybox", {"cpus": 64}, "no worker"),
        ("busybox", {"cpu": 1}, "no setting `cpu`"),
        ("busybox", {"env": {"A=B": ""}}, "has a `=`"),
        (None, {"image": "./missing.tar"}, "missing.tar"),
    ]:
        with pytest.raises(holdfast.InputError, match=message):
            client.sandbox(template, **settings)


@pytest.mark.anyio
async def test_async_commands_overlap_and_cancelling_kills_one(client, box):
    async with client.async_sandbox("busybox", **SMALL) as other:
        await other.exec(["mkfifo", "/pipe"])
        heard, _ = await asyncio.gather(other.exec("cat /pipe"), other.exec("echo hello >/pipe"))
        assert heard.stdout == "hello\n"
        with anyio.CancelScope() as scope:
            async for _ in other.stream("echo; sleep 3602"):
                scope.cancel()
        with anyio.fail_after(60):
            while "sleep 3602" in (await other.exec(["ps"])).stdout:
                await anyio.sleep(0.1)
        # The plain one works inside a loop too, as in a notebook.
        assert box.exec("true").exit_code == 0
    eventually(lambda: len(vms()) == 1)


@pytest.mark.anyio
async def test_a_create_that_is_cancelled_or_times_out_leaves_nothing(client, box, caplog):
    creating = asyncio.ensure_future(client.async_sandbox("busybox", cpus=4, name="waits", **SMALL))
    await asyncio.to_thread(eventually, lambda: "the sandbox waits" in caplog.text)
    creating.cancel()
    with pytest.raises(holdfast.TimedOutError, match="withdrawn"):
        await client.async_sandbox("busybox", cpus=4, wait=1, **SMALL)
    await asyncio.to_thread(eventually, lambda: len(cli("sandbox", "list")) == 1)
