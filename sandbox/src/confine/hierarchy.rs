//! Finding the cgroup under which this process may make others.

use std::fs;
use std::path::{Path, PathBuf};

use super::Weakness;

const CONTROLLERS: [&str; 3] = ["memory", "pids", "cpu"];

/// Under cgroup v2, where nothing has been delegated.
const TOP_LEVEL: &str = "holdfast";

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Hierarchy {
    pub(super) is_v2: bool,
    /// Each controller that there is, and the folder in which to make its cgroups.
    pub(super) parents: Vec<(&'static str, PathBuf)>,
}

impl Hierarchy {
    pub(super) fn find() -> Result<Self, Weakness> {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        Self::of(&read("/proc/self/mountinfo"), &read("/proc/self/cgroup"), is_delegated)
    }

    /// The memory controller is in only one of the two versions, and decides between them.
    fn of(mounts: &str, own: &str, is_delegated: fn(&Path) -> bool) -> Result<Self, Weakness> {
        let v1 = CONTROLLERS.map(|name| Some((name, locate(mounts, own, name)?.1)));
        if v1[0].is_some() {
            return Ok(Self { is_v2: false, parents: v1.into_iter().flatten().collect() });
        }
        let (top, own) = locate(mounts, own, "")
            .ok_or_else(|| unlimited("no cgroups are mounted", "mount /sys/fs/cgroup"))?;
        let delegated =
            own.ancestors().take_while(|it| it.starts_with(&top)).find(|it| is_delegated(it));
        let parent = match delegated {
            None => {
                enable(&top)?;
                let _ = fs::create_dir(top.join(TOP_LEVEL));
                top.join(TOP_LEVEL)
            }
            Some(delegated) if Some(delegated) == own.parent() => delegated.to_owned(),
            // A cgroup holds either processes or limited children. If the worker moved itself out
            // of the way, systemd could not put its successor back while sandboxes run.
            Some(delegated) => {
                let cause = format!("the worker is not just below {}", delegated.display());
                return Err(unlimited(&cause, "give its unit `DelegateSubgroup=worker`"));
            }
        };
        let parents = enable(&parent)?.into_iter().map(|name| (name, parent.clone())).collect();
        Ok(Self { is_v2: true, parents })
    }
}

pub(super) fn unlimited(cause: &str, remedy: &str) -> Weakness {
    Weakness::new(format!("nothing limits QEMU's own memory, threads and CPU: {cause}"), remedy)
}

pub(super) fn unwritable(path: &Path, cause: &std::io::Error) -> Weakness {
    let cause = format!("cannot write {}: {cause}", path.display());
    unlimited(&cause, "run the worker as root; in a container, in a child of a writable cgroup")
}

/// Gives the children of a v2 cgroup the memory controller, and those of the others that it can.
fn enable(parent: &Path) -> Result<Vec<&'static str>, Weakness> {
    let control = parent.join("cgroup.subtree_control");
    let mut enabled = Vec::new();
    for name in CONTROLLERS {
        match fs::write(&control, format!("+{name}")) {
            Ok(()) => enabled.push(name),
            Err(cause) if name == "memory" => return Err(unwritable(&control, &cause)),
            Err(_) => {}
        }
    }
    Ok(enabled)
}

/// Where the v1 hierarchy of `controller` is mounted, or v2 for `""`, and our own cgroup in it.
fn locate(mounts: &str, own: &str, controller: &str) -> Option<(PathBuf, PathBuf)> {
    let lists = |list: &str| list.split(',').any(|name| name == controller);
    let own = own.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        lists(controllers).then_some(Path::new(path))
    })?;
    mounts.lines().find_map(|line| {
        let [_, _, _, root, at, .., kind, _, options] = line.split(' ').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let fits = if controller.is_empty() {
            kind == "cgroup2"
        } else {
            kind == "cgroup" && lists(options)
        };
        let below = own.strip_prefix(root).ok().filter(|_| fits)?;
        Some((at.into(), Path::new(at).join(below)))
    })
}

/// systemd marks the cgroups that it has handed over.
fn is_delegated(cgroup: &Path) -> bool {
    ["trusted.delegate", "user.delegate"].into_iter().any(|name| {
        let mut value = [0];
        rustix::fs::getxattr(cgroup, name, &mut value).is_ok() && value == *b"1"
    })
}

/// Plain folders stand in for cgroups here.
#[cfg(test)]
mod tests {
    use super::*;

    /// Where a process in `own` makes its v2 cgroups, if the units called `given` are delegated.
    fn v2_parent(own: &str) -> Result<PathBuf, Weakness> {
        let top = tempfile::tempdir().unwrap();
        fs::create_dir_all(top.path().join(own)).unwrap();
        let mounts = format!("30 23 0:26 / {} rw shared:4 - cgroup2 none rw", top.path().display());
        let found = Hierarchy::of(&mounts, &format!("0::/{own}\n"), |it| it.ends_with("given"))?;
        assert!(found.is_v2 && found.parents.len() == 3);
        Ok(found.parents[0].1.strip_prefix(&top).unwrap().to_owned())
    }

    #[test]
    fn a_delegated_cgroup_is_never_left() {
        assert_eq!(v2_parent("system.slice/plain").unwrap(), Path::new("holdfast"));
        assert_eq!(
            v2_parent("system.slice/given/worker").unwrap(),
            Path::new("system.slice/given")
        );
        for own in ["system.slice/given", "user.slice/given/app.slice/terminal"] {
            assert!(v2_parent(own).unwrap_err().remedy.contains("DelegateSubgroup"));
        }
    }

    #[test]
    fn version_1_is_used_below_our_own_cgroups_where_it_has_the_memory_controller() {
        let mounts = "1 0 0:1 / /c/unified rw - cgroup2 cgroup2 rw\n\
                      2 0 0:2 / /c/cpuset rw - cgroup cgroup rw,cpuset\n\
                      3 0 0:3 / /c/cpu,cpuacct rw shared:1 - cgroup cgroup rw,cpu,cpuacct\n\
                      4 0 0:4 /container /c/memory rw - cgroup cgroup rw,memory";
        let own = "3:cpuset:/other\n2:cpu,cpuacct:/\n1:memory:/container/worker\n0::/";
        let parents = vec![("memory", "/c/memory/worker".into()), ("cpu", "/c/cpu,cpuacct".into())];
        assert_eq!(Hierarchy::of(mounts, own, |_| false), Ok(Hierarchy { is_v2: false, parents }));
    }
}
