//! Runs Python under KVM as a worker would: a boot, a snapshot, and two clones.
//!
//! The working folder holds `agent`, `kernel`, `modules` and `layer`.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::fs;
use std::time::Duration;

use sandbox::{Accel, AccelChoice, Arch, Command, Config, Ending, Hypervisor, Machine};
use tokio_util::sync::CancellationToken;

const TASK: &str = "import os; print(os.uname().machine, os.cpu_count(), os.urandom(8).hex())";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    for safeguard in sandbox::confinement() {
        println!("{}: {}", safeguard.name, safeguard.state.map_err(|weakness| weakness.what)?);
    }
    let hypervisor = Hypervisor::open(Config {
        dir: "state".into(),
        arch: Arch::HOST,
        agent: "agent".into(),
        relay: "/no/relay".into(),
        accel: AccelChoice::Kvm,
        accel_memo: "accel.json".into(),
        cold_boot: false,
        die_with_parent: true,
    })?;
    let machine = Machine {
        kernel: "kernel".into(),
        modules: "modules".into(),
        boot_digest: "kernel".into(),
        layers: vec!["layer".into()],
        digest: "python".into(),
        env: BTreeMap::new(),
        workdir: None,
        user: None,
        warm: None,
        cpus: 1,
        memory_mib: 256,
        disk_mib: 1024,
    };
    let mut outputs = BTreeSet::new();
    for id in ["first", "second"] {
        let argv = ["python3", "-c", TASK].map(String::from).into();
        let command = Command { argv, timeout: Duration::from_secs(600), ..Command::default() };
        let exit = hypervisor.run(id, &machine, command, CancellationToken::new()).await?;
        assert_eq!((&exit.ending, exit.accel), (&Ending::Exited(0), Accel::Kvm), "{exit:?}");
        let output = fs::read_to_string(&exit.stdout.path)?;
        print!("{id} clone, under {}: {output}", exit.accel);
        assert!(outputs.insert(output), "the clones drew the same random bytes");
        hypervisor.release(id).await?;
    }
    Ok(())
}
