//! All that touches one machine: its topology, spawning, supervision, stdio and the shepherd's loop.

pub mod machine;
