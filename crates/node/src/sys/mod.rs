//! The system calls that have no safe wrapper. All of this crate's `unsafe` is here.
#![allow(unsafe_code)]

pub(crate) mod affinity;
pub mod mpir;
pub mod process;
pub(crate) mod ring;
pub mod signals;
pub(crate) mod spawn;
