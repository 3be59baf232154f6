//! Which emulators trade memory for speed.

use std::path::Path;

use crate::confinement::proc;
use crate::host::{Host, busybox, new_id, qemu_in, shell};

#[tokio::test]
async fn a_task_may_have_huge_pages_and_a_resident_may_not() {
    if !Path::new("/sys/kernel/mm/transparent_hugepage").exists() {
        return rig::skip("this kernel has no huge pages", "use a distribution's kernel");
    }
    let host = Host::shared();
    let (task, resident) = (host.abandon(shell("echo up; sleep 1000")).await, new_id());
    let _vm = host.hypervisor.boot_resident(&resident, &busybox(), &[]).await.unwrap();
    let qemus = [host.folder(&task), host.config.dir.join("residents").join(&resident)];
    let allowed = qemus.map(|it| proc(qemu_in(&it).unwrap(), "status").contains("THP_enabled:\t1"));

    host.hypervisor.release(&task).await.unwrap();
    host.hypervisor.release_resident(&resident).await.unwrap();
    assert_eq!(allowed, [true, false]);
}
