//! After the last word: programs from a file, then hosts, then policies.

use super::family::{self, CommandName};
use super::files::{self, osc, segments};
use super::{LauncherFamily, ProgramFile, hosts, parameters, policy};
use crate::SyntaxError;
use crate::flags::Draft;
use muster_model::placement::{DefaultBinding, DefaultCount, Mapping, Threads};
use muster_model::resources::{AppResources, DeviceDemand, GPU, Per};
use muster_model::{App, EnvChange, GpuVendor, Identity, Inherit, Request};
use std::ffi::OsString;

/// Completes what the flags of [`RUN_PLACEMENT`](super::RUN_PLACEMENT) began.
pub fn finish_run(draft: &mut Draft) -> Result<(), SyntaxError> {
    if draft.request.apps.is_empty() {
        return Ok(());
    }
    // A queued job always goes through the selector.
    if [crate::run::RUN.command, crate::run::DEBUG.command].contains(&draft.dialect.command) {
        leave_gpus_to_mapper(&mut draft.request);
    }
    place(draft, LauncherFamily::OpenMpi)
}

/// `--gpus-per-task` is a resource flag too. With no other, the job needs no selector, and the mapper chooses each
/// rank's GPUs and cores together.
fn leave_gpus_to_mapper(request: &mut Request) {
    let Some(count) = request.apps[0].resources.demand.devices.first().map(|device| device.count) else { return };
    let mut alone = AppResources::default();
    alone.demand.devices.push(DeviceDemand { name: GPU.into(), model: None, count, per: Per::Task });
    if let Ok(count @ 1..) = u32::try_from(count)
        && request.resources.cluster.is_none()
        && request.apps.iter().all(|app| app.resources == alone)
    {
        for app in &mut request.apps {
            app.resources = AppResources::default();
        }
        request.placement.gpus.per_rank = Some(count);
        request.placement.gpus.is_selected = false;
    }
}

/// Completes a request of mpirun or mpiexec.
pub fn finish(draft: &mut Draft, name: CommandName) -> Result<(), SyntaxError> {
    read_program_file(draft)?;
    if draft.request.apps.is_empty() {
        return Ok(());
    }
    parameters::set_listed_variables(draft)?;
    let mut family = family::choose(draft, name);
    if let Some(Mapping::FreeSlots { .. }) = draft.request.placement.mapping {
        if draft.mpi.families.contains(&LauncherFamily::OpenMpi) {
            return Err(
                SyntaxError::new("the file of -config places the ranks").help("leave out Open MPI's placement flags")
            );
        }
        family = LauncherFamily::Hydra;
        draft.mpi.hydra_kind = Default::default();
    }
    for (at, app) in draft.request.apps.iter_mut().enumerate() {
        if app.program.inherit == Inherit::All && !draft.mpi.inheriting_all.contains(&at) {
            app.program.inherit = draft.mpi.inherit.clone();
        }
        app.program.chdir = app.program.chdir.take().or(draft.mpi.common_folder.clone());
        app.count = app.count.or(draft.mpi.default_count.filter(|_| family == LauncherFamily::Hydra));
    }
    draft.request.placement.default_count = DefaultCount::AllSlots;
    draft.request.placement.default_binding = DefaultBinding::AsMapped;
    parameters::check(draft, family)?;
    place(draft, family)?;
    parameters::settle_launcher(draft)
}

/// Tells the variables that the flags set from those that the ranks only inherit.
pub fn note_gpu_variables(draft: &mut Draft) {
    for name in GpuVendor::all_variables() {
        let app = &draft.request.apps[0];
        let Some(value) = value_for(draft, app, name) else { continue };
        let sets_it = |change: &EnvChange| matches!(change, EnvChange::Set(..)) && change.name() == name;
        let is_assigned = draft.request.env.iter().chain(&app.program.env).any(sets_it);
        let gpus = &mut draft.request.placement.gpus;
        let variables = if is_assigned { &mut gpus.assigned } else { &mut gpus.inherited };
        variables.insert(name.into(), value.to_string_lossy().into());
    }
}

