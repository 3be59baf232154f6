//! Whole folders, such as a bucket or a state folder.

use std::fs;
use std::path::{Path, PathBuf};

/// Every file at any depth, relative to `folder`, in order.
pub fn files_below(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = PathBuf::from(entry.file_name());
        if entry.path().is_dir() {
            files.extend(files_below(&entry.path()).into_iter().map(|file| name.join(file)));
        } else {
            files.push(name);
        }
    }
    files.sort();
    files
}

/// Copies every file of a folder but those at or below the paths in `except`.
pub fn copy_folder(from: &Path, to: &Path, except: &[&str]) {
    let is_wanted = |file: &PathBuf| !except.iter().any(|path| file.starts_with(path));
    for file in files_below(from).into_iter().filter(is_wanted) {
        let copy = to.join(&file);
        fs::create_dir_all(copy.parent().expect("have a parent")).expect("create a folder");
        fs::copy(from.join(file), copy).expect("copy a file");
    }
}
