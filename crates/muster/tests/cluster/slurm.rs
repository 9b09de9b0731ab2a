//! Launches inside a real Slurm allocation.

use crate::beds::under_slurm;
use crate::support::workloads::{MELT, assert_melted};
use crate::support::{Library, Scratch};

#[test]
fn salloc_and_sbatch_get_one_step_even_with_muster_linked_as_srun() {
    let scratch = Scratch::new();
    scratch.write("in.melt", MELT);
    scratch.install("ranks/show_steps", "steps.sh");
    scratch.install("ranks/job_with_links", "job.sh");
    under_slurm(4, &scratch, &["salloc_and_sbatch_get_one_step_even_with_muster_linked_as_srun"]).succeeded();
    for file in ["salloc.out", "sbatch.out"] {
        let ran = scratch.shell(&format!("cat {file}"));
        assert!(ran.stdout.starts_with("muster n[1-4] n1 n2 n3 n4\n"), "{ran:?}");
        assert_melted(&ran, 4);
    }
}

#[test]
#[ignore = "needs scripts/install-conda-mpis"]
fn the_newer_libraries_span_an_allocation() {
    let scratch = Scratch::new();
    for library in [Library::Mpich5, Library::OpenMpi4, Library::OpenMpi5] {
        std::fs::rename(library.compile(&scratch, "hello"), scratch.path(format!("hello-{library:?}"))).unwrap();
    }
    scratch.install("ranks/job_of_every_library", "job.sh");
    let ran = under_slurm(4, &scratch, &["the_newer_libraries_span_an_allocation"]).succeeded();
    assert_eq!(ran.stdout.matches("of 4, sum 6").count(), 24, "{ran:?}");
}

#[test]
fn the_agents_get_all_the_cpus_and_gpus_that_the_job_has() {
    let scratch = Scratch::new();
    scratch.install("ranks/show_slurm_share", "rank.sh");
    let expected = "n1 4 0,1 n2 4 0,1\nn1 4 0,1 n2 4 0,1\nn1 4 0,1 n2 4 0,1\nn1 1 0,1 n2 1 0\nn1 8 0,1 n2 8 0,1\n";
    assert_eq!(
        under_slurm(2, &scratch, &["the_agents_get_all_the_cpus_and_gpus_that_the_job_has"]).succeeded().stdout,
        expected
    );
}

#[test]
fn a_killed_agent_ends_the_job_and_its_step() {
    let scratch = Scratch::new();
    scratch.install("ranks/kill_own_agent", "rank.sh");
    assert_eq!(
        under_slurm(2, &scratch, &["a_killed_agent_ends_the_job_and_its_step"])
            .succeeded()
            .said("muster: lost n2: ")
            .stdout,
        "125\n"
    );
}
