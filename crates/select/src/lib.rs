//! Which nodes, cores, memory and devices a job gets, and when. Time is an argument, and nothing here does I/O.
//!
//! - [`Selector`] knows who holds what. It answers [`Question`]s and follows each job's life.
//! - [`Scheduler`] puts the queue on top of it: events and the time go in, and decisions come out.

mod fit;
mod ledger;
mod need;
mod partition;
mod refusal;
mod scheduler;
mod selector;
mod site;

pub use refusal::{Refusal, Shortage};
pub use scheduler::{Backlog, Scheduler, Wait, Why};
pub use selector::{Answer, Ask, Claim, Holding, NodeTotals, Question, Selector};
