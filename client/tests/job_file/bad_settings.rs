//! A job file that is wrong is refused, with its line and the cause.

use crate::{JOB, assert_refused, job};

#[test]
fn a_bad_job_file_is_refused_at_its_line() {
    for (lines, line, words) in [
        ("name = 'my job'", 1, "not a valid job name"),
        ("name = “eval”", 1, "curly quotes"),
        ("name =\u{a0}'eval'", 1, "no-break spaces"),
        ("template = ['a']", 2, "takes text"),
        ("tasks = 'C:'\ncount = 1", 3, "both `tasks` and `count`"),
        ("tasks = \"C:\\data\"", 3, "backslash"),
        ("count = 0", 3, "from 1 to 10000000"),
        ("count = 10000001", 3, "from 1 to 10000000"),
        ("count = 2\nid = 'same'", 4, "tasks 0 and 1 both get the id `same`"),
        ("count = 2\nstdin = '{{v}}'", 4, "has only `{{index}}`"),
        ("command = 'ls -l'", 4, "takes a list"),
        ("command = ['']", 4, "program's name is empty"),
        ("command = [\n'a',\n\"\\u0000\"]", 6, "NUL"),
        ("timout = '1s'", 5, "unknown key `timout`\nhelp: did you mean `timeout`?"),
        ("[job]", 5, "unknown key `job`"),
        ("cpus = 1\ncpus = 2", 6, "duplicate key"),
        ("cpus = 0.5", 5, "not a number of CPUs"),
        ("cpus = 256", 5, "at most 255"),
        ("memory = 512", 5, "with a unit"),
        ("memory = 512MiB", 5, "in quotes"),
        ("memory = '127MiB'", 5, "at least 128 MiB"),
        ("memory = '1,024MiB'", 5, "no comma"),
        ("disk = '-1G'", 5, "not a size"),
        ("timeout = '1,000s'", 5, "no comma"),
        ("timeout = '01:30'", 5, "hours, minutes and seconds"),
        ("timeout = '-1h'", 5, "not a duration"),
        ("timeout = 60", 5, "with a unit"),
        ("timeout = '0s'", 5, "no time"),
        ("timeout = '366d'", 5, "365 days"),
        ("arch = 'riscv64'", 5, "write amd64 or arm64"),
        ("image = 'python'", 5, "both `template` and `image`"),
        ("entrypoint = 'sh -c'", 5, "takes a list"),
        ("workdir = 'work'", 5, "not absolute"),
        ("user = 'app:'", 5, "not a user"),
        ("user = 'a:b:c'", 5, "not a user"),
        ("user = -1", 5, "not a user"),
        ("user = 4294967295", 5, "not a user"),
        ("outputs = ['a**']", 5, "not a glob"),
        (&format!("outputs = [{}]", "'a',".repeat(257)), 5, "the limit is 256"),
        ("disk = '63MiB'", 5, "64 MiB to 1024 GiB"),
        ("disk = '1025GiB'", 5, "64 MiB to 1024 GiB"),
        ("tenant = 'a b'", 5, "not a valid tenant name"),
        ("region = []", 5, "is empty"),
        ("region = 'eu/a'", 5, "not a valid region name"),
        ("cell = ['a', 'eu/a/b']", 5, "not a valid cell name"),
        ("tier = 'gold'", 5, "not a tier"),
        ("requires = { gpu = 'a 100' }", 5, "no worker can have the label"),
        ("requires = { 'a=b' = 'c' }", 5, "no worker can have the label"),
        ("priority = 1001", 5, "from -1000 to 1000"),
        ("max_parallel = 0", 5, "from 1 to"),
        ("retries = -1", 5, "from 0 to 100"),
        ("secrets = ['KEY=hunter2']", 5, "without their values"),
        ("secrets = ['{{v}}']", 5, "no placeholders"),
        ("env = { KEY = '1' }\nsecrets = ['KEY']", 6, "both `secrets` and `env`"),
        ("network = true", 5, "takes a word or a table"),
        ("network = 'host'", 5, "cannot be `host`"),
        ("network = { deny = [] }", 5, "unknown key `deny`"),
        ("[network]\nallow = ['https://example.org']", 6, "not a network rule: it is a URL"),
        ("[network]\nallow = []\nretries = 1", 7, "comes after `[network]`"),
        ("inputs = [\n'tasks',\n'gone']", 7, "`gone` does not exist"),
        ("inputs = ['tasks', './tasks']", 5, "both be `tasks`"),
        ("inputs = { '/a' = '.', '/a/' = '.' }", 5, "both be `/a`"),
        ("inputs = { '../a' = '.' }", 5, "has a `..`"),
        ("inputs = { '/.' = '.' }", 5, "cannot go to"),
        ("inputs = { '.' = 'tasks' }", 5, "cannot become `.`"),
        ("id = ''", 5, "is empty"),
        ("stdin = 'a {{v'", 5, "write `{{{{`"),
        ("stdin = '{{}}'", 5, "whole placeholder"),
        ("stdin = '${{ github.sha }}'", 5, "write `{{{{`"),
        ("env = ['A=1']", 5, "takes a table"),
        ("env = { 'A=B' = '1' }", 5, "not a variable's name"),
        ("env = { '' = '1' }", 5, "not a variable's name"),
        ("[env]\nA = '1'\ntimeout = '1s'", 7, "comes after `[env]`"),
        ("files = { 'a.txt' = '' }", 5, "not absolute"),
        ("files = { '/task/' = '' }", 5, "does not plainly name a file"),
    ] {
        assert_refused(job(lines), "{}", &format!("eval.toml, line {line}"), words);
    }
    for line in JOB.lines().take(3) {
        let key = format!("`{}`", line.split(' ').next().unwrap());
        assert_refused(JOB.replace(line, ""), "{}", "eval.toml", &key);
    }
    assert_refused([JOB.as_bytes(), b"# caf\xe9"].concat(), "{}", "eval.toml, line 5", "UTF-8");
    assert_refused("{\"v\": 1}\n", "{}", "eval.toml, line 1", "looks like JSON");
    assert_refused(
        job("tasks = 'gone'"),
        "",
        "gone",
        "no such file\nhelp: correct eval.toml, line 3",
    );
}
