//! What a job and its shepherds say to each other. The same messages serve one machine and many.

mod family;
mod gather;
mod inspection;
mod meeting;
mod order;
mod process;
mod range_set;
mod report;
mod wire;

pub use family::Family;
pub use gather::Gather;
pub use inspection::*;
pub use meeting::*;
pub use order::*;
pub use process::*;
pub use range_set::*;
pub use report::*;
pub use wire::*;
