//! Each of `SelectTypeParameters` changes a result.

use super::{FOUR_NODES, column, dry_run, job, last_gets, simulate, simulate_in};
use crate::support::Scratch;

const THREADED: &str = "NodeName=n1 Sockets=2 CoresPerSocket=2 ThreadsPerCore=2 RealMemory=8000\n";
const SLICED: &str = "NodeName=n1 Sockets=1 CoresPerSocket=8 Gres=gpu:2,shard:8\n";

/// What the last job gets with the first parameters, and with the second.
fn on_and_off(nodes: &str, parameters: [&str; 2], jobs: &[&str]) -> [String; 2] {
    parameters.map(|parameters| last_gets(&format!("SelectTypeParameters={parameters}\n{nodes}"), jobs))
}

fn hosts_on_and_off(nodes: &str, parameter: &str, line: &str) -> [String; 2] {
    [parameter, ""].map(|on| {
        column(dry_run(&Scratch::new(), &format!("SelectTypeParameters=CR_Core,{on}\n{nodes}"), line), "host")
    })
}

#[test]
fn the_unit_decides_which_cpus_a_job_holds() {
    assert_eq!(on_and_off(FOUR_NODES, ["CR_CPU", "CR_Core"], &["-n2"]), ["n1:0-1", "n1:0,4"]);
    assert_eq!(on_and_off(FOUR_NODES, ["CR_Socket", "CR_Core"], &["-n1"]), ["n1:0-3", "n1:0"]);
    assert_eq!(
        on_and_off(THREADED, ["CR_Core_Memory", "CR_Memory"], &["-n8 --mem=1", "-n1 --mem=1"]),
        ["waits", "n1:0-1"]
    );
}

#[test]
fn memory_is_consumed_only_where_the_parameter_says_so() {
    for unit in ["CR_CPU", "CR_Core", "CR_Socket"] {
        let [on, off] = on_and_off(THREADED, [&format!("{unit}_Memory"), unit], &["--mem=5000", "--mem=5000"]);
        assert!(on == "waits" && off.starts_with("n1:"), "{unit}: {on}, {off}");
    }
    assert_eq!(on_and_off(THREADED, ["CR_Memory", "CR_Core"], &["--mem=5000", "--mem=5000"]), ["waits", "n1:2-3"]);
    let memory = ["CR_Memory", "NONE"].map(|parameters| {
        let conf = format!("SelectType=select/linear\nSelectTypeParameters={parameters}\n{THREADED}");
        simulate(&conf, &[job(0, 1, "--mem=5000")])["jobs"][0]["nodes"]["n1"]["mem"].clone()
    });
    assert_eq!(memory, [5000, 0]);
}

#[test]
fn one_task_per_core() {
    assert_eq!(on_and_off(THREADED, ["CR_Core,CR_ONE_TASK_PER_CORE", "CR_Core"], &["-n2"]), ["n1:0-1,4-5", "n1:0-1"]);
}

#[test]
fn cores_in_blocks_by_default() {
    assert_eq!(
        on_and_off(FOUR_NODES, ["CR_Core,CR_CORE_DEFAULT_DIST_BLOCK", "CR_Core"], &["-n3"]),
        ["n1:0-2", "n1:0-1,4"]
    );
}

#[test]
fn least_loaded_node() {
    assert_eq!(on_and_off(FOUR_NODES, ["CR_Core,CR_LLN", "CR_Core"], &["-n1", "-n1"]), ["n2:0", "n1:1"]);
}

#[test]
fn pack_nodes() {
    assert_eq!(
        hosts_on_and_off(FOUR_NODES, "CR_Pack_Nodes", "srun -N2 -n4 --exclusive prog"),
        ["n1 n1 n1 n2", "n1 n1 n2 n2"]
    );
}

#[test]
fn tasks_in_node_order_despite_switches() {
    let nodes =
        format!("{FOUR_NODES}SwitchName=a Nodes=n[1,3]\nSwitchName=b Nodes=n[2,4]\nSwitchName=top Switches=a,b\n");
    assert_eq!(hosts_on_and_off(&nodes, "CR_NO_DIST_TOPO_BLOCK", "srun -N4 prog"), ["n1 n2 n3 n4", "n1 n3 n2 n4"]);
}

#[test]
fn slices_of_the_least_loaded_gpu() {
    let got = on_and_off(SLICED, ["CR_Core,LL_SHARED_GRES", "CR_Core"], &["--gres=shard:1", "--gres=shard:1"]);
    assert_eq!(got, ["n1:1 shard[1]", "n1:1 shard[0]"]);
}

#[test]
fn slices_of_several_gpus() {
    let jobs = ["--gres=shard:3", "--gres=shard:3", "--gres=shard:2"];
    assert_eq!(
        on_and_off(SLICED, ["CR_Core,MULTIPLE_SHARING_GRES_PJ", "CR_Core"], &jobs),
        ["n1:2 shard[0,1]", "waits"]
    );
}

#[test]
fn one_task_for_each_shared_gpu() {
    let parameters = ["MULTIPLE_SHARING_GRES_PJ,ONE_TASK_PER_SHARING_GRES", "MULTIPLE_SHARING_GRES_PJ"];
    let asked = "-n2 --tres-per-task=gres/shard=1";
    assert_eq!(on_and_off(SLICED, parameters, &[asked]), ["n1:0-1 shard[0,1]", "n1:0-1 shard[0]"]);
    assert_eq!(
        on_and_off(SLICED, parameters, &[&format!("{asked} --gres-flags=multiple-tasks-per-sharing")])[0],
        "n1:0-1 shard[0]"
    );
}

#[test]
fn enforced_binding_waits_for_the_cores_beside_the_gpu() {
    let nodes = "NodeName=n1 Sockets=2 CoresPerSocket=2 Gres=gpu:1\nNodeName=n1 Name=gpu File=/dev/nvidia0 Cores=0-1\n";
    let parameters = ["CR_Core,ENFORCE_BINDING_GRES", "CR_Core"];
    assert_eq!(on_and_off(nodes, parameters, &["-n2 -m block:block", "--gres=gpu"]), ["waits", "n1:2 gpu[0]"]);
    assert_eq!(
        on_and_off(nodes, parameters, &["-n2 -m block:block", "--gres=gpu --gres-flags=disable-binding"])[0],
        "n1:2 gpu[0]"
    );
}

#[test]
fn linear_cannot_count_parts_of_nodes() {
    for unit in ["CR_CPU", "CR_Core", "CR_Socket_Memory"] {
        let conf = format!("SelectType=select/linear\nSelectTypeParameters={unit}\n{FOUR_NODES}");
        simulate_in(&Scratch::new(), &conf, &[], &[])
            .ended_with(2)
            .said("select/linear gives whole nodes")
            .said("slurm.conf:2");
    }
}

#[test]
fn the_parameters_are_reported_in_one_spelling() {
    let spelled = |keys: &str| simulate(&format!("{keys}\n{FOUR_NODES}"), &[])["summary"]["parameters"].clone();
    assert_eq!(spelled("selecttypeparameters=cr_lln,cr_core_memory"), "CR_CORE_MEMORY,CR_LLN");
    assert_eq!(spelled("SelectType=select/linear"), "NONE");
}
