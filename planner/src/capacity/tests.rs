use bucket_layout::capacity::{Amount, Capacity};
use bucket_layout::job::{Outcome, Pause};
use bucket_layout::report::Warmth;
use bucket_layout::request::Request;
use bucket_layout::{Digest, Terms};

use crate::decide::tests::cell::{Cell, LOST_AFTER, cpus};

fn snapshot(cell: &mut Cell) -> Capacity {
    cell.settle();
    let inputs = cell.observe();
    super::snapshot(&"default".parse().unwrap(), 1, &cell.plan, &inputs)
}

#[test]
fn it_adds_up_the_workers_that_take_work() {
    let mut cell = Cell::of(&[8, 8, 4, 64]);
    cell.cordons.insert("w3".parse().unwrap());
    let warmth = |tenant: &str| Warmth {
        digest: Digest::of(b"python"),
        template: "python".parse().ok(),
        tenant: tenant.parse().unwrap(),
    };
    cell.workers.iter_mut().for_each(|it| it.status.warm = vec![warmth("a"), warmth("b")]);
    cell.submit_mixed(&[(3, 6)]);
    let it = snapshot(&mut cell);
    assert_eq!((it.workers, it.idle_workers, it.unavailable_workers), (3, 1, 1));
    assert_eq!([it.total, it.used, it.free], [20, 12, 8].map(cpus).map(Amount::from));
    assert_eq!(it.largest_fit, cpus(4).into());
    assert_eq!((it.running_tasks, it.backlog_tasks, it.backlog), (2, 1, cpus(6).into()));
    let offers: Vec<_> =
        it.offers.iter().map(|it| (it.workers, it.each.cpus, it.free.cpus)).collect();
    assert_eq!(offers, [(2, 8, 4), (1, 4, 4)]);
    assert_eq!(it.warm_templates.iter().map(|it| it.workers).collect::<Vec<_>>(), [3]);
    assert!(it.healthy);
}

#[test]
fn it_wants_workers_only_for_what_more_of_them_would_start() {
    let wanted = |workers: &[u32], max_parallel, groups: &[(u32, u32)]| {
        let mut cell = Cell::of(workers);
        if !groups.is_empty() {
            cell.submit_on(Terms { max_parallel, ..Terms::default() }, groups);
        }
        snapshot(&mut cell).wanted_workers
    };
    assert_eq!(wanted(&[4, 4, 4], None, &[]), 0);
    assert_eq!(wanted(&[4, 4, 4], None, &[(3, 1)]), 1);
    assert_eq!(wanted(&[4, 4, 4], None, &[(40, 1)]), 10);
    assert_eq!(wanted(&[4], None, &[(5, 3)]), 5, "one at a time fits");
    assert_eq!(wanted(&[4], Some(9), &[(1000, 1)]), 3);
    assert_eq!(wanted(&[4], None, &[(10, 16)]), 0, "more of the same would not help");
    assert_eq!(wanted(&[], None, &[(1000, 1)]), 1, "the first shows how large they are");
}

#[test]
fn a_cell_whose_brake_holds_is_not_healthy() {
    let mut cell = Cell::of(&[1, 1, 1]);
    cell.silence(0..2);
    cell.after(LOST_AFTER);
    let it = snapshot(&mut cell);
    assert_eq!((it.healthy, it.workers, it.unavailable_workers), (false, 1, 2));
}

#[test]
fn a_paused_job_wants_no_worker_once_its_running_tasks_have_ended() {
    let mut cell = Cell::of(&[1, 1]);
    let job = cell.submit(20);
    cell.settle();
    cell.inbox.push(Request::Pause(job, Pause::default().turned(true)));
    assert_eq!(snapshot(&mut cell).wanted_workers, 2);
    cell.workers.iter_mut().for_each(|worker| worker.end(Outcome::Succeeded, |_| true));
    let it = snapshot(&mut cell);
    assert_eq!((it.wanted_workers, it.idle_workers, it.backlog_tasks), (0, 2, 18));
}
