//! All that touches one machine: its topology, spawning, supervision, stdio and the shepherd's loop.

pub mod cache;
mod cleanup;
pub mod container;
mod descendants;
pub mod handover;
pub mod limits;
pub mod machine;
pub mod marker;
mod peer;
pub mod preload;
pub mod program;
mod report_file;
mod shepherd;
mod shepherd_set;
pub mod staging;
pub mod sys;
pub mod tuning;

pub use report_file::ReportFile;
pub use shepherd_set::NO_SHEPHERD;
pub use shepherd_set::{JobNode, ShepherdSet};

/// For names that no other job or process has, on any machine.
pub fn random() -> u64 {
    let mut bytes = [0; 8];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty()).expect("the kernel has randomness");
    u64::from_ne_bytes(bytes)
}
