//! Files in and out, and output of any length.

use std::path::Path;

use holdfast_end_to_end::{Fleet, GATE, eventually, files_below};

use crate::column;

#[test]
fn inputs_go_in_and_outputs_come_back_however_a_task_ends() {
    let Some(fleet) = Fleet::on_minio() else { return };
    let _daemons = (fleet.start("planner"), fleet.worker("a", 2));
    fleet.write("data/words.txt", "from outside\n");
    fleet.write("tasks.csv", "id,then,limit\nsuite/ok,true,2m\n..,exit 1,2m\nlate,sleep 999,15s\n");
    let line = "mkdir out; echo {{id}} >>data/words.txt; cp data/words.txt out/; \
                ln -s /etc/passwd out/trap; {{then}}";
    let settings = "tasks = 'tasks.csv'\nid = '{{id}}'\ntimeout = '{{limit}}'\nmemory = '128MiB'\n\
                    workdir = '/work'\ninputs = ['data']\noutputs = ['out/*']";
    fleet.job_with("job", line, settings);
    fleet.run("run job.toml").exits(1);
    assert_eq!(column(&fleet.results("job"), "outcome"), ["succeeded", "failed", "timed_out"]);

    fleet.run("download job --to all").exits(0).says("left out 1");
    assert_eq!(files_below(&fleet.path("all")).len(), 3);
    for (folder, id) in [("suite%2Fok", "suite/ok"), ("%2E.", ".."), ("late", "late")] {
        assert_eq!(
            fleet.read(&format!("all/{folder}/out/words.txt")),
            format!("from outside\n{id}\n")
        );
    }
    fleet.write("all/late/out/words.txt", "edited");
    fleet.run("download job late --to all").exits(0).says("there already");
    assert_eq!(fleet.read("all/late/out/words.txt"), "edited");

    fleet.write("other/late/mine", "kept");
    fleet.run("download job --to other").exits(1).says("--overwrite");
    assert_eq!(files_below(&fleet.path("other/late")), [Path::new("mine")]);
    fleet.run("download job late --to other --overwrite").exits(0);
    assert_eq!(files_below(&fleet.path("other/late")), [Path::new("out/words.txt")]);

    fleet.write("data/words.txt", "changed");
    fleet.run("submit job.toml").exits(2).says("with other inputs");
}

#[test]
fn a_running_task_can_be_followed_to_its_end() {
    let fleet = Fleet::on_folder();
    let _daemons = (fleet.start("planner"), fleet.worker("a", 1));
    fleet.job("job", 1, &format!("echo first; {GATE}; echo last"));
    fleet.run("submit job.toml").exits(0);
    let logs = fleet.start("logs job 0 --follow");
    eventually("the first line", || logs.printed() == "first\n");
    fleet.run("logs job 0").exits(1).says("--follow");

    fleet.finish("job").exits(0);
    assert_eq!(logs.finish().exits(0).stdout, b"first\nlast\n");
}
