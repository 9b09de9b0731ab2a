//! For tests of the pool, which are bash scripts.

pub const PRELUDE: &str = concat!(include_str!("pool.sh"), "\n");
