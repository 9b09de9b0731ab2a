//! Encryption for links over TCP: the Noise protocol, keyed by a secret that both ends already share.

use snow::{HandshakeState, TransportState};
use std::{fmt, io, str::FromStr};

const PATTERN: &str = "Noise_NNpsk0_25519_ChaChaPoly_BLAKE2s";
/// A peer that speaks another version fails the handshake.
const VERSION: &[u8] = b"muster link 1";
pub const TAG: usize = 16;
/// The length of both messages of the handshake.
pub const HANDSHAKE: usize = 32 + TAG;
const LONGEST_RECORD: usize = u16::MAX as usize - TAG;

/// The secret that both ends of a link hold. It prints and parses as hexadecimal.
#[derive(Clone, Copy)]
pub struct Key([u8; 32]);

impl Key {
    pub fn fresh() -> io::Result<Self> {
        let mut key = [0; 32];
        rustix::rand::getrandom(&mut key, rustix::rand::GetRandomFlags::empty())?;
        Ok(Self(key))
    }

    pub(crate) fn handshake(&self, is_dialling: bool) -> HandshakeState {
        let builder = snow::Builder::new(PATTERN.parse().expect("the pattern is valid"));
        let builder = builder.prologue(VERSION).and_then(|builder| builder.psk(0, &self.0));
        let built =
            builder.and_then(|builder| if is_dialling { builder.build_initiator() } else { builder.build_responder() });
        built.expect("the pattern's algorithms are compiled in")
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        blake3::Hash::from(self.0).fmt(f)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key")
    }
}

impl FromStr for Key {
    type Err = io::Error;

    fn from_str(text: &str) -> io::Result<Self> {
        blake3::Hash::from_hex(text.trim()).map(|key| Self(key.into())).map_err(|_| io::Error::other("it is not a key"))
    }
}

/// Records of two bytes of length, then the sealed bytes.
#[derive(Debug)]
pub struct Noise(pub TransportState);

impl Noise {
    pub fn seal(&mut self, plain: &[u8], sealed: &mut Vec<u8>) {
        for record in plain.chunks(LONGEST_RECORD) {
            sealed.extend(((record.len() + TAG) as u16).to_le_bytes());
            let start = sealed.len();
            sealed.resize(start + record.len() + TAG, 0);
            self.0.write_message(record, &mut sealed[start..]).expect("the record fits");
        }
    }

    /// Opens the whole records at the start of `sealed`, and gives their length.
    pub fn open(&mut self, sealed: &[u8], plain: &mut Vec<u8>) -> io::Result<usize> {
        let mut rest = sealed;
        while let Some((length, after)) = rest.split_first_chunk()
            && let Some((record, after)) = after.split_at_checked(u16::from_le_bytes(*length).into())
        {
            let start = plain.len();
            plain.resize(start + record.len(), 0);
            let opened = self.0.read_message(record, &mut plain[start..]);
            plain.truncate(start + opened.as_ref().map_or(0, |&length| length));
            opened.map_err(|_| io::Error::other("its bytes were changed on the way"))?;
            rest = after;
        }
        Ok(sealed.len() - rest.len())
    }
}
