//! The exit statuses that muster gives of its own.

pub const SUCCESS: u8 = 0;
/// A rank left with 0 while others waited for it, or failed with a code that would wrap to 0.
pub const FAILURE: u8 = 1;
/// muster refused the request; nothing was started.
pub const REFUSED: u8 = 2;
pub const TIME_LIMIT: u8 = 124;
/// muster itself failed, lost a host or could not write the output.
pub const INTERNAL: u8 = 125;
pub const CANNOT_RUN: u8 = 126;
pub const NOT_FOUND: u8 = 127;
pub const READER_GONE: u8 = 141;
