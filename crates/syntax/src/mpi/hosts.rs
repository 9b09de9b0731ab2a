//! Which hosts the job and each program get: from lists, hostfiles, variables or the batch job around it.

use super::family::HydraKind;
use super::files::hostfile::{self, Mention, Naming};
use super::relative_hosts::{WiderChoice, is_relative};
use super::{BatchJob, LauncherFamily, batch_job, files};
use crate::flags::{Draft, Values};
use crate::{Source, SyntaxError};
use muster_model::hostlist::HostIndex;
use muster_model::placement::{HostSlots, RankList, Scheduler};
use std::collections::BTreeMap;

/// What flags and parameters have said about hosts, until the last word has been read.
#[derive(Debug, Default)]
pub struct HostNotes {
    given: Vec<HostFlag>,
    /// The hostfile that holds when no flag names one, and the variable or parameter that says so.
    pub default_file: Option<(String, String)>,
    /// The slots of a name that a hostfile gives alone, if not its cores.
    pub default_slots: Option<u32>,
    /// The hosts that hold when no flag names any.
    pub default_list: Option<Vec<Mention>>,
    pub ignores_batch_job: bool,
    pub ignored_schedulers: Vec<Scheduler>,
    pub needs_batch_job: bool,
}

/// What one flag said.
#[derive(Debug)]
struct HostFlag {
    /// The program that it came with; `None` for the whole job.
    program: Option<usize>,
    /// `None` for a list.
    file: Option<Source>,
    /// Intel's launcher gives a name alone one rank on each lap only in a file that goes by this name.
    is_machinefile: bool,
    mentions: Vec<Mention>,
}

impl HostFlag {
    fn has_relative_hosts(&self) -> bool {
        self.mentions.iter().any(|mention| is_relative(&mention.host.name))
    }
}

/// What the policies need to know of the hosts' origin.
#[derive(Debug, Default)]
pub struct HostOrigin {
    pub hostfile: Option<Source>,
    pub is_batch_job: bool,
    pub is_machinefile: bool,
    pub batch_pins: Option<RankList>,
}

impl HostNotes {
    /// What was said so far came ahead of a file of programs, and holds for all of them.
    pub fn widen(&mut self) {
        for given in &mut self.given {
            given.program = None;
        }
    }
}

pub fn note_list(draft: &mut Draft, values: &Values) -> Result<(), SyntaxError> {
    let program = Some(draft.request.apps.len());
    let mentions = draft.mention(hostfile::list_with(values.text()?, Some(1), Naming::Relative)?)?;
    draft.request.placement.has_bare_names |= mentions.iter().all(|mention| mention.is_bare);
    draft.mpi.hosts.given.push(HostFlag { program, file: None, is_machinefile: false, mentions });
    Ok(())
}

pub fn note_file(draft: &mut Draft, values: &Values) -> Result<(), SyntaxError> {
    let source = files::read(values.raw(0), draft.process_env)?;
    let program = Some(draft.request.apps.len());
    let mentions = draft.mention(hostfile::read_with(&source, Naming::Relative)?)?;
    let is_machinefile = draft.mpi.written_flags.last().is_some_and(|flag| flag.contains("machine"));
    draft.mpi.hosts.given.push(HostFlag { program, file: Some(source), is_machinefile, mentions });
    Ok(())
}

/// Fills in the request's hosts.
pub fn resolve(draft: &mut Draft, family: LauncherFamily) -> Result<HostOrigin, SyntaxError> {
    let HostNotes {
        mut given,
        default_file,
        default_slots,
        default_list,
        ignores_batch_job,
        ignored_schedulers,
        needs_batch_job,
    } = std::mem::take(&mut draft.mpi.hosts);
    let batch = match batch_job(draft.process_env) {
        // Only a job's first node may have its files.
        Err(_) if !given.is_empty() || ignores_batch_job => None,
        batch => batch?.filter(|job| !ignores_batch_job && !ignored_schedulers.contains(&job.scheduler)),
    };
    if needs_batch_job && batch.is_none() {
        return Err(SyntaxError::new("orte_allocation_required is set, and there is no allocation")
            .help("run the command in a batch job"));
    }
    if let Some(mentions) = default_list.filter(|_| given.is_empty()) {
        given.push(HostFlag { program: None, mentions, file: None, is_machinefile: false });
    }
    if let Some((variable, path)) = default_file.filter(|_| given.is_empty()) {
        let source = files::read(path.as_ref(), draft.process_env).map_err(|error| error.within(variable))?;
        let mentions = hostfile::read(&source)?;
        given.push(HostFlag { program: None, mentions, file: Some(source), is_machinefile: false });
    }
    resolve_relative(&mut given, batch.as_ref())?;
    if draft.mpi.hydra_kind == HydraKind::Intel {
        for mention in given.iter_mut().flat_map(|given| &mut given.mentions).filter(|mention| mention.is_bare) {
            mention.host.slots = None;
        }
    }
    widen_first_program(&mut given, draft.request.apps.len(), family == LauncherFamily::Hydra || batch.is_none());

    let placement = &mut draft.request.placement;
    let mut origin = HostOrigin::default();
    let mut groups = BTreeMap::<Option<usize>, Vec<HostFlag>>::new();
    for given in given {
        let logins = given.mentions.iter().filter_map(|one| Some((one.host.name.clone(), *one.login.clone()?)));
        placement.remote.logins.extend(logins);
        let bindings = given.mentions.iter().filter_map(|one| Some((one.host.name.clone(), *one.binding.clone()?)));
        placement.host_bindings.extend(bindings);
        origin.is_machinefile |= given.is_machinefile;
        groups.entry(given.program).or_default().push(given);
    }
    for (program, group) in groups {
        if family == LauncherFamily::Hydra && group.len() > 1 {
            return Err(SyntaxError::new("the hosts are given twice").help("keep one list or one file"));
        }
        let (hostfiles, lists): (Vec<_>, Vec<_>) = group.into_iter().partition(|given| given.file.is_some());
        check_listed(&lists, &hostfiles)?;
        let mut chosen = if lists.is_empty() { hostfiles } else { lists };
        origin.hostfile = origin.hostfile.or(chosen[0].file.take());
        let hosts = with_slots(chosen, default_slots, batch.as_ref().filter(|_| family == LauncherFamily::OpenMpi));
        match program.and_then(|program| draft.request.apps.get_mut(program)) {
            Some(app) => app.placement.hosts = hosts,
            None => placement.hosts = hosts,
        }
    }
    if let Some(BatchJob { scheduler, hosts, pins }) = batch {
        placement.scheduler = Some(scheduler);
        let own_hosts = draft.request.apps.iter().filter(|app| !app.placement.hosts.is_empty()).count();
        if placement.hosts.is_empty() && own_hosts < draft.request.apps.len() {
            placement.hosts = hosts;
            origin.is_batch_job = true;
            origin.batch_pins = pins.filter(|_| own_hosts == 0);
        }
    }
    Ok(origin)
}

