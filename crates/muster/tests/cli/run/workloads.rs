//! Real applications, with the quick start and without it.

use crate::support::workloads::{FUTURES, MELT, SPAWN_TESTS, assert_melted, assert_unittests_passed, mpi4py_tests};
use crate::support::{Ran, Scratch, tools};

fn both_ways(scratch: &Scratch, words: &str) -> [Ran; 2] {
    ["", "--no-tune"].map(|flag| scratch.shell(&format!("$MUSTER run {flag} {words}")).succeeded())
}

#[test]
fn hpcc() {
    let scratch = Scratch::new();
    // One problem of order 300 on a grid of 1 by 2. Each value has a line of its own, in the order that HPL fixes.
    let values = "title title HPL.out 8 1 300 1 80 0 1 1 2 16.0 1 2 1 4 1 2 1 1 1 1 1 1 2 64 0 0 1 8 - 0 1200 0 40";
    scratch.write("hpccinf.txt", values.replace(' ', "\n") + "\n");
    both_ways(&scratch, "-n 2 hpcc");
    let results = scratch.read("hpccoutf.txt");
    assert_eq!(["\nSuccess=1", "\nCommWorldProcs=2"].map(|line| results.matches(line).count()), [2, 2]);
}

#[test]
fn netpipe() {
    for program in ["NPmpich2", "NPopenmpi"] {
        for ran in both_ways(&Scratch::new(), &format!("-n 2 {program} -i -n 5 -u 65536 -o np.out 2>&1")) {
            assert_eq!(ran.stdout.matches("Integrity check passed").count(), 28, "{ran:?}");
        }
    }
}

#[test]
fn lammps() {
    let scratch = Scratch::new();
    scratch.write("in.melt", MELT);
    both_ways(&scratch, "-n 2 --env OMP_NUM_THREADS=1 lmp -in in.melt -log none")
        .iter()
        .for_each(|ran| assert_melted(ran, 2));
}

#[test]
fn scalapack() {
    // MPICH finishes four ranks on two cores only if they yield.
    for (family, flags) in [("openmpi", ""), ("openmpi", "--no-tune"), ("mpich", "")] {
        let scratch = Scratch::new();
        let folder = format!("/usr/lib/{}-linux-gnu/scalapack/{family}-tests", std::env::consts::ARCH);
        let ran = scratch.shell(&format!("cp {folder}/LU.dat . && $MUSTER run -n 4 {flags} {folder}/xdlu")).succeeded();
        let lines = ["240 tests completed and passed", " 0 tests completed and failed", " 0 tests skipped"];
        assert!(lines.iter().all(|line| ran.stdout.contains(line)), "{ran:?}");
    }
}

#[test]
#[ignore = "needs scripts/install-conda-mpis"]
fn mpi4py() {
    for prefix in ["mpich5", "openmpi5"] {
        let tests = mpi4py_tests(prefix, "test_comm test_cco_obj test_p2p_obj test_environ");
        both_ways(&Scratch::new(), &format!("-n 2 {tests}"))
            .iter()
            .for_each(|ran| assert_unittests_passed(ran, 247, 2));
    }
}

#[test]
#[ignore = "needs scripts/install-conda-mpis"]
fn mpi4py_spawns() {
    let scratch = Scratch::new();
    scratch.write("futures.py", FUTURES);
    for prefix in ["mpich5", "openmpi5"] {
        let run = |words| {
            scratch
                .shell(&format!("OMPI_MCA_btl_tcp_if_include=lo $MUSTER run --host localhost:3 -n 1 {words}"))
                .succeeded()
        };
        assert_unittests_passed(&run(mpi4py_tests(prefix, SPAWN_TESTS)), 11, 1);
        assert_eq!(
            run(format!("{} futures.py", tools(prefix).join("bin/python").display())).stdout,
            "285 2 localhost\n"
        );
    }
}
