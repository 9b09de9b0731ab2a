//! PMIx's groups. Making or ending one is a fence of the processes that the call lists.

use super::codec::Packer;
use super::reply::{Expects, name_of};
use super::request::{PmixRequest, resolve};
use super::value::{Info, PmixValue, ProcName, kind, write_pair};
use super::{PmixClient, events, pack_name, status};
use crate::WireResult;
use crate::exchange::Exchange;
use muster_message::{Event, Proc, Procs};
use std::collections::{BTreeSet, HashMap};

const INVITED: i32 = -159;
const CONTEXT: &str = "pmix.grp.ctxid";

/// What one client brings to the making of a group.
#[derive(Debug)]
pub struct Construction {
    name: String,
    /// Values for the other members to get.
    shared: Vec<Info>,
    /// Further members, which do not make the call.
    added: Vec<ProcName>,
}

pub(super) fn construct(request: &mut PmixRequest) -> WireResult<()> {
    let name = request.fields.one()?.text()?;
    request.detail = format!(" {name}");
    let (names, directives) = request.gathering()?;
    let added = Info::find(&directives, "pmix.grp.add").map_or(Vec::new(), PmixValue::procs);
    // From PMIx 6, added members make the call too, and so do leaders that know nothing of each other.
    let is_open = !added.is_empty() && request.client.version >= [6, 0, 0];
    if is_open || names.is_empty() || Info::find(&directives, "pmix.grp.btstrp").is_some() {
        return Err("a group must be made by ranks that all list each other".into());
    }
    let shared = Info::find(&directives, "pmix.grp.info").map_or(&[][..], PmixValue::items);
    let shared = shared.iter().filter_map(PmixValue::as_info).filter(|info| info.key != "pmix.procid").cloned();
    let purpose = format!("construct {name}");
    let construction = Construction { name, shared: shared.collect(), added };
    request.wait_for(names, &directives, purpose, Expects::Group(construction))
}

pub(super) fn destruct(request: &mut PmixRequest) -> WireResult<()> {
    let name = request.fields.one()?.text()?;
    request.detail = format!(" {name}");
    // Older clients do not say who the members are, and muster keeps nothing for a group that would need them.
    if !request.client.lists_members() {
        return request.status(status::SUCCESS);
    }
    let (mut names, directives) = request.gathering()?;
    // The library of an added member does not know the group, and so cannot end it.
    if let Some(added) = request.caller.exchange.added_members.0.remove(&(request.client.proc, name.clone())) {
        names.retain(|name| !added.contains(name));
    }
    request.wait_for(names, &directives, format!("destruct {name}"), Expects::Status)
}

/// By the rank that has made a group, and the group's name.
#[derive(Debug, Default)]
pub struct AddedMembers(HashMap<(Proc, String), BTreeSet<ProcName>>);

impl Construction {
    /// The added members, as the fence carries them to the other ranks.
    pub(super) fn notes(&self) -> Vec<(String, String)> {
        self.added.iter().map(|name| (name.namespace.clone(), name.rank.to_string())).collect()
    }

    /// Words the reply once all `makers` have made the call. `notes` are those of them all.
    pub(super) fn finish(
        &self,
        body: &mut Packer,
        client: PmixClient,
        exchange: &mut Exchange,
        (makers, context, notes): (&Procs, u64, &[(String, String)]),
    ) {
        let mut members: Vec<_> = makers.iter().map(|proc| name_of(exchange, proc)).collect();
        let read =
            |(name, rank): &(String, String)| Some(ProcName { namespace: name.clone(), rank: rank.parse().ok()? });
        let added: BTreeSet<_> = notes.iter().filter_map(read).filter(|name| !members.contains(name)).collect();
        members.extend(added.iter().cloned());
        if client.lists_members() {
            body.list(&members, |to, name| name.write(to));
        }
        if client.version >= [6, 0, 0] {
            let has_context = 1;
            body.one().raw(&[has_context]);
        }
        body.one().size(context);
        self.share(client, exchange, context);
        if added.is_empty() {
            return;
        }
        if makers.iter().next() == Some(client.proc) {
            let mut targets = Procs::default();
            for procs in added.iter().filter_map(|name| resolve(exchange, std::slice::from_ref(name))) {
                targets.insert_all(&procs.difference(makers));
            }
            let details = pack_name(&PmixValue::infos([
                Info::new("pmix.grp.id", PmixValue::text(&self.name)),
                Info::new("pmix.grp.mbrs", PmixValue::array(kind::PROC, members.into_iter().map(PmixValue::proc))),
                Info::new(CONTEXT, PmixValue::number(kind::SIZE, context)),
            ]));
            events::raise(exchange, Event { code: INVITED, source: client.proc, targets, details });
        }
        exchange.added_members.0.insert((client.proc, self.name.clone()), added);
    }

    /// Adds the values to what the client has committed, each qualified by the context that peers ask with.
    fn share(&self, client: PmixClient, exchange: &mut Exchange, context: u64) {
        const QUALIFIER: u32 = 8;
        let mut pairs = Packer::new(client.encoding);
        for info in &self.shared {
            let qualifier = Info { flags: QUALIFIER, ..Info::new(CONTEXT, PmixValue::number(kind::SIZE, context)) };
            let value = PmixValue::infos([Info::new(&info.key, info.value.clone()), qualifier]);
            write_pair(&mut pairs, "pmix.qual.val", &value);
        }
        exchange.add_to_commit(client.proc, client.encoding, &pairs.into_bytes());
    }
}
