//! Launchers' settings that come by name: Open MPI's MCA parameters, and the variables of Hydra, Intel and OSC.

mod mca;
mod sources;
mod variables;

pub use mca::{LAUNCH_AGENT_FIX, is_usual_daemon};
pub use sources::{read_defaults, read_tune_file};

use super::LauncherFamily;
use super::files::{hostfile, words};
use super::policy::{hydra, pals};
use crate::flags::Draft;
use crate::{SyntaxError, config, hosts, values};
use muster_model::placement::Merge;
use muster_model::{EnvChange, Level, Offer};
use std::collections::BTreeMap;
use std::ffi::OsStr;

type Setter = fn(&mut Draft, &str) -> Result<(), SyntaxError>;

/// A setting that would change the result, and that muster cannot obey.
struct RefusedSetting {
    names: &'static [&'static str],
    /// Tells the values that ask for what muster does anyway.
    is_harmless: fn(&str) -> bool,
    fix: &'static str,
}

impl RefusedSetting {
    fn check(&self, value: &str) -> Result<(), SyntaxError> {
        if (self.is_harmless)(value) { Ok(()) } else { Err(SyntaxError::new("this is not supported").help(self.fix)) }
    }
}

fn is_off(value: &str) -> bool {
    value.is_empty() || value == "none" || values::switch(value) == Ok(false)
}

/// What is wrong with a parameter in a file or a variable. It counts unless a stronger source overrides the parameter.
#[derive(Debug)]
struct Objection {
    error: SyntaxError,
    /// A site's file concerns only jobs under Open MPI's rules.
    is_sites: bool,
}

/// What parameters have said that can be judged only after the last word.
#[derive(Debug, Default)]
pub struct ParameterNotes {
    /// By the parameter's first name.
    objections: BTreeMap<&'static str, Objection>,
    /// A variable asks for a placement that only Open MPI's rules know.
    pub variables_place: bool,
    /// The site's ssh, which unlike the user's does not displace a batch system's launcher.
    site_agent: Vec<String>,
    ssh_args: Vec<String>,
    srun_args: Vec<String>,
    env_list: Option<String>,
    env_delimiter: Option<char>,
}

/// Hands a parameter to the library, in a variable that starts with `prefix`, and obeys it if it is the launcher's.
pub fn hand_on(draft: &mut Draft, prefix: &str, name: &OsStr, value: &OsStr) -> Result<(), SyntaxError> {
    let name = name.to_str().filter(|name| !name.is_empty() && !name.contains('=') && !name.starts_with('-'));
    let name = name.ok_or("expected a parameter's name, then its value")?;
    draft.request.env.push(EnvChange::set(format!("{prefix}{name}"), value));
    let value = value.to_string_lossy();
    if asks_for_placement(name, &value) {
        uses(draft, LauncherFamily::OpenMpi);
    }
    obey(draft, name, &value)
}

/// The value of `--mca` and its kin, which unlike a line of a file may name further files.
pub fn parameter(draft: &mut Draft, prefix: &str, name: &OsStr, value: &OsStr) -> Result<(), SyntaxError> {
    hand_on(draft, prefix, name, value)?;
    sources::read_named_files(draft, &name.to_string_lossy(), &value.to_string_lossy())
}

fn asks_for_placement(name: &str, value: &str) -> bool {
    !is_off(value) && !value.starts_with('^') && mca::PLACEMENT.iter().any(|(names, _)| names.contains(&name))
}

/// The first name of one of the launcher's parameters.
fn key_of(name: &str) -> Option<&'static str> {
    let obeyed = mca::PLACEMENT.iter().chain(mca::OTHERS).map(|(names, _)| *names);
    obeyed.chain(mca::REFUSED.iter().map(|refusal| refusal.names)).find(|names| names.contains(&name)).map(|it| it[0])
}

/// Passes over a parameter that is not the launcher's.
fn obey(draft: &mut Draft, name: &str, value: &str) -> Result<(), SyntaxError> {
    let Some(key) = key_of(name) else { return Ok(()) };
    draft.mpi.parameters.objections.remove(key);
    if let Some((_, apply)) = mca::PLACEMENT.iter().chain(mca::OTHERS).find(|(names, _)| names[0] == key) {
        return apply(draft, value);
    }
    mca::REFUSED.iter().filter(|refusal| refusal.names[0] == key).try_for_each(|refusal| refusal.check(value))
}

