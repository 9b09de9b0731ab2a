//! The policies by which ranks are mapped, ranked and bound.

/// What the whole job asks of the mapper.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Placement {}

/// What one program asks of the mapper.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AppPlacement {}
