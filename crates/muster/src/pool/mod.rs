//! How this process reaches a pool. Launches and the pool's commands both use it.

mod attached;
pub mod capture;
pub mod client;
pub mod forecast;
mod inside;
pub mod lookup;
mod relay;

pub use attached::{Way, choose_way};
pub use inside::confine;
