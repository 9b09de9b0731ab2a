//! A pool across real hosts.

use crate::beds::{over_ssh, under_slurm};
use crate::support::pool::PRELUDE;
use crate::support::{Library, Scratch};

/// Each rank notes the cores that it may really use, and when it has them.
const RANK: &str = r#"#!/bin/bash
began=$EPOCHREALTIME
"$1" || exit
while read -r name cpus; do [ "$name" != Cpus_allowed_list: ] || break; done < /proc/$$/status
echo "$MUSTER_JOB_ID $HOSTNAME $cpus $began $EPOCHREALTIME" >> held.$HOSTNAME
"#;

const SWEEP: &str = r#"
    export UCX_LOG_LEVEL=error OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp OMPI_MCA_mpi_yield_when_idle=1
    sizes=(1 2 1 3 1 2 5) programs=(./mpich ./openmpi)
    for n in $(seq "$1"); do $MUSTER submit -t 5 -n ${sizes[n % 7]} ./rank ${programs[n % 2]}; done > /dev/null
"#;

const CHECK: &str = r#"
import collections, glob, itertools, json, sys
jobs, held = json.load(sys.stdin)["jobs"], collections.defaultdict(list)
for job in jobs:
    size = [1, 2, 1, 3, 1, 2, 5][job["id"] % 7]
    said = sorted(line for line in open(f"pool/logs/{job['id']}.log") if line.startswith("rank"))
    assert said == [f"rank {rank} of {size}, sum {size * (size - 1) // 2}\n" for rank in range(size)], (job, said)
for job, host, cpus, began, ended in (line.split() for file in glob.glob("held.*") for line in open(file)):
    for first, _, last in (item.partition("-") for item in cpus.split(",")):
        for cpu in range(int(first), int(last or first) + 1):
            held[host, cpu].append((float(began), float(ended), job))
for core, spans in held.items():
    for earlier, later in itertools.pairwise(sorted(spans)):
        assert earlier[1] < later[0], (core, earlier, later)
print(len(jobs), "jobs on", len({host for host, _ in held}), "hosts")
"#;

/// `start` is followed by the command that submits.
fn sweep(bed: fn(u32, &Scratch, &str) -> crate::support::Ran, start: &str) {
    let (scratch, jobs) = (Scratch::new(), std::env::var("MUSTER_TEST_POOL_JOBS").unwrap_or("28".into()));
    for (library, name) in [(Library::Mpich5, "mpich"), (Library::DebianOpenMpi4, "openmpi")] {
        std::fs::rename(library.compile(&scratch, "hello"), scratch.path(name)).unwrap();
    }
    scratch.script("rank", RANK);
    scratch.write("sweep.sh", SWEEP);
    scratch.write("check.py", CHECK);
    let script =
        format!("{PRELUDE}{start} bash sweep.sh {jobs}\nsoon all_gone; m jobs --json | /usr/bin/python3 check.py");
    assert_eq!(bed(4, &scratch, &script).succeeded().stdout, format!("{jobs} jobs on 4 hosts\n"));
}

#[test]
#[ignore = "needs scripts/install-conda-mpis"]
fn mpi_jobs_of_both_families_share_ssh_hosts_and_no_core() {
    sweep(over_ssh, "m pool start --host h1,h2,h3,h4 --");
}

#[test]
#[ignore = "needs scripts/install-conda-mpis"]
fn mpi_jobs_of_both_families_share_a_slurm_allocation_and_no_core() {
    sweep(under_slurm, "OMPI_MCA_btl_tcp_if_include=lo salloc -Q -N4 -n4 -c2 $MUSTER pool start --");
}

#[test]
fn a_lost_host_requeues_its_jobs_and_other_hosts_reach_the_pool() {
    let script = r#"
        m pool start --host h1:1,h2:1 --host-timeout 2
        on() { ssh "$1" "cd $PWD; MUSTER_POOL=$MUSTER_POOL $MUSTER ${*:2}"; }
        fails 2 "already" on h3 pool start
        same 1 "$(on h3 submit --host h1,h2 ./gate a)"; begun a
        submit --no-requeue ./gate b; begun b
        ip link set port-h1 down
        soon is 1 pending
        same "lost busy" "$(m nodes --json | json '*(node["state"] for node in it["nodes"])')"
        touch a.open b.open
        on h3 wait > /dev/null
        same "2 node-lost" "$(job 1 attempts requeued)"

        on h3 pool join --host h3:1,h4:1 > joined &
        soon m submit --test-only -n 3 true > /dev/null 2>&1
        same "h2 h3 h4" "$(on h4 run --pool -n 3 hostname | sort | xargs)"

        submit -n 3 ./gate c; begun c
        crash controller
        on h2 pool start
        touch c.open; m wait > /dev/null
        same 3 "$(starts_of c)"
        m pool stop; wait; soon all_gone"#;
    over_ssh(4, &Scratch::new(), &format!("{PRELUDE}{script}")).succeeded();
}

#[test]
fn a_further_slurm_allocation_joins_until_it_ends() {
    let script = r#"
        m pool start
        m pool drain "$(hostname)"
        submit -t 30 true
        submit -t 2 -N 1 ./gate a
        allocation=$(sbatch --parsable -N2 --ntasks-per-node=2 -t 10 -o joined --wrap "$MUSTER pool join")
        begun a
        same "n1 n2" "$(m run --pool -t 1 -N 2 hostname | sort | xargs)"
        is 1 pending
        scancel "$allocation"
        soon is 2 pending
        same node-lost "$(job 2 requeued)"
        m pool stop; soon all_gone"#;
    under_slurm(2, &Scratch::new(), &format!("{PRELUDE}{script}")).succeeded();
}
