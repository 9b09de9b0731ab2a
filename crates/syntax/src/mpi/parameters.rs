//! Launchers' settings that come by name: Open MPI's MCA parameters, and the variables of Hydra, Intel and OSC.

use super::files::{self, words};
use super::policy::{hydra, open_mpi};
use super::{Family, variable};
use crate::flags::Draft;
use crate::{Source, SyntaxError, values};
use muster_model::placement::Merge;
use muster_model::{EnvChange, Level, Offer, mca_parameter};
use std::ffi::OsStr;

type Setter = fn(&mut Draft, &str) -> Result<(), SyntaxError>;

/// The MCA parameters that concern the launcher, under their names in Open MPI 4 and 5.
const PARAMETERS: &[(&[&str], Setter)] = &[
    (&["orte_default_hostfile", "prte_default_hostfile"], |d, path| default_hostfile(d, "default_hostfile", path)),
    (&["orte_set_default_slots", "prte_set_default_slots"], default_slots),
    (&["plm_rsh_agent", "plm_ssh_agent", "orte_rsh_agent"], |d, agents| {
        // Alternatives are separated by " : ", and the first is the one that is wanted.
        launcher_command(d, agents.split(" : ").next().unwrap_or(agents))
    }),
    (&["plm_rsh_args", "plm_ssh_args"], launcher_args),
    (&["plm"], |d, name| match name {
        "rsh" | "ssh" => launcher(d, "ssh"),
        "slurm" | "lsf" => launcher(d, name),
        "tm" => launcher(d, "pbs"),
        "^slurm" | "^lsf" | "^tm" => launcher(d, "ssh"),
        _ => Ok(()),
    }),
    (&["oob_tcp_if_include", "prte_if_include"], interface),
    (&["rmaps_base_mapping_policy", "rmaps_default_mapping_policy"], |d, text| {
        set(&mut d.mpi.policy.defaults.map_by, open_mpi::map_by(text))
    }),
    (&["rmaps_base_ranking_policy", "rmaps_default_ranking_policy"], |d, text| {
        set(&mut d.mpi.policy.defaults.rank_by, open_mpi::rank_by(text))
    }),
    (&["hwloc_base_binding_policy", "hwloc_default_binding_policy"], |d, text| {
        set(&mut d.mpi.policy.defaults.bind_to, open_mpi::bind_to(text))
    }),
    (&["rmaps_base_oversubscribe"], |d, text| switch(text, &mut d.mpi.policy.defaults.oversubscribe, true)),
    (&["rmaps_base_no_oversubscribe"], |d, text| switch(text, &mut d.mpi.policy.defaults.oversubscribe, false)),
    (&["rmaps_base_no_schedule_local"], |d, text| {
        values::switch(text).map(|is_on| d.request.placement.no_local = is_on)
    }),
    (&["hwloc_base_use_hwthreads_as_cpus"], |d, text| {
        let placement = &mut d.request.placement;
        switch(text, &mut placement.cpu_level, Level::HwThread)?;
        switch(text, &mut placement.slot_level, Level::HwThread)
    }),
    (&["hwloc_base_report_bindings"], |d, text| values::switch(text).map(|is_on| d.request.preview.report = is_on)),
    (&["orte_abort_on_non_zero_status", "prte_abort_on_non_zero_status"], |d, text| {
        values::switch(text).map(|aborts| d.request.supervision.keep_going = !aborts)
    }),
    (&["mca_base_env_list"], |d, list| {
        let items = list.split(';').filter(|item| item.contains('='));
        items.into_iter().try_for_each(|item| values::assignment(item.as_ref()).map(|set| d.request.env.push(set)))
    }),
];

/// Of two variables for one setting, the later wins.
const VARIABLES: &[(&[&str], Setter)] = &[
    (&["HYDRA_HOST_FILE"], |d, path| default_hostfile(d, "HYDRA_HOST_FILE", path)),
    (&["I_MPI_HYDRA_HOST_FILE"], |d, path| default_hostfile(d, "I_MPI_HYDRA_HOST_FILE", path)),
    (&["HYDRA_BOOTSTRAP", "HYDRA_LAUNCHER", "I_MPI_HYDRA_BOOTSTRAP"], launcher),
    (&["HYDRA_BOOTSTRAP_EXEC", "HYDRA_LAUNCHER_EXEC", "I_MPI_HYDRA_BOOTSTRAP_EXEC"], launcher_command),
    (&["HYDRA_LAUNCH_EXTRA_ARGS", "HYDRA_LAUNCHER_EXTRA_ARGS", "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS"], launcher_args),
    (&["HYDRA_IFACE", "I_MPI_HYDRA_IFACE"], interface),
    (&["HYDRA_RMK", "I_MPI_HYDRA_RMK"], resource_manager),
    (&["HYDRA_BINDING"], |d, text| {
        let binding = hydra::bind_to(text)?.ok_or_else(|| "expected a value of -bind-to".into());
        set(&mut d.mpi.policy.defaults.hydra_binding, binding)
    }),
    (&["I_MPI_PERHOST"], |d, text| match text {
        "all" | "allcores" => Ok(()),
        count => set(&mut d.mpi.policy.defaults.slots_each, values::count(count)),
    }),
    (&["MPIEXEC_TIMEOUT", "I_MPI_JOB_TIMEOUT"], timeout),
    (&["MPIEXEC_UNIVERSE_SIZE"], universe),
    (&["MPIEXEC_COMM"], communication),
];

/// Below the user's home. A site's files lie under a prefix that only the library knows.
const PARAMETER_FILES: [&str; 2] = [".openmpi/mca-params.conf", ".prte/mca-params.conf"];

