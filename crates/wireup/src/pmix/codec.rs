//! PMIx's packing of integers, strings and bytes, in both encodings.
//!
//! Each top-level field of a message is a count followed by that many items; items nested in one have no count.

use crate::WireResult;
use muster_message::Encoding;
use std::borrow::Cow;

/// The buffer type in which fields do not carry their type.
pub const UNDESCRIBED: u8 = 1;
/// In the old encoding, a C type of unknown width is led by the number of the fixed type that it is.
const INT32: u64 = 9;
const UINT32: u64 = 14;
const UINT64: u64 = 15;

/// Takes values from the front of a message, and never reads past its end.
pub struct Unpacker<'a> {
    rest: &'a [u8],
    encoding: Encoding,
    depth: u8,
}

impl<'a> Unpacker<'a> {
    pub fn new(bytes: &'a [u8], encoding: Encoding) -> Self {
        Self { rest: bytes, encoding, depth: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn take(&mut self, length: u64) -> WireResult<&'a [u8]> {
        self.rest.split_off(..length as usize).ok_or_else(|| "a PMIx frame ends in the middle of a field".into())
    }

    pub fn byte(&mut self) -> WireResult<u8> {
        Ok(self.take(1)?[0])
    }

    /// A C string, as in the greeting.
    pub fn terminated(&mut self) -> WireResult<Cow<'a, str>> {
        let length = self.rest.iter().take_while(|&&byte| byte != 0).count();
        Ok(String::from_utf8_lossy(&self.take(length as u64 + 1)?[..length]))
    }

    /// An integer that is `width` bytes wide in C.
    pub fn unsigned(&mut self, width: u8) -> WireResult<u64> {
        if self.encoding == Encoding::V3 || width == 1 {
            return Ok(self.take(width.into())?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)));
        }
        let mut number = 0;
        for shift in (0..56).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte & 0x80 == 0 {
                return Ok(number);
            }
        }
        // The ninth byte needs no mark for "more", so all its bits count.
        Ok(number | u64::from(self.byte()?) << 56)
    }

    pub fn signed(&mut self, width: u8) -> WireResult<i64> {
        let bits = self.unsigned(width)?;
        let spare = 64 - 8 * width;
        Ok(if self.encoding == Encoding::V3 || width == 1 {
            (bits << spare) as i64 >> spare
        } else {
            (bits >> 1) as i64 ^ -((bits & 1) as i64)
        })
    }

    /// Passes over the type number that leads a native integer in the old encoding.
    pub fn native(&mut self) -> WireResult<&mut Self> {
        if self.encoding == Encoding::V3 {
            self.take(2)?;
        }
        Ok(self)
    }

    pub fn size(&mut self) -> WireResult<u64> {
        self.native()?.unsigned(8)
    }

    /// Without its final NUL; `None` stands for a null pointer.
    pub fn string(&mut self) -> WireResult<Option<&'a [u8]>> {
        let length = self.signed(4)?;
        Ok(self.take(length as u64)?.split_last().map(|(_, text)| text))
    }

    pub fn text(&mut self) -> WireResult<String> {
        Ok(String::from_utf8_lossy(self.string()?.unwrap_or_default()).into())
    }

    pub fn bytes(&mut self) -> WireResult<&'a [u8]> {
        let length = self.size()?;
        self.take(length)
    }

    /// Reads `count` items. The limits keep a small frame from costing much memory or stack.
    pub fn repeat<T>(&mut self, count: u64, mut item: impl FnMut(&mut Self) -> WireResult<T>) -> WireResult<Vec<T>> {
        if count > self.rest.len() as u64 || self.depth >= 32 {
            return Err("a PMIx list is longer than its frame, or nested more than 32 deep".into());
        }
        self.depth += 1;
        let items = (0..count).map(|_| item(self)).collect();
        self.depth -= 1;
        items
    }

    /// Starts a top-level field of one item.
    pub fn one(&mut self) -> WireResult<&mut Self> {
        match self.signed(4)? {
            1 => Ok(self),
            count => Err(format!("a PMIx field holds {count} items where one belongs")),
        }
    }

    /// A field with the length of a list, and then, unless that is empty, a field with its items.
    pub fn list<T>(&mut self, item: impl FnMut(&mut Self) -> WireResult<T>) -> WireResult<Vec<T>> {
        let count = if self.one()?.size()? == 0 { 0 } else { self.signed(4)? as u64 };
        self.repeat(count, item)
    }
}

