//! Launches inside a real Slurm allocation.

use crate::beds::under_slurm;
use crate::support::workloads::{MELT, assert_melted};
use crate::support::{Library, Scratch};

/// The nodes have only loopback, and share /dev/shm and this machine's cores.
const SURROUNDINGS: &str =
    "export OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_mpi_yield_when_idle=1 OMP_NUM_THREADS=1\n";

#[test]
fn salloc_and_sbatch_get_one_step_even_with_muster_linked_as_srun() {
    let scratch = Scratch::new();
    scratch.write("in.melt", MELT);
    scratch.write("steps.sh", "[ $MUSTER_RANK != 0 ] || squeue -hs -o '%j %N' | grep -v batch; hostname");
    let job = "#!/bin/sh\nset -e\nPATH=$PWD/links:$PATH\nmpirun sh steps.sh | sort | xargs\n\
               MUSTER_FANOUT=2 srun -n 4 lmp -in in.melt -log none";
    scratch.script("job.sh", job);
    let script = "$MUSTER link links >/dev/null
        salloc -Q -N4 -n4 -c2 --gres=gpu:1 ./job.sh > salloc.out
        sbatch -Q -N4 -n4 --wait -o sbatch.out job.sh
        all_gone";
    under_slurm(4, &scratch, &format!("{SURROUNDINGS}{script}")).succeeded();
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
    scratch.script("job.sh", "#!/bin/sh\nfor program in hello-*; do $MUSTER mpiexec ./$program || exit; done");
    let script = "salloc -Q -N4 -n4 ./job.sh; sbatch -Q -N4 -n4 --wait -o out job.sh; cat out";
    let ran = under_slurm(4, &scratch, &format!("{SURROUNDINGS}{script}")).succeeded();
    assert_eq!(ran.stdout.matches("of 4, sum 6").count(), 24, "{ran:?}");
}

#[test]
fn the_agents_get_all_the_cpus_and_gpus_that_the_job_has() {
    let scratch = Scratch::new();
    scratch.write("rank.sh", "echo $(hostname) $SLURM_CPUS_ON_NODE $CUDA_VISIBLE_DEVICES");
    let script = r#"
        for asked in '-n4 -c2 --gpus-per-task=1' '-n2 -c4 --gres=gpu:2' '-n2 -c4 --gpus=4' '-n2 --gpus=3' --exclusive; do
            salloc -Q -N2 $asked $MUSTER mpirun --pernode sh rank.sh | sort | xargs
        done"#;
    let expected = "n1 4 0,1 n2 4 0,1\nn1 4 0,1 n2 4 0,1\nn1 4 0,1 n2 4 0,1\nn1 1 0,1 n2 1 0\nn1 8 0,1 n2 8 0,1\n";
    assert_eq!(under_slurm(2, &scratch, script).succeeded().stdout, expected);
}

#[test]
fn a_killed_agent_ends_the_job_and_its_step() {
    let scratch = Scratch::new();
    scratch.write("rank.sh", "[ $MUSTER_RANK = 0 ] || kill -KILL $(ps -o ppid= $PPID); exec ./nap 999");
    let script = "cp /bin/sleep nap
        salloc -Q -N2 -n2 sh -c '$MUSTER mpirun sh rank.sh; echo $?; while squeue -hs | grep -q .; do sleep 0.1; done'
        await all_gone";
    assert_eq!(under_slurm(2, &scratch, script).succeeded().said("muster: lost n2: ").stdout, "125\n");
}
