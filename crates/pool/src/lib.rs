//! The pool: many jobs inside one allocation.

pub mod journal;
