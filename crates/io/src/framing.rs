//! How messages become bytes on a link, whatever carries the bytes.

use serde::{Serialize, de::DeserializeOwned};
use std::io;

/// Room for the wire-up data of some million ranks. Memory is taken only as the bytes come.
const MAX_FRAME: usize = 1 << 30;

/// An encoding of messages that shows where each ends.
pub trait Framing {
    /// Appends the message.
    fn frame(message: &impl Serialize, bytes: &mut Vec<u8>);
}

/// A [`Framing`] from which messages of this type can be read.
pub trait Unframe<T> {
    /// The message at the start of `bytes` with its framed length, or `None` if it is not whole yet. The first
    /// `searched` bytes are known to hold no whole message. An error ends the link.
    fn unframe(bytes: &[u8], searched: usize) -> io::Result<Option<(T, usize)>>;
}

/// Between processes of one build: the length in four bytes, then the postcard encoding.
#[derive(Clone, Copy, Debug)]
pub struct Postcard;

impl Framing for Postcard {
    fn frame(message: &impl Serialize, bytes: &mut Vec<u8>) {
        let start = bytes.len() + 4;
        bytes.resize(start, 0);
        postcard::to_io(message, &mut *bytes).expect("every message can be encoded");
        let length = u32::try_from(bytes.len() - start).unwrap_or(u32::MAX);
        bytes[start - 4..start].copy_from_slice(&length.to_le_bytes());
    }
}

impl<T: DeserializeOwned> Unframe<T> for Postcard {
    fn unframe(bytes: &[u8], _searched: usize) -> io::Result<Option<(T, usize)>> {
        let Some((&length, rest)) = bytes.split_first_chunk() else { return Ok(None) };
        let length = u32::from_le_bytes(length) as usize;
        if length > MAX_FRAME {
            return Err(io::Error::other(format!("a message is larger than the limit of {} MiB", MAX_FRAME >> 20)));
        }
        let Some(body) = rest.get(..length) else { return Ok(None) };
        let message = postcard::from_bytes(body).map_err(|_| io::Error::other("a message is malformed"))?;
        Ok(Some((message, 4 + length)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_length_above_the_limit_is_refused_before_its_bytes_come() {
        assert!(
            <Postcard as Unframe<String>>::unframe(&[0xff; 4], 0)
                .unwrap_err()
                .to_string()
                .contains("limit of 1024 MiB")
        );
    }

    proptest! {
        #[test]
        fn any_bytes_give_an_order_or_an_error(body in prop::collection::vec(0..12u8, 0..60)) {
            let bytes = [&(body.len() as u32).to_le_bytes(), &body[..]].concat();
            prop_assert!(!matches!(<Postcard as Unframe<muster_message::Order>>::unframe(&bytes, 0), Ok(None)));
        }
    }
}
