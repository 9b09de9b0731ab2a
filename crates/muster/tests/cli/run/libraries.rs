//! Every MPI library gives one world with no flag, and gets what else it asks of a launcher.

use crate::support::{Library, MUSTER, Ran, Run, Scratch, program_source, tools};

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
    use Library::{DebianMpich4, DebianOpenMpi4, OpenMpi4};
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
    // Debian's MPICH 4 has no dynamic processes under any launcher.
    if library != DebianMpich4 {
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
    let words = ["-n2", "--mpi=pmi2", "--env=MPIR_CVAR_PMI_VERSION=2", "--debug=wireup", "./hello"];
    let ran = run(Library::Mvapich, &scratch, &words).succeeded();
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

#[test]
#[ignore = "needs scripts/install-conda-mpis"]
fn the_pmix_6_client_is_served_on_a_host_whose_name_has_dots() {
    let scratch = Scratch::new();
    Library::OpenMpi5.compile(&scratch, "tour");
    let preload = format!("LD_PRELOAD={}", tools("pmix6").join("lib/libpmix.so.2").display());
    let tour = |part| {
        let host = ["--launcher=fork", "--host=n1.cluster.test:3", "-n3", "--debug=wireup"];
        run(Library::OpenMpi5, &scratch, &[&host[..], &["--env", &preload, "./tour", part]].concat()).succeeded()
    };
    assert_eq!(tour("neighbours").said("connect version=6.").lines(), ["3 on this node, sum 3"; 3]);
    assert_eq!(tour("session").lines(), ["session sum 3"; 3]);
    assert_eq!(tour("names").stdout, "found harbour\ngone\n");
}

#[test]
#[ignore = "needs scripts/install-conda-mpis"]
fn pmix_clients_know_where_all_ranks_are() {
    let scratch = Scratch::new();
    let debians = format!("/usr/lib/{}-linux-gnu/pmix2", std::env::consts::ARCH);
    // Debian's library gives only its headers: it cannot look up another node's id under any launcher.
    for prefix in [tools("openmpi5"), tools("pmix6")] {
        let mut gcc = scratch.command("gcc");
        gcc.arg(program_source("pmix.c")).args(["-o", "pmix", &format!("-I{debians}/include")]);
        let lib = prefix.join("lib");
        gcc.arg(lib.join("libpmix.so.2")).arg(format!("-Wl,-rpath,{}", lib.display())).ran().succeeded();
        let ran = scratch.shell("$MUSTER run --launcher fork --host a.test:2,b --map-by node -n 3 ./pmix").succeeded();
        assert_eq!(ran.lines(), ["0:a.test:0 2:a.test:0 1:b:1 "; 3], "{prefix:?}");
    }
}

#[test]
fn the_map_of_ranks_is_never_longer_than_mpich_4_has_room_for() {
    let scratch = Scratch::new();
    for size in [160, 168] {
        scratch.install("ranks/ask_for_the_map", "rank.sh");
        let hosts = "--launcher fork --host a:99,b:99 --map-by node";
        let ran = scratch.shell(&format!("$MUSTER run --mpi=pmi1 {hosts} -n {size} bash rank.sh")).succeeded();
        let (maxes, map) = ran.stdout.split_once("cmd=get_result rc=0 value=").unwrap();
        assert!(maxes.contains("kvsname_max=256 keylen_max=64") && map.trim().len() < 674, "{ran:?}");
        assert_eq!(map == "(vector,(0,2,1))\n", size == 168, "{map}");
    }
}
