//! A journal's bytes: a header with the version, then one checksummed frame for each record.
//!
//! A frame is the record's length, that length scrambled, the first 8 bytes of the record's BLAKE3 hash, and the
//! record. Numbers are little-endian.

use super::format::{Record, VERSION};
use serde::de::DeserializeOwned;

const MAGIC: &[u8; 12] = b"muster pool\n";
const HEADER: usize = MAGIC.len() + 4;
const FRAME_HEAD: usize = 16;
/// A sound record may end in this many.
const MOST_FINAL_ZEROS: usize = 8;
/// Keeps a run of zeros, or of ones, from passing for a frame.
const SCRAMBLE: u32 = 0x6d75_7374;

/// Why a journal cannot be read to its end.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Damage {
    #[error("it does not begin as a pool's journal does")]
    Foreign,
    #[error("it is in version {0} of the format, and this muster reads up to {VERSION}; use a newer muster")]
    Newer(u32),
    #[error("it is in version {0} of the format, and must be converted first")]
    Older(u32),
    #[error("the record at byte {at} {problem}")]
    Record { at: usize, problem: &'static str },
    #[error("the records from byte {at} on had been acknowledged, and are missing or unreadable")]
    Cut { at: usize },
    #[error("the file is missing")]
    Missing,
}

pub fn header() -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes()].concat()
}

fn checksum(body: &[u8]) -> [u8; 8] {
    *blake3::hash(body).as_bytes().first_chunk().expect("a hash has 32 bytes")
}

pub fn encode(record: &Record, bytes: &mut Vec<u8>) {
    let start = bytes.len();
    bytes.resize(start + FRAME_HEAD, 0);
    postcard::to_io(record, &mut *bytes).expect("every record can be encoded");
    let (head, body) = bytes[start..].split_at_mut(FRAME_HEAD);
    let length = u32::try_from(body.len()).expect("a record is smaller than the message that brought it");
    head[..4].copy_from_slice(&length.to_le_bytes());
    head[4..8].copy_from_slice(&(length ^ SCRAMBLE).to_le_bytes());
    head[8..].copy_from_slice(&checksum(body));
}

/// The length of the record whose frame starts here, if the head is whole and agrees with itself.
fn stated_length(bytes: &[u8]) -> Option<usize> {
    let &[a, b, c, d, e, f, g, h, ..] = bytes.first_chunk::<FRAME_HEAD>()?;
    let length = u32::from_le_bytes([a, b, c, d]);
    (length ^ SCRAMBLE == u32::from_le_bytes([e, f, g, h])).then_some(length as usize)
}

fn body(bytes: &[u8], length: usize) -> Option<&[u8]> {
    bytes.get(FRAME_HEAD..)?.get(..length).filter(|body| checksum(body) == bytes[8..FRAME_HEAD])
}

/// Whether bytes that are no sound frame can be what is left of a write that never finished.
fn is_torn(tail: &[u8]) -> bool {
    // A file system may have made the file longer and never written the end of it.
    let zeros = tail.iter().rev().take_while(|&&byte| byte == 0).count();
    match stated_length(tail).map(|length| FRAME_HEAD + length) {
        Some(end) => end > tail.len() || (zeros > MOST_FINAL_ZEROS && tail.len() - zeros < end),
        None => {
            let is_last_record = body(tail, tail.len().saturating_sub(FRAME_HEAD)).is_some();
            !is_last_record && (1..tail.len()).all(|at| stated_length(&tail[at..]).is_none())
        }
    }
}

/// Hands each record to `take`, which may find fault with it. Gives the number of bytes in a torn tail.
pub fn decode(bytes: &[u8], take: impl FnMut(Record) -> Result<(), &'static str>) -> Result<usize, Damage> {
    decode_version(VERSION, bytes, take)
}

/// The same for the records of any version, since all have the same frames.
pub fn decode_version<R: DeserializeOwned>(
    version: u32,
    bytes: &[u8],
    mut take: impl FnMut(R) -> Result<(), &'static str>,
) -> Result<usize, Damage> {
    let stated = bytes.strip_prefix(MAGIC).and_then(<[u8]>::first_chunk).map(|&stated| u32::from_le_bytes(stated));
    match stated {
        Some(0) | None => return Err(Damage::Foreign),
        Some(stated) if stated < version => return Err(Damage::Older(stated)),
        Some(stated) if stated > version => return Err(Damage::Newer(stated)),
        Some(_) => {}
    }
    let mut at = HEADER;
    while at < bytes.len() {
        let rest = &bytes[at..];
        let damage = |problem| Damage::Record { at, problem };
        let Some(body) = stated_length(rest).and_then(|length| body(rest, length)) else {
            return if is_torn(rest) { Ok(rest.len()) } else { Err(damage("fails its checksum")) };
        };
        take(postcard::from_bytes(body).map_err(|_| damage("is malformed"))?).map_err(damage)?;
        at += FRAME_HEAD + body.len();
    }
    Ok(0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*};

    /// With the offset at which each record ends.
    fn journal(texts: &[Vec<u8>]) -> (Vec<u8>, Vec<usize>) {
        let mut bytes = header();
        let mut ends = Vec::new();
        for text in texts {
            encode(&Record::Text(text[..].into()), &mut bytes);
            ends.push(bytes.len());
        }
        (bytes, ends)
    }

    fn count(bytes: &[u8]) -> Result<usize, Damage> {
        let mut records = 0;
        decode(bytes, |_| {
            records += 1;
            Ok(())
        })?;
        Ok(records)
    }

    fn texts() -> impl Strategy<Value = Vec<Vec<u8>>> {
        vec(vec(2..=255u8, 1..40), 1..8)
    }

    proptest! {
        #[test]
        fn a_cut_anywhere_keeps_the_whole_records(texts in texts(), cut: prop::sample::Index, zeros in 0..3usize) {
            let (mut bytes, ends) = journal(&texts);
            let cut = HEADER + cut.index(bytes.len() - HEADER + 1);
            bytes.truncate(cut);
            bytes.resize(cut + zeros * 100, 0);
            prop_assert_eq!(count(&bytes), Ok(ends.iter().filter(|&&end| end <= cut).count()));
        }

        #[test]
        fn a_changed_byte_is_reported_wherever_it_is(texts in texts(), at: prop::sample::Index) {
            let (mut bytes, _) = journal(&texts);
            *at.get_mut(&mut bytes) ^= 1;
            prop_assert!(count(&bytes).is_err());
        }

        #[test]
        fn garbage_after_the_last_record_is_a_torn_tail(texts in texts(), garbage in vec(any::<u8>(), 1..200)) {
            prop_assert_eq!(count(&[journal(&texts).0, garbage].concat()), Ok(texts.len()));
        }
    }
}
