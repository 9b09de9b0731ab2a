//! Launches across real sshd hosts and real Slurm nodes, which each test builds in namespaces of its own.

mod beds;
mod broadcast;
mod engines;
mod faults;
mod hangs;
mod manual;
mod mpi;
mod pool;
mod slurm;
mod ssh;
#[allow(dead_code, unused_imports, reason = "these tests need only part of it")]
#[path = "../cli/support/mod.rs"]
mod support;
