//! What a job asks of the selector.

/// What the whole job asks of the selector.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Resources {}

/// What one component asks of the selector.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AppResources {}
