//! The plain data that muster's parts exchange: what was asked, what machines there are, and who runs where.

mod cpuset;
mod env;
mod gpu;
pub mod hostlist;
mod ids;
mod inventory;
mod limits;
pub mod placement;
mod plan;
pub mod ranges;
mod rank_map;
mod remote;
mod request;
pub mod resources;
mod settings;
pub mod signal;
pub mod status;
mod stdio;
mod template;
mod text;
mod topology;

pub use cpuset::*;
pub use env::*;
pub use gpu::*;
pub use ids::*;
pub use inventory::*;
pub use limits::*;
pub use plan::*;
pub use rank_map::*;
pub use remote::*;
pub use request::*;
pub use settings::*;
pub use stdio::*;
pub use template::*;
pub use text::*;
pub use topology::*;
