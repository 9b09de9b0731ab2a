//! Which nodes, cores and devices a job gets, beyond the recorded cases.

use super::{FOUR_NODES, job, last_gets, simulate};

const MIXED: &str = "\
NodeName=n1 Sockets=1 CoresPerSocket=4 RealMemory=8000
NodeName=n2 Sockets=2 CoresPerSocket=4 RealMemory=16000
NodeName=n3 Sockets=1 CoresPerSocket=2 RealMemory=4000
NodeName=n4 Sockets=2 CoresPerSocket=6 RealMemory=32000
";
const WITH_GPUS: &str = "NodeName=n[1-2] Sockets=2 CoresPerSocket=4 RealMemory=16000 Gres=gpu:2,shard:8\n";

#[test]
fn a_range_of_nodes_stops_at_the_preferred_count_unless_more_are_needed() {
    assert_eq!(last_gets(FOUR_NODES, &["-N1-4"]), "n1:0 n2:0 n3:0 n4:0");
    assert_eq!(last_gets(FOUR_NODES, &["-N1-4 --preferred-nodes=2"]), "n1:0 n2:0");
    assert_eq!(last_gets(FOUR_NODES, &["-N1-4 --preferred-nodes=2 -n17"]), "n1:0-7 n2:0-7 n3:0");
    assert_eq!(last_gets(FOUR_NODES, &["-N1-4 --use-min-nodes -n8"]), "n1:0-7");
    assert_eq!(last_gets(FOUR_NODES, &["--spread-job -n8"]), "n1:0,4 n2:0,4 n3:0,4 n4:0,4");
}

#[test]
fn a_job_keeps_to_few_switches() {
    let conf =
        format!("{FOUR_NODES}SwitchName=a Nodes=n[1,3]\nSwitchName=b Nodes=n[2,4]\nSwitchName=top Switches=a,b\n");
    assert_eq!(last_gets(&conf, &["-N2"]), "n1:0 n3:0");
    assert_eq!(last_gets(&conf, &["-w n1 -n8", "-N2"]), "n2:0 n4:0");
    assert_eq!(last_gets(&conf, &["-w n1,n2 -n16", "-N2"]), "n3:0 n4:0");
    assert_eq!(last_gets(&conf, &["-w n1,n2 -n16", "-N2 --switches=1"]), "waits");
}

#[test]
fn a_gpu_is_used_whole_or_in_slices() {
    assert_eq!(last_gets(WITH_GPUS, &["--gres=shard:1", "-w n1 --gres=gpu:2"]), "waits");
    assert_eq!(last_gets(WITH_GPUS, &["--gres=gpu:1", "-w n1 --gres=shard:2"]), "n1:1 shard[1]");
}

#[test]
fn a_refusal_gives_the_amounts() {
    assert_eq!(
        last_gets(MIXED, &["-c13"]),
        "it can never run: it needs 13 CPUs on a node, and the best node has 12 to give"
    );
    assert_eq!(
        last_gets(MIXED, &["-N2 -n21"]),
        "it can never run: it needs 21 CPUs on at most 2 nodes, and 20 can be had"
    );
    assert_eq!(
        last_gets(MIXED, &["-w n3 --mem=5G"]),
        "it can never run: it needs 5120 MB of memory on a node, and n3 has 4000 to give"
    );
    assert_eq!(last_gets(WITH_GPUS, &["--gres=fpga"]), "no node has the resource 'fpga'; the nodes have gpu, shard");
    assert_eq!(last_gets(MIXED, &["--mem=1 --mem-per-cpu=1"]), "--mem and --mem-per-cpu exclude each other; keep one");
}

/// The answers are those of Slurm 22.05.8.
#[test]
fn finer_points_follow_slurm() {
    assert_eq!(last_gets(MIXED, &["--ntasks-per-node=2"]), "n3:0-1");
    assert_eq!(last_gets(MIXED, &["-w n2", "-w n3 -n2", "-N2 -n4"]), "n1:0 n4:0-1,6");
    assert_eq!(last_gets(FOUR_NODES, &["-n1 --ntasks-per-node=3"]), "n1:0");
    assert_eq!(last_gets(FOUR_NODES, &["-n12 -m plane=3"]), "n1:0-7 n2:0-3");
    assert_eq!(last_gets(WITH_GPUS, &["-n1 --gres=gpu:1"]), "n1:4 gpu[0]");
    let threaded = "SelectTypeParameters=CR_CPU_Memory\nNodeName=n1 Sockets=2 CoresPerSocket=2 ThreadsPerCore=2 RealMemory=16000\n";
    assert_eq!(simulate(threaded, &[job(0, 1, "-n7 --mem-per-cpu=500")])["jobs"][0]["nodes"]["n1"]["mem"], 3500);
}

/// Slurm 22.05 gives these jobs allocations that their tasks do not fit into.
#[test]
fn cpus_that_make_no_whole_task_do_not_count() {
    assert_eq!(last_gets(FOUR_NODES, &["-n5 -c3"]), "n1:0-2,4-6 n2:0-2,4-6 n3:0-2");
    let linear = "SelectType=select/linear\nSelectTypeParameters=CR_ONE_TASK_PER_CORE\nNodeName=n[1-2] CoresPerSocket=2 ThreadsPerCore=2 Gres=gpu:2\n";
    assert_eq!(last_gets(linear, &["-n3"]), "n1:0-3 gpu[0,1] n2:0-3 gpu[0,1]");
    assert_eq!(last_gets(&format!("SelectType=select/linear\n{FOUR_NODES}"), &["-n5 -c3"]), "n1:0-7 n2:0-7 n3:0-7");
}
