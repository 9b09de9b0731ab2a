//! The MCA parameters that concern the launcher, under their names in Open MPI 4 and 5. All others are the library's,
//! or tune daemons that muster does not have.

use super::{RefusedSetting, Setter, default_hostfile, interface, is_off, launcher, launcher_command, set, tmpdir};
use crate::flags::Draft;
use crate::mpi::files::words;
use crate::mpi::options::output;
use crate::mpi::policy::open_mpi::{self, BindTo, MapBy, MapMethod};
use crate::{SyntaxError, signals, values};
use muster_model::placement::{Mapping, MemoryBinding, MemoryMode, Scheduler, Unit};
use muster_model::{Level, MAX_CPUS};

pub(super) const MAPPING: &str = "rmaps_base_mapping_policy";
pub(super) const BINDING: &str = "hwloc_base_binding_policy";

/// Those that only Open MPI's rules of placement can obey. Of two variables for one setting, the later wins.
pub(super) const PLACEMENT: &[(&[&str], Setter)] = &[
    (&["rmaps_base_byslot"], |d, text| map_if(d, text, "slot")),
    (&["rmaps_base_bynode"], |d, text| map_if(d, text, "node")),
    (&["rmaps_base_bycore"], |d, text| map_if(d, text, "core")),
    (&[MAPPING, "rmaps_base_schedule_policy", "rmaps_default_mapping_policy"], |d, text| {
        set(&mut d.mpi.policy.defaults.map_by, open_mpi::map_by(text))
    }),
    (&["rmaps"], |d, name| match name {
        "seq" => set(&mut d.mpi.policy.defaults.map_by, open_mpi::map_by(name)),
        "resilient" | "mindist" | "lama" | "staged" => {
            Err(SyntaxError::new("this mapper is not supported").help("use --map-by"))
        }
        _ => Ok(()),
    }),
    (&["rmaps_base_pernode", "rmaps_ppr_pernode"], |d, text| switch(text, &mut d.mpi.policy.defaults.per_host, 1)),
    (&["rmaps_base_n_pernode", "rmaps_ppr_n_pernode"], |d, text| {
        count(text).map(|ranks| d.mpi.policy.defaults.per_host = ranks)
    }),
    (&["rmaps_base_n_persocket", "rmaps_ppr_n_persocket"], |d, text| {
        let pattern = |ranks| MapMethod::Plain(Mapping::Pattern { ranks, unit: Unit::Object(Level::Package) });
        count(text).map(|ranks| d.mpi.policy.defaults.shorthand = ranks.map(pattern))
    }),
    (&["rmaps_base_pattern", "rmaps_ppr_pattern"], |d, text| {
        open_mpi::map_by(&format!("ppr:{text}")).map(|map| d.mpi.policy.defaults.shorthand = map.method)
    }),
    (&["hwloc_base_cpu_list", "hwloc_base_cpu_set", "hwloc_base_slot_list", "hwloc_default_cpu_list"], |d, text| {
        set(&mut d.mpi.policy.defaults.shorthand, open_mpi::cpu_list(text).map(MapMethod::Plain))
    }),
    (&["rmaps_rank_file_path", "orte_rankfile", "prte_rankfile"], |d, path| {
        set(&mut d.mpi.policy.defaults.rankfile, Ok(path.into()))
    }),
    (&["rmaps_base_cpus_per_proc", "rmaps_base_cpus_per_rank"], |d, text| {
        values::number(text, 0, MAX_CPUS).map(|width| d.mpi.policy.defaults.width = (width > 0).then_some(width))
    }),
    (&["rmaps_base_ranking_policy", "rmaps_default_ranking_policy"], |d, text| {
        set(&mut d.mpi.policy.defaults.rank_by, open_mpi::rank_by(text))
    }),
    (&["hwloc_base_bind_to_core"], |d, text| bind_if(d, text, "core")),
    (&["hwloc_base_bind_to_socket"], |d, text| bind_if(d, text, "package")),
    (&[BINDING, "hwloc_default_binding_policy"], |d, text| {
        set(&mut d.mpi.policy.defaults.bind_to, open_mpi::bind_to(text))
    }),
];

