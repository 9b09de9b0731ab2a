//! How this process reaches a pool. Launches and the pool's commands both use it.

pub mod capture;
pub mod client;
pub mod forecast;
pub mod lookup;
