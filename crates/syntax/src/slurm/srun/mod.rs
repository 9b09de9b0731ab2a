//! `muster srun`: Slurm's words and defaults.

mod binding;
pub(crate) mod in_job;
mod scripts;
pub(super) mod situational;
mod streams;
mod unused;
mod variables;

pub use variables::is_imitated;

use super::values::on_node;
use super::{CLUSTER, RUN_RESOURCES, host_file, multi_prog, segment, settle};
use crate::flags::{Dialect, Draft, Flag, Section, Takes, Values};
use crate::{SyntaxError, common, values};
use muster_model::resources::{Per, Step};
use muster_model::{EnvChange, Identity, Inherit, Offer, OnInterrupt};
use std::ffi::{OsStr, OsString};
use std::{os::unix::ffi::OsStrExt, path::Path};

pub static SRUN: Dialect = Dialect {
    command: "srun",
    about: "Start a parallel job with the flags, the layout of tasks and the variables of Slurm's srun.",
    sections: &[
        &TASKS,
        &RUN_RESOURCES,
        &CLUSTER,
        &binding::BINDING,
        &streams::STREAMS,
        &JOB,
        &scripts::SCRIPTS,
        &in_job::IN_JOB,
        &situational::SITUATIONAL,
        &crate::hosts::HOSTS,
        &common::SUPERVISION,
        &common::WIRE_UP,
        &common::PLAN,
        &unused::WITHOUT_EFFECT,
        &unused::REFUSED,
    ],
    joins_letters: true,
    begin,
    finish,
};

fn begin(draft: &mut Draft) -> Result<(), SyntaxError> {
    let allocation = draft.process_env.var("SLURM_JOB_ID").and_then(|id| id.to_str()?.parse().ok());
    let own = draft.process_env.process_id();
    let (job, number) = allocation.map_or((own, 0), |job| (job, own));
    draft.request.resources.step =
        Some(Step { job: job.into(), number, is_in_slurm: allocation.is_some(), ..Step::default() });
    draft.request.supervision.keep_going = true;
    draft.request.supervision.on_interrupt = OnInterrupt::Report;
    variables::read_options(draft)
}

fn finish(draft: &mut Draft) -> Result<(), SyntaxError> {
    let Some(first) = draft.request.apps.first().map(|app| app.program.clone()) else { return Ok(()) };
    for app in &mut draft.request.apps[1..] {
        app.program.chdir = app.program.chdir.take().or(first.chdir.clone());
        if app.program.inherit == Inherit::All && app.program.env.is_empty() {
            app.program.inherit = first.inherit.clone();
            app.program.env = first.env.clone();
        }
    }
    if step(draft).name.is_empty() {
        let program = first.argv[0].render(&Identity::default());
        step(draft).name = Path::new(&program).file_name().unwrap_or(&program).to_string_lossy().into();
    }
    variables::read_counts(draft)?;
    multi_prog::apply(draft)?;
    in_job::choose_nodes(draft)?;
    variables::read_nodes(draft)?;
    settle::all(draft)?;
    variables::read_allocation(draft)?;
    in_job::inherit_cpus(draft);
    in_job::fill_cpus(draft);
    situational::finish(draft)?;
    streams::finish(draft)?;
    draft.request.env.extend(draft.request.overrides.mpi.map(|offer| match offer {
        Offer::Only(protocol) => EnvChange::set("SLURM_MPI_TYPE", protocol.to_string()),
        Offer::Auto | Offer::None => EnvChange::Unset("SLURM_MPI_TYPE".into()),
    }));
    Ok(())
}

/// Whether the words hold a flag that only muster's srun knows. `is_file` tells a cluster file from the name of a
/// cluster, since Slurm takes `--cluster` for short of `--clusters`.
pub fn has_own_flag(words: &[OsString], is_file: impl Fn(&OsStr) -> bool) -> bool {
    const SLURMS_TOO: [&str; 6] = ["--bcast", "--send-libs", "--signal", "--mpi", "-h", "--help"];
    let shared = [&crate::hosts::HOSTS, &common::SUPERVISION, &common::WIRE_UP, &common::PLAN];
    let is_shared = |name: &str| shared.iter().flat_map(|section| section.flags).any(|flag| flag.names[0] == name);
    SRUN.flags_in(words).iter().any(|(flag, values)| match flag.names[0] {
        "--cluster" => is_file(values.raw(0)),
        "--preferred-nodes" => true,
        name => is_shared(name) && !SLURMS_TOO.contains(&name),
    })
}

