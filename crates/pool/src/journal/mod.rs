//! The journal: the records from which a pool's state is rebuilt, and the file that holds them.

mod acknowledged;
pub mod codec;
mod file;
pub mod format;

pub use acknowledged::Acknowledged;
pub use file::{Journal, Paths};
