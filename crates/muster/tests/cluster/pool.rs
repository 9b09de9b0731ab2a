//! A pool across real hosts.

use crate::beds::{over_ssh, under_slurm};
use crate::support::{Library, MUSTER, Scratch};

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

/// `start` is the command that starts the pool, up to the command that submits.
fn sweep(bed: fn(u32, &Scratch, &[&str]) -> crate::support::Ran, start: &[&str]) {
    let (scratch, jobs) = (Scratch::new(), std::env::var("MUSTER_TEST_POOL_JOBS").unwrap_or("28".into()));
    for (library, name) in [(Library::Mpich5, "mpich"), (Library::DebianOpenMpi4, "openmpi")] {
        std::fs::rename(library.compile(&scratch, "hello"), scratch.path(name)).unwrap();
    }
    scratch.install("ranks/note_cores", "rank");
    scratch.install("ranks/submit_sweep", "sweep.sh");
    scratch.write("check.py", CHECK);
    let words = [&["sweep", &jobs], start].concat();
    assert_eq!(bed(4, &scratch, &words).succeeded().stdout, format!("{jobs} jobs on 4 hosts\n"));
}

#[test]
#[ignore = "needs scripts/install-conda-mpis"]
fn mpi_jobs_of_both_families_share_ssh_hosts_and_no_core() {
    sweep(over_ssh, &[MUSTER, "pool", "start", "--host", "h1,h2,h3,h4", "--"]);
}

#[test]
#[ignore = "needs scripts/install-conda-mpis"]
fn mpi_jobs_of_both_families_share_a_slurm_allocation_and_no_core() {
    let salloc = ["env", "OMPI_MCA_btl_tcp_if_include=lo", "salloc", "-Q", "-N4", "-n4", "-c2"];
    sweep(under_slurm, &[&salloc[..], &[MUSTER, "pool", "start", "--"]].concat());
}

#[test]
fn a_lost_host_requeues_its_jobs_and_other_hosts_reach_the_pool() {
    over_ssh(4, &Scratch::new(), &["a_lost_host_requeues_its_jobs_and_other_hosts_reach_the_pool"]).succeeded();
}

#[test]
fn a_further_slurm_allocation_joins_until_it_ends() {
    under_slurm(2, &Scratch::new(), &["a_further_slurm_allocation_joins_until_it_ends"]).succeeded();
}