fn step<'d>(draft: &'d mut Draft) -> &'d mut Step {
    draft.request.resources.step.get_or_insert_default()
}

pub const TASKS: Section = Section {
    title: "For the program that follows",
    flags: &[
        Flag::new(&["-n", "--ntasks"], Takes::One("N"), "Number of tasks (default: one on each node)", |d, v| {
            d.app.count = Some(values::count(v.text()?)?);
            Ok(())
        }),
        Flag::new(
            &["-c", "--cpus-per-task"],
            Takes::One("N"),
            "CPUs for each task; each hardware thread is one",
            |d, v| {
                d.app.cpus_per_rank = Some(on_node(v.text()?)?);
                Ok(())
            },
        ),
        Flag::new(&["-F", "--nodefile"], Takes::One("FILE"), "As -w, with the names in a file", |d, v| {
            d.app.resources.demand.required = d.mention(host_file::read(v.raw(0), d.process_env)?)?;
            Ok(())
        }),
        Flag::new(
            &["-B", "--extra-node-info"],
            Takes::One("S[:C[:T]]"),
            "As --sockets-per-node, --cores-per-socket and --threads-per-core; * leaves one open",
            node_shape,
        ),
        Flag::new(
            &["--gpus-per-socket"],
            Takes::One("[TYPE:]N"),
            "GPUs on each node, for each of --sockets-per-node. Inside a job, the step has the job's",
            |d, v| {
                segment(d).gpus_per_socket = super::values::gpus(v.text()?, Per::Node)?;
                Ok(())
            },
        ),
        Flag::new(&["-D", "--chdir"], Takes::One("DIR"), "Working folder", |d, v| {
            d.app.program.chdir = Some(v.raw(0).into());
            Ok(())
        }),
        Flag::new(
            &["--export"],
            Takes::One("LIST"),
            "Variables that the tasks get: ALL (the default), NONE, or a list of NAME and NAME=VALUE, after ALL or alone",
            export,
        ),
    ],
};

const JOB: Section = Section {
    title: "The job",
    flags: &[
        Flag::new(
            &["-J", "--job-name"],
            Takes::One("NAME"),
            "For SLURM_JOB_NAME and %x (default: the program's)",
            |d, v| {
                step(d).name = v.text()?.into();
                Ok(())
            },
        ),
        Flag::new(
            &["-t", "--time"],
            Takes::One("LIMIT"),
            "End the job after this long: minutes or [DAYS-]HH:MM:SS",
            |d, v| {
                d.request.supervision.time_limit = values::time_limit(v.text()?)?;
                Ok(())
            },
        ),
        Flag::new(&["-K", "--kill-on-bad-exit"], Takes::Optional("0|1"), "End all tasks when one fails", |d, v| {
            d.slurm.names_ending = true;
            d.request.supervision.keep_going = !v.is_empty() && !values::switch(v.text()?)?;
            Ok(())
        }),
        Flag::new(
            &["-W", "--wait"],
            Takes::One("SECONDS"),
            "End the other tasks so long after the first has ended; 0, the default, waits for all",
            |d, v| {
                d.request.supervision.wait_after_first = Some(values::seconds(v.text()?)?).filter(|it| !it.is_zero());
                Ok(())
            },
        ),
        Flag::new(&["-X", "--disable-status"], Takes::Nothing, "Pass the first Ctrl-C on to the tasks", |d, _| {
            let on_interrupt = &mut d.request.supervision.on_interrupt;
            if *on_interrupt == OnInterrupt::Report {
                *on_interrupt = OnInterrupt::Forward;
            }
            Ok(())
        }),
        Flag::new(&["--quit-on-interrupt"], Takes::Nothing, "End the job at the first Ctrl-C", |d, _| {
            d.request.supervision.on_interrupt = OnInterrupt::End;
            Ok(())
        }),
        Flag::new(
            &["--bcast-exclude"],
            Takes::One("FOLDERS"),
            "With --send-libs: the folders whose libraries are not sent, in place of the system's; NONE sends all",
            |d, v| {
                let folders = v.text()?.split(',').filter(|folder| !folder.eq_ignore_ascii_case("none"));
                let folders: Vec<String> = folders.map(Into::into).collect();
                if let Some(folder) = folders.iter().find(|folder| !folder.starts_with('/')) {
                    return Err(format!("'{folder}' is not a full path").into());
                }
                d.request.placement.remote.unsent_folders = Some(folders);
                Ok(())
            },
        ),
        Flag::new(
            &["-E", "--preserve-env"],
            Takes::Nothing,
            "Pass on SLURM_NNODES and SLURM_NTASKS as they are",
            |d, _| {
                step(d).preserve_counts = true;
                Ok(())
            },
        ),
        Flag::new(&["--test-only"], Takes::Nothing, "Say where the job would run, and start nothing", |d, _| {
            d.request.resources.test_only = true;
            Ok(())
        }),
        Flag::new(&["-v", "--verbose"], Takes::Nothing, "Show the plan on stderr before the launch", |d, _| {
            d.request.preview.report = true;
            Ok(())
        }),
        Flag::new(&["-Q", "--quiet"], Takes::Nothing, "Leave out warnings and the report of a failure", |d, _| {
            d.request.supervision.quiet = true;
            Ok(())
        }),
        Flag::new(&["-V", "--version"], Takes::Nothing, "Print the version", |d, _| {
            d.answer = Some(format!("muster {} (srun)\n", env!("CARGO_PKG_VERSION")));
            Ok(())
        }),
        Flag::new(&["--usage"], Takes::Nothing, "The same as -h", |d, _| {
            d.answer = Some(crate::help::short(d.dialect, d.process_env.columns()));
            Ok(())
        }),
    ],
};

