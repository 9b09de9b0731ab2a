//! Every MPI library gives one world with no flag, and gets what else it asks of a launcher.

use crate::support::{Library, MUSTER, Ran, Run, Scratch};

fn run(library: Library, scratch: &Scratch, args: &[&str]) -> Ran {
    // On loopback alone, Open MPI needs this to reach another world, with any launcher.
    scratch.command(MUSTER).envs(library.env()).env("OMPI_MCA_btl_tcp_if_include", "lo").arg("run").args(args).ran()
}

#[track_caller]
fn assert_one_world(ran: Ran, size: u32) {
    let expected: Vec<_> =
        (0..size).map(|rank| format!("rank {rank} of {size}, sum {}", size * (size - 1) / 2)).collect();
    assert!(ran.status == 0 && ran.lines() == expected && !ran.stderr.contains("muster"), "{ran:?}");
}

fn gives_one_world(library: Library) {
    let scratch = Scratch::new();
    library.compile(&scratch, "hello");
    for size in [1, 2, 8] {
        assert_one_world(run(library, &scratch, &["-n", &size.to_string(), "./hello"]), size);
    }
    assert_one_world(run(library, &scratch, &["-n2", "--no-tune", "./hello"]), 2);
    assert_one_world(run(library, &scratch, &["./hello", ":", "-n2", "sh", "-c", "./hello; true"]), 3);
    // Intel MPI can use the port only on a machine with more than the loopback interface.
    let closes = if library == Library::Intel { "False" } else { "True" };
    let wrapper = format!("import subprocess; subprocess.run('./hello', check=True, close_fds={closes})");
    assert_one_world(run(library, &scratch, &["-n2", "python3", "-c", &wrapper]), 2);
    assert_eq!(std::fs::read_dir(scratch.path("tmp")).unwrap().count(), 0);
}

fn serves_the_rest(library: Library) {
    use Library::{DebianMpich4, DebianOpenMpi4, Intel, OpenMpi4};
    let scratch = Scratch::new();
    library.compile(&scratch, "tour");
    let tour = |words: &str| run(library, &scratch, &words.split(' ').collect::<Vec<_>>());
    tour("-n3 ./tour abort 42").ended_with(42).said("rank 1 (on localhost) aborted the job with code 42");
    tour("-n2 ./tour abort 256").ended_with(1);
    assert_eq!(tour("-n2 ./tour names").succeeded().stdout, "found harbour\ngone\n");
    assert_eq!(tour("-n3 ./tour neighbours").succeeded().lines(), ["3 on this node, sum 3"; 3]);
    tour("-n2 ./tour idle").succeeded().said("links an MPI library but ended without connecting");
    if !matches!(library, DebianOpenMpi4 | OpenMpi4) {
        assert_eq!(tour("-n3 ./tour session").succeeded().lines(), ["session sum 3"; 3]);
    }
    // Debian's MPICH 4 has no dynamic processes under any launcher, and Intel MPI has them only over a network.
    if !matches!(library, DebianMpich4 | Intel) {
        let spawned = tour("-n2 ./tour spawn").succeeded();
        assert_eq!(
            spawned.lines().iter().map(|line| (&line[..5], line.ends_with("sum 6"))).collect::<Vec<_>>(),
            [("child", true), ("child", true), ("paren", true), ("paren", true)]
        );
        assert_eq!(tour("-n2 ./tour meet").succeeded().lines(), ["0 met 1", "1 met 0"]);
    }
}

macro_rules! matrix {
    ($($(#[$attribute:meta])? $name:ident: $library:ident,)*) => {$(
        mod $name {
            #[test]
            $(#[$attribute])?
            fn gives_one_world() {
                super::gives_one_world(super::Library::$library);
            }

            #[test]
            $(#[$attribute])?
            fn gets_aborts_names_sessions_and_spawns() {
                super::serves_the_rest(super::Library::$library);
            }
        }
    )*};
}

matrix! {
    debian_mpich_4: DebianMpich4,
    debian_open_mpi_4: DebianOpenMpi4,
    #[ignore = "needs scripts/install-conda-mpis"] mpich_5: Mpich5,
    #[ignore = "needs scripts/install-conda-mpis"] open_mpi_4: OpenMpi4,
    #[ignore = "needs scripts/install-conda-mpis"] open_mpi_5: OpenMpi5,
    #[ignore = "needs scripts/install-conda-mpis"] mvapich: Mvapich,
    #[ignore = "needs scripts/install-conda-mpis"] intel_mpi: Intel,
}

#[test]
#[ignore = "needs scripts/install-conda-mpis"]
fn mpi4py_gives_one_world_on_both_families() {
    let scratch = Scratch::new();
    let hello =
        "from mpi4py.MPI import COMM_WORLD as w; print(f'rank {w.rank} of {w.size}, sum {w.allreduce(w.rank)}')";
    for library in [Library::Mpich5, Library::OpenMpi5] {
        let python = library.prefix().join("bin/python");
        for size in [1, 2, 8] {
            let ran = run(library, &scratch, &["-n", &size.to_string(), python.to_str().unwrap(), "-c", hello]);
            assert_eq!(ran.stderr, "");
            assert_one_world(ran, size);
        }
    }
}

#[test]
#[ignore = "needs scripts/install-conda-mpis"]
fn mvapich_also_speaks_pmi_2() {
    let scratch = Scratch::new();
    Library::Mvapich.compile(&scratch, "hello");
    let ran = run(Library::Mvapich, &scratch, &["-n2", "--mpi=pmi2", "--debug=wireup", "./hello"]).succeeded();
    assert_eq!(ran.said("rank 1 pmi2: ").lines(), ["rank 0 of 2, sum 1", "rank 1 of 2, sum 1"]);
}

#[test]
fn one_wrapper_may_run_programs_of_both_families_in_turn() {
    let scratch = Scratch::new();
    std::fs::rename(Library::DebianMpich4.compile(&scratch, "hello"), scratch.path("first")).unwrap();
    Library::DebianOpenMpi4.compile(&scratch, "hello");
    let ran = scratch.muster(&["run", "-n2", "sh", "-c", "./first && ./hello && ./first"]).succeeded();
    assert_eq!(ran.stdout.matches("of 2, sum 1").count(), 6);
}
