//! Text, tables and pictures for people, and JSON for programs. Nothing here decides anything.

pub mod live;
pub mod pool;
pub mod pool_json;
pub mod preview;
pub mod progress;
pub mod table;
