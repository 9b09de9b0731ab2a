//! Text, tables and pictures for people. Nothing here decides anything.

pub mod pool;
pub mod preview;
pub mod progress;
pub mod slurm;
pub mod table;
pub mod top;
