//! What holds for every cluster and every sequence of events.

mod arbitrary;
mod world;

use arbitrary::{cluster, demand, job, step};
use muster_model::resources::*;
use muster_select::{Ask, Question, Refusal, Selector};
use proptest::{collection::vec, prelude::*};
use std::{collections::BTreeMap, time::Duration};
use world::{World, check_share};

/// A selector on which as many of the demands run as fit, with their places in the list as ids and priorities.
fn filled(cluster: &Cluster, demands: &[Demand]) -> Selector {
    let mut selector = Selector::new(cluster.clone()).unwrap();
    for (id, components) in (0..).zip(demands.chunks(1)) {
        let ask = Ask {
            components,
            priority: id as i32 % 3,
            time_limit: Some(Duration::from_secs(u64::from(id) + 1)),
            ..Ask::default()
        };
        if let Ok(answer) = selector.select(&ask, Question::Now, Time::ZERO) {
            selector.begin(JobId(id).into(), answer.allocation, &ask, Time::ZERO).unwrap();
            selector.ready(JobId(id).into()).unwrap();
        }
    }
    selector
}

proptest! {
    /// The world checks after each event and each round that nothing is given twice, that a job got what it asked
    /// for, and that a replay comes to the same state.
    #[test]
    fn all_that_is_given_comes_back(cluster in cluster(), steps in vec((step(), 0..4), 0..60)) {
        let mut world = World::new(&cluster);
        for (step, lag) in steps {
            world.take(step); world.check_reasons(); world.decide(); world.check_reasons();
            if lag > 0 {
                world.catch_up();
            }
        }
        for job in 0..world.jobs.len() as u32 {
            world.tell(Event::Cancel(JobId(job).into()));
        }
        world.catch_up();
        let selector = world.scheduler.selector();
        prop_assert_eq!((selector.holdings().count(), world.scheduler.waiting()), (0, 0));
        for totals in selector.cluster().node_ids().map(|node| selector.totals(node)) {
            prop_assert_eq!((totals.cpus.0, totals.memory.0), (0, 0));
            prop_assert!(totals.devices.values().all(|(held, _)| *held == 0));
        }
    }

    #[test]
    fn a_job_could_never_run_exactly_if_the_empty_cluster_refuses_it(cluster in cluster(), others in vec(demand(), 0..8), job in demand()) {
        let components = [job];
        let ask = Ask { components: &components, ..Ask::default() };
        let alone = Selector::new(cluster.clone()).unwrap().select(&ask, Question::Now, Time::ZERO);
        let busy = filled(&cluster, &others);
        prop_assert!(!matches!(alone, Err(Refusal::NotNow(_))));
        prop_assert_eq!(busy.select(&ask, Question::Ever, Time::ZERO).is_ok(), alone.is_ok());
        match busy.select(&ask, Question::When, Time::ZERO) {
            Ok(answer) => {
                check_share(&cluster, &components[0], &answer.allocation, 0);
                prop_assert!(alone.is_ok() && answer.start <= Duration::from_secs(8));
            }
            Err(refusal) => prop_assert_eq!(Err(refusal), alone),
        }
    }

    #[test]
    fn no_victim_could_be_spared(mut cluster in cluster(), others in vec(demand(), 4..12), job in demand()) {
        cluster.policy.preemption = Some(Preemption::Cancel);
        let (busy, components) = (filled(&cluster, &others), [job]);
        let ask = Ask { components: &components, priority: 2, may_preempt: true, ..Ask::default() };
        let Ok(answer) = busy.select(&ask, Question::Now, Time::ZERO) else { return Ok(()) };
        let without_all_but = |spared: Option<RunId>| {
            let mut selector = busy.clone();
            answer.victims.iter().filter(|&&run| Some(run) != spared).for_each(|&run| drop(selector.finish(run).unwrap()));
            selector
        };
        prop_assert!(without_all_but(None).begin(JobId(99).into(), answer.allocation.clone(), &ask, Time::ZERO).is_ok());
        for &victim in &answer.victims {
            prop_assert!(busy.holding(victim).unwrap().priority < 2);
            let meekly = Ask { may_preempt: false, ..ask };
prop_assert!(without_all_but(Some(victim)).select(&meekly, Question::Now, Time::ZERO).is_err());
        }
    }

    #[test]
    fn with_exact_run_times_the_first_job_starts_by_its_backfill_reservation(mut cluster in cluster(), jobs in vec((job(), 0..3u64), 1..30)) {
        (cluster.policy.preemption, cluster.policy.gang) = (None, None);
        let (mut world, mut jobs, mut reserved_starts, mut accepted) = (World::new(&cluster), jobs.into_iter().peekable(), BTreeMap::new(), 0);
        while jobs.peek().is_some() || world.scheduler.waiting() > 0 {
            while let Some((spec, _)) = jobs.next_if(|(_, gap)| *gap <= world.now.as_secs() % 3) {
                let time_limit = spec.time_limit.or(Some(Duration::from_secs(7)));
                accepted += usize::from(world.submit(JobDemand { time_limit, queueing: Queueing::default(), ..spec }));
                if accepted % 4 == 0 {
                    break;
                }
            }
            world.decide();
            while world.catch_up() {
                world.decide();
            }
            prop_assert_eq!(world.scheduler.backfill_reservation().is_some(), world.scheduler.waiting() > 0);
            if let Some((job, claim)) = world.scheduler.backfill_reservation() {
                reserved_starts.entry(job).or_insert(claim.start);
            }
            world.now += Duration::from_secs(1);
        }
        prop_assert_eq!(world.starts.len(), accepted);
        for (run, start) in world.starts {
            prop_assert!(reserved_starts.get(&run.job).is_none_or(|&reserved| start <= reserved), "job {} started at {:?}", run, start);
        }
    }
}