/// Sets the variables of `mca_base_env_list`, ahead of those that flags set.
pub fn set_listed_variables(draft: &mut Draft) -> Result<(), SyntaxError> {
    let ParameterNotes { env_list, env_delimiter, .. } = &draft.mpi.parameters;
    let items = env_list.iter().flat_map(|list| list.split(env_delimiter.unwrap_or(';')));
    // A name alone is inherited anyway.
    let changes = items.filter(|item| item.contains('=')).map(|item| values::assignment(item.as_ref()));
    let changes: Vec<_> = changes.collect::<Result<_, _>>().map_err(|error| error.within("mca_base_env_list"))?;
    draft.request.env.splice(..0, changes);
    Ok(())
}

/// Raises what is wrong with a parameter that nothing has overridden.
pub fn check(draft: &mut Draft, family: LauncherFamily) -> Result<(), SyntaxError> {
    let mut objections = std::mem::take(&mut draft.mpi.parameters.objections);
    for (key, has_flag) in
        [(mca::MAPPING, draft.mpi.policy.names_mapping()), (mca::BINDING, draft.mpi.policy.names_binding())]
    {
        if has_flag {
            objections.remove(key);
        }
    }
    let objection = objections.into_values().find(|it| !it.is_sites || family == LauncherFamily::OpenMpi);
    objection.map_or(Ok(()), |objection| Err(objection.error))
}

/// Gives ssh and srun each its own arguments, once it is known which of them starts the agents.
pub fn settle_launcher(draft: &mut Draft) -> Result<(), SyntaxError> {
    let ParameterNotes { site_agent, ssh_args, srun_args, .. } = std::mem::take(&mut draft.mpi.parameters);
    for (launcher, command, args) in [("ssh", site_agent, ssh_args), ("slurm", Vec::new(), srun_args)] {
        if (!command.is_empty() || !args.is_empty()) && hosts::is_reached_by(draft, launcher)? {
            let remote = &mut draft.request.placement.remote;
            remote.launcher_args.splice(..0, args);
            if remote.launcher_command.is_empty() {
                remote.launcher_command = command;
            }
        }
    }
    Ok(())
}

/// `-x NAME` or `-x NAME=VALUE`.
pub fn export(draft: &mut Draft, item: &OsStr) -> Result<(), SyntaxError> {
    match (values::split_assignment(item).1, draft.process_env.var(&item.to_string_lossy())) {
        (Some(_), _) => change_env(draft, values::assignment(item)?),
        (None, Some(value)) => change_env(draft, EnvChange::set(item, value)),
        // A pattern matches variables that ranks inherit anyway.
        (None, None) if item.as_encoded_bytes().ends_with(b"*") => {}
        (None, None) => draft.request.warnings.push(format!("-x {0}: {0} is not set", muster_model::printable(item))),
    }
    Ok(())
}

/// For all programs if it comes ahead of the first, and otherwise for the one that follows.
pub fn change_env(draft: &mut Draft, change: EnvChange) {
    let is_for_all = draft.request.apps.is_empty() && !draft.mpi.is_in_file;
    if is_for_all { &mut draft.request.env } else { &mut draft.app.program.env }.push(change);
}

pub fn set<T>(place: &mut Option<T>, value: Result<T, SyntaxError>) -> Result<(), SyntaxError> {
    value.map(|value| *place = Some(value))
}

pub fn default_hostfile(draft: &mut Draft, origin: &str, path: &str) -> Result<(), SyntaxError> {
    draft.mpi.hosts.default_file = (path != "none").then(|| (origin.into(), path.into()));
    Ok(())
}

fn default_hosts(draft: &mut Draft, list: &str) -> Result<(), SyntaxError> {
    draft.mpi.hosts.default_list = (list != "none").then(|| hostfile::list(list, Some(1))).transpose()?;
    Ok(())
}

/// Zero and -1 leave it to muster.
pub fn start_timeout(draft: &mut Draft, text: &str) -> Result<(), SyntaxError> {
    draft.request.overrides.start_timeout = (text != "0" && text != "-1").then(|| config::timeout(text)).transpose()?;
    Ok(())
}

pub fn tmpdir(draft: &mut Draft, folder: &str) -> Result<(), SyntaxError> {
    set(&mut draft.request.overrides.tmpdir, config::folder(folder))
}

