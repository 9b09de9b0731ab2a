//! Typed numbers, so that a rank cannot stand in for a node.

use serde::{Deserialize, Serialize};

/// The most ranks that one job may have.
pub const MAX_RANKS: u32 = 16_777_216;

/// Defines a `u32` newtype that prints as its number and indexes a table.
#[macro_export]
macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub u32);

        impl $name {
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

id! {
    /// A process's place in its world.
    Rank
}
id! {
    /// A process's place among its world's ranks on one node, which count in rank order.
    LocalRank
}
id! {
    /// A node's place in an inventory or a plan.
    NodeId
}
id! {
    /// One of a job's programs, in the order written.
    AppId
}
