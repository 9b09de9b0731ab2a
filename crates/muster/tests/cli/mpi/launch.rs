//! Real launches, whose ranks say what they were given.

use super::gpus::{NVIDIA, gpu_machine};
use crate::support::{MUSTER, Run, Scratch, Started, comes_true, script_path};
use muster_model::{CpuSet, Level};
use muster_node::machine;
use serde_json::Value;

fn cores() -> Vec<CpuSet> {
    let cores: Vec<_> =
        machine::topology().unwrap().objects(Level::Core).iter().map(|core| core.cpus.clone()).collect();
    assert!(cores.len() >= 2, "these tests need two cores");
    cores
}

#[test]
fn ranks_find_the_affinity_of_the_plan() {
    let (scratch, cores) = (Scratch::new(), cores());
    let all: CpuSet = cores.iter().collect();
    scratch.write("ranks", "rank 0=localhost slot=1\nrank 1=localhost slot=0\n");
    let script = script_path("ranks/show_rank_and_cpus");
    for line in [
        "run -n 2",
        "run -n 1 -c 1",
        "mpirun -n 2",
        "mpirun -n 1 --map-by slot:PE=2",
        "mpirun -n 2 --map-by ppr:2:node --bind-to numa",
        "mpirun -n 5 --bind-to core:overload-allowed",
        "mpirun -n 2 --bind-to none",
        "mpirun -rf ranks",
        "mpirun --cpu-set 1",
        "mpiexec -n 3 -bind-to hwthread",
        "mpiexec -n 3 -bind-to rr",
    ] {
        let plan = scratch.shell(&format!("$MUSTER {line} --dry-run --json {script:?}")).succeeded().stdout;
        let planned = |rank: &Value| format!("{} {}", rank["rank"], rank["cpus"].as_str().unwrap_or(&all.to_string()));
        let plan: Value = serde_json::from_str(&plan).unwrap();
        let planned: Vec<String> = plan["ranks"].as_array().unwrap().iter().map(planned).collect();
        assert_eq!(scratch.shell(&format!("$MUSTER {line} {script:?}")).succeeded().lines(), planned, "{line}");
    }
}

#[test]
fn binding_stays_inside_the_inherited_mask() {
    let last = cores().pop().unwrap();
    let show = script_path("ranks/show_cpus");
    let ran = Scratch::new().shell(&format!("taskset -c {last} $MUSTER mpirun --bind-to core {show}"));
    assert_eq!(ran.succeeded().lines(), [last.to_string()]);
}

#[test]
fn ranks_get_their_memory_policy() {
    let ran = Scratch::new().shell("$MUSTER mpiexec -membind interleave head -n 1 /proc/self/numa_maps").succeeded();
    assert!(ran.stdout.contains(" interleave:"), "{}", ran.stdout);
}

/// Starts a job that stays until it is killed, and gives its rank's CPUs.
fn stay(scratch: &Scratch, name: &str, flags: &[&str]) -> (Started, CpuSet) {
    let script = script_path("ranks/note_cpus_and_stay");
    let job = scratch.command(MUSTER).arg("mpirun").args(flags).args([&script, name]).started();
    assert!(comes_true(|| scratch.path(name).exists()));
    (job, scratch.read(name).trim().parse().unwrap())
}

#[test]
fn simultaneous_jobs_take_different_cores_until_none_is_free() {
    let (scratch, cores) = (Scratch::new(), cores());
    let show = script_path("ranks/show_cpus");
    let next = |flags: &str| scratch.shell(&format!("$MUSTER mpirun -n 1 {flags} {show}")).succeeded().stdout;
    let (jobs, taken): (Vec<_>, Vec<_>) =
        (0..cores.len()).map(|at| stay(&scratch, &format!("job{at}"), &["-n", "1"])).unzip();
    assert!(cores.iter().all(|core| taken.contains(core)), "{taken:?}");
    assert_eq!(next(""), format!("{}\n", CpuSet::from_iter(&cores)));
    assert_eq!(next("--bind-to core"), format!("{}\n", taken[0]));
    for (mut job, core) in jobs.into_iter().zip(taken).rev() {
        job.child.kill().unwrap();
        job.finish();
        assert!(comes_true(|| next("") == format!("{core}\n")));
    }
}