pub fn use_hwthreads(draft: &mut Draft) {
    let placement = &mut draft.request.placement;
    placement.cpu_level = Some(Level::HwThread);
    placement.slot_level = Some(Level::HwThread);
}

pub fn launcher(draft: &mut Draft, name: &str) -> Result<(), SyntaxError> {
    set(&mut draft.request.placement.remote.launcher, Ok(name.to_ascii_lowercase()))
}

pub fn launcher_command(draft: &mut Draft, text: &str) -> Result<(), SyntaxError> {
    words::split(text).map(|words| draft.request.placement.remote.launcher_command = words)
}

pub fn launcher_args(draft: &mut Draft, text: &str) -> Result<(), SyntaxError> {
    words::split(text).map(|words| draft.request.placement.remote.launcher_args = words)
}

pub fn interface(draft: &mut Draft, name: &str) -> Result<(), SyntaxError> {
    set(&mut draft.request.placement.remote.interface, Ok(name.into()))
}

pub fn resource_manager(draft: &mut Draft, name: &str) -> Result<(), SyntaxError> {
    draft.mpi.hosts.ignores_batch_job = match &*name.to_ascii_lowercase() {
        "user" => true,
        "slurm" | "pbs" | "lsf" | "sge" => false,
        _ => return Err("expected user, slurm, pbs, lsf or sge".into()),
    };
    Ok(())
}

/// Seconds; zero and -1 mean no limit.
pub fn timeout(draft: &mut Draft, text: &str) -> Result<(), SyntaxError> {
    let limit = (text != "-1").then(|| values::seconds(text)).transpose()?;
    draft.request.supervision.time_limit = limit.filter(|limit| !limit.is_zero());
    Ok(())
}

/// A name server's address stands for the group of the launches that name it.
fn name_server(draft: &mut Draft, address: &str) -> Result<(), SyntaxError> {
    if is_off(address) { Ok(()) } else { crate::common::set_name_group(draft, address) }
}

pub fn universe(draft: &mut Draft, text: &str) -> Result<(), SyntaxError> {
    draft.mpi.universe_is_slots = text.eq_ignore_ascii_case("system");
    draft.request.is_universe_unbounded = text.eq_ignore_ascii_case("infinite");
    let is_word = draft.mpi.universe_is_slots || draft.request.is_universe_unbounded;
    draft.request.universe = (!is_word).then(|| values::count(text)).transpose()?;
    Ok(())
}

pub fn bind_memory(draft: &mut Draft, text: &str) -> Result<(), SyntaxError> {
    let (policy, reports) = pals::verbosity(text);
    draft.request.preview.report |= reports;
    if !(reports && policy.is_empty()) {
        draft.request.placement.memory = hydra::memory(policy)?;
    }
    Ok(())
}

/// PALS's `--pmi`. Whichever protocol is named, its purpose is one world, which offering all of them gives.
pub fn pals_wire_up(draft: &mut Draft, text: &str) -> Result<(), SyntaxError> {
    let offer = match text {
        "none" => Offer::None,
        "pmix" | "cray" => Offer::Auto,
        _ => return Err("expected pmix, cray or none".into()),
    };
    set(&mut draft.request.overrides.mpi, Ok(offer))
}

/// OSC's `-comm`.
pub fn communication(draft: &mut Draft, text: &str) -> Result<(), SyntaxError> {
    let name = text.to_ascii_lowercase().replace('/', "-");
    let offer = match name.strip_prefix("mpich-").unwrap_or(&name) {
        "none" | "no" => Offer::None,
        "pmi" | "mpich2" | "mpich2-pmi" => Offer::Auto,
        "shmem" => {
            draft.request.placement.merge = Some(Merge::FirstOnly);
            Offer::None
        }
        old @ ("p4" | "gm" | "mx" | "ib" | "rai" | "psm" | "lam" | "emp" | "portals") => {
            let error = SyntaxError::new(format!("muster does not speak {old}, a start-up protocol from before PMI"));
            return Err(error.help("build the program with a current MPI library, and leave -comm out"));
        }
        _ => return Err("expected none, pmi or shmem".into()),
    };
    set(&mut draft.request.overrides.mpi, Ok(offer))
}

pub fn uses(draft: &mut Draft, family: LauncherFamily) {
    draft.mpi.families.push(family);
}