fn place(draft: &mut Draft, family: LauncherFamily) -> Result<(), SyntaxError> {
    note_threads(draft);
    note_gpu_variables(draft);
    let origin = hosts::resolve(draft, family)?;
    if draft.mpi.universe_is_slots {
        let slots = draft.request.placement.hosts.iter().map(|host| host.slots.unwrap_or(1));
        draft.request.universe = slots.reduce(u32::saturating_add);
    }
    policy::settle(draft, family, origin)
}

/// Flags beside the file hold for all its programs.
fn read_program_file(draft: &mut Draft) -> Result<(), SyntaxError> {
    let Some((kind, path)) = draft.mpi.program_file.take() else { return Ok(()) };
    if !draft.request.apps.is_empty() {
        let error = SyntaxError::new(format!("the programs come from '{}'", path.to_string_lossy()));
        return Err(error.help("leave out the program on the command line, or the file"));
    }
    let source = files::read(&path, draft.process_env)?;
    let common = std::mem::take(&mut draft.app);
    draft.mpi.hosts.widen();
    draft.mpi.is_in_file = true;
    match kind {
        ProgramFile::Segments => segments::read(&source, draft)?,
        ProgramFile::Osc => {
            draft.request.apps = osc::read(&source)?;
            draft.request.placement.mapping = Some(Mapping::FreeSlots { total: common.count });
        }
    }
    if draft.request.apps.is_empty() {
        return Err(SyntaxError::new(format!("'{}' names no program", source.name())).help("write one on each line"));
    }
    for App { program, count, .. } in &mut draft.request.apps {
        *count = count.or(common.count.filter(|_| kind == ProgramFile::Segments));
        program.env.splice(..0, common.program.env.iter().cloned());
        program.search_path.extend(common.program.search_path.iter().cloned());
        program.chdir = program.chdir.take().or(common.program.chdir.clone());
        if program.inherit == Inherit::All {
            program.inherit = common.program.inherit.clone();
        }
    }
    Ok(())
}

fn note_threads(draft: &mut Draft) {
    for at in 0..draft.request.apps.len() {
        let threads = |source: &'static str, value: Option<OsString>| {
            // A list gives the threads of nested regions, outermost first.
            Some(Threads { count: value?.to_str()?.split(',').next()?.trim().parse().ok()?, source: source.into() })
        };
        let app = &draft.request.apps[at];
        let by_slurm = draft.process_env.var("SLURM_CPUS_PER_TASK").filter(|_| app.cpus_per_rank.is_none());
        draft.request.apps[at].placement.threads = threads_in_arguments(app)
            .or_else(|| threads("OMP_NUM_THREADS", value_for(draft, app, "OMP_NUM_THREADS")))
            .or_else(|| threads("SLURM_CPUS_PER_TASK", by_slurm));
    }
}

/// GROMACS takes its threads from flags of its own. They may be inside one word, as that of `sh -c`.
fn threads_in_arguments(app: &App) -> Option<Threads> {
    let arguments = app.program.argv_for(&Identity::default());
    let words: Vec<&str> = arguments.iter().filter_map(|word| word.to_str()).flat_map(str::split_whitespace).collect();
    let threads = |pair: &[&str]| {
        let is_flag = pair[0] == "-ntomp" || (pair[0] == "-nt" && words.iter().any(|word| word.contains("mdrun")));
        let count = pair[1].trim_end_matches(';').parse().ok().filter(|&count| is_flag && count > 0)?;
        Some(Threads { count, source: pair[0].into() })
    };
    words.windows(2).find_map(threads)
}

/// The value that the program's ranks would see.
pub fn value_for(draft: &Draft, app: &App, name: &str) -> Option<OsString> {
    let is_inherited = match &app.program.inherit {
        Inherit::All => true,
        Inherit::Only(names) => names.iter().any(|known| known == name),
    };
    let changes = draft.request.env.iter().chain(&app.program.env).filter(|change| change.name() == name);
    changes.fold(draft.process_env.var(name).filter(|_| is_inherited), |value, change| match change {
        EnvChange::Default(..) if value.is_some() => value,
        EnvChange::Set(_, new) | EnvChange::Default(_, new) => Some(new.render(&Identity::default())),
        EnvChange::Unset(_) => None,
    })
}
