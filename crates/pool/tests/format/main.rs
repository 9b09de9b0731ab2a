//! What format 2 of the journal has stored must open in every later release.

mod arbitrary;
mod forgetting;
mod records;
mod specs;
