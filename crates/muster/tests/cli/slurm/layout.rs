//! Where tasks go and what they are bound to, in dry runs.

use super::{FOUR_NODES, column, dry_run};
use crate::support::{MUSTER, Ran, Run, Scratch, in_repository};

const THREADED: &str = "NodeName=n1 Sockets=2 CoresPerSocket=2 ThreadsPerCore=2\n";
const WITH_GPUS: &str = "\
NodeName=n1 Sockets=2 CoresPerSocket=2 Gres=gpu:2,shard:4
NodeName=n1 Name=gpu Cores=2-3
NodeName=n1 Name=gpu Cores=0-1
";

#[track_caller]
fn on(conf: &str, line: &str, field: &str) -> String {
    column(dry_run(&Scratch::new(), conf, &format!("{line} prog")), field)
}

/// A dry run without a cluster file, on hosts of two sockets.
fn with_variables(variables: &[(&str, &str)], line: &str) -> Ran {
    let (words, topology) =
        (Vec::from_iter(line.split_whitespace()), in_repository("tests/conformance/topologies/twosocket.xml"));
    let scratch = Scratch::new();
    let mut command = scratch.command(MUSTER);
    command.args([words[0], "--dry-run", "--json", "--topology"]).arg(topology).args(&words[1..]).arg("prog");
    command.envs(variables.iter().copied()).ran()
}

#[test]
fn tasks_are_bound_to_their_own_cpus_socket_by_socket() {
    assert_eq!(on(FOUR_NODES, "srun -n4", "cpus"), "0 4 1 5");
    assert_eq!(on(FOUR_NODES, "srun -n4 -m block:block", "cpus"), "0 1 2 3");
    assert_eq!(on(FOUR_NODES, "srun -n2 -c2 --exclusive", "cpus"), "0-1 4-5");
    assert_eq!(on(FOUR_NODES, "srun -n2 -c2 --exclusive -m block:fcyclic", "cpus"), "0,4 1,5");
    assert_eq!(on(FOUR_NODES, "srun -n3 --exclusive", "cpus"), "null null null");
    assert_eq!(on(THREADED, "srun -n2", "cpus"), "0 1");
    assert_eq!(on(THREADED, "srun -n2 --hint=nomultithread", "cpus"), "0 4");
    assert_eq!(on(THREADED, "srun -n1 -c2 --hint=nomultithread", "cpus"), "0,2");
}

#[test]
fn cpu_bind_chooses_among_the_job_s_cpus() {
    let cases = [
        ("threads", "0 4 2"),
        ("verbose,cores", "0-1 4-5 2-3"),
        ("sockets", "0-3 4-7 0-3"),
        ("rank", "0 1 2"),
        ("rank_ldom", "0-3 4-7 0-3"),
        ("map_cpu:7,1*2", "7 1 1"),
        ("mask_cpu:0x3,c0", "0-1 6-7 0-1"),
        ("map_ldom:1", "4-7 4-7 4-7"),
        ("none", "null null null"),
    ];
    for (how, cpus) in cases {
        assert_eq!(on(THREADED, &format!("srun -n3 --exclusive --cpu-bind={how}"), "cpus"), cpus, "{how}");
    }
    assert_eq!(on(FOUR_NODES, "srun -n2 --cpu-bind=none", "cpus"), "0,4 0,4");
    dry_run(&Scratch::new(), FOUR_NODES, "srun -n2 --cpu-bind=map_cpu:0,1 prog")
        .ended_with(2)
        .said("on n1 the job has 0,4");
}

#[test]
fn gpu_bind_chooses_among_the_job_s_gpus() {
    let cases = [
        ("--gres=gpu:2", "[0,1] [0,1] [0,1] [0,1]"),
        ("--gres=gpu:2 --gpu-bind=closest", "[1] [0] [1] [0]"),
        ("--gres=gpu:2 --gpu-bind=map_gpu:0*3,1", "[0] [0] [0] [1]"),
        ("--gres=gpu:2 --gpu-bind=mask_gpu:0x3,0x2", "[0,1] [1] [0,1] [1]"),
        ("--gres=gpu:2 --gpu-bind=single:2 -m block:block", "[1] [1] [0] [0]"),
        ("--ntasks-per-gpu=2", "[1] [0] [1] [0]"),
    ];
    for (flags, gpus) in cases {
        assert_eq!(on(WITH_GPUS, &format!("srun -n4 {flags}"), "gpus"), gpus, "{flags}");
    }
    assert_eq!(on(WITH_GPUS, "srun -n2 --gpus-per-task=1", "gpus"), "[1] [0]");
    let sliced = format!("SelectTypeParameters=MULTIPLE_SHARING_GRES_PJ\n{WITH_GPUS}");
    assert_eq!(on(&sliced, "srun -n2 --tres-per-task=gres/shard=2", "gpus"), "[1] [0]");
    dry_run(&Scratch::new(), WITH_GPUS, "srun --gres=gpu --gpu-bind=map_gpu:1 prog")
        .ended_with(2)
        .said("the job has 1");
}

#[test]
fn a_plane_of_one_puts_no_more_tasks_on_a_node_than_it_has_cpus() {
    assert_eq!(on(FOUR_NODES, "srun -N2 -n5 -m plane=1", "host"), "n1 n2 n1 n1 n1");
}

