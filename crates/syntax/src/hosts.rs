//! The options for reaching other hosts and sending files there, which every launch command takes.

use crate::flags::Takes::{Nothing, One};
use crate::flags::{Draft, Flag, Section, Values};
use crate::{SyntaxError, config, mpi};
use muster_model::placement::Scheduler;
use muster_model::{Overrides, Remote};

pub const HOSTS: Section = Section {
    title: "Other hosts",
    flags: &[
        Flag::new(
            &["--launcher"],
            One("HOW"),
            "How to start muster there: ssh, slurm, pbs, lsf, sge or fork, each with further arguments if need be, or a command with {host} in it (default: the allocation's, or ssh)",
            launcher,
        ),
        Flag::new(
            &["--iface"],
            One("LIST"),
            "The interfaces or subnets over which a batch system's hosts reach this one",
            |d, v| {
                d.request.placement.remote.interface = Some(v.text()?.into());
                Ok(())
            },
        ),
        Flag::new(
            &["--start-timeout"],
            One("SECONDS"),
            "Give up unless all hosts are reached in this time (default 60)",
            |d, v| {
                d.request.overrides.start_timeout = Some(config::timeout(v.text()?)?);
                Ok(())
            },
        ),
        Flag::new(
            &["--host-timeout"],
            One("SECONDS"),
            "End the job when a host has been silent for this long (default 300)",
            |d, v| {
                d.request.overrides.host_timeout = Some(config::timeout(v.text()?)?);
                Ok(())
            },
        ),
        Flag::new(
            &["--bcast", "--preload-binary"],
            Nothing,
            "Send the programs to each host's cache, and run them from there",
            |d, _| {
                d.request.placement.remote.preload_binary = true;
                Ok(())
            },
        ),
        Flag::new(
            &["--send-libs"],
            Nothing,
            "As --bcast, with the programs' libraries from outside /lib and /usr/lib",
            |d, _| {
                let remote = &mut d.request.placement.remote;
                remote.preload_binary = true;
                remote.preload_libraries = true;
                Ok(())
            },
        ),
        Flag::new(
            &["--preload-files"],
            One("FILES"),
            "Copy these files to the ranks' working folder on each host first",
            |d, v| {
                d.request.placement.remote.preload_files.extend(v.text()?.split(',').map(Into::into));
                Ok(())
            },
        ),
    ],
};

pub fn launcher(draft: &mut Draft, value: &Values) -> Result<(), SyntaxError> {
    mpi::split_words(value.text()?).map(|words| choose_launcher(&mut draft.request.placement.remote, &words))
}

/// Whether other hosts will be reached with this one of ssh and Slurm's srun, once the allocation is known.
pub(crate) fn is_reached_by(draft: &Draft, launcher: &str) -> Result<bool, SyntaxError> {
    let mut remote = draft.request.placement.remote.clone();
    let scheduler = draft.request.placement.scheduler;
    if remote.launcher.is_none() && remote.launcher_command.is_empty() {
        choose_launcher(
            &mut remote,
            &config::resolve(&Overrides::default(), draft.process_env)?.settings.hosts.launcher,
        );
    }
    let chosen = match (remote.launcher.as_deref().filter(|&name| name != "auto"), scheduler) {
        _ if remote.launcher_command.iter().any(|word| word.contains("{host}")) => "",
        (Some("rsh"), _) => "ssh",
        (Some("srun"), _) => "slurm",
        (Some(name), _) => name,
        (None, _) if scheduler.is_none() || !remote.launcher_command.is_empty() => "ssh",
        (None, Some(Scheduler::Slurm)) => "slurm",
        (None, _) => "",
    };
    Ok(chosen == launcher)
}

/// The words are a whole command, or a launcher's name and arguments for it.
pub fn choose_launcher(remote: &mut Remote, words: &[String]) {
    if words.iter().any(|word| word.contains("{host}")) {
        remote.launcher_command = words.into();
    } else if let [name, arguments @ ..] = words {
        remote.launcher = Some(name.to_ascii_lowercase());
        remote.launcher_args.extend_from_slice(arguments);
    }
}
