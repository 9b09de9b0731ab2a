//! Whose rules of placement hold. Intel's launcher is called mpirun too, and Open MPI's mpiexec, so the flags and the
//! variables say more than the command's name.

use super::LauncherFamily;
use super::finish::value_for;
use crate::flags::Draft;

/// What the command's name says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommandName {
    Mpirun,
    Mpiexec,
    /// One that only Open MPI has, such as `orterun`.
    OpenMpis,
    /// One that only MPICH has, such as `mpiexec.mpich`.
    Mpichs,
}

/// The launchers of Hydra's family differ in their defaults.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HydraKind {
    #[default]
    Mpich,
    Intel,
    Pals,
}

/// Flags that place nothing, but that only Open MPI has.
const OPEN_MPI_FLAGS: &[&str] = &["x", "mca", "gmca", "omca", "prtemca", "pmixmca", "tag-output", "allow-run-as-root"];
/// Flags that place nothing, and that Open MPI lacks.
const HYDRA_FLAGS: &[&str] = &[
    "genv",
    "genvall",
    "genvlist",
    "genvnone",
    "env",
    "envall",
    "envlist",
    "envnone",
    "configfile",
    "bootstrap",
    "l",
    "prepend-rank",
];
const INTEL_FLAGS: &[&str] = &[
    "genvexcl",
    "gwdir",
    "hosts-group",
    "ilp64",
    "machine",
    "perhost",
    "prepend-timestamp",
    "print-rank-map",
    "silent-abort",
];
const PALS_FLAGS: &[&str] =
    &["d", "depth", "cpu-bind", "mem-bind", "gpu-bind", "pmi", "no-vni", "single-node-vni", "transfer", "no-transfer"];
/// Flags that Intel's launcher refuses or passes over.
const NOT_INTELS: &[&str] = &["H", "bind-to", "map-by", "oversubscribe", "membind"];

const OPEN_MPI_PLACEMENT: &[&str] = &["OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile"];
const MPICH_PLACEMENT: &[&str] = &["HYDRA_HOST_FILE", "HYDRA_BINDING", "HYDRA_MAPPING"];
const PALS_PLACEMENT: &[&str] =
    &["PALS_NRANKS", "PALS_PPN", "PALS_DEPTH", "PALS_CPU_BIND", "PALS_MEM_BIND", "PALS_HOSTFILE", "PALS_HOSTLIST"];
const INTEL_PLACEMENT: &[&str] = &[
    "I_MPI_HYDRA_HOST_FILE",
    "I_MPI_HYDRA_HOSTS_GROUP",
    "I_MPI_PERHOST",
    "I_MPI_PIN",
    "I_MPI_PIN_CELL",
    "I_MPI_PIN_DOMAIN",
    "I_MPI_PIN_ORDER",
    "I_MPI_PIN_PROCS",
    "I_MPI_PIN_PROCESSOR_EXCLUDE_LIST",
    "I_MPI_PIN_PROCESSOR_LIST",
];
/// Variables that Intel MPI's users and modules set. Slurm and muster set others for every job, which say nothing.
const INTEL_SETTINGS: &[&str] = &[
    "I_MPI_ROOT",
    "I_MPI_DEBUG",
    "I_MPI_OFI_PROVIDER",
    "I_MPI_OFFLOAD",
    "I_MPI_HYDRA_IFACE",
    "I_MPI_HYDRA_TOPOLIB",
    "I_MPI_JOB_RESPECT_PROCESS_PLACEMENT",
];

/// Chooses the family, and notes which of Hydra's kin it is.
pub fn choose(draft: &mut Draft, name: CommandName) -> LauncherFamily {
    let written = &draft.mpi.written_flags;
    let has_flag = |names: &[&str]| written.iter().any(|flag| names.contains(&flag.trim_start_matches('-')));
    let has_variable = |names: &[&str]| names.iter().any(|it| value_for(draft, &draft.request.apps[0], it).is_some());

    let sets_intels = draft.request.env.iter().any(|change| change.name().as_encoded_bytes().starts_with(b"I_MPI_"));
    let is_nested = draft.process_env.var("MUSTER_RANK").is_some();
    let points_to_intel = has_flag(INTEL_FLAGS)
        || has_variable(INTEL_PLACEMENT)
        || has_variable(INTEL_SETTINGS)
        || (has_variable(&["I_MPI_FABRICS"]) && !is_nested)
        || sets_intels
        || (name == CommandName::Mpirun && has_flag(HYDRA_FLAGS));
    let rules_out_intel = matches!(name, CommandName::OpenMpis | CommandName::Mpichs)
        || has_flag(NOT_INTELS)
        || written.iter().any(|flag| flag == "--host")
        || has_flag(OPEN_MPI_FLAGS)
        || has_variable(MPICH_PLACEMENT);
    let kind = if has_flag(PALS_FLAGS) || has_variable(PALS_PLACEMENT) {
        HydraKind::Pals
    } else if points_to_intel && !rules_out_intel {
        HydraKind::Intel
    } else {
        HydraKind::Mpich
    };

    let one_of = |is_open_mpi: bool, is_hydra: bool| match (is_open_mpi, is_hydra) {
        (true, false) => Some(LauncherFamily::OpenMpi),
        (false, true) => Some(LauncherFamily::Hydra),
        _ => None,
    };
    let by_placement_flags =
        [LauncherFamily::OpenMpi, LauncherFamily::Hydra].into_iter().find(|family| draft.mpi.families.contains(family));
    let by_placement_variables = one_of(
        draft.mpi.parameters.variables_place || has_variable(OPEN_MPI_PLACEMENT),
        [MPICH_PLACEMENT, PALS_PLACEMENT, INTEL_PLACEMENT].into_iter().any(has_variable),
    );
    let by_the_rest = match name {
        CommandName::OpenMpis => LauncherFamily::OpenMpi,
        CommandName::Mpirun if kind == HydraKind::Intel => LauncherFamily::Hydra,
        CommandName::Mpirun => LauncherFamily::OpenMpi,
        CommandName::Mpiexec if has_flag(OPEN_MPI_FLAGS) && !has_flag(HYDRA_FLAGS) => LauncherFamily::OpenMpi,
        CommandName::Mpiexec | CommandName::Mpichs => LauncherFamily::Hydra,
    };
    let family = by_placement_flags.or(by_placement_variables).unwrap_or(by_the_rest);
    if family == LauncherFamily::Hydra {
        draft.mpi.hydra_kind = kind;
    }
    family
}
