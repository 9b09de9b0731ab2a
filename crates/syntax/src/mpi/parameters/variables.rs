//! The variables of Hydra, Intel, PALS and OSC that concern the launcher. Intel's for pinning are read with the policies.

use super::{RefusedSetting, Setter, communication, default_hostfile, default_hosts, interface, launcher};
use super::{
    bind_memory, launcher_args, launcher_command, pals_wire_up, resource_manager, set, start_timeout, timeout, universe,
};
use crate::mpi::policy::hydra;
use crate::values;
use muster_model::{Inherit, Level, MAX_CPUS, signal};

/// Of two variables for one setting, the later wins.
pub(super) const OBEYED: &[(&[&str], Setter)] = &[
    (&["HYDRA_HOST_FILE"], |d, path| default_hostfile(d, "HYDRA_HOST_FILE", path)),
    (&["I_MPI_HYDRA_HOST_FILE"], |d, path| default_hostfile(d, "I_MPI_HYDRA_HOST_FILE", path)),
    (&["I_MPI_HYDRA_HOSTS_GROUP"], default_hosts),
    (&["HYDRA_BOOTSTRAP", "HYDRA_LAUNCHER", "I_MPI_HYDRA_BOOTSTRAP"], launcher),
    (&["HYDRA_BOOTSTRAP_EXEC", "HYDRA_LAUNCHER_EXEC", "I_MPI_HYDRA_BOOTSTRAP_EXEC"], launcher_command),
    (&["HYDRA_LAUNCH_EXTRA_ARGS", "HYDRA_LAUNCHER_EXTRA_ARGS", "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS"], launcher_args),
    (&["HYDRA_IFACE", "I_MPI_HYDRA_IFACE"], interface),
    (&["HYDRA_RMK", "I_MPI_HYDRA_RMK"], resource_manager),
    (&["HYDRA_BINDING"], |d, text| {
        let binding = hydra::bind_to(text)?.ok_or_else(|| "expected a value of -bind-to".into());
        set(&mut d.mpi.policy.defaults.hydra_binding, binding)
    }),
    (&["HYDRA_MAPPING"], |d, text| match text {
        "none" => Ok(()),
        _ => {
            set(&mut d.mpi.policy.defaults.hydra_mapping, hydra::run(text).ok_or("expected a value of -map-by".into()))
        }
    }),
    (&["HYDRA_MEMBIND", "PALS_MEM_BIND"], bind_memory),
    (&["PALS_HOSTFILE"], |d, path| default_hostfile(d, "PALS_HOSTFILE", path)),
    (&["PALS_HOSTLIST"], default_hosts),
    (&["PALS_NRANKS"], |d, text| set(&mut d.mpi.default_count, values::count(text))),
    (&["PALS_PPN"], |d, text| set(&mut d.mpi.policy.defaults.slots_each, values::count(text))),
    (&["PALS_DEPTH"], |d, text| set(&mut d.mpi.policy.defaults.depth, values::number(text, 1, MAX_CPUS))),
    (&["PALS_CPU_BIND"], |d, text| {
        let (binding, reports) = hydra::cpu_bind(text)?;
        d.request.preview.report |= reports;
        d.mpi.policy.defaults.cpu_bind = binding;
        Ok(())
    }),
    (&["PALS_PMI"], pals_wire_up),
    (&["PALS_WDIR"], |d, path| set(&mut d.mpi.common_folder, Ok(path.into()))),
    (&["HYDRA_ENV", "I_MPI_HYDRA_ENV"], |d, text| {
        d.mpi.inherit = match text {
            "all" => Inherit::All,
            "none" => Inherit::Only(Vec::new()),
            _ => return Err("expected all or none".into()),
        };
        Ok(())
    }),
    (&["I_MPI_PERHOST"], |d, text| match text {
        "all" => set(&mut d.mpi.policy.defaults.rank_for_each, Ok(Level::HwThread)),
        "allcores" => set(&mut d.mpi.policy.defaults.rank_for_each, Ok(Level::Core)),
        count => set(&mut d.mpi.policy.defaults.slots_each, values::count(count)),
    }),
    (&["MPIEXEC_TIMEOUT", "I_MPI_MPIEXEC_TIMEOUT", "I_MPI_JOB_TIMEOUT"], timeout),
    (&["I_MPI_JOB_STARTUP_TIMEOUT"], start_timeout),
    (&["I_MPI_FAULT_CONTINUE"], |d, text| values::switch(text).map(|is_on| d.request.supervision.keep_going = is_on)),
    (&["I_MPI_HYDRA_NAMESERVER", "HYDRA_NAMESERVER"], super::name_server),
    (&["MPIEXEC_UNIVERSE_SIZE"], universe),
    (&["MPIEXEC_COMM"], communication),
];

pub(super) const REFUSED: &[RefusedSetting] = &[
    RefusedSetting {
        names: &["MPIEXEC_TIMEOUT_SIGNAL", "I_MPI_JOB_TIMEOUT_SIGNAL", "I_MPI_JOB_ABORT_SIGNAL"],
        is_harmless: |name| matches!(signal::parse(name), Some(signal::TERM | signal::KILL)),
        fix: "ranks are ended with SIGTERM and then SIGKILL; --signal sends another ahead of the time limit",
    },
    RefusedSetting {
        names: &[
            "I_MPI_OFFLOAD_CELL_LIST",
            "I_MPI_OFFLOAD_DEVICE_LIST",
            "I_MPI_OFFLOAD_DEVICES",
            "I_MPI_OFFLOAD_DOMAIN",
        ],
        is_harmless: str::is_empty,
        fix: "hand out GPUs with --gpus-per-task, and choose among them with ZE_AFFINITY_MASK",
    },
    RefusedSetting { names: &["I_MPI_BIND_NUMA"], is_harmless: str::is_empty, fix: "use --membind" },
    RefusedSetting {
        names: &["HYDRA_CONFIG_FILE"],
        is_harmless: str::is_empty,
        fix: "give the file's options as flags",
    },
    RefusedSetting {
        names: &["I_MPI_GTOOL"],
        is_harmless: str::is_empty,
        fix: "muster starts no analysis tool; name it as the program",
    },
];