pub(super) const OTHERS: &[(&[&str], Setter)] = &[
    (&["orte_default_hostfile", "prte_default_hostfile"], |d, path| default_hostfile(d, "default_hostfile", path)),
    (&["orte_default_dash_host", "prte_default_dash_host"], super::default_hosts),
    (&["orte_set_default_slots", "prte_set_default_slots"], default_slots),
    (&["ras"], allocation_readers),
    (&["orte_allocation_required", "prte_allocation_required"], |d, text| {
        values::switch(text).map(|is_on| d.mpi.hosts.needs_batch_job = is_on)
    }),
    (&["plm_rsh_agent", "plm_ssh_agent", "orte_rsh_agent"], |d, agents| {
        // Alternatives are separated by " : ", and the first is the one that is wanted.
        launcher_command(d, agents.split(" : ").next().unwrap_or(agents))
    }),
    (&["plm_rsh_args", "plm_ssh_args"], |d, text| words::split(text).map(|words| d.mpi.parameters.ssh_args = words)),
    (&["plm_slurm_args"], |d, text| words::split(text).map(|words| d.mpi.parameters.srun_args = words)),
    (&["plm"], |d, name| match name {
        "rsh" | "ssh" => launcher(d, "ssh"),
        "slurm" | "lsf" => launcher(d, name),
        "tm" => launcher(d, "pbs"),
        _ if name.strip_prefix('^').is_some_and(|list| !schedulers(list).is_empty()) => launcher(d, "ssh"),
        _ => Ok(()),
    }),
    (&["oob_tcp_if_include", "prte_if_include"], interface),
    (&["orte_startup_timeout", "prte_startup_timeout"], super::start_timeout),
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
    // Without this component nothing binds.
    (&["rtc"], |d, text| if text == "^hwloc" { bind_if(d, "1", "none") } else { Ok(()) }),
    (&["hwloc_base_mem_alloc_policy", "hwloc_default_mem_alloc_policy"], |d, text| {
        d.request.placement.memory = match text {
            "none" => None,
            "local_only" => Some(MemoryBinding { mode: MemoryMode::Bind, nodes: None, nodes_by_rank: Vec::new() }),
            _ => return Err("expected none or local_only".into()),
        };
        Ok(())
    }),
    (
        &[
            "hwloc_base_report_bindings",
            "rmaps_base_display_map",
            "rmaps_base_display_devel_map",
            "rmaps_base_display_diffable_map",
            "orte_display_alloc",
            "ras_base_display_alloc",
        ],
        |d, text| values::switch(text).map(|is_on| d.request.preview.report = is_on),
    ),
    (&["orte_do_not_launch", "prte_do_not_launch"], |d, text| {
        values::switch(text).map(|is_on| d.request.preview.dry_run |= is_on)
    }),
    (&["orte_tag_output", "prte_tag_output"], |d, text| {
        let stdio = &mut d.request.stdio;
        stdio.stdout.label = None;
        stdio.stderr.label = None;
        if values::switch(text)? { output(d, "tag") } else { Ok(()) }
    }),
    (&["orte_timestamp_output", "prte_timestamp_output"], |d, text| {
        values::switch(text).map(|is_on| d.request.stdio.timestamps = is_on)
    }),
    (&["iof_base_redirect_app_stderr_to_stdout", "orte_merge_stderr_to_stdout"], |d, text| {
        values::switch(text).map(|is_on| d.request.stdio.merge = is_on)
    }),
    (&["orte_output_filename"], |d, folder| output(d, &format!("dir={folder}"))),
    (&["orte_execute_quiet", "prte_execute_quiet"], |d, text| {
        values::switch(text).map(|is_on| d.request.supervision.quiet = is_on)
    }),
    (&["orte_enable_recovery", "prte_enable_recovery", "state_base_recoverable"], |d, text| {
        values::switch(text)
            .map(|is_on| crate::common::set_recovery(d, is_on.then_some(muster_model::Recovery::OpenMpi)))
    }),
    (&["orte_server", "pmix_server_uri", "prte_data_server_uri"], super::name_server),
    (
        &["orte_abort_on_non_zero_status", "prte_abort_on_non_zero_status", "state_base_error_non_zero_exit"],
        |d, text| values::switch(text).map(|aborts| d.request.supervision.keep_going = !aborts),
    ),
    (&["odls_base_sigkill_timeout"], |d, text| set(&mut d.request.overrides.grace, values::seconds(text))),
    (&["ess_base_forward_signals", "ess_hnp_forward_signals"], |d, list| {
        set(&mut d.request.supervision.forwarded, signals::forwarded(list))
    }),
    // One folder serves all hosts, and a host on which it cannot be made passes it over.
    (&["orte_local_tmpdir_base", "prte_local_tmpdir_base"], tmpdir),
    (&["orte_remote_tmpdir_base", "prte_remote_tmpdir_base"], tmpdir),
    (&["orte_tmpdir_base", "prte_tmpdir_base"], tmpdir),
    (&["mca_base_env_list"], |d, list| set(&mut d.mpi.parameters.env_list, Ok(list.into()))),
    (&["mca_base_env_list_delimiter"], |d, text| {
        set(&mut d.mpi.parameters.env_delimiter, text.parse().map_err(|_| "expected one character".into()))
    }),
];

