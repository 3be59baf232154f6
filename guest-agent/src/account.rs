//! Who a command runs as: Docker's reading of `USER`, against the image's own files.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{fchown, lchown};
use std::path::Path;

use rustix::process::{Gid, Uid};

use crate::root::read_text;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Account {
    uid: u32,
    gid: u32,
    groups: Vec<u32>,
    pub(crate) home: String,
}

impl Account {
    /// `user` is empty, `USER` or `USER:GROUP`, each a name or a number.
    pub(crate) fn look_up(user: &str) -> io::Result<Self> {
        Self::resolve(user, &read_text("/etc/passwd"), &read_text("/etc/group"))
            .map_err(io::Error::other)
    }

    pub(crate) fn is_root(&self) -> bool {
        self.uid == 0
    }

    pub(crate) fn own(&self, file: impl AsFd) -> io::Result<()> {
        fchown(file, Some(self.uid), Some(self.gid))
    }

    pub(crate) fn own_path(&self, path: &Path) -> io::Result<()> {
        lchown(path, Some(self.uid), Some(self.gid))
    }

    /// Turns the calling process, which must have one thread, into this user.
    pub(crate) fn assume(&self) -> io::Result<()> {
        let groups: Vec<_> = self.groups.iter().copied().map(Gid::from_raw).collect();
        rustix::thread::set_thread_groups(&groups)?;
        rustix::thread::set_thread_gid(Gid::from_raw(self.gid))?;
        Ok(rustix::thread::set_thread_uid(Uid::from_raw(self.uid))?)
    }

    fn resolve(wanted: &str, passwd: &str, group_file: &str) -> Result<Self, String> {
        let (user, group) = wanted.split_once(':').unwrap_or((wanted, ""));
        let user = if user.is_empty() { "0" } else { user };
        let entry = find(passwd, user);
        let uid = id_of(user, entry.as_ref()).ok_or_else(|| unknown("user", user, "passwd"))?;
        let field = |index| entry.as_ref().and_then(|entry| entry.fields.get(index).copied());
        let gid = match group {
            "" => field(3).and_then(number).unwrap_or(0),
            _ => id_of(group, find(group_file, group).as_ref())
                .ok_or_else(|| unknown("group", group, "group"))?,
        };
        let mut groups = vec![gid];
        // Naming a group gives up the user's others.
        if let (Some(name), "") = (field(0), group) {
            let joined = entries(group_file).filter(|entry| {
                entry.fields.get(3).is_some_and(|members| members.split(',').any(|m| m == name))
            });
            groups.extend(joined.map(|entry| entry.id).filter(|&id| id != gid));
        }
        let fallback = if uid == 0 { "/root" } else { "/" };
        let home = field(5).filter(|home| !home.is_empty()).unwrap_or(fallback).into();
        Ok(Self { uid, gid, groups, home })
    }
}

/// A line of `/etc/passwd` or `/etc/group`. Both start `name:password:id`.
struct Entry<'a> {
    id: u32,
    fields: Vec<&'a str>,
}

fn entries(file: &str) -> impl Iterator<Item = Entry<'_>> {
    file.lines().map(str::trim).filter(|line| !line.starts_with('#')).filter_map(|line| {
        let fields: Vec<_> = line.split(':').collect();
        Some(Entry { id: number(fields.get(2)?)?, fields })
    })
}

fn find<'a>(file: &'a str, wanted: &str) -> Option<Entry<'a>> {
    let id = number(wanted);
    entries(file).find(|entry| id.map_or(entry.fields[0] == wanted, |id| id == entry.id))
}

/// A number needs no entry, and neither does root.
fn id_of(wanted: &str, entry: Option<&Entry>) -> Option<u32> {
    entry.map(|entry| entry.id).or(number(wanted)).or((wanted == "root").then_some(0))
}

/// To the kernel, the largest number means "leave as it is", which would be root.
fn number(text: &str) -> Option<u32> {
    text.parse().ok().filter(|&id| id != u32::MAX)
}

fn unknown(kind: &str, name: &str, file: &str) -> String {
    format!(
        "the image has no {kind} `{name}`\nhelp: name one from its /etc/{file}, or give a number"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const PASSWD: &str = "# old:x:9:9\nroot:x:0:0::/admin:/bin/sh\n\nbroken\napp:x:1000:100::/app:";
    const GROUP: &str =
        "root:x:0:\nusers:x:100:app\naudio:x:29:other,app\nvideo:x:44:apps\nodd:x:7";

    #[test]
    fn users_and_groups_are_read_as_docker_reads_them() {
        for (wanted, uid, gid, groups, home) in [
            ("", 0, 0, &[0][..], "/admin"),
            ("app", 1000, 100, &[100, 29], "/app"),
            ("1000", 1000, 100, &[100, 29], "/app"),
            ("app:video", 1000, 44, &[44], "/app"),
            ("app:5", 1000, 5, &[5], "/app"),
            ("9", 9, 0, &[0], "/"),
            (":odd", 0, 7, &[7], "/admin"),
        ] {
            let expected = Account { uid, gid, groups: groups.into(), home: home.into() };
            assert_eq!(Account::resolve(wanted, PASSWD, GROUP), Ok(expected), "{wanted}");
        }
        assert_eq!(Account::resolve("root:root", "", "").unwrap().home, "/root");
    }

    #[test]
    fn an_unknown_name_never_becomes_root() {
        for wanted in ["nobody", "broken", "app:staff", "4294967295", "-1", "app:4294967296"] {
            let error = Account::resolve(wanted, PASSWD, GROUP).unwrap_err();
            assert!(error.starts_with("the image has no"), "{wanted}: {error}");
        }
    }
}
