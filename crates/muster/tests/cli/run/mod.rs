//! `muster run` on one machine.

mod containers;
mod environment;
mod faults;
mod libraries;
mod options;
mod settings;
mod stdio;
mod supervision;
mod terminal;
mod wireup;
mod workloads;
