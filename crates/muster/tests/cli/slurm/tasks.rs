//! What the tasks of a real `muster srun` see, and how it ends.

use crate::support::{Library, MUSTER, Run, Scratch, comes_true, script_path};

#[test]
fn tasks_get_slurm_s_variables() {
    let script = "echo $SLURM_PROCID $SLURM_LOCALID $SLURM_NODEID $SLURM_NTASKS $SLURM_NNODES $SLURM_GTIDS $SLURM_TASKS_PER_NODE \
                  $SLURM_JOB_NAME $SLURM_STEP_ID $SLURM_JOB_NODELIST $SLURMD_NODENAME ${SLURM_CPUS_PER_TASK-none}";
    let ran = Scratch::new()
        .muster(&["srun", "-w", "localhost", "-J", "test", "-c1", "sh", "-c", script, ":", "-n2", "sh", "-c", script])
        .succeeded();
    let common = "0 3 1 0,1,2 3 test 0 localhost localhost";
    assert_eq!(ran.lines(), [format!("0 0 {common} 1"), format!("1 1 {common} none"), format!("2 2 {common} none")]);
}

#[test]
fn a_link_named_srun_does_the_same_and_aligns_its_labels() {
    let scratch = Scratch::new();
    scratch.shell("ln -s $MUSTER srun").succeeded();
    let ran = scratch.shell("./srun -ln11 echo x").succeeded();
    assert_eq!([ran.lines()[0], ran.lines()[10]], [" 0: x", "10: x"]);
}

#[test]
fn the_mpi_type_is_read_and_inherited() {
    let seen = |variable: &str, flag: &str| {
        Scratch::new()
            .shell(&format!("{variable} $MUSTER srun {flag} sh -c 'echo ${{SLURM_MPI_TYPE-unset}} ${{PMIX_RANK-no}}'"))
            .succeeded()
            .stdout
    };
    assert_eq!(seen("", "--mpi=pmix"), "pmix 0\n");
    assert_eq!(seen("SLURM_MPI_TYPE=pmi2", ""), "pmi2 no\n");
    assert_eq!(seen("SLURM_MPI_TYPE=pmix", "--mpi=none"), "unset no\n");
    assert_eq!(seen("SLURM_MPI_TYPE=none", ""), "unset no\n");
}

#[test]
fn export_chooses_the_variables() {
    let seen = |list: &str| {
        Scratch::new()
            .shell(&format!("A=1 B=2 $MUSTER srun --export={list} sh -c 'echo $A,$B,$C,$SLURM_PROCID'"))
            .succeeded()
            .stdout
    };
    assert_eq!(["ALL,C=3", "A,C=3", "NONE"].map(seen), ["1,2,3,0\n", "1,,3,0\n", ",,,0\n"]);
}

#[test]
fn output_patterns_name_the_files_and_all_tasks_read_the_input() {
    let scratch = Scratch::new();
    scratch.run_script("cli/output_patterns", &[]).succeeded();
    assert_eq!([scratch.read("5%.0.00.0"), scratch.read("5%.0.01.0")], ["in\n0\n", "in\n1\n"]);
    scratch.shell("$MUSTER srun -o out.%j printenv SLURM_JOB_ID").succeeded();
    scratch.shell("test -f out.$(cat out.*)").succeeded();
}

#[test]
fn pty_gives_the_first_task_a_terminal() {
    let ran =
        Scratch::new().muster(&["srun", "--pty", "sh", "-c", "test -t 0 && test -t 1 && echo terminal"]).succeeded();
    assert_eq!(ran.stdout.trim(), "terminal");
}

#[test]
fn a_failure_ends_the_others_only_on_request() {
    let scratch = Scratch::new();
    let outlives = script_path("ranks/outlive_the_first_task");
    assert_eq!(scratch.muster(&["srun", "-n2", &outlives]).ended_with(3).stdout, "alive\n");
    scratch.muster(&["srun", "-n2", "-K", "sh", "-c", "[ $SLURM_PROCID = 0 ] && exit 3; sleep 1000"]).ended_with(3);
}

#[test]
fn a_muster_inside_the_job_sees_no_allocation() {
    let ran =
        Scratch::new().shell("$MUSTER srun -n2 sh -c '$MUSTER run -n 3 echo run; $MUSTER srun echo srun'").succeeded();
    assert_eq!(ran.lines(), [["run"; 6].as_slice(), &["srun"; 2]].concat());
}

#[test]
fn launches_with_cpus_of_their_own_keep_apart() {
    let scratch = Scratch::new();
    let start = |name: &str| {
        let script = script_path("ranks/note_cpus_and_stay");
        scratch
            .command(MUSTER)
            .env("MUSTER_CLAIMS", scratch.path(""))
            .args(["srun", "--exclusive", &script, name])
            .started()
    };
    let launches = ["a", "b"].map(start);
    assert!(comes_true(|| scratch.path("a").exists() && scratch.path("b").exists()));
    scratch.write("leave", "");
    launches.into_iter().for_each(|launch| drop(launch.finish().succeeded()));
    let has_two_cores = muster_node::machine::topology().unwrap().count(muster_model::Level::Core) > 1;
    assert_eq!(scratch.read("a") != scratch.read("b"), has_two_cores);
}

#[test]
fn a_cluster_s_gpus_reach_the_tasks() {
    let scratch = Scratch::new();
    scratch.write("slurm.conf", "NodeName=localhost CPUs=2 Gres=gpu:4\n");
    let ran = scratch
        .muster(&["srun", "--cluster", "slurm.conf", "-ln2", "--gpus-per-task=2", "printenv", "CUDA_VISIBLE_DEVICES"])
        .succeeded();
    assert_eq!(ran.lines(), ["0: 0,1", "1: 2,3"]);
}

/// Under `--mpi=none` each task is a world of its own, and must not look for Slurm's PMI library.
fn is_not_mistaken_for_a_real_step(library: Library) {
    let scratch = Scratch::new();
    library.compile(&scratch, "hello");
    let srun = |args: &[&str]| scratch.command(MUSTER).envs(library.env()).arg("srun").args(args).ran().succeeded();
    let together = srun(&["-n2", "./hello", ":", "./hello"]);
    assert_eq!(together.lines(), ["rank 0 of 3, sum 3", "rank 1 of 3, sum 3", "rank 2 of 3, sum 3"], "{library:?}");
    assert_eq!(srun(&["--mpi=none", "./hello"]).lines(), ["rank 0 of 1, sum 0"], "{library:?}");
}

#[test]
fn debian_s_libraries_do_not_take_it_for_a_real_step() {
    [Library::DebianMpich4, Library::DebianOpenMpi4].into_iter().for_each(is_not_mistaken_for_a_real_step);
}

#[test]
#[ignore = "needs scripts/install-conda-mpis"]
fn conda_forge_s_libraries_do_not_take_it_for_a_real_step() {
    use Library::*;
    [Mpich5, OpenMpi4, OpenMpi5, Mvapich, Intel].into_iter().for_each(is_not_mistaken_for_a_real_step);
}
