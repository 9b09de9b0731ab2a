//! All that touches one machine: its topology, spawning, supervision, stdio and the shepherd's loop.

pub mod batch;
pub mod cache;
pub mod container;
mod descendants;
mod flock;
pub mod handover;
pub mod limits;
mod link;
mod litter;
pub mod machine;
mod peer;
mod poller;
pub mod program;
mod report_file;
mod shepherd;
pub mod sys;
pub mod tuning;

pub use flock::{Flock, Post};
pub use link::{Cipher, Link};
pub use poller::{Interest, Poller, wait_for};
pub use report_file::ReportFile;

/// For names that no other job or process has, on any machine.
pub fn random() -> u64 {
    let mut bytes = [0; 8];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty()).expect("the kernel has randomness");
    u64::from_ne_bytes(bytes)
}
