//! `muster run` on one machine.

mod options;
