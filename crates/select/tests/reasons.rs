//! What a waiting job is told, and what is left of a job that a journal has dropped.

use muster_model::resources::*;
use muster_select::Scheduler;
use std::time::Duration;

fn spec(tasks: u32, minutes: u64) -> JobDemand {
    let components = [Demand { tasks: Some(tasks), ..Demand::default() }].into();
    JobDemand { components, time_limit: Some(Duration::from_secs(60 * minutes)), ..JobDemand::default() }
}

fn with_jobs(specs: &[JobDemand]) -> Scheduler {
    let mut cluster = Cluster::default();
    cluster.add(["n1".into()], NodeKind::new(1, 4, 1, 1000));
    let mut scheduler = Scheduler::new(cluster).unwrap();
    scheduler.replay_ended(JobId(9), false);
    for (id, spec) in (1..).zip(specs) {
        scheduler.tell(&Event::Submit(JobId(id), spec.clone().into()), Time::ZERO).unwrap();
    }
    scheduler.decide(Time::ZERO);
    scheduler
}

#[test]
fn a_waiting_job_learns_why_and_until_when() {
    let scheduler = with_jobs(&[spec(3, 1), spec(4, 2), spec(1, 5)]);
    let why = |id| {
        scheduler.why(JobId(id).into(), Time::ZERO).map(|why| (why.wait.to_string(), why.expected.unwrap().as_secs()))
    };
    assert_eq!(why(2), Ok(("it is first in the queue; it needs 4 CPUs, and 1 can be had".into(), 60)));
    assert_eq!(why(3), Ok(("job 2 is ahead of it".into(), 180)));
    assert!(why(1).is_err());
    let starts = [spec(1, 1), spec(1, 2)].map(|spec| scheduler.forecast(&spec, Time::ZERO).unwrap().start.as_secs());
    assert_eq!(starts, [0, 180]);
}

#[test]
fn a_dependency_on_a_dropped_job_is_still_settled() {
    let after = |after| {
        let dependencies = Dependencies { on: vec![(after, JobId(9))], ..Default::default() };
        JobDemand { queueing: Queueing { dependencies, ..Queueing::default() }, ..spec(1, 1) }
    };
    let scheduler = with_jobs(&[after(After::Success), after(After::Failure)]);
    assert_eq!(Vec::from_iter(scheduler.selector().holdings().map(|(run, _)| run.job)), [JobId(2)]);
    assert_eq!(scheduler.waiting(), 0);
}
