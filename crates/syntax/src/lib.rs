//! Command lines and users' files into model values, with errors that point at the text.

pub mod common;
pub mod config;
mod error;
pub mod flags;
pub mod help;
pub mod hosts;
pub mod mpi;
pub mod pool;
pub mod run;
mod signals;
pub mod slurm;
mod source;
pub mod values;

pub use error::SyntaxError;
pub use source::{Comments, Line, MAX_FILE_BYTES, ProcessEnv, Source};
