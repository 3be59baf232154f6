import datetime
import decimal

import holdfast
import numpy
import pandas
import polars
import pyarrow
import pytest
from rig import SMALL, cli

ECHO = {"template": "busybox", "command": ["cat"], **SMALL}
GATED = {"template": "busybox", "command": ["sleep", "{{seconds}}"], **SMALL}


def test_a_job_gives_its_results_as_objects_a_table_and_files(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "given.txt").write_text("given")
    job = client.submit(
        template="busybox",
        tasks=({"n": n} for n in range(3)),
        id="task/{{n}}",
        command=["sh", "-c", 'cp given.txt out.txt; printf "$name\\377"; exit {{n}}'],
        env={"name": "n={{n}}"},
        inputs=["given.txt"],
        outputs="out.txt",
        timeout=60,
        **SMALL,
    )
    status = job.wait()
    assert (status.is_over, status.succeeded, status.outcomes["failed"]) == (True, 1, 2)

    results = list(job.results())
    assert [(it.task, it.exit_code, it.stdout) for it in results] == [
        (f"task/{n}", n, f"n={n}\ufffd") for n in range(3)
    ]
    assert results[0].started_at < results[0].finished_at
    assert job.logs("task/2") == (b"n=2\xff", b"")

    table = client.job(job.name).table()
    assert table["outcome"].to_pylist() == ["succeeded", "failed", "failed"]
    assert table.schema.field("finished_at").type == pyarrow.timestamp("us", "UTC")
    assert set(table.column_names) == {*cli("results", job.name)[0], "region"}

    folders = job.download("out")
    assert {task: (it / "out.txt").read_text() for task, it in folders.items()} == {
        it.task: "given" for it in results
    }
    job.remove()
    with pytest.raises(holdfast.InputError, match="no job"):
        client.job(job.name)


def test_results_arrive_while_others_run_and_a_block_cancels_the_rest(client, capsys):
    with client.submit(tasks=[{"seconds": 0}, {"seconds": 3600}], **GATED) as job:
        assert next(job.results()).task == "0"
        assert (job.status().finished, job.table().num_rows) == (1, 1)
        with pytest.raises(holdfast.TimedOutError, match="1 of 2 tasks"):
            job.wait(0.5, progress=True)
        assert "1/2" in capsys.readouterr().err
    assert job.wait().state == "cancelled"
    assert [it.outcome for it in job.results()] == ["succeeded", "cancelled"]
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("frame", [pandas.DataFrame, polars.DataFrame, pyarrow.table])
def test_a_data_frame_is_a_task_list(client, frame):
    tasks = frame({"word": ["007"], "n": [3], "unused": [None]})
    job = client.submit(tasks=tasks, stdin="{{word}} {{n}}", **ECHO)
    assert [it.stdout for it in job.results()] == ["007 3"]


def test_any_text_and_the_usual_values_arrive_as_they_are(client):
    text = "".join(map(chr, range(1, 256))) + "\r\n'''\"\"\" \u2028 😀 $(id)"
    row = {
        "text": text + "{{index}}",
        "array": numpy.array([1, 2]),
        "number": numpy.float32(0.5),
        "day": datetime.date(2024, 1, 31),
        "price": decimal.Decimal("1.10"),
        "unused": [float("nan"), pandas.NA, pandas.NaT],
    }
    stdin = text + "|{{text}}|{{array}} {{number}} {{day}} {{price}}"
    [result] = client.submit(tasks=[row], stdin=stdin, **ECHO).results()
    assert result.stdout == f"{text}|{row['text']}|[1,2] 0.5 2024-01-31 1.10"


def test_a_name_makes_submitting_idempotent_and_a_job_file_takes_tasks(client, tmp_path):
    file = tmp_path / "job.toml"
    file.write_text(
        "name = 'filed'\ntemplate = 'busybox'\ncommand = ['echo', '{{n}}']\nmemory = '128m'"
    )
    [first] = client.submit(file, tasks=[{"n": 1}]).results()
    assert first.stdout == "1\n"
    assert list(client.submit(file, tasks=[{"n": 1}]).results()) == [first]
    with pytest.raises(holdfast.InputError, match="filed"):
        client.submit(file, tasks=[{"n": 2}])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"stdin": "{{promt}}"},
            "^`stdin`: no column `promt` in `tasks`\nhelp: did you mean `prompt`",
        ),
        ({"memroy": "1GiB"}, "^`memroy`: unknown key.*\nhelp: did you mean `memory`"),
        ({"template": "busybx"}, "^`template`: no template"),
        ({"template": None}, "^the job: neither `template` nor `image`"),
        ({"stdin": b"bytes"}, "^`stdin` cannot hold a value of type bytes"),
        ({"stdin": "\ud800"}, "^`stdin`: .*UTF-8"),
        ({"timeout": -1}, "no length of time"),
        ({"name": "--help"}, "--help"),
        ({"tasks": []}, "^`tasks`: "),
        ({"tasks": {"prompt": "a"}}, "^`tasks` is of type dict"),
        ({"tasks": [{}, "a"]}, "^`tasks`, row 2: it is of type str"),
        ({"tasks": [{"a": object()}]}, "^`tasks`, row 1: in `a`, .*type object"),
        ({"tasks": [{"a": 1}, {"a": None}], "stdin": "{{a}}"}, "`tasks`, row 2.*null"),
        ({"tasks": pandas.DataFrame({"a": [1, "b"]})}, "^`tasks` is no table"),
        ({"cpus": 64}, "64 CPUs(?s:.*)local=…"),
    ],
)
def test_a_bad_job_names_its_argument_and_leaves_nothing(client, settings, message):
    before = [it["job"] for it in cli("jobs")]
    with pytest.raises(holdfast.InputError, match=message):
        client.submit(**{**ECHO, "tasks": [{"prompt": "a"}], **settings})
    assert [it["job"] for it in cli("jobs")] == before


def test_prestart_shares_what_the_command_had_drawn_within_a_job_only(client):
    line = "head -c 8 /dev/urandom | md5sum; cat"
    settings = {**ECHO, "command": ["sh", "-c", line], "stdin": "{{index}}", "prestart": True}
    jobs = [client.submit(count=2, **settings) for _ in range(2)]
    first, second = (sorted(it.stdout.split("\n") for it in job.results()) for job in jobs)
    assert [it[1] for it in first + second] == ["0", "1", "0", "1"]
    assert first[0][0] == first[1][0] != second[0][0]
