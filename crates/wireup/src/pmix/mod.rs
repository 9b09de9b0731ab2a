//! PMIx, as OpenPMIx clients from version 3 speak it over TCP. The format is OpenPMIx's own, not the standard's.

mod codec;
mod control;
mod events;
mod facts;
mod group;
mod query;
mod reply;
mod request;
mod spawn;
mod value;

pub use events::{Events, check_heartbeats, pass_on_event, tell_of_failure};
pub use group::AddedMembers;
pub use reply::PmixForm;
pub use value::holds_key;

use crate::WireResult;
use crate::exchange::Effect;
use crate::server::CallingClient;
use codec::{Packer, Unpacker};
use muster_message::{Bytes, Encoding, Proc};
use muster_model::Protocol;
use value::PmixValue;

const HEADER: usize = 16;
const MAX_FRAME: usize = 64 << 20;
const MAX_GREETING: usize = 1 << 16;

/// The statuses that muster answers with.
mod status {
    pub const SUCCESS: i32 = 0;
    pub const TIMEOUT: i32 = -24;
    pub const UNREACHABLE: i32 = -25;
    pub const BAD_PARAM: i32 = -27;
    pub const NOT_FOUND: i32 = -46;
    pub const NOT_SUPPORTED: i32 = -47;
    pub const PARTIAL_SUCCESS: i32 = -52;
    pub const DUPLICATE_KEY: i32 = -53;
    pub const FAILED_TO_LAUNCH: i32 = -181;
}

/// A connected client.
#[derive(Clone, Copy, Debug)]
pub struct PmixClient {
    proc: Proc,
    encoding: Encoding,
    /// That of its library, on which the layout of a few messages depends.
    version: [u8; 3],
}

impl PmixClient {
    /// Whether the messages about a group list its members.
    fn lists_members(self) -> bool {
        self.version >= [4, 2, 4]
    }
}

/// Reads the numbers of `4.2.9rc1` and the like.
fn parse_version(text: &str) -> [u8; 3] {
    let mut numbers = text.split(|letter: char| !letter.is_ascii_digit());
    [(); 3].map(|()| numbers.next().and_then(|number| number.parse().ok()).unwrap_or(0))
}

/// The state of one PMIx connection, which has a client once that has greeted.
#[derive(Debug, Default)]
pub struct PmixSession(Option<PmixClient>);

impl PmixSession {
    /// Serves the first frame in `bytes` and gives its length, or `None` if it is not all there yet.
    pub fn serve(&mut self, bytes: &[u8], caller: &mut CallingClient) -> WireResult<Option<usize>> {
        let Some((header, rest)) = bytes.split_first_chunk::<HEADER>() else { return Ok(None) };
        let field = |index: usize| header.as_chunks::<4>().0[index];
        // The greeting alone gives its length in host order.
        let (length, limit) = match self.0 {
            None => (u32::from_ne_bytes(field(2)) as usize, MAX_GREETING),
            Some(_) => (u32::from_be_bytes(field(2)) as usize, MAX_FRAME),
        };
        if length > limit {
            return Err(format!("a PMIx frame claims {length} bytes, and the limit is {limit}"));
        }
        let Some(body) = rest.get(..length) else { return Ok(None) };
        match self.0 {
            None => self.0 = Some(greet(body, caller)?),
            Some(client) => request::serve(client, u32::from_be_bytes(field(1)), body, caller),
        }
        Ok(Some(HEADER + length))
    }
}

/// The credential in the greeting is only the client's word for its user, so the owner asks the kernel instead.
fn greet(body: &[u8], caller: &mut CallingClient) -> WireResult<PmixClient> {
    caller.require(Protocol::Pmix)?;
    let mut greeting = Unpacker::new(body, Encoding::V3);
    let _security_mode = greeting.terminated()?;
    let credential_length = greeting.unsigned(4)?;
    greeting.take(credential_length)?;
    if greeting.byte()? != 0 {
        return Err("it is a PMIx tool or server, and only the job's ranks are served".into());
    }
    let namespace = greeting.terminated()?;
    let rank = greeting.unsigned(4)? as u32;
    let version = greeting.terminated()?;
    let encoding = greeting.terminated()?;
    let buffer_type = greeting.byte()?;
    if namespace != caller.exchange.world(caller.world).name {
        return Err(format!("it belongs to the PMIx namespace '{namespace}', not to this job"));
    }
    let proc = caller.identify(rank)?;
    caller.trace(Protocol::Pmix, || format!("connect version={version} encoding={encoding}"));
    let encoding = match (&*encoding, buffer_type) {
        ("v21" | "v3", codec::UNDESCRIBED) => Encoding::V3,
        ("v4" | "v41", codec::UNDESCRIBED) => Encoding::V41,
        _ => {
            return Err(format!(
                "PMIx {version} packs as '{encoding}' with buffer type {buffer_type}, which muster cannot read"
            ));
        }
    };
    caller.connect(Protocol::Pmix)?;
    caller.exchange.effects.push(Effect::MakeFolder);
    // A status of success, and the client's index at the server.
    caller.send(vec![0; 8]);
    Ok(PmixClient { proc, encoding, version: parse_version(&version) })
}

fn frame(tag: u32, body: Packer) -> Vec<u8> {
    let body = body.into_bytes();
    [&[0; 4], &tag.to_be_bytes(), &(body.len() as u32).to_be_bytes(), &[0; 4], &body[..]].concat()
}

/// A value as the job keeps it among the published names.
fn pack_name(value: &PmixValue) -> Bytes {
    let mut packed = Packer::new(Encoding::V41);
    value.write(&mut packed);
    packed.into_bytes().into()
}

fn unpack_name(packed: &[u8]) -> Option<PmixValue> {
    PmixValue::read(&mut Unpacker::new(packed, Encoding::V41)).ok()
}

pub fn pack_text(text: &str) -> Bytes {
    pack_name(&PmixValue::text(text))
}

pub fn unpack_text(packed: &[u8]) -> Option<String> {
    Some(unpack_name(packed)?.as_text()?.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_list_their_members_from_4_2_4() {
        let client = |text| PmixClient { proc: Proc::new(0, 0), encoding: Encoding::V41, version: parse_version(text) };
        let lists = ["3.2.5a1", "4.2.3", "4.2.4rc1", "4.2.10", "5.0.0"].map(|text| client(text).lists_members());
        assert_eq!(lists, [false, false, true, true, true]);
    }
}