/// Builds a message in its client's encoding.
pub struct Packer {
    bytes: Vec<u8>,
    encoding: Encoding,
}

impl Packer {
    pub fn new(encoding: Encoding) -> Self {
        Self { bytes: Vec::new(), encoding }
    }

    /// An empty buffer, to be sent inside this one.
    pub fn inner(&self) -> Self {
        Self::new(self.encoding)
    }

    pub fn encoding(&self) -> Encoding {
        self.encoding
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes.extend_from_slice(bytes);
        self
    }

    pub fn unsigned(&mut self, width: u8, mut number: u64) -> &mut Self {
        if self.encoding == Encoding::V3 || width == 1 {
            return self.raw(&number.to_be_bytes()[usize::from(8 - width)..]);
        }
        for _ in 0..8 {
            if number < 0x80 {
                break;
            }
            self.bytes.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.raw(&[number as u8])
    }

    pub fn signed(&mut self, width: u8, number: i64) -> &mut Self {
        let is_plain = self.encoding == Encoding::V3 || width == 1;
        self.unsigned(width, if is_plain { number } else { number << 1 ^ number >> 63 } as u64)
    }

    /// Leads a native integer with its type number, in the old encoding.
    pub fn native(&mut self, width: u8, is_signed: bool) -> &mut Self {
        match (self.encoding, width, is_signed) {
            (Encoding::V41, ..) => self,
            (_, 8, _) => self.unsigned(2, UINT64),
            (_, _, true) => self.unsigned(2, INT32),
            (_, _, false) => self.unsigned(2, UINT32),
        }
    }

    pub fn size(&mut self, size: u64) -> &mut Self {
        self.native(8, false).unsigned(8, size)
    }

    pub fn string(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        self.signed(4, text.as_ref().len() as i64 + 1).raw(text.as_ref()).raw(&[0])
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.size(bytes.len() as u64).raw(bytes)
    }

    /// Starts a top-level field of one item.
    pub fn one(&mut self) -> &mut Self {
        self.signed(4, 1)
    }

    /// The counterpart of [`Unpacker::list`].
    pub fn list<T>(&mut self, items: &[T], mut write: impl FnMut(&mut Self, &T)) -> &mut Self {
        self.one().size(items.len() as u64);
        if !items.is_empty() {
            self.signed(4, items.len() as i64);
        }
        for item in items.iter() {
            write(self, item);
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn the_status_not_found_has_its_known_bytes() {
        let pack = |encoding| {
            let mut writer = Packer::new(encoding);
            writer.one().signed(4, -46);
            writer.into_bytes()
        };
        assert_eq!(pack(Encoding::V41), [2, 91]);
        assert_eq!(pack(Encoding::V3), [0, 0, 0, 1, 0xff, 0xff, 0xff, 0xd2]);
    }

    proptest! {
        #[test]
        fn integers_survive_a_round_trip(wide: u64, shift in 0..64, negative: i32, is_old: bool) {
            let encoding = if is_old { Encoding::V3 } else { Encoding::V41 };
            let mut writer = Packer::new(encoding);
            writer.size(wide >> shift).signed(4, negative.into()).signed(8, wide as i64);
            let bytes = writer.into_bytes();
            let mut reader = Unpacker::new(&bytes, encoding);
            prop_assert_eq!(reader.size(), Ok(wide >> shift));
            prop_assert_eq!((reader.signed(4), reader.signed(8)), (Ok(negative.into()), Ok(wide as i64)));
            prop_assert!(reader.is_empty());
        }
    }
}
