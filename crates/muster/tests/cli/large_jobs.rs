//! The real front with thousands of hosts, which the example `simulated_hosts` pretends.

use crate::support::{MUSTER, Scratch, tools};
use std::path::Path;

/// `muster run` for so many pretended hosts, after those of `real`.
fn run_on(scratch: &Scratch, real: &str, hosts: u32, slots: u32) -> String {
    let simulator = Path::new(MUSTER).with_file_name("examples/simulated_hosts");
    assert!(simulator.exists(), "'cargo build --workspace --examples' makes {}", simulator.display());
    scratch.shell(&format!("mkdir -p bin && ln -sf {} bin/ssh", simulator.display())).succeeded();
    scratch
        .write("hosts", (0..hosts).fold(real.to_owned(), |file, host| file + &format!("node{host} slots={slots}\n")));
    "PATH=$PWD/bin:$PATH $MUSTER run --hostfile hosts".into()
}

#[test]
fn ten_thousand_nodes_pass_a_fence_and_lose_no_line_of_a_flood() {
    // Each node writes more than its first credit.
    const RANKS: usize = 20_000;
    const LINES: usize = 110;
    let scratch = Scratch::new();
    let run = run_on(&scratch, "", 10_000, 2);
    let ran = scratch.shell(&format!("{run} -n {RANKS} flood {LINES}"));
    assert_eq!((ran.status, ran.stderr.as_str()), (0, ""));
    let mut next_line = vec![0; RANKS];
    for line in ran.stdout.lines() {
        let [rank, number] = [&line[..9], &line[10..19]].map(|field| field.trim_start().parse::<usize>().unwrap());
        assert_eq!((line.len(), number), (79, next_line[rank]), "rank {rank}");
        next_line[rank] += 1;
    }
    assert!(next_line.iter().all(|&lines| lines == LINES));
}

#[test]
#[ignore = "needs scripts/install-conda-mpis"]
fn a_pmix_client_knows_every_ranks_node_in_a_large_world() {
    let scratch = Scratch::new();
    let run = run_on(&scratch, "localhost slots=1\n", 200, 100);
    let (source, lib) = (crate::support::program_source("pmix.c"), tools("openmpi5/lib"));
    let (source, lib) = (source.display(), lib.display());
    let headers = format!("/usr/lib/{}-linux-gnu/pmix2/include", std::env::consts::ARCH);
    scratch.shell(&format!("gcc {source} -o pmix -I{headers} {lib}/libpmix.so.2 -Wl,-rpath,{lib}")).succeeded();
    let ran = scratch.shell(&format!("{run} -n 1 ./pmix : -n 20000 true")).succeeded();
    let places: Vec<_> = ran.stdout.split_whitespace().collect();
    assert_eq!((places.len(), places[20_000]), (20_001, "20000:node199:200"));
}

#[test]
fn open_mpi_keeps_its_reordering_in_a_large_world_if_it_may_want_it() {
    let scratch = Scratch::new();
    let run = run_on(&scratch, "localhost slots=1\n", 200, 100);
    let excluded = |calls: &str| {
        let show = "puts(getenv(\"OMPI_MCA_topo\") ?: \"nothing\")";
        let headers = "#include <mpi.h>\n#include <stdio.h>\n#include <stdlib.h>\n";
        scratch
            .write("main.c", format!("{headers}void *calls[] = {{MPI_Init, {calls}}}; int main(void) {{ {show}; }}"));
        scratch.shell(&format!("mpicc.openmpi main.c -o main && {run} -n 1 ./main : -n 20000 true")).succeeded().stdout
    };
    assert_eq!([excluded("MPI_Dist_graph_create"), excluded("MPI_Cart_create")], ["nothing\n", "^treematch\n"]);
}
