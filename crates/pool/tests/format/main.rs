//! What format 2 of the journal has stored must open in every later release.

mod arbitrary;
mod records;
mod specs;