/// A file's hosts by position count in the allocation. A list's count in the hostfile, or else in the allocation.
fn resolve_relative(given: &mut [HostFlag], batch: Option<&BatchJob>) -> Result<(), SyntaxError> {
    if !given.iter().any(HostFlag::has_relative_hosts) {
        return Ok(());
    }
    let mut choice = WiderChoice::new(batch.iter().flat_map(|job| job.hosts.iter().cloned()));
    let (mut files, lists): (Vec<_>, Vec<_>) = given.iter_mut().partition(|given| given.file.is_some());
    for file in &mut files {
        file.mentions = choice.resolve(std::mem::take(&mut file.mentions))?;
    }
    if !files.is_empty() {
        choice = WiderChoice::new(files.iter().flat_map(|file| &file.mentions).map(|mention| mention.host.clone()));
    }
    for list in lists {
        list.mentions = choice.resolve(std::mem::take(&mut list.mentions))?;
    }
    Ok(())
}

/// Hosts ahead of the first program serve all programs, unless others have their own. A list that picks from a wider
/// choice stays with its program.
fn widen_first_program(given: &mut [HostFlag], programs: usize, has_no_wider_choice: bool) {
    let is_later = |given: &HostFlag| given.program > Some(0);
    let has_later_file = given.iter().any(|given| is_later(given) && given.file.is_some());
    let has_other_source = given.iter().any(|given| given.file.is_some() || given.program != Some(0));
    let widens_list =
        programs == 1 && given.iter().all(|given| given.program.is_some()) || !has_other_source && has_no_wider_choice;
    for given in given.iter_mut().filter(|given| given.program == Some(0)) {
        let is_for_all = if given.file.is_some() { !has_later_file } else { widens_list };
        if is_for_all {
            given.program = None;
        }
    }
}

/// A list beside a hostfile picks from it.
fn check_listed(lists: &[HostFlag], files: &[HostFlag]) -> Result<(), SyntaxError> {
    fn names(given: &[HostFlag]) -> impl Iterator<Item = &str> {
        given.iter().flat_map(|given| &given.mentions).map(|mention| &*mention.host.name)
    }
    let Some(file) = files.first().and_then(|given| given.file.as_ref()).filter(|_| !lists.is_empty()) else {
        return Ok(());
    };
    let known: HostIndex = names(files).collect();
    match names(lists).find(|name| known.find(name).is_none()) {
        Some(name) => Err(SyntaxError::new(format!("the host '{name}' is not in '{}'", file.name()))
            .help("add it there, or leave out the hostfile")),
        None => Ok(()),
    }
}

/// A name without slots has one for each time that it comes, or else what the batch job or the default gives it.
fn with_slots(given: Vec<HostFlag>, default: Option<u32>, batch: Option<&BatchJob>) -> Vec<HostSlots> {
    let mentions = given.into_iter().flat_map(|given| given.mentions);
    let mut hosts = hostfile::join_neighbours(mentions.map(|mention| mention.host));
    if hosts.iter().any(|host| host.slots.is_none()) {
        let mentioned = SlotCounts::of(&hosts, |_| 1);
        let allocated = batch.map(|job| &job.hosts[..]).unwrap_or_default();
        let allocated = SlotCounts::of(allocated, |host| host.slots.unwrap_or(0));
        for host in hosts.iter_mut().filter(|host| host.slots.is_none()) {
            let is_repeated = mentioned.get(&host.name) > Some(1);
            host.slots = if is_repeated { Some(1) } else { allocated.get(&host.name).or(default) };
        }
    }
    hosts
}

/// A sum for each host.
struct SlotCounts(HostIndex, Vec<u32>);

impl SlotCounts {
    fn of(hosts: &[HostSlots], amount: impl Fn(&HostSlots) -> u32) -> Self {
        let mut index = HostIndex::default();
        let mut sums = vec![0u32; hosts.len()];
        for host in hosts {
            let sum = &mut sums[index.insert(&host.name)];
            *sum = sum.saturating_add(amount(host));
        }
        Self(index, sums)
    }

    fn get(&self, name: &str) -> Option<u32> {
        self.0.find(name).map(|host| self.1[host]).filter(|&sum| sum > 0)
    }
}
