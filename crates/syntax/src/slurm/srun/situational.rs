//! srun's flags that matter only in a pool, with a cluster file, or on other hosts.

use crate::flags::Takes::{Nothing, One, Optional};
use crate::flags::{Draft, Flag, Section, Values};
use crate::{SyntaxError, hosts, pool, values};

/// What these flags have said. It is judged after the last word, when the nodes' source is known.
#[derive(Debug, Default)]
pub(in crate::slurm) struct SituationNotes {
    clusters: Option<String>,
    /// Flags that a pool or a cluster file would have to obey, each with what to do in its place.
    unmet: Vec<Unmet>,
    /// The segments with `--exact`.
    exact: Vec<usize>,
    propagate: Option<String>,
    for_slurm: Vec<String>,
}

#[derive(Debug)]
struct Unmet {
    flag: &'static str,
    fix: &'static str,
    only_in_pool: bool,
}

fn unmet(draft: &mut Draft, flag: &'static str, fix: &'static str, only_in_pool: bool) -> Result<(), SyntaxError> {
    draft.slurm.situation.unmet.push(Unmet { flag, fix, only_in_pool });
    Ok(())
}

/// A flag that only Slurm's own parts have a use for.
macro_rules! for_slurm {
    ($name:literal) => {
        Flag::new(&[$name], One("VALUE"), "Inside a Slurm job it goes to Slurm; elsewhere it has no effect", |d, v| {
            d.slurm.situation.for_slurm.push(format!("{}={}", $name, v.text()?));
            Ok(())
        })
    };
}

pub(super) const SITUATIONAL: Section = Section {
    title: "In a pool, with --cluster, or on other hosts",
    flags: &[
        Flag::new(&["--reservation"], One("NAME"), "In a pool: run inside this reservation", |d, v| {
            d.request.resources.queueing.reservation = Some(v.text()?.into());
            Ok(())
        }),
        Flag::new(&["--priority"], One("N"), "In a pool: higher goes first; TOP is the highest", |d, v| {
            let is_top = v.text()?.eq_ignore_ascii_case("top");
            let priority = if is_top { u32::MAX } else { values::number(v.text()?, 0, u32::MAX)? };
            d.request.resources.queueing.priority = priority.try_into().unwrap_or(i32::MAX);
            Ok(())
        }),
        Flag::new(
            &["-I", "--immediate"],
            Optional("SECONDS"),
            "In a pool or inside a job: give up unless it can start at once",
            immediate,
        ),
        Flag::new(&["--deadline"], One("TIME"), "Refused in a pool; elsewhere the job starts at once", |d, _| {
            unmet(d, "--deadline", "use --immediate or --time", true)
        }),
        Flag::new(
            &["-L", "--licenses"],
            One("LIST"),
            "Refused in a pool; elsewhere there is nobody to count",
            |d, _| unmet(d, "--licenses", "describe them as a node's Gres, and ask with --gres", true),
        ),
        Flag::new(
            &["--prefer"],
            One("FEATURES"),
            "Refused in a pool and with --cluster, where nodes are chosen",
            |d, _| unmet(d, "--prefer", "use --constraint", false),
        ),
        Flag::new(&["--tmp"], One("SIZE"), "Refused there too, since disk space is not counted", |d, v| {
            match v.text()? {
                "0" => Ok(()),
                _ => unmet(d, "--tmp", "give the nodes with enough disk space a feature, and use --constraint", false),
            }
        }),
        Flag::new(
            &["-M", "--clusters"],
            One("NAMES"),
            "With --cluster: the file's ClusterName must be among them",
            |d, v| {
                d.slurm.situation.clusters = Some(v.text()?.into());
                Ok(())
            },
        ),
        Flag::new(
            &["--exact"],
            Nothing,
            "The tasks have CPUs of their own, as they do in a pool and with --cluster",
            |d, _| {
                d.slurm.situation.exact.push(d.request.apps.len());
                Ok(())
            },
        ),
        for_slurm!("--network"),
        for_slurm!("--profile"),
        for_slurm!("--acctg-freq"),
        for_slurm!("--comment"),
        Flag::new(
            &["--propagate"],
            Optional("LIMITS"),
            "The limits that tasks get from the caller. Outside Slurm only STACK, CORE and NOFILE reach other hosts",
            propagate,
        ),
    ],
};

