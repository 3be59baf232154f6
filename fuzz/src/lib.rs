//! What the fuzz targets share. Each target's body is also a module of its own crate's tests, which
//! compile it, lint it and run it on its seeds.

use std::fs;
use std::path::Path;

/// Writes a target's seeds where cargo-fuzz looks for its corpus.
pub fn sow(target: &str, seeds: Vec<Vec<u8>>) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    fs::create_dir_all(&corpus).expect("create the corpus");
    for (number, seed) in seeds.iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).expect("write a seed");
    }
}