/// What holds before the first flag.
pub fn read_defaults(draft: &mut Draft) -> Result<(), SyntaxError> {
    for path in variable(draft.outside, "HOME").iter().flat_map(|home| PARAMETER_FILES.map(|it| format!("{home}/{it}")))
    {
        if let Ok(bytes) = draft.outside.read(path.as_ref()) {
            read_parameter_file(draft, &Source::new(&path, &bytes)?)?;
        }
    }
    read_variables(draft)
}

/// The library reads the file too, so all other lines are its business.
fn read_parameter_file(draft: &mut Draft, source: &Source) -> Result<(), SyntaxError> {
    for line in source.lines() {
        if let Some((name, value)) = mca_parameter(line.text).filter(|(_, value)| !value.is_empty()) {
            obey(draft, name, value).map_err(|error| line.blame(value, error))?;
        }
    }
    Ok(())
}

fn read_variables(draft: &mut Draft) -> Result<(), SyntaxError> {
    for (prefixes, table) in [(&[""][..], VARIABLES), (&["OMPI_MCA_", "PRTE_MCA_"], PARAMETERS)] {
        for (names, apply) in table {
            for name in prefixes.iter().flat_map(|prefix| names.iter().map(move |name| format!("{prefix}{name}"))) {
                if let Some(value) = variable(draft.outside, &name) {
                    apply(draft, &value).map_err(|error| error.within(format!("{name}='{value}'")))?;
                }
            }
        }
    }
    // Slurm puts arguments for srun into these, for Hydra's own daemons.
    draft.request.placement.remote.launcher_args.retain(|word| word != "--external-launcher");
    Ok(())
}

/// Hands a parameter to the library, in a variable that starts with `prefix`, and obeys it if it is the launcher's.
pub fn parameter(draft: &mut Draft, prefix: &str, name: &OsStr, value: &OsStr) -> Result<(), SyntaxError> {
    let name = name.to_str().filter(|name| !name.is_empty() && !name.contains('=') && !name.starts_with('-'));
    let name = name.ok_or("expected a parameter's name, then its value")?;
    draft.request.env.push(EnvChange::set(format!("{prefix}{name}"), value));
    obey(draft, name, &value.to_string_lossy())
}

/// Passes over a parameter that is not the launcher's.
fn obey(draft: &mut Draft, name: &str, value: &str) -> Result<(), SyntaxError> {
    PARAMETERS.iter().find(|(names, _)| names.contains(&name)).map_or(Ok(()), |(_, apply)| apply(draft, value))
}

/// Open MPI's `--tune`: lines of `NAME = VALUE`, or of `--mca` and `-x` flags.
pub fn read_tune_file(draft: &mut Draft, path: &str) -> Result<(), SyntaxError> {
    let source = files::read(path.as_ref(), draft.outside)?;
    for line in words::lines(&source)? {
        let span = line[0].span.start..line[line.len() - 1].span.end;
        let words: Vec<&str> = line.iter().map(|word| &*word.text).collect();
        tune_line(draft, &words).map_err(|error| source.blame(span, error))?;
    }
    Ok(())
}

fn tune_line(draft: &mut Draft, mut words: &[&str]) -> Result<(), SyntaxError> {
    if let Some((name, value)) = words.join(" ").split_once('=').filter(|(name, _)| !name.starts_with('-')) {
        return parameter(draft, "OMPI_MCA_", name.trim().as_ref(), value.trim().as_ref());
    }
    loop {
        words = match words {
            [] => return Ok(()),
            ["-mca" | "--mca", name, value, rest @ ..] => {
                parameter(draft, "OMPI_MCA_", name.as_ref(), value.as_ref()).map(|()| rest)?
            }
            ["-x" | "--x", item, rest @ ..] => export(draft, item.as_ref()).map(|()| rest)?,
            _ => return Err("expected NAME = VALUE, --mca NAME VALUE or -x NAME=VALUE".into()),
        };
    }
}

/// `-x NAME` or `-x NAME=VALUE`.
pub fn export(draft: &mut Draft, item: &OsStr) -> Result<(), SyntaxError> {
    match (values::split_assignment(item).1, draft.outside.var(&item.to_string_lossy())) {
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

/// Switching off takes back only what the same switch has set in a weaker place.
fn switch<T: PartialEq>(text: &str, place: &mut Option<T>, value: T) -> Result<(), SyntaxError> {
    match values::switch(text)? {
        true => *place = Some(value),
        false => _ = place.take_if(|old| *old == value),
    }
    Ok(())
}

pub fn default_hostfile(draft: &mut Draft, origin: &str, path: &str) -> Result<(), SyntaxError> {
    draft.mpi.hosts.default_file = (path != "none").then(|| (origin.into(), path.into()));
    Ok(())
}

fn default_slots(draft: &mut Draft, text: &str) -> Result<(), SyntaxError> {
    match open_mpi::level(text.trim_end_matches('s')) {
        Some(level) => set(&mut draft.request.placement.slot_level, Ok(level)),
        None => set(&mut draft.mpi.hosts.default_slots, values::count(text)),
    }
}

pub fn use_hwthreads(draft: &mut Draft) {
    let placement = &mut draft.request.placement;
    (placement.cpu_level, placement.slot_level) = (Some(Level::HwThread), Some(Level::HwThread));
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

pub fn universe(draft: &mut Draft, text: &str) -> Result<(), SyntaxError> {
    draft.mpi.universe_is_slots = text.eq_ignore_ascii_case("system");
    let is_word = draft.mpi.universe_is_slots || text.eq_ignore_ascii_case("infinite");
    draft.request.universe = (!is_word).then(|| values::count(text)).transpose()?;
    Ok(())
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

pub fn uses(draft: &mut Draft, family: Family) {
    draft.mpi.families.push(family);
}
