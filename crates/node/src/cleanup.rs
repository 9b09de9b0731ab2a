//! The files that a job leaves on a node unless somebody removes them.

use std::fs;
use std::path::{Path, PathBuf};

/// Starts the name of a job's private folder.
pub const FOLDER_PREFIX: &str = "muster.";

/// Only muster's own folders go with their content: a folder that a library names may hold the user's files.
pub fn remove(path: &Path) {
    let is_own = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(FOLDER_PREFIX.as_bytes()));
    let _ = fs::remove_file(path).or_else(|_| if is_own { fs::remove_dir_all(path) } else { fs::remove_dir(path) });
}

/// The shared memory that MPICH 5 leaves behind unless all ranks finalize. It is named after the FNV-1a hash of
/// the world's name, which later releases extend by a count, and after the node's place among the world's nodes.
pub fn mpich_segments(world_name: &str, node: u32) -> impl Iterator<Item = PathBuf> {
    let hash = |text: String| {
        text.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
    };
    let hashes = [world_name.into(), format!("{world_name}-1")].map(hash);
    hashes
        .into_iter()
        .flat_map(move |hash| ["shm", "vci"].map(|kind| format!("/dev/shm/mpich_{kind}_{hash:x}_{node}").into()))
}
