//! Templates and jobs for the architecture that this machine is not.

use holdfast_end_to_end::Fleet;
use rig::oci::{Image, Layer};

const FOREIGN: &str = if cfg!(target_arch = "aarch64") { "amd64" } else { "arm64" };
const NATIVE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

/// Its layout has an image for both architectures, and one for only the foreign.
fn fleet() -> Fleet {
    let fleet = Fleet::without_template("bucket", Vec::new());
    let of = |arch| Image::new([Layer::new()]).set("/architecture", arch).env("FOR", arch);
    Image::write_index(&[of(NATIVE), of(FOREIGN)], &fleet.path("layout"), "both");
    of(FOREIGN).write(&fleet.path("layout"), "foreign");
    fleet
}

fn write_job(fleet: &Fleet, settings: &str) {
    fleet.write("job.toml", format!("name = 'job'\ncount = 1\ncommand = ['true']\n{settings}"));
}

#[test]
fn a_template_for_other_machines_is_built_here_and_not_run_here() {
    let fleet = fleet();
    let (flag, build) = (format!("--arch {FOREIGN}"), "template build app --from layout");
    fleet.run(&format!("{build}:foreign")).exits(2).says(&flag);
    fleet.run(&format!("{build}:both {flag} --run true")).exits(2).says("run on this machine");
    let native_kernel = format!("--kernel {}", rig::kernel().kernel.display());
    fleet.run(&format!("{build}:both {flag} {native_kernel}")).exits(2).says("is a kernel for");

    fleet.run(&format!("{build}:both {flag}")).exits(0);
    fleet.run("template list").exits(0).says(FOREIGN);
    fleet.run("template show app").exits(0).says(&format!("FOR={FOREIGN}"));
    fleet.run("doctor").exits(0);

    write_job(&fleet, &format!("template = 'app'\narch = '{NATIVE}'"));
    fleet.run("submit job.toml").exits(2).says(&format!("line 4: template app is for {FOREIGN}"));
    write_job(&fleet, "template = 'app'");
    for command in ["run job.toml", "run job.toml --only 0"] {
        fleet.run(command).exits(2).says(&format!("the job is for {FOREIGN}"));
    }
    fleet.run("submit job.toml").exits(0).says("submitted job: 1 task");
}

#[test]
fn the_images_of_a_job_are_imported_for_its_architecture() {
    let fleet = fleet();
    write_job(&fleet, "image = 'layout:foreign'");
    fleet.run("submit job.toml").exits(2).says(&format!("arch = \"{FOREIGN}\""));

    write_job(&fleet, &format!("image = 'layout:foreign'\narch = '{FOREIGN}'"));
    fleet.run("run job.toml").exits(2).says(&format!("the job is for {FOREIGN}"));
    fleet.run("submit job.toml").exits(0);
    fleet.run("submit job.toml").exits(0).says("already submitted");

    write_job(&fleet, "image = 'layout:foreign'");
    fleet.run("submit job.toml").exits(2).says(&format!("images for {FOREIGN}"));
}
