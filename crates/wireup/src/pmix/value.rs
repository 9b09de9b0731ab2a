//! PMIx's typed values, held apart from any encoding.

use super::codec::{Packer, Unpacker};
use crate::WireResult;
use muster_message::Committed;
use std::time::Duration;

/// The numbers of the types that muster itself writes.
pub mod kind {
    pub const BOOL: u16 = 1;
    pub const STRING: u16 = 3;
    pub const SIZE: u16 = 4;
    pub const PID: u16 = 5;
    pub const INT: u16 = 6;
    pub const UINT16: u16 = 13;
    pub const UINT32: u16 = 14;
    pub const PROC: u16 = 22;
    pub const INFO: u16 = 24;
    pub const BYTES: u16 = 27;
    pub const PROC_STATE: u16 = 37;
    pub const PROC_INFO: u16 = 38;
    pub const ARRAY: u16 = 39;
    pub const RANK: u16 = 40;
}

/// How the items of a type are packed.
#[derive(Clone, Copy)]
enum Packing {
    Nothing,
    Integer {
        width: u8,
        is_signed: bool,
        is_native: bool,
    },
    /// A native integer that is led by its type number in every encoding.
    Pid,
    String,
    Bytes,
    Proc,
    Value,
    Info,
    Array,
    /// Items of these types, one after another.
    Record(&'static [u16]),
}

fn shape(kind: u16) -> WireResult<Packing> {
    let integer = |width, is_signed, is_native| Packing::Integer { width, is_signed, is_native };
    Ok(match kind {
        0 => Packing::Nothing,
        // Booleans, bytes, and enumerations from persistence to link state.
        1 | 2 | 12 | 30..=34 | 37 | 43 | 50 | 51 => integer(1, false, false),
        // Floating-point numbers travel as text, and so does a namespace.
        3 | 16 | 17 | 60 => Packing::String,
        4 => integer(8, false, true),
        5 => Packing::Pid,
        6 => integer(4, true, true),
        7 => integer(1, true, false),
        8 => integer(2, true, false),
        9 | 20 => integer(4, true, false),
        10 => integer(8, true, false),
        11 => integer(4, false, true),
        13 | 36 | 45 | 58 => integer(2, false, false),
        14 | 35 | 40 => integer(4, false, false),
        15 | 19 | 57 => integer(8, false, false),
        // A time value, and an environment variable with its separator.
        18 => Packing::Record(&[10, 10]),
        46 => Packing::Record(&[3, 3, 2]),
        // A process with its host, its file, its id and its state.
        38 => Packing::Record(&[22, 3, 3, 5, 37]),
        21 => Packing::Value,
        22 => Packing::Proc,
        24 => Packing::Info,
        27 | 42 | 59 => Packing::Bytes,
        39 => Packing::Array,
        _ => return Err(format!("values of the PMIx type {kind} are not supported")),
    })
}

/// A value with PMIx's number for its type.
#[derive(Clone, Debug, PartialEq)]
pub struct PmixValue {
    pub kind: u16,
    pub data: Data,
}

/// The content of a [`PmixValue`]. Types that are packed alike share a variant.
#[derive(Clone, Debug, PartialEq)]
pub enum Data {
    Nothing,
    /// Signed ones in two's complement.
    Integer(u64),
    Bytes(Vec<u8>),
    Proc(ProcName),
    Info(Box<Info>),
    /// The items of an array with their type, or the parts of a record.
    Items(u16, Vec<PmixValue>),
}

/// A process as PMIx names it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProcName {
    pub namespace: String,
    pub rank: u32,
}

impl ProcName {
    /// Ranks from here up stand for no single process.
    pub const FIRST_SPECIAL: u32 = u32::MAX - 50;
    pub const WILDCARD: u32 = u32::MAX - 1;

    pub fn read(from: &mut Unpacker) -> WireResult<Self> {
        Ok(Self { namespace: from.text()?, rank: from.unsigned(4)? as u32 })
    }

    pub fn write(&self, to: &mut Packer) {
        to.string(&self.namespace).unsigned(4, self.rank.into());
    }
}

/// A key with its value and its directives.
#[derive(Clone, Debug, PartialEq)]
pub struct Info {
    pub key: String,
    pub flags: u32,
    pub value: PmixValue,
}

