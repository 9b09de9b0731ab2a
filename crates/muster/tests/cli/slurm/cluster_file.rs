//! The file of `--cluster`.

use super::{column, dry_run, held, job, last_gets, simulate};
use crate::support::Scratch;

#[test]
fn a_site_s_file_reads_like_a_clean_one() {
    let conf = "\u{feff}# site\r\nClusterName=site\r\nSlurmctldHost=head(10.0.0.1)\r\n\r\nnodename=DEFAULT sockets=2 \\\r\n\tcorespersocket = 2 # each\r\n\
                NodeName=a[1-2] State=DRAIN Reason=\"bad disk\"\r\nNodeName=b1 ThreadsPerCore=2 CPUs=4 Feature=x,y Gres=gpu:A100:2\r\n\
                PartitionName=all Nodes=ALL DefMemPerCPU=99 Default=YES\r\n";
    assert_eq!(last_gets(conf, &["-n2 -C y --gres=gpu:a100"]), "b1:0,2 gpu[0]");
    assert_eq!(last_gets(conf, &["-N2"]), "waits");
}

#[test]
fn included_files_and_those_beside_it_are_read() {
    let scratch = Scratch::new();
    scratch.write("nodes.conf", "NodeName=n[1-3] Sockets=2 CoresPerSocket=2 Gres=gpu:1\n");
    scratch.write("gres.conf", "AutoDetect=nvml\nName=gpu File=/dev/nvidia0 Cores=2-3\n");
    scratch.write("topology.conf", "SwitchName=a Nodes=n[1,3]\nSwitchName=b Nodes=n2\n");
    let plan = || dry_run(&scratch, "TopologyPlugin=topology/tree\ninclude nodes.conf\n", "srun -N2 --gres=gpu prog");
    assert_eq!((column(plan(), "host"), column(plan(), "cpus")), ("n1 n3".into(), "2 2".into()));
}

#[test]
fn the_systems_cores_go_to_no_job() {
    let node = "NodeName=n1 Sockets=2 CoresPerSocket=4";
    let gets = |more: &str, jobs: &[&str]| last_gets(&format!("{node} {more}"), jobs);
    assert_eq!(gets("CoreSpecCount=3", &["--exclusive"]), "n1:0-2,4-5");
    assert_eq!(gets("CoreSpecCount=3\nSchedulerParameters=spec_cores_first", &["--exclusive"]), "n1:2-3,5-7");
    assert_eq!(gets("CoreSpecCount=2\nSelectTypeParameters=CR_Socket", &["-n1", "-n1"]), "n1:4-6");
    assert_eq!(gets("ThreadsPerCore=2 CpuSpecList=1,8", &["-n12"]), "n1:2-7,10-15");
    assert_eq!(gets("CpuSpecList=0", &["-n7", "-n1"]), "waits");
    let one_after_another = [job(0, 1, "-n2"), job(5, 1, "-n7")];
    let result = simulate(&format!("{node} CpuSpecList=0"), &one_after_another);
    assert_eq!(held(&result["jobs"][1]["nodes"]), "n1:1-7");
}

#[test]
fn a_job_keeps_to_its_partition() {
    let conf = "SelectTypeParameters=CR_Core_Memory\nDefMemPerCPU=1\nNodeName=DEFAULT CPUs=2 RealMemory=100\n\
                NodeName=login\nNodeName=n[1-3]\nNodeName=g1 Features=gpu\nNodeSet=gpus Feature=gpu\nDownNodes=n1\n\
                PartitionName=DEFAULT MaxTime=10\nPartitionName=cpu Nodes=n[1-3] Default=YES MaxNodes=1\n\
                PartitionName=gpu Nodes=gpus OverSubscribe=EXCLUSIVE\nPartitionName=fat Nodes=g1 DefMemPerCPU=60\n\
                PartitionName=dear Nodes=g1 MaxMemPerCPU=50\nPartitionName=old Nodes=ALL State=DOWN\n\
                PartitionName=odd Nodes=ALL MaxCPUsPerNode=1\n";
    let cases: [(&[&str], &str); 11] = [
        (&["-n1"], "n2:0"),
        (&["-p gpu"], "g1:0-1"),
        (&["-p fat", "-p fat"], "waits"),
        (&["-p dear --mem 80"], "g1:0-1"),
        (&["-p dear --mem-per-cpu 80"], "MaxMemPerCPU is 50"),
        (&["-N2"], "MaxNodes=1"),
        (&["-t 11"], "MaxTime of 10 min"),
        (&["-w login"], "login is not in the partition cpu"),
        (&["-p old"], "State=DOWN"),
        (&["-p odd"], "MaxCPUsPerNode=1, which is not supported"),
        (&["-p none"], "name one of cpu, gpu"),
    ];
    for (jobs, expected) in cases {
        let got = last_gets(conf, jobs);
        assert!(got.contains(expected), "{jobs:?}: {got}");
    }
    assert_eq!(simulate(conf, &[job(0, 1000, "-n1")])["jobs"][0]["end"].as_f64(), Some(600.0));
}

