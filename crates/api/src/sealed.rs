//! Muster's inner types on their way through the API, whose version does not cover them.

use crate::{ApiError, ErrorKind};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// A value that only the build which has written it may read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sealed {
    build: String,
    value: String,
}

impl Sealed {
    pub fn new(value: &impl Serialize) -> Self {
        let value = serde_json::to_string(value).expect("muster's types can be written as JSON");
        Self { build: muster_io::release().into(), value }
    }

    pub fn open<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        if self.build != muster_io::release() {
            let problem = "for this, the command and the pool must be the same build of muster; use the muster that started the pool, or stop the pool and start it again";
            return Err(ApiError::new(ErrorKind::OtherBuild, problem));
        }
        serde_json::from_str(&self.value).map_err(ApiError::invalid)
    }
}
