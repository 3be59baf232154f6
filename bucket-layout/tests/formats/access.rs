//! Who may do what, and that the Terraform modules say the same.

use std::collections::BTreeMap;
use std::fs;

use holdfast_bucket_layout::keys::access::Role;
use holdfast_bucket_layout::keys::{self, Key};
use holdfast_bucket_layout::{CellName, LogId};

#[test]
fn the_terraform_modules_grant_what_the_layout_does() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/../terraform/access/grants.json");
    let grants = BTreeMap::from(Role::ALL.map(|it| (it, it.grants(&"any-cell".parse().unwrap()))));
    let json = serde_json::to_string_pretty(&grants).unwrap().replace("any-cell", "CELL") + "\n";
    if std::env::var_os("WRITE_GRANTS").is_some() {
        fs::write(file, &json).unwrap();
    }
    assert_eq!(fs::read_to_string(file).unwrap(), json, "run this test with WRITE_GRANTS=1");
}

#[test]
fn each_key_can_be_changed_only_by_the_roles_that_need_to() {
    use Role::{Planner, Submitter, Worker};
    // One name begins with the other.
    let [ours, theirs]: [CellName; 2] = ["ci", "ci2"].map(|it| it.parse().unwrap());
    let (log, worker) = (LogId::from([1; 16]), "a".parse().unwrap());
    let cases: [(Key, &[Role]); 16] = [
        (keys::head(&ours), &[Planner]),
        (keys::capacity(&ours), &[Planner]),
        (keys::request(&ours, [1; 16].into()), &[Planner, Submitter]),
        (keys::name_claim(&ours, &worker), &[Planner, Worker]),
        (keys::status(&ours, log), &[Planner, Worker]),
        (keys::segment(&ours, log, 0), &[Planner, Worker]),
        (keys::template(&"python".parse().unwrap()), &[Submitter]),
        (keys::config::head(&"routing".parse().unwrap()), &[Submitter]),
        (keys::services::directory(&ours), &[Planner, Submitter]),
        (keys::services::roster(&ours), &[Planner]),
        (keys::services::output(&ours, [1; 16].into(), &worker), &[Planner, Worker]),
        (keys::tenants(), &[]),
        (keys::reports::retention(), &[]),
        (keys::head(&theirs), &[]),
        (keys::status(&theirs, log), &[]),
        (keys::segment(&theirs, log, 0), &[]),
    ];
    for (key, expected) in cases {
        let may_change = |role: &Role| {
            let grants = role.grants(&ours);
            grants.write.cover(&key) || grants.delete.cover(&key)
        };
        assert_eq!(Vec::from_iter(Role::ALL.into_iter().filter(may_change)), expected, "{key}");
    }
}
