//! MPI libraries across hosts.

use crate::beds::over_ssh;
use crate::support::workloads::{FUTURES, MELT, SPAWN_TESTS, assert_melted, assert_unittests_passed, mpi4py_tests};
use crate::support::{Library, Run, Scratch, program_source, tools};

fn spans_hosts(library: Library) {
    let scratch = Scratch::new();
    library.compile(&scratch, "tour");
    let script = r#"
        export MUSTER_FANOUT=2 UCX_LOG_LEVEL=error OMPI_MCA_btl=^ofi,openib,uct
        run() { $MUSTER run "$@" | sort | uniq -c | xargs; }
        run --host h1:2,h2:2,h3:2,h4:2 -n 8 ./tour neighbours
        run --host h1:2,h2:2,h3 --map-by node -n 5 ./tour neighbours
        run --host h1,h2 -n 2 ./tour names
        run --host h1,h2 -n 2 ./tour meet
        run --host h1,h2,h3,h4 -n 2 ./tour spawn
        $MUSTER run --host h1:2,h2:2 -n 4 ./tour abort 42 || echo status $?
        all_gone; ls tmp; for host in h1 h2; do ssh $host ls /dev/shm; done"#;
    let expected = "8 2 on this node, sum 28\n1 1 on this node, sum 10 4 2 on this node, sum 10\n1 found harbour 1 gone\n\
        1 0 met 1 1 1 met 0\n1 child on h3, universe 4, sum 6 1 child on h4, universe 4, sum 6 \
        1 parent on h1, universe 4, sum 6 1 parent on h2, universe 4, sum 6\nstatus 42\n";
    let ran = over_ssh(4, &scratch, script).succeeded();
    assert_eq!(ran.stdout, expected, "{}", ran.stderr);
}

#[test]
fn debians_open_mpi_4_spans_hosts() {
    spans_hosts(Library::DebianOpenMpi4);
}

#[test]
#[ignore = "needs scripts/install-conda-mpis"]
fn open_mpi_4_spans_hosts() {
    spans_hosts(Library::OpenMpi4);
}

#[test]
#[ignore = "needs scripts/install-conda-mpis"]
fn open_mpi_5_spans_hosts() {
    spans_hosts(Library::OpenMpi5);
}

#[test]
#[ignore = "needs scripts/install-conda-mpis"]
fn mpich_5_spans_hosts() {
    spans_hosts(Library::Mpich5);
}

#[test]
#[ignore = "needs scripts/install-conda-mpis"]
fn open_mpi_5_finds_every_ranks_node_to_reorder_a_graph() {
    let scratch = Scratch::new();
    Library::OpenMpi5.compile(&scratch, "tour");
    let ran = over_ssh(4, &scratch, "OMPI_MCA_btl=^ofi $MUSTER run --host h1,h2,h3,h4 -n 4 ./tour ring").succeeded();
    assert!(ran.lines() == ["ring sum 6"; 4] && !ran.stderr.contains("modex"), "{ran:?}");
}

#[test]
fn lammps_and_pmi_2_span_hosts() {
    let scratch = Scratch::new();
    scratch.write("in.melt", MELT);
    scratch.command("gcc").arg(program_source("pmi2.c")).args(["-o", "pmi2", "-lpmi2"]).ran().succeeded();
    let script = "export OMPI_MCA_mpi_yield_when_idle=1 OMP_NUM_THREADS=1
        $MUSTER run --host h1,h2,h3,h4 -n 4 lmp -log none < in.melt
        $MUSTER run --host h1:2,h2 -n 3 ./pmi2";
    let ran = over_ssh(4, &scratch, script).succeeded();
    assert_melted(&ran, 4);
    assert!(ran.stdout.contains("2/3 app 0: v0 v1 v0 a;b=c (vector,(0,1,2),(1,1,1))"), "{ran:?}");
}

#[test]
#[ignore = "needs scripts/install-conda-mpis"]
fn mpi4py_spawns_on_other_hosts() {
    for prefix in ["mpich5", "openmpi5"] {
        let (scratch, python) = (Scratch::new(), tools(prefix).join("bin/python"));
        scratch.write("futures.py", FUTURES);
        // The hosts share this machine's cores and have no fabric, which muster cannot know.
        let script = format!(
            "export OMPI_MCA_btl=^ofi OMPI_MCA_pml=ob1 UCX_MEM_EVENTS=no UCX_LOG_LEVEL=error OMPI_MCA_mpi_yield_when_idle=1
            $MUSTER run --host h1,h2:2 -n 1 {}
            $MUSTER run --host h1,h2:2 -n 1 {} futures.py",
            mpi4py_tests(prefix, SPAWN_TESTS),
            python.display()
        );
        let ran = over_ssh(2, &scratch, &script).succeeded();
        assert_unittests_passed(&ran, 11, 1);
        assert_eq!(ran.stdout, "285 2 h2\n");
    }
}
