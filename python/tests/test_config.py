import datetime

import holdfast
import pytest
from rig import eventually


@pytest.fixture
def hf(tmp_path, monkeypatch):
    monkeypatch.setenv("HOLDFAST_BUCKET", str(tmp_path / "bucket"))
    return holdfast.Client(cell="edge")


def test_values_keep_their_types_and_a_stale_edit_is_refused(hf):
    app = hf.config("app")
    values = {
        "-port": 8080,
        "text": "8080",
        "list": [None, {"é": "a: b\n"}],
        "none": None,
        "big": 10**30,
    }
    for key, value in values.items():
        revision = app.set(key, value)
    assert app.read() == holdfast.Revision(revision, values)
    assert (app.get("none", 1), app.get("missing", 1)) == (None, 1)
    with pytest.raises(KeyError):
        app.get("missing")

    assert app.set("-port", 1, if_revision=revision) == revision + 1
    with pytest.raises(holdfast.RefusedError, match="revision"):
        app.set("-port", 2, if_revision=revision)
    with pytest.raises(holdfast.InputError, match="JSON"):
        app.set("-port", float("nan"))
    new = hf.config("new")
    assert (new.get("a", 1), new.set("a", 2, if_revision=new.read().number)) == (1, 1)
    app.unset("text")
    assert (app.get("-port"), app.get("text", None)) == (1, None)


def test_only_a_namespace_that_names_a_place_overrides_and_a_ttl_lapses(hf):
    app, edge = hf.config("app"), hf.config("app", cell="edge")
    app.set("pool", "blue")
    edge.set("pool", "green", ttl=datetime.timedelta(hours=1))
    assert (app.get("pool"), edge.get("pool")) == ("blue", "green")
    edge.set("pool", "red", ttl=1)
    eventually(lambda: edge.get("pool") == "blue")


def test_the_reader_follows_an_agent_and_outlasts_it(hf, start, tmp_path):
    path, app = tmp_path / "app.json", hf.config("app")
    with pytest.raises(holdfast.UnavailableError, match="first revision"):
        holdfast.ConfigFile(path)
    app.set("pool", "blue")
    agent = start(
        "holdfast", "config", "sync", "app", "--out", path, "--name", "n", "--state-dir", "s"
    )
    eventually(path.exists)
    file = holdfast.ConfigFile(path)
    held = file.view()
    app.set("pool", "grey")
    eventually(lambda: file["pool"] == "grey")
    assert (held["pool"], "pool" in file, file.get("other", 1)) == ("blue", True, 1)

    agent.kill()
    agent.wait()
    for damage in b'{"pool": "re', b"[]", b"\xff", b"[" * 100_000:
        path.write_bytes(damage)
        assert file.view() == {"pool": "grey"}
    path.unlink()
    assert file.view() == {"pool": "grey"}
    path.write_text('{"pool": "back"}')
    assert dict(file) == {"pool": "back"}
