//! The journal: the records from which a pool's state is rebuilt, and the file that holds them.

pub mod codec;
mod file;
pub mod format;

pub use file::Journal;