pub(super) const REFUSED: &[RefusedSetting] = &[
    RefusedSetting {
        names: &["orte_launch_agent", "prte_launch_agent"],
        is_harmless: is_usual_daemon,
        fix: LAUNCH_AGENT_FIX,
    },
    RefusedSetting {
        names: &["orte_fork_agent", "prte_fork_agent", "prte_exec_agent", "odls_base_exec_agent"],
        is_harmless: is_off,
        fix: "name the wrapper as the program",
    },
    RefusedSetting {
        names: &["plm_rsh_pass_libpath", "plm_ssh_pass_libpath"],
        is_harmless: is_off,
        fix: "use --prepend-env LD_LIBRARY_PATH DIR",
    },
    RefusedSetting {
        names: &["orte_max_vm_size", "prte_max_vm_size"],
        is_harmless: |size| size == "-1",
        fix: "name the hosts to use with --host",
    },
    RefusedSetting {
        names: &["ras_slurm_use_entire_allocation"],
        is_harmless: is_off,
        fix: "name the hosts' slots with --host",
    },
    RefusedSetting { names: &["orte_soft_locations"], is_harmless: is_off, fix: "name only hosts that may be used" },
    RefusedSetting {
        names: &["rmaps_rank_file_physical"],
        is_harmless: is_off,
        fix: "number the rankfile's cores in hwloc's logical order",
    },
    RefusedSetting {
        names: &["hwloc_base_topo_file", "hwloc_use_topo_file", "rmaps_base_topology"],
        is_harmless: is_off,
        fix: "use --topology",
    },
    RefusedSetting {
        names: &["orte_xml_output", "orte_xml_file", "prte_xml_output"],
        is_harmless: is_off,
        fix: "use --tag-output or --output-filename",
    },
    RefusedSetting {
        names: &["orte_xterm", "prte_xterm"],
        is_harmless: str::is_empty,
        fix: "name xterm as the program",
    },
    RefusedSetting {
        names: &["orte_max_restarts", "prte_max_restarts", "state_base_max_restarts", "state_base_autorestart"],
        is_harmless: is_off,
        fix: "single ranks are not restarted; --restarts starts the whole launch again",
    },
    RefusedSetting {
        names: &["orte_allowed_exit_without_sync", "prte_allowed_exit_without_sync"],
        is_harmless: is_off,
        fix: "call MPI_Finalize; with --keep-going the other ranks run on without it",
    },
    RefusedSetting {
        names: &["orte_report_child_jobs_separately", "prte_report_child_jobs_separately"],
        is_harmless: is_off,
        fix: "a spawned rank's failure is the job's",
    },
    RefusedSetting {
        names: &["odls_base_signal_direct_children_only"],
        is_harmless: is_off,
        fix: "signals reach a rank's children too; have those ignore them",
    },
];

pub const LAUNCH_AGENT_FIX: &str =
    "muster starts no daemon of Open MPI's; name the wrapper as the program, or use --launcher 'ssh {host} WRAPPER'";

/// Any other command may be a wrapper that gives the ranks their surroundings.
pub fn is_usual_daemon(command: &str) -> bool {
    ["orted", "prted"].contains(&command.trim())
}

/// Switching off takes back only what the same switch has set in a weaker place.
fn switch<T: PartialEq>(text: &str, place: &mut Option<T>, value: T) -> Result<(), SyntaxError> {
    if values::switch(text)? {
        *place = Some(value);
    } else {
        let _ = place.take_if(|old| *old == value);
    }
    Ok(())
}

fn map_if(draft: &mut Draft, text: &str, policy: &str) -> Result<(), SyntaxError> {
    switch::<MapBy>(text, &mut draft.mpi.policy.defaults.map_by, open_mpi::map_by(policy)?)
}

fn bind_if(draft: &mut Draft, text: &str, policy: &str) -> Result<(), SyntaxError> {
    switch::<BindTo>(text, &mut draft.mpi.policy.defaults.bind_to, open_mpi::bind_to(policy)?)
}

/// Zero leaves it open.
fn count(text: &str) -> Result<Option<u32>, SyntaxError> {
    (text != "0").then(|| values::count(text)).transpose()
}

fn default_slots(draft: &mut Draft, text: &str) -> Result<(), SyntaxError> {
    match open_mpi::level(text.trim_end_matches('s')) {
        Some(level) => set(&mut draft.request.placement.slot_level, Ok(level)),
        None => set(&mut draft.mpi.hosts.default_slots, values::count(text)),
    }
}

const COMPONENTS: [(&str, Scheduler); 5] = [
    ("slurm", Scheduler::Slurm),
    ("tm", Scheduler::Pbs),
    ("pbs", Scheduler::Pbs),
    ("lsf", Scheduler::Lsf),
    ("gridengine", Scheduler::GridEngine),
];

/// The batch systems behind a list of Open MPI's components.
fn schedulers(list: &str) -> Vec<Scheduler> {
    let is_listed = |name: &str| list.split(',').any(|item| item.trim() == name);
    COMPONENTS.iter().filter(|(name, _)| is_listed(name)).map(|&(_, scheduler)| scheduler).collect()
}

/// `ras` lists the batch systems whose allocations are read, or after `^` those whose are not.
fn allocation_readers(draft: &mut Draft, list: &str) -> Result<(), SyntaxError> {
    draft.mpi.hosts.ignored_schedulers = match list.strip_prefix('^') {
        Some(excluded) => schedulers(excluded),
        None if list == "simulator" => {
            return Err(SyntaxError::new("there is no simulator").help("use --dry-run with --host and --topology"));
        }
        None => COMPONENTS.iter().map(|&(_, it)| it).filter(|it| !schedulers(list).contains(it)).collect(),
    };
    Ok(())
}
