//! The `muster` command as users meet it. Cargo runs these tests inside `tests/bed/isolate`.

mod large_jobs;
mod limits;
mod manuals;
mod mistakes;
mod mpi;
mod pool;
mod run;
mod slurm;
mod support;
mod watch;