fn immediate(draft: &mut Draft, value: &Values) -> Result<(), SyntaxError> {
    // Slurm's own default is one second.
    if value.is_empty() || values::number(value.text()?, 0, u32::MAX)? <= 1 {
        draft.request.resources.queueing.immediate = true;
        return Ok(());
    }
    unmet(draft, "--immediate with seconds", "leave the seconds out, or start srun under timeout", true)
}

const TRAVELLING_LIMITS: [&str; 3] = ["STACK", "CORE", "NOFILE"];
const OTHER_LIMITS: [&str; 9] = ["ALL", "NONE", "AS", "CPU", "DATA", "FSIZE", "MEMLOCK", "NPROC", "RSS"];

fn propagate(draft: &mut Draft, value: &Values) -> Result<(), SyntaxError> {
    let list = if value.is_empty() { "ALL".into() } else { value.text()?.to_ascii_uppercase().replace("RLIMIT_", "") };
    if !list.split(',').all(|name| TRAVELLING_LIMITS.contains(&name) || OTHER_LIMITS.contains(&name)) {
        return Err(format!("expected {} or {}", OTHER_LIMITS.join(", "), TRAVELLING_LIMITS.join(", ")).into());
    }
    draft.slurm.situation.propagate = Some(list);
    Ok(())
}

pub(super) fn finish(draft: &mut Draft) -> Result<(), SyntaxError> {
    let notes = std::mem::take(&mut draft.slurm.situation);
    let has_pool = draft.process_env.var(muster_model::job_env::FOLDER).is_some_and(|folder| !folder.is_empty());
    let is_queued = has_pool && pool::enclosing_job(draft.process_env).is_none();
    let cluster = draft.request.resources.cluster.as_ref();
    let has_file = cluster.is_some();
    if let Some(Unmet { flag, fix, .. }) = notes.unmet.iter().find(|it| is_queued || (has_file && !it.only_in_pool)) {
        let place = if is_queued { "in a pool" } else { "with --cluster" };
        return Err(SyntaxError::new(format!("{flag} is not supported {place}")).help(fix));
    }
    if let Some((name, asked)) = cluster.and_then(|cluster| cluster.name.as_ref()).zip(notes.clusters)
        && !asked.split(',').any(|it| it.eq_ignore_ascii_case(name) || it == "all")
    {
        let problem = format!("--clusters names '{asked}', and the file describes '{name}'");
        return Err(SyntaxError::new(problem).help("leave one of them out"));
    }
    for (at, app) in draft.request.apps.iter_mut().enumerate() {
        // For a step, that means CPUs of its own.
        app.resources.demand.exclusive |= notes.exact.contains(&at) && !is_queued && !has_file;
    }
    if !notes.for_slurm.is_empty() && !has_pool && !has_file && hosts::is_reached_by(draft, "slurm")? {
        draft.request.placement.remote.launcher_args.extend(notes.for_slurm);
    }
    notes.propagate.map_or(Ok(()), |list| carry_limits(draft, &list, has_pool || has_file))
}

fn carry_limits(draft: &mut Draft, list: &str, chooses_nodes: bool) -> Result<(), SyntaxError> {
    if !chooses_nodes && hosts::is_reached_by(draft, "slurm")? {
        draft.request.placement.remote.launcher_args.push(format!("--propagate={list}"));
        return Ok(());
    }
    let request = &draft.request;
    let mut named = request.apps.iter().flat_map(|app| &app.resources.demand.required);
    // Tasks on this machine inherit every limit.
    let may_leave = chooses_nodes || request.placement.hosts.len() > 1 || named.any(|name| name != "localhost");
    match list.split(',').find(|name| may_leave && !TRAVELLING_LIMITS.contains(name)) {
        Some(name) => Err(SyntaxError::new(format!(
            "--propagate={name}: STACK, CORE and NOFILE travel to other hosts, and no others"
        ))
        .help("leave the flag out, and set the limit with ulimit in a wrapper")),
        None => Ok(()),
    }
}
