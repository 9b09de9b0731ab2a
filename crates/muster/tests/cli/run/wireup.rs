//! The wire-up server, as clients other than MPI libraries meet it.

use crate::support::{Library, Run, Scratch, program_source};

#[test]
fn slurms_libpmi2_is_served_with_and_without_a_flag() {
    let scratch = Scratch::new();
    scratch.command("gcc").arg(program_source("pmi2.c")).args(["-o", "pmi2", "-lpmi2"]).ran().succeeded();
    let tails = ["0/3 app 0: v1 v2 v1", "1/3 app 1: v2 v0 v2", "2/3 app 1: v0 v1 v0"];
    for (flag, wrapper) in [("", ""), ("--mpi=pmi2", ""), ("", "env")] {
        let ran = scratch.shell(&format!("$MUSTER run {flag} {wrapper} ./pmi2 : -n2 {wrapper} ./pmi2")).succeeded();
        assert_eq!(ran.lines(), tails.map(|tail| format!("{tail} a;b=c (vector,(0,1,3))")));
    }
}

#[test]
fn a_malformed_frame_costs_only_its_connection() {
    let scratch = Scratch::new();
    Library::DebianOpenMpi4.compile(&scratch, "hello");
    let rank = r#"
import os, socket
for frame in b'nonsense\n', b'cmd=initack pmiid=77\n', b'\xff' * 16, b'\xff' * 8 + b'\3\0\0\0' * 9:
    client = socket.create_connection(os.environ['PMI_PORT'].split(':'))
    client.sendall(frame)
    while client.recv(99): pass
os.execv('hello', ['hello'])"#;
    let ran = scratch.muster(&["run", "python3", "-c", rank, ":", "./hello"]).succeeded();
    assert_eq!((ran.stderr.matches("closed the wire-up connection").count(), ran.lines().len()), (4, 2), "{ran:?}");
}

#[test]
fn a_library_that_speaks_another_protocol_than_the_chosen_one_is_refused() {
    let scratch = Scratch::new();
    Library::DebianMpich4.compile(&scratch, "hello");
    scratch.muster(&["run", "-n2", "--mpi=pmix", "./hello"]).ended_with(2).said("each rank would run alone");
    assert_eq!(scratch.muster(&["run", "-n2", "--mpi=none", "./hello"]).succeeded().lines(), ["rank 0 of 1, sum 0"; 2]);
    Library::DebianOpenMpi4.compile(&scratch, "hello");
    scratch.shell("SLURM_MPI_TYPE=pmi2 $MUSTER srun -n2 ./hello").ended_with(2).said("uses Open MPI (PMIx)");
}

#[test]
fn debug_traces_the_layout_the_variables_and_the_requests() {
    let scratch = Scratch::new();
    Library::DebianOpenMpi4.compile(&scratch, "hello");
    let ran = scratch.muster(&["run", "-n2", "--debug", "wireup", "./hello"]).succeeded();
    ran.said("on localhost, local rank 1 of 2").said(" PMIX_RANK=1 ").said("rank 1 pmix: fence").said("pmix: finalize");
}
