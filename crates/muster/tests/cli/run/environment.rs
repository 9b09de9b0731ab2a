//! What a rank starts with: its program, folder, variables, cores and limits.

use crate::support::Scratch;

#[test]
fn ranks_find_their_place_under_every_usual_name() {
    let names = "$MUSTER_RANK $MUSTER_SIZE $MUSTER_LOCAL_RANK $MUSTER_LOCAL_SIZE $PMI_RANK $PMI_SIZE $MPI_LOCALRANKID \
                 $OMPI_COMM_WORLD_RANK $OMPI_COMM_WORLD_SIZE $OMPI_COMM_WORLD_LOCAL_RANK";
    let ran = Scratch::new().muster(&["run", "-n2", "sh", "-c", &format!("echo {names}")]).succeeded();
    assert_eq!(ran.lines(), ["0 2 0 2 0 2 0 0 2 0", "1 2 1 2 1 2 1 1 2 1"]);
}

#[test]
fn each_program_has_its_own_variables_and_folder() {
    let scratch = Scratch::new();
    scratch.install("ranks/show_variables_and_folder", "sub/show");
    scratch.install("ranks/show_variables_and_folder", "other/sub/show");
    let ran = scratch.shell("$MUSTER run --env A=1 --chdir sub ./show : -n 2 --env B='2 *' -D other sub/show");
    assert_eq!(ran.succeeded().lines(), ["0 1 sub", "1 1 2 sub other", "2 1 2 sub other"]);
}

#[test]
fn a_rank_gets_its_share_of_the_cores_and_as_many_threads() {
    let (scratch, show) =
        (Scratch::new(), "sh -c 'echo $OMP_NUM_THREADS $(env -i nproc) $OMPI_MCA_mpi_yield_when_idle'");
    let on_one_cpu =
        |words: &str| scratch.shell(&format!("taskset -c $(hwloc-calc --po -I pu pu:0) {words} {show}")).succeeded();
    assert_eq!(on_one_cpu("$MUSTER run").stdout, "1 1\n");
    assert_eq!(on_one_cpu("env OMP_NUM_THREADS=5 $MUSTER run").stdout, "5 1\n");
    let crowded = on_one_cpu("$MUSTER run -n 2");
    assert_eq!((crowded.stdout.as_str(), crowded.stderr.as_str()), ("1 1 1\n1 1 1\n", ""));
}

#[test]
fn every_program_is_checked_before_any_starts() {
    let scratch = Scratch::new();
    scratch.write("old.txt", "kept");
    scratch.shell("$MUSTER run -o old.txt touch started : absent").ended_with(127).said("cannot run 'absent'");
    scratch.shell("$MUSTER run touch started : ./tmp").ended_with(126).said("it is a folder");
    scratch.shell("$MUSTER run touch started : -D absent true").ended_with(2).said("cannot enter the working folder");
    scratch.shell("$MUSTER run --stdin 2 -n 2 touch started").ended_with(2).said("the last rank is 1");
    scratch.shell("prlimit --nofile=64 $MUSTER run -n 100 touch started").ended_with(2).said("raise 'ulimit -Hn'");
    scratch.shell("$MUSTER run --dry-run --probe -o old.txt touch started").succeeded();
    scratch.shell("$MUSTER run --dry-run --probe absent").ended_with(127);
    assert!(!scratch.path("started").exists() && scratch.read("old.txt") == "kept");
}

#[test]
fn scripts_run_as_a_shell_would_run_them() {
    let scratch = Scratch::new();
    scratch.script("bare", "echo \"$1\"\n");
    assert_eq!(scratch.muster(&["run", "bare", "$HOME *"]).succeeded().stdout, "$HOME *\n");
    scratch.script("dos", "#!/bin/sh\r\ntrue\r\n");
    scratch.muster(&["run", "-n2", "./dos"]).ended_with(127).said("its '#!' line ends with a CR");
}

#[test]
fn ranks_keep_the_callers_limit_on_open_files() {
    assert_eq!(
        Scratch::new().shell("prlimit --nofile=100: $MUSTER run sh -c 'ulimit -Sn'").succeeded().stdout,
        "100\n"
    );
}

#[test]
fn a_launch_inside_a_rank_is_a_job_of_its_own() {
    let ran =
        Scratch::new().shell("$MUSTER run $MUSTER run --mpi=none -n 2 sh -c 'echo $MUSTER_SIZE $PMI_SIZE$PMIX_RANK'");
    assert_eq!(ran.succeeded().stdout, "2\n2\n");
}

#[test]
fn torch_gets_a_port_that_rank_0_can_serve() {
    let scratch = Scratch::new();
    let meet = "
import os, socket, time
e = os.environ; address = e['MASTER_ADDR'], int(e['MASTER_PORT'])
if e['RANK'] == '0': print(e['WORLD_SIZE'], socket.create_server(address).accept()[0].recv(9).decode())
else:
    while (client := socket.socket()).connect_ex(address): time.sleep(0.01)
    client.send(e['LOCAL_RANK'].encode())";
    assert_eq!(scratch.muster(&["run", "--torch", "-n2", "python3", "-c", meet]).succeeded().stdout, "2 1\n");
}
