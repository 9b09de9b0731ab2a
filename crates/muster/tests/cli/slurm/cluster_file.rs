//! The file of `--cluster`.

use super::{column, dry_run, last_gets};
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
        ("ClusterName=x", "slurm.conf", "describes no node"),
    ];
    for (conf, place, problem) in cases {
        dry_run(&Scratch::new(), conf, "srun prog").ended_with(2).said(place).said(problem);
    }
}