#[test]
fn a_range_in_a_host_file_counts_as_its_names() {
    let scratch = Scratch::new();
    scratch.write("hosts", "n[3-4]\r\nn1*2, n2\r\n");
    assert_eq!(column(dry_run(&scratch, FOUR_NODES, "srun -m arbitrary -w ./hosts -n4 prog"), "host"), "n3 n4 n1 n1");
}

#[test]
fn components_have_resources_of_their_own() {
    let line = "srun -n2 -c3 a : -n1 -w n3 b : -n2";
    assert_eq!([on(FOUR_NODES, line, "host"), on(FOUR_NODES, line, "app")], ["n1 n1 n3 n1 n1", "0 0 1 2 2"]);
    assert_eq!(on(FOUR_NODES, line, "cpus"), "0-2 4-6 0 3 7");
}

#[test]
fn the_other_commands_are_mapped_inside_their_allocation() {
    assert_eq!(on(FOUR_NODES, "run -N2 -n3 -c2", "host"), "n1 n1 n2");
    assert_eq!(on(FOUR_NODES, "run -n2 -c2 -m block:cyclic", "cpus"), "0-1 2-3");
    assert_eq!(on(FOUR_NODES, "run -n2 --bind-to none", "cpus"), "0,4 0,4");
    assert_eq!(on(THREADED, "run -n2", "cpus"), "0 1");
    assert_eq!(on(WITH_GPUS, "run -n2 --gpus-per-task=1", "gpus"), "[1] [0]");
    assert_eq!(on(FOUR_NODES, "mpirun -n 10 --map-by node", "host"), "n1 n2 n3 n4 n1 n2 n3 n4 n1 n2");
    assert_eq!(on(FOUR_NODES, "mpirun --map-by ppr:1:package --host n2:8,n4:8", "host"), "n2 n2 n4 n4");
    assert_eq!(on(FOUR_NODES, "mpiexec", "host").split(' ').count(), 32);
}

#[test]
fn run_takes_the_resource_flags_without_a_cluster() {
    let hosts = |line| column(with_variables(&[], line), "host");
    assert_eq!(hosts("run -w a,b --ntasks-per-node=2"), "a a b b");
    assert_eq!(hosts("run --host a:4,b:4,c:4 -x a -N2 -n4 -m cyclic"), "b c b c");
    with_variables(&[], "run -N2").ended_with(2).said("only one is known");
    with_variables(&[], "run --host a:1,b:1 -N2 -n3").ended_with(2).said("it needs 3 CPUs");
    with_variables(&[], "run --gres=gpu:9").ended_with(2).said("gpu");
    with_variables(&[], "run -C fast").succeeded().said("only --cluster can describe the nodes' features");
}

#[test]
fn inside_an_allocation_its_variables_are_the_defaults() {
    let allocation = [
        ("SLURM_JOB_ID", "7"),
        ("SLURM_JOB_NODELIST", "n[1-3]"),
        ("SLURM_JOB_NUM_NODES", "3"),
        ("SLURM_JOB_CPUS_PER_NODE", "4(x2),2"),
        ("SLURM_TASKS_PER_NODE", "2(x2),1"),
        ("SLURM_NTASKS", "5"),
    ];
    let hosts = |line| column(with_variables(&allocation, line), "host");
    assert_eq!(hosts("srun"), "n1 n1 n2 n2 n3");
    assert_eq!(hosts("srun -n2"), "n1 n2");
    assert_eq!(hosts("srun -n9"), "n1 n1 n1 n1 n2 n2 n2 n3 n3");
    assert_eq!(hosts("srun --ntasks-per-node=1"), "n1 n2 n3");
    assert_eq!(hosts("srun -w n3 -n2"), "n3 n3");
    assert_eq!(hosts("srun -n1 -c2"), "n1");
    assert_eq!(hosts("srun -O -n13"), "n1 n1 n1 n1 n1 n2 n2 n2 n2 n2 n3 n3 n3");
    assert_eq!(hosts("run --ntasks-per-node=1"), "n1 n2 n3");
    with_variables(&allocation, "srun -n11").ended_with(2).said("it needs 11 CPUs");
    assert_eq!(
        column(with_variables(&[&allocation[..], &[("SLURM_DISTRIBUTION", "cyclic")]].concat(), "srun"), "host"),
        "n1 n2 n3 n1 n2"
    );
    with_variables(&[("SLURM_CPU_BIND", "everything")], "srun").ended_with(2).said("SLURM_CPU_BIND 'everything'");
}

#[test]
fn test_only_says_where_and_starts_nothing() {
    let scratch = Scratch::new();
    scratch.write("slurm.conf", FOUR_NODES);
    let ran =
        scratch.muster(&["srun", "--cluster", "slurm.conf", "--test-only", "-n9", "touch", "started"]).succeeded();
    assert_eq!(
        (&*ran.stdout, scratch.path("started").exists()),
        ("The job would start now, with 9 tasks on n[1-2].\n", false)
    );
}

#[test]
fn other_flags_have_no_effect_or_are_refused_by_name() {
    assert_eq!(on(FOUR_NODES, "srun -A physics -pdebug --qos=high -u --exact", "host"), "n1");
    dry_run(&Scratch::new(), FOUR_NODES, "srun --x11 prog").ended_with(2).said("--x11 is not supported");
}