#[test]
fn a_hosts_slots_cap_its_ranks() {
    let run = |line| dry_run(&Scratch::new(), "NodeName=n[1-3] CPUs=4", line);
    assert_eq!(column(run("mpirun -H n2:2,n3:2 prog"), "host"), "n2 n2 n3 n3");
    assert_eq!(column(run("mpirun -H n2:2,n3:3 prog"), "host"), "n2 n2 n3 n3 n3");
}

#[test]
fn a_mistake_is_shown_in_its_place() {
    let cases = [
        ("NodeName=n1 CPUs=many", "slurm.conf:1:13", "expected a whole number"),
        ("NodeName=n1 CPUs=7 Sockets=2 CoresPerSocket=4", "slurm.conf:1:13", "are 8 CPUs, not 7"),
        ("NodeName=n[1-2]\nNodeName=n2", "slurm.conf:2:1", "n2 is described twice"),
        ("NodeName=n1 Gres=shard:4", "slurm.conf:1:13", "shard has no GPU"),
        ("NodeName=n1\nSelectTypeParameters=CR_Cores", "slurm.conf:2:1", "unknown parameter 'CR_Cores'"),
        ("NodeName=n1\nSwitchName=a Nodes=n2", "slurm.conf:2:14", "no line describes the node n2"),
        ("NodeName=n1\nSwitchName=a Switches=a", "slurm.conf:2:1", "form a cycle"),
        ("Include slurm.conf", "slurm.conf:1:9", "does a file include itself?"),
        ("NodeName=\"n1 CPUs=4\"", "slurm.conf:1:1", "CPUs=4"),
        ("n1 slots=4", "slurm.conf:1:1", "expected Key=Value"),
        ("NodeName=n1\n  Gres=gpu:1", "slurm.conf:2:3", "starts with NodeName"),
        ("NodeName=n1\nPartitionName=p\nMaxTime=5", "slurm.conf:3:1", "starts with PartitionName"),
        ("Weight=2 NodeName=n1", "slurm.conf:1:10", "must come first"),
        ("NodeName=n1 Mem=4", "slurm.conf:1:13", "write RealMemory"),
        ("NodeName=n1 State=broken", "slurm.conf:1:13", "expected UNKNOWN"),
        ("NodeName=n1\nDownNodes=n2", "slurm.conf:2:1", "no line describes the node n2"),
        ("NodeName=n1\nPartitionName=p Nodes=n2", "slurm.conf:2:17", "no line describes the node n2"),
        ("NodeName=n[1-3] NodeAddr=a,b", "slurm.conf:1:17", "one entry for each node"),
        ("NodeName=n1 CPUs=2 CpuSpecList=2", "slurm.conf:1:20", "there is no CPU 2"),
        ("NodeName=n1 CPUs=2 CoreSpecCount=2", "slurm.conf:1:20", "from 0 to 1"),
        ("NodeName=n1 Gres=gpu:1\nName=gpu File=/dev/nvidia1", "slurm.conf:2:10", "CUDA_VISIBLE_DEVICES"),
        ("NodeName=n1\nTopologyPlugin=topology/block", "slurm.conf:2:1", "not supported"),
        ("ClusterName=x", "slurm.conf", "describes no node"),
    ];
    for (conf, place, problem) in cases {
        dry_run(&Scratch::new(), conf, "srun prog").ended_with(2).said(place).said(problem);
    }
}
