//! Agents on many machines: starting them, the links between them, and the tree that those form.
//!
//! A [`Fabric`] is the tree's root, and [`agent`] is every other branch. Both are built around a `Hub`, which serves
//! the machine's own shepherds and relays for its children. On one machine the root is all there is.

pub mod addresses;
pub mod agent;
mod binary;
mod dial_in;
mod engine;
mod hub;
mod launcher;
mod login;
pub mod protocol;
mod root;
pub mod router;
mod succession;
pub mod tree;

pub use engine::Engine;
pub use protocol::HostId;
pub use root::{Fabric, FabricEvent, Hardware, Loss, SlurmStep, SlurmStepNode, StepFailure, StepRequest};
