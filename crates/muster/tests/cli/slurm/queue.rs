//! The queue policy.

use super::{each, held, job, simulate};
use serde_json::{Value, json};

const ONE_NODE: &str =
    "SelectTypeParameters=CR_Core_Memory\nDefMemPerNode=100\nNodeName=n1 CoresPerSocket=4 RealMemory=1000 Gres=gpu:2\n";

fn with(keys: &str, lines: &[Value]) -> Value {
    simulate(&format!("{keys}\n{ONE_NODE}"), lines)
}

#[test]
fn priority_goes_before_arrival() {
    let jobs = [job(0, 10, "-n4"), job(1, 10, "-n4"), job(2, 10, "-n4"), job(3, 10, "-n4 --priority=1")];
    assert_eq!(each(&with("", &jobs), "start"), json!([0, 20, 30, 10]));
}

#[test]
fn backfill_starts_only_jobs_that_do_not_delay_the_first() {
    let jobs = [job(0, 60, "-n2 -t1"), job(1, 60, "-n4 -t1"), job(2, 10, "-n1 -t2"), job(3, 10, "-n1 -t50s")];
    assert_eq!(each(&with("", &jobs), "start"), json!([0, 60, 120, 3]));
    assert_eq!(each(&with("SchedulerType=sched/builtin", &jobs), "start"), json!([0, 60, 120, 120]));
    assert_eq!(each(&with("SchedulerParameters=bf_max_job_test=1", &jobs), "start"), json!([0, 60, 120, 120]));
}

#[test]
fn without_time_limits_nothing_that_the_first_could_use_is_given_away() {
    let jobs = [job(0, 10, "--gres=gpu:2"), job(1, 10, "-n2 --gres=gpu"), job(2, 99, "-n2"), job(3, 99, "-n1")];
    assert_eq!(each(&with("", &jobs), "start"), json!([0, 10, 20, 3]));
}

#[test]
fn a_time_limit_ends_a_job() {
    let result = with("", &[job(0, 100, "-t1"), job(0, 60, "-t1")]);
    assert_eq!((each(&result, "state"), each(&result, "end")), (json!(["timed-out", "completed"]), json!([60, 60])));
}

#[test]
fn dependencies_release_or_drop_a_job() {
    let failing = json!({"runtime": 10, "fails": true});
    let after = ["afterok:1", "afternotok:1", "afterany:1:2", "after:1", "afterok:1?afterok:2", "afterok:3"];
    let result =
        with("", &[&[failing, job(0, 20, "")][..], &after.map(|list| job(1, 1, &format!("-d {list}")))].concat());
    assert_eq!(each(&result, "start"), json!([0, 0, null, 10, 20, 1, 20, null]));
    assert_eq!(result["jobs"][7]["state"], "dependency-failed");
}

#[test]
fn an_array_obeys_its_throttle_and_may_be_huge() {
    let result = with("", &[job(0, 10, "--array=1-5%2"), job(0, 1, "-d afterok:1")]);
    assert_eq!((each(&result, "end"), &result["summary"]["jobs"]), (json!([30, 31]), &json!(6)));
    let result = with("", &[job(0, 10, "--array=1-4000000000"), json!({"at": 15, "event": "cancel", "job": 1})]);
    assert_eq!(
        result["summary"]["states"],
        json!({"completed": 4, "cancelled": 3_999_999_996u64, "rejected": 0, "unfinished": 0})
    );
}

#[test]
fn preemption_takes_the_least_that_will_do() {
    let jobs = [job(0, 100, "-n1"), job(0, 100, "-n1"), job(0, 100, "-n2"), job(10, 20, "-n2 --priority=1")];
    assert_eq!(each(&with("", &jobs), "end"), json!([100, 100, 100, 120]));
    assert_eq!(each(&with("PreemptMode=SUSPEND", &jobs), "end"), json!([100, 100, 120, 30]));
    assert_eq!(each(&with("PreemptMode=REQUEUE", &jobs), "end"), json!([100, 100, 130, 30]));
    assert_eq!(
        each(&with("PreemptMode=CANCEL", &jobs), "state"),
        json!(["completed", "completed", "preempted", "completed"])
    );
}

#[test]
fn suspending_frees_no_memory() {
    let jobs = [job(0, 100, "-n4 --mem=800"), job(10, 20, "--mem=800 --priority=1")];
    assert_eq!(each(&with("PreemptMode=SUSPEND", &jobs), "start"), json!([0, 100]));
    assert_eq!(each(&with("PreemptMode=REQUEUE", &jobs), "start"), json!([0, 10]));
}

#[test]
fn a_gang_takes_turns_on_the_same_cpus() {
    let jobs = [job(0, 30, "-n4"), job(0, 30, "-n4"), job(0, 10, "-n4")];
    let result = with("PreemptMode=GANG\nSchedulerTimeSlice=10\nPartitionName=all OverSubscribe=FORCE:2", &jobs);
    assert_eq!((each(&result, "start"), each(&result, "end")), (json!([0, 10, 60]), json!([50, 60, 70])));
}

#[test]
fn reserved_cores_and_gpus_are_kept_for_the_jobs_that_name_them() {
    let reserve =
        json!({"at": 0, "event": "reserve", "name": "demo", "start": 100, "end": 200, "args": ["-n2", "--gres=gpu"]});
    let jobs = [
        job(1, 60, "-n4 -t1"),
        job(61, 10, "-n2 -t5 --gres=gpu"),
        job(80, 10, "-n3 -t5"),
        job(80, 10, "-n2 --gres=gpu --reservation=demo"),
    ];
    let result = with("", &[&[reserve][..], &jobs].concat());
    assert_eq!(each(&result, "start"), json!([1, 61, 200, 100]));
    assert_eq!([1, 3].map(|job| held(&result["jobs"][job]["nodes"])), ["n1:2-3 gpu[1]", "n1:0-1 gpu[0]"]);
}