impl Info {
    pub fn new(key: &str, value: PmixValue) -> Self {
        Self { key: key.into(), flags: 0, value }
    }

    pub fn read(from: &mut Unpacker) -> WireResult<Self> {
        Ok(Self { key: from.text()?, flags: from.unsigned(4)? as u32, value: PmixValue::read(from)? })
    }

    pub fn write(&self, to: &mut Packer) {
        self.value.write(to.string(&self.key).unsigned(4, self.flags.into()));
    }

    pub fn find<'a>(infos: &'a [Self], key: &str) -> Option<&'a PmixValue> {
        infos.iter().find(|info| info.key == key).map(|info| &info.value)
    }

    /// Zero stands for no limit.
    pub fn timeout(infos: &[Self]) -> Option<Duration> {
        let seconds = Self::find(infos, "pmix.timeout")?.as_number()?;
        (1..=u32::MAX.into()).contains(&seconds).then(|| Duration::from_secs(seconds))
    }

    /// A flag that is present without a value counts as set.
    pub fn is_set(infos: &[Self], key: &str) -> bool {
        Self::find(infos, key).is_some_and(|value| value.as_number() != Some(0))
    }
}

impl PmixValue {
    pub fn text(text: impl Into<String>) -> Self {
        Self { kind: kind::STRING, data: Data::Bytes(text.into().into_bytes()) }
    }

    pub fn number(kind: u16, number: impl Into<u64>) -> Self {
        Self { kind, data: Data::Integer(number.into()) }
    }

    pub fn infos(infos: impl IntoIterator<Item = Info>) -> Self {
        let items = infos.into_iter().map(|info| Self { kind: kind::INFO, data: Data::Info(Box::new(info)) });
        Self { kind: kind::ARRAY, data: Data::Items(kind::INFO, items.collect()) }
    }

    pub fn flag(is_set: bool) -> Self {
        Self::number(kind::BOOL, is_set)
    }

    pub fn array(item_kind: u16, items: impl IntoIterator<Item = Self>) -> Self {
        Self { kind: kind::ARRAY, data: Data::Items(item_kind, items.into_iter().collect()) }
    }

    pub fn proc(name: ProcName) -> Self {
        Self { kind: kind::PROC, data: Data::Proc(name) }
    }

    /// The one process that it is, or those of its array.
    pub fn procs(&self) -> Vec<ProcName> {
        let name = |value: &Self| if let Data::Proc(name) = &value.data { Some(name.clone()) } else { None };
        self.items().iter().chain([self]).filter_map(name).collect()
    }

    pub fn as_bytes(&self) -> Option<&[u8]> {
        if let Data::Bytes(bytes) = &self.data { Some(bytes) } else { None }
    }

    pub fn as_text(&self) -> Option<&str> {
        std::str::from_utf8(self.as_bytes()?).ok()
    }

    pub fn as_number(&self) -> Option<u64> {
        if let Data::Integer(number) = self.data { Some(number) } else { None }
    }

    pub fn items(&self) -> &[Self] {
        if let Data::Items(_, items) = &self.data { items } else { &[] }
    }

    pub fn as_info(&self) -> Option<&Info> {
        if let Data::Info(info) = &self.data { Some(info) } else { None }
    }

    pub fn read(from: &mut Unpacker) -> WireResult<Self> {
        let kind = from.unsigned(2)? as u16;
        Self::read_item(from, kind)
    }

    fn read_item(from: &mut Unpacker, kind: u16) -> WireResult<Self> {
        let data = match shape(kind)? {
            Packing::Nothing => Data::Nothing,
            Packing::Integer { width, is_signed, is_native } => {
                let from = if is_native { from.native()? } else { from };
                Data::Integer(if is_signed { from.signed(width)? as u64 } else { from.unsigned(width)? })
            }
            Packing::Pid => Data::Integer(from.unsigned(2).and_then(|_| from.unsigned(4))?),
            Packing::String => from.string()?.map_or(Data::Nothing, |text| Data::Bytes(text.into())),
            Packing::Bytes => Data::Bytes(from.bytes()?.into()),
            Packing::Proc => Data::Proc(ProcName::read(from)?),
            Packing::Value => Data::Items(0, from.repeat(1, Self::read)?),
            Packing::Info => Data::Info(Box::new(from.repeat(1, Info::read)?.remove(0))),
            Packing::Array => {
                let item_kind = from.unsigned(2)? as u16;
                let count = from.size()?;
                let count = if item_kind == 0 { 0 } else { count };
                Data::Items(item_kind, from.repeat(count, |from| Self::read_item(from, item_kind))?)
            }
            Packing::Record(parts) => {
                Data::Items(0, parts.iter().map(|&part| Self::read_item(from, part)).collect::<WireResult<_>>()?)
            }
        };
        Ok(Self { kind, data })
    }

