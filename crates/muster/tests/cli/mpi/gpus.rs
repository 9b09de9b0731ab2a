//! GPUs and unlike cores, on machines that the tests describe.

use super::{dry_run, rank_bindings, ranks};
use crate::support::Scratch;

/// A CPU that is a core of this package.
fn describe_cpu(scratch: &Scratch, cpu: usize, package: &str) {
    let folder = format!("sys/devices/system/cpu/cpu{cpu}/topology");
    scratch.write(&format!("{folder}/core_siblings_list"), format!("{package}\n"));
    scratch.write(&format!("{folder}/thread_siblings_list"), format!("{cpu}\n"));
}

/// A copy of `/sys` for two packages of four cores. Of the GPUs, 0 and 1 are beside the second package.
pub fn gpu_machine(scratch: &Scratch, vendor: &str) {
    scratch.write("sys/devices/system/cpu/online", "0-7\n");
    for cpu in 0..8 {
        describe_cpu(scratch, cpu, if cpu < 4 { "0-3" } else { "4-7" });
    }
    let devices = [("03", "0x030000", "0x1a03", "0-3"), ("05", "0x020000", vendor, "0-3")];
    let gpus =
        [("17", "4-7"), ("31", "4-7"), ("b1", "0-3"), ("ca", "0-3")].map(|(bus, cpus)| (bus, "0x030200", vendor, cpus));
    for (bus, class, vendor, cpus) in devices.into_iter().chain(gpus) {
        for (file, value) in [("class", class), ("vendor", vendor), ("local_cpulist", cpus)] {
            scratch.write(&format!("sys/bus/pci/devices/0000:{bus}:00.0/{file}"), format!("{value}\n"));
        }
    }
}

pub const NVIDIA: &str = "0x10de";

/// Each rank as `CPUS[GPUS]`.
#[track_caller]
fn given(line: &str, expected: &str) {
    let scratch = Scratch::new();
    gpu_machine(&scratch, NVIDIA);
    let show = |rank: &serde_json::Value| format!("{}{}", rank["cpus"].as_str().unwrap_or(""), rank["gpus"]);
    assert_eq!(ranks(&scratch, "sys", line).iter().map(show).collect::<Vec<_>>().join(" "), expected);
}

#[test]
fn a_rank_gets_a_gpu_and_the_cores_beside_it() {
    given("mpirun --map-by ppr:1:gpu x", "4-5[0] 6-7[1] 0-1[2] 2-3[3]");
    given("mpirun --map-by ppr:2:gpu -n 4 x", "4[0] 5[0] 6[1] 7[1]");
    given("mpirun --map-by ppr:1:gpu --bind-to core x", "4[0] 5[1] 0[2] 1[3]");
    given("mpirun --gpus-per-task 2 x", "4-7[0,1] 0-3[2,3]");
    given("run --gpus-per-task 1 -c 1 -n 3 x", "4[0] 5[1] 0[2]");
}

#[test]
fn a_rank_that_is_mapped_to_an_object_gets_the_nearest_gpu() {
    given("mpirun --map-by ppr:1:package --gpus-per-task 1 x", "0-3[2] 4-7[0]");
    given("mpiexec -n 2 -bind-to socket -gpus-per-proc 1 x", "0-3[2] 4-7[0]");
}

#[test]
fn only_the_gpus_that_the_user_left_visible_are_given() {
    given("CUDA_VISIBLE_DEVICES=3,0 mpirun --map-by ppr:1:gpu x", "0-3[3] 4-7[0]");
    given("mpirun -x CUDA_VISIBLE_DEVICES=2 --map-by ppr:1:gpu x", "0-3[2]");
}

#[test]
fn gpus_are_shared_only_with_permission() {
    let scratch = Scratch::new();
    gpu_machine(&scratch, NVIDIA);
    dry_run(&scratch, "sys", "run --gpus-per-task 1 -n 5 x")
        .ended_with(2)
        .said("5 GPUs asked for, but localhost has 4");
    dry_run(&scratch, "sys", "CUDA_VISIBLE_DEVICES= run --gpus-per-task 1 x").ended_with(2).said("under CUDA_VISIBLE");
    given("run --gpus-per-task 1 --oversubscribe -n 5 x", "4[0] 5[1] 0-1[2] 2-3[3] 6[0]");
}

#[test]
fn pals_lists_the_gpus_of_each_rank() {
    given("mpiexec -n 3 --gpu-bind list:3:0-1 x", "[3] [0,1] [3]");
}

#[test]
fn fast_cores_come_first_and_one_kind_can_be_picked() {
    let scratch = Scratch::new();
    scratch.write("sys/devices/system/cpu/online", "0-5\n");
    for (cpu, capacity) in [446, 446, 446, 446, 1024, 1024].into_iter().enumerate() {
        describe_cpu(&scratch, cpu, "0-5");
        scratch.write(&format!("sys/devices/system/cpu/cpu{cpu}/cpu_capacity"), format!("{capacity}\n"));
    }
    assert_eq!(rank_bindings(&scratch, "sys", "mpirun -H a:3 x"), "a:4 a:5 a:0");
    assert_eq!(rank_bindings(&scratch, "sys", "run -H a:2 --core-kind slow -n 2 x"), "a:0-1 a:2-3");
    assert_eq!(rank_bindings(&scratch, "sys", "mpirun -H 'a:*' --core-kind fast x"), "a:4 a:5");
    dry_run(&scratch, "laptop", "run --core-kind slow x").ended_with(2).said("no slow cores");
}