fn node_shape(draft: &mut Draft, value: &Values) -> Result<(), SyntaxError> {
    let demand = &mut draft.app.resources.demand;
    let mut counts = value.text()?.splitn(3, ':');
    for field in [&mut demand.min_sockets, &mut demand.min_cores_per_socket, &mut demand.threads_per_core] {
        // Of a range, only the least counts.
        if let Some(count) = counts.next().filter(|&count| count != "*") {
            *field = Some(on_node(count.split_once('-').map_or(count, |(least, _)| least))?);
        }
    }
    Ok(())
}

/// These describe the surrounding allocation, and reach the tasks whatever `--export` says.
const ALWAYS_EXPORTED: [&str; 8] = [
    "SLURM_CLUSTER_NAME",
    "SLURM_JOB_CPUS_PER_NODE",
    "SLURM_JOB_NODELIST",
    "SLURM_JOB_NUM_NODES",
    "SLURM_JOB_PARTITION",
    "SLURM_NODELIST",
    "SLURM_SUBMIT_DIR",
    "SLURM_SUBMIT_HOST",
];

/// A comma inside quotes belongs to the value, and the quotes stay.
fn export(draft: &mut Draft, value: &Values) -> Result<(), SyntaxError> {
    let mut quote = None;
    let is_separator = |&byte: &u8| {
        if quote == Some(byte) || (quote.is_none() && matches!(byte, b'\'' | b'"')) {
            quote = quote.is_none().then_some(byte);
        }
        byte == b',' && quote.is_none()
    };
    let mut keeps_all = false;
    let mut names = ALWAYS_EXPORTED.map(Into::into).to_vec();
    let mut changes = Vec::new();
    for item in value.raw(0).as_bytes().split(is_separator).map(OsStr::from_bytes).filter(|item| !item.is_empty()) {
        match values::split_assignment(item) {
            (_, Some(_)) => changes.push(values::assignment(item)?),
            (name, None) if name.eq_ignore_ascii_case("all") => keeps_all = true,
            (name, None) if name.eq_ignore_ascii_case("none") || name.eq_ignore_ascii_case("nil") => {}
            (name, None) => names.push(name.into()),
        }
    }
    draft.app.program.inherit = if keeps_all { Inherit::All } else { Inherit::Only(names) };
    draft.app.program.env = changes;
    Ok(())
}