    pub fn write(&self, to: &mut Packer) {
        self.write_item(to.unsigned(2, self.kind.into()));
    }

    fn write_item(&self, to: &mut Packer) {
        match (shape(self.kind).unwrap_or(Packing::Nothing), &self.data) {
            (Packing::Integer { width, is_signed, is_native }, &Data::Integer(number)) => {
                let to = if is_native { to.native(width, is_signed) } else { to };
                if is_signed {
                    to.signed(width, number as i64)
                } else {
                    to.unsigned(width, number)
                };
            }
            (_, &Data::Integer(pid)) => _ = to.unsigned(2, kind::UINT32.into()).unsigned(4, pid),
            (Packing::String, Data::Bytes(text)) => _ = to.string(text),
            (Packing::String, Data::Nothing) => _ = to.signed(4, 0),
            (_, Data::Nothing) => {}
            (_, Data::Bytes(bytes)) => _ = to.bytes(bytes),
            (_, Data::Proc(name)) => name.write(to),
            (_, Data::Info(info)) => info.write(to),
            (Packing::Value, Data::Items(_, inner)) => {
                for value in inner.iter() {
                    value.write(to);
                }
            }
            (shape, Data::Items(item_kind, items)) => {
                if let Packing::Array = shape {
                    to.unsigned(2, (*item_kind).into()).size(items.len() as u64);
                }
                for item in items.iter() {
                    item.write_item(to);
                }
            }
        }
    }
}

/// Adds a key and its value as a field of their own.
pub fn write_pair(to: &mut Packer, key: &str, value: &PmixValue) {
    value.write(to.one().string(key));
}

/// Adds the pairs that a client has committed. They are unpacked only if the reader's encoding is another.
pub fn write_committed(to: &mut Packer, committed: &Committed) {
    if committed.encoding == to.encoding() {
        to.raw(&committed.bytes);
        return;
    }
    let mut from = Unpacker::new(&committed.bytes, committed.encoding);
    while let Ok((key, value)) = from.one().and_then(|from| Ok((from.text()?, PmixValue::read(from)?))) {
        write_pair(to, &key, &value);
    }
}

/// Whether the key may be among the pairs. Those that cannot be read are left to the client.
pub fn holds_key(committed: &Committed, wanted: &str) -> bool {
    holds_key_that(committed, |key| key == wanted)
}

pub fn holds_key_that(committed: &Committed, is_wanted: impl Fn(&str) -> bool) -> bool {
    let mut from = Unpacker::new(&committed.bytes, committed.encoding);
    while !from.is_empty() {
        match from.one().and_then(|from| Ok((from.text()?, PmixValue::read(from)?))) {
            Ok((key, value)) if key == "pmix.qual.val" => {
                if value.items().iter().filter_map(PmixValue::as_info).any(|info| is_wanted(&info.key)) {
                    return true;
                }
            }
            Ok((key, _)) if !is_wanted(&key) => {}
            _ => return true,
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;
    use muster_message::Encoding;
    use proptest::{collection::vec, prelude::*};

    proptest! {
        #[test]
        fn whatever_reads_as_a_value_survives_both_encodings(bytes in vec(prop_oneof![0..48u8, 0..3u8], 0..40)) {
            if let Ok(value) = PmixValue::read(&mut Unpacker::new(&bytes, Encoding::V41)) {
                for encoding in [Encoding::V3, Encoding::V41] {
                    let mut packed = Packer::new(encoding);
                    value.write(&mut packed);
                    prop_assert_eq!(PmixValue::read(&mut Unpacker::new(&packed.into_bytes(), encoding)), Ok(value.clone()));
                }
            }
        }
    }

    #[test]
    fn endless_nesting_is_refused() {
        let error = PmixValue::read(&mut Unpacker::new(&[21; 100_000], Encoding::V41)).unwrap_err();
        assert!(error.contains("nested"), "{error}");
    }
}
