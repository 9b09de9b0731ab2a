//! The flags and variables that tools use.

use super::{dry_run, hosts, rank_bindings};
use crate::support::{Library, Scratch, assert_documented};
use muster_syntax::mpi::{MPIEXEC, MPIRUN};

#[test]
fn the_reference_pages_match_the_option_tables() {
    assert_documented(&MPIRUN);
    assert_documented(&MPIEXEC);
}

/// The options that a launcher's help lists at the start of a line.
fn listed_options(help: &str) -> Vec<&str> {
    let spellings = help.lines().filter(|line| line.len() - line.trim_start().len() <= 4);
    let spellings = spellings.filter_map(|line| line.split_whitespace().next()).filter(|word| word.starts_with('-'));
    spellings.flat_map(|word| word.split(['|', '/'])).map(|name| name.trim_matches(['-', ','])).collect()
}

#[test]
fn every_flag_in_the_help_of_debians_launchers_is_known() {
    knows_the_flags_of(&["mpirun.openmpi --allow-run-as-root --help all", "mpiexec.hydra -h"]);
}

#[test]
#[ignore = "needs scripts/install-conda-mpis"]
fn every_flag_in_the_help_of_the_newer_hydras_is_known() {
    let help = |library: Library| format!("I_MPI_ROOT={0:?} {0:?}/bin/mpiexec.hydra -help", library.prefix());
    knows_the_flags_of(&[&help(Library::Mpich5), &help(Library::Intel)]);
}

fn knows_the_flags_of(commands: &[&str]) {
    for command in commands {
        let help = Scratch::new().shell(command).stdout;
        let options = listed_options(&help);
        assert!(options.len() > 30, "{help}");
        for dialect in [&MPIRUN, &MPIEXEC] {
            let unknown: Vec<_> = options.iter().filter(|name| dialect.find(name.as_bytes()).is_none()).collect();
            assert!(unknown.is_empty(), "{command}: {unknown:?}");
        }
    }
}

#[test]
fn the_version_names_muster_and_one_launcher() {
    let version = |command| Scratch::new().muster(&[command, "--version"]).succeeded().stdout;
    let (mpirun, mpiexec) = (version("mpirun"), version("mpiexec"));
    assert!(mpirun.starts_with("muster ") && mpirun.contains("(Open MPI)") && !mpirun.contains("MPICH"));
    assert!(mpiexec.starts_with("muster ") && mpiexec.contains("HYDRA") && !mpiexec.contains("Open MPI"));
}

#[test]
fn the_command_lines_of_tools_give_their_plans() {
    let scratch = Scratch::new();
    scratch.write("F", "a slots=2\nb slots=2\n");
    for line in [
        "mpiexec --bind-to none -n 4 --hostfile F x",
        "mpiexec -n 4 -ppn 2 -hosts a,b x --with-mpi -n 9",
        "mpirun --allow-run-as-root --tag-output -np 4 -H a:2,b:2 -bind-to none -map-by slot -mca pml ob1 -mca btl ^openib -mca plm_rsh_args '-p 2222' -x PATH x",
        "OMPI_MCA_hwloc_base_binding_policy=none mpirun -n 4 -hostfile F --mca btl_tcp_if_include eth0 -x K=V x",
        "HYDRA_HOST_FILE=F HYDRA_LAUNCH_EXTRA_ARGS='-o A=b' mpiexec x",
    ] {
        assert_eq!(rank_bindings(&scratch, "laptop", line), "a a b b", "{line}");
    }
    for intels in [
        "mpirun -l -np 4 -ppn 2 -hosts a,b -bootstrap=ssh -bootstrap-exec-args '-p 2222' -iface eth0 -genv K=V x",
        "mpirun -np 4 -ppn 2 --hostfile F -env K=V x",
        "I_MPI_HYDRA_HOST_FILE=F I_MPI_PERHOST=2 mpirun -n 4 x",
    ] {
        assert_eq!(rank_bindings(&scratch, "laptop", intels), "a:0-1,4-5 a:2-3,6-7 b:0-1,4-5 b:2-3,6-7", "{intels}");
    }
    scratch.write("bare", "a\nb\n");
    let kubeflow =
        "OMPI_MCA_orte_default_hostfile=bare OMPI_MCA_orte_set_default_slots=2 OMPI_MCA_orte_keep_fqdn_hostnames=true";
    assert_eq!(hosts(&scratch, &format!("{kubeflow} mpirun x")), "a a b b");
    assert_eq!(hosts(&scratch, &format!("{kubeflow} mpirun -H c x")), "c");
    assert_eq!(hosts(&scratch, "mpirun --hostfile F --pernode x"), "a b");
    for variable in ["OMPI_MCA_rmaps_base_oversubscribe=1", "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe"] {
        assert_eq!(hosts(&scratch, &format!("{variable} mpirun -H a --map-by slot -n 2 x")), "a a");
    }
}

#[test]
fn the_users_parameter_files_hold_unless_a_variable_or_a_flag_differs() {
    let scratch = Scratch::new();
    scratch.shell("mkdir .openmpi .prte").succeeded();
    scratch.write(".openmpi/mca-params.conf", "\u{feff}btl = ^it's\r\n\trmaps_base_oversubscribe = true # for CI\r\n");
    assert_eq!(hosts(&scratch, "mpirun -H a -n 2 x"), "a a");
    dry_run(&scratch, "laptop", "OMPI_MCA_rmaps_base_oversubscribe=0 mpirun -H a -n 2 x").ended_with(2);
    dry_run(&scratch, "laptop", "mpirun --mca rmaps_base_oversubscribe 0 -H a -n 2 x").ended_with(2);
    scratch.write(".prte/mca-params.conf", "rmaps_default_mapping_policy = \"node\"\n");
    assert_eq!(hosts(&scratch, "mpirun -H a:2,b:2 x"), "a b a b");
    assert_eq!(hosts(&scratch, "mpirun -H a:2,b:2 --map-by slot x"), "a a b b");
    scratch.write(".prte/mca-params.conf", "\nrmaps_default_mapping_policy = nod\n");
    dry_run(&scratch, "laptop", "mpirun x").ended_with(2).said(".prte/mca-params.conf:2:32");
}

#[test]
fn what_muster_cannot_do_is_refused_by_name() {
    let scratch = Scratch::new();
    let refused = |line| dry_run(&scratch, "laptop", line).ended_with(2);
    refused("mpirun --xterm 0 x").said("--xterm is not supported: use 'muster debug'");
    refused("mpirun --oversubscibe x").said("did you mean '--oversubscribe'?");
    refused("mpiexec -n 1 -n 2 x").said("has -n 1 already");
    refused("MPIEXEC_TIMEOUT=soon mpiexec x").said("MPIEXEC_TIMEOUT='soon': expected seconds");
}
