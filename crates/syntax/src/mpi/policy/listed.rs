//! The mappings that have a line for each rank.

use super::open_mpi::MapMethod;
use crate::mpi::files::{hostfile, rankfile};
use crate::mpi::hosts::HostOrigin;
use crate::{Source, SyntaxError};
use muster_model::Request;
use muster_model::hostlist::HostIndex;
use muster_model::placement::{HostSlots, Mapping, RankLine, RankList};

/// Sets the mapping, with its lines if it has any. A job without hosts gets those of the lines.
pub fn set_mapping(
    request: &mut Request,
    method: Option<MapMethod>,
    file: Option<Source>,
    origin: HostOrigin,
) -> Result<(), SyntaxError> {
    let needed = request.apps.iter().map(|app| app.count.map(|count| count as usize)).sum::<Option<usize>>();
    let is_unsaid = request.placement.binding.is_none() && request.apps.iter().all(|app| app.cpus_per_rank.is_none());
    let mapping = match (method, file.or(origin.hostfile)) {
        (Some(MapMethod::Plain(mapping)), _) => Some(mapping),
        (Some(MapMethod::Rankfile), Some(file)) => {
            Some(Mapping::Listed(rankfile::read(&file, &host_names(request), needed)?))
        }
        (Some(_), Some(file)) => Some(Mapping::Listed(rankfile::sequence(&file)?)),
        (Some(_), None) => Some(Mapping::Listed(sequence_of_slots(&request.placement.hosts)?)),
        (None, _) => {
            origin.batch_pins.filter(|pins| is_unsaid && needed <= Some(pins.lines.len())).map(Mapping::Listed)
        }
    };
    if let Some(Mapping::Listed(list)) = &mapping
        && host_names(request).is_empty()
    {
        let one_slot = |line: &RankLine| HostSlots::new(&line.host, Some(1));
        request.placement.hosts = hostfile::join_neighbours(list.lines.iter().map(one_slot));
    }
    request.placement.mapping = mapping;
    Ok(())
}

/// Once each, in order.
fn host_names(request: &Request) -> Vec<&str> {
    let mut index = HostIndex::default();
    let mut names = Vec::new();
    for host in request.placement.hosts.iter().chain(request.apps.iter().flat_map(|app| &app.placement.hosts)) {
        if index.insert(&host.name) == names.len() {
            names.push(&*host.name);
        }
    }
    names
}

/// Without a file, the slots of the list or of the allocation are the sequence.
fn sequence_of_slots(hosts: &[HostSlots]) -> Result<RankList, SyntaxError> {
    let slots = |host: &HostSlots| host.slots.unwrap_or(1) as usize;
    if !(1..=muster_model::hostlist::MAX_HOSTS).contains(&hosts.iter().map(slots).sum()) {
        return Err(
            SyntaxError::new("mapping by seq needs a file of hosts").help("add --hostfile, or write seq:file=FILE")
        );
    }
    let line = |host: &HostSlots| RankLine { host: host.name.clone(), pin: None, span: 0..0 };
    let lines = hosts.iter().flat_map(|host| std::iter::repeat_n(line(host), slots(host))).collect();
    Ok(RankList { file: "the list of hosts".into(), text: String::new(), lines })
}
