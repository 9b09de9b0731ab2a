//! All that touches one machine: its topology, spawning, supervision, stdio and the shepherd's loop.

pub mod cache;
pub mod container;
mod descendants;
mod flock;
pub mod limits;
mod link;
mod litter;
pub mod machine;
mod peer;
mod poller;
pub mod program;
mod shepherd;
pub mod sys;
pub mod tuning;

pub use flock::{Flock, Post};
pub use link::{Cipher, Link};
pub use poller::{Interest, Poller, wait_for};
