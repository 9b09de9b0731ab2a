//! What all tests of the command share.

mod libraries;
mod scratch;
mod terminal;
pub mod workloads;

pub use libraries::*;
pub use scratch::*;
pub use terminal::*;

use muster_syntax::{flags::Dialect, help};
use std::path::{Path, PathBuf};

pub const MUSTER: &str = env!("CARGO_BIN_EXE_muster");

/// A path below the repository's root.
pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// The file `tests/scripts/NAME.sh`. Tests keep their shell there, where shellcheck sees it.
pub fn script_path(name: &str) -> String {
    format!("{}/tests/scripts/{name}.sh", env!("CARGO_MANIFEST_DIR"))
}

/// Checks the dialect's page under `docs/options`, or rewrites it when `MUSTER_WRITE_DOCS` is set.
pub fn assert_documented(dialect: &Dialect) {
    let (path, page) = (in_repository(&format!("docs/options/{}.md", dialect.command)), help::markdown(dialect));
    if std::env::var_os("MUSTER_WRITE_DOCS").is_some() {
        std::fs::write(&path, &page).unwrap();
    }
    let is_current = std::fs::read_to_string(&path).is_ok_and(|saved| saved == page);
    assert!(is_current, "{} is out of date; run this test with MUSTER_WRITE_DOCS=1", path.display());
}
