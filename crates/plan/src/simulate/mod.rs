//! The pool's scheduler under simulated time.

mod engine;
mod outcome;

pub use engine::simulate;
pub use outcome::{Fate, HistoryEntry, Simulated, Statistics, What};
