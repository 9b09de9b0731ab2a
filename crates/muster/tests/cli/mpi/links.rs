//! `muster link`, and real tools that launch through the links.

use crate::support::{Library, Run, Scratch, program_source};

#[test]
fn a_link_is_the_command_of_its_name() {
    let scratch = Scratch::new();
    for _ in 0..2 {
        scratch.muster(&["link", "new/bin"]).succeeded();
    }
    assert!(scratch.shell("new/bin/mpirun --version").stdout.contains("Open MPI"));
    assert!(scratch.shell("PATH=new/bin mpiexec --version").stdout.contains("HYDRA"));
}

#[test]
fn nothing_is_replaced_by_accident() {
    let scratch = Scratch::new();
    scratch.write("bin/mpiexec", "the real one");
    scratch.muster(&["link", "--force", "bin"]).ended_with(2).said("'bin/mpiexec' exists already");
    assert!(scratch.read("bin/mpiexec") == "the real one" && !scratch.path("bin/mpirun").exists());
    scratch.shell("ln -s mpiexec bin/mpirun").succeeded();
    scratch.shell("$MUSTER link bin mpirun").ended_with(2).said("--force replaces it");
    scratch.shell("$MUSTER link --force bin mpirun").succeeded();
    scratch.shell("bin/mpirun --version").succeeded();
    scratch.muster(&["link", "bin", "aprun"]).ended_with(2).said("not 'aprun'");
}

const PROJECT: &str = r#"
cmake_minimum_required(VERSION 3.16)
project(hello C)
find_package(MPI REQUIRED)
add_executable(hello hello.c)
target_link_libraries(hello MPI::MPI_C)
enable_testing()
add_test(NAME three COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 3 ${MPIEXEC_PREFLAGS} $<TARGET_FILE:hello>)
set_tests_properties(three PROPERTIES PASS_REGULAR_EXPRESSION "2 of 3")
"#;

fn ctest_passes(compiler: &str) {
    let scratch = Scratch::new();
    scratch.write("CMakeLists.txt", PROJECT);
    std::fs::copy(program_source("hello.c"), scratch.path("hello.c")).unwrap();
    let log = scratch.run_script("cli/ctest", &[compiler]).succeeded().stdout;
    assert!(log.contains(&format!("Test command: {}", scratch.path("bin/mpiexec").display())), "{log}");
    assert!(log.contains("100% tests passed"), "{log}");
}

#[test]
fn ctest_passes_with_mpich() {
    ctest_passes("mpicc.mpich");
}

#[test]
fn ctest_passes_with_open_mpi() {
    ctest_passes("mpicc.openmpi");
}

const PYTHON_TEST: &str = "
import pytest
from mpi4py import MPI

@pytest.mark.mpi(min_size=2)
def test_sum():
    assert MPI.COMM_WORLD.allreduce(MPI.COMM_WORLD.rank + 1) == 3
";

#[test]
#[ignore = "needs scripts/install-conda-mpis"]
fn pytest_mpi_passes_with_both_families_under_both_names() {
    let scratch = Scratch::new();
    scratch.write("test_sum.py", PYTHON_TEST);
    scratch.muster(&["link", "bin"]).succeeded();
    for library in [Library::Mpich5, Library::OpenMpi5] {
        for link in ["bin/mpirun", "bin/mpiexec"] {
            let mut launcher = scratch.command(scratch.path(link));
            launcher.args(["-n", "2"]).arg(library.prefix().join("bin/python"));
            let ran = launcher.args(["-m", "pytest", "-q", "-p", "no:cacheprovider", "--with-mpi"]).ran().succeeded();
            assert_eq!(ran.stdout.matches("1 passed").count(), 2, "{library:?}: {}", ran.stdout);
        }
    }
}