#[test]
fn each_make_of_gpu_is_chosen_through_its_own_variable() {
    let told = |vendor: &str, variables: &str, flags: &str, shown: &str| {
        let scratch = Scratch::new();
        gpu_machine(&scratch, vendor);
        let job = format!("mpirun --topology sys --gpus-per-task 1 --bind-to none -n 2 {flags}");
        scratch
            .shell(&format!("{variables} $MUSTER {job} sh -c 'echo $MUSTER_RANK {shown}'"))
            .succeeded()
            .lines()
            .join("; ")
    };
    let cuda = "$CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER";
    assert_eq!(told(NVIDIA, "", "", cuda), "0 0 PCI_BUS_ID; 1 1 PCI_BUS_ID");
    assert_eq!(told(NVIDIA, "CUDA_VISIBLE_DEVICES=GPU-5e,3", "", cuda), "0 GPU-5e; 1 3");
    assert_eq!(told(NVIDIA, "", "--gpus-reachable", "$CUDA_VISIBLE_DEVICES $MUSTER_GPUS"), "0 0,1,2,3 0; 1 1,0,2,3 1");
    let rocm = "$ROCR_VISIBLE_DEVICES $HIP_VISIBLE_DEVICES";
    assert_eq!(told("0x1002", "", "", rocm), "0 0; 1 1");
    assert_eq!(told("0x1002", "ROCR_VISIBLE_DEVICES=2,3 HIP_VISIBLE_DEVICES=1,0", "", rocm), "0 2,3 1; 1 2,3 0");
    assert_eq!(told("0x8086", "ZE_AFFINITY_MASK=2.0,2.1", "", "$ZE_AFFINITY_MASK"), "0 2.0; 1 2.1");
}

#[test]
fn variables_labels_and_the_report_reach_a_real_job() {
    let scratch = Scratch::new();
    let show = "sh -c 'echo $A $B $OMPI_MCA_btl'";
    let ran = scratch.shell(&format!(
        "$MUSTER mpirun --report-bindings --tag-output -x A=1 --mca btl self -n 1 {show} : -x B=2 -n 1 {show}"
    ));
    assert_eq!(ran.succeeded().said("2 ranks on 1 host").lines(), ["[1,0]<stdout>: 1 self", "[1,1]<stdout>: 1 2 self"]);
    let ran = scratch.shell(&format!("A=1 B=2 $MUSTER mpiexec -l --no-tune -genvlist B -n 1 /bin/{show}"));
    assert_eq!(ran.succeeded().lines(), ["[0] 2"]);
    scratch.shell("$MUSTER mpirun -n 2 --output-filename out:nocopy sh -c 'echo $MUSTER_RANK'").succeeded();
    assert_eq!(scratch.read("out/1/rank.1/stdout"), "1\n");
}

#[test]
fn osc_modes_reach_a_real_job() {
    let scratch = Scratch::new();
    scratch.write("f", "-n 2 : sh -c 'echo ${MPICH_NP:-1} ${PMIX_NAMESPACE:+pmi}'\n");
    let said = |mode: &str| scratch.shell(&format!("$MUSTER mpiexec {mode} -config f")).succeeded().lines().join("; ");
    assert_eq!([said(""), said("-comm=none"), said("-comm=shmem")], ["1 pmi; 1 pmi", "1; 1", "2"]);
}

#[test]
fn no_program_starts_unless_all_can() {
    let scratch = Scratch::new();
    scratch.write("f", "-n 1 touch started\n-n 1 ./missing\n");
    scratch.muster(&["mpirun", "--app", "f"]).ended_with(127).said("./missing");
    assert!(!scratch.path("started").exists());
}
