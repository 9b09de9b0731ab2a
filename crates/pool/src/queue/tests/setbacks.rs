//! Refusals, retries, losses and standstills, on the two nodes ash and birch with two cores each.

use super::*;
use crate::journal::format::Remnant;

const FIRST: RunId = RunId { job: JobId(1), element: None };

impl Pool {
    fn with(lines: &[&'static str]) -> Self {
        let mut pool = Self::new();
        for line in lines {
            pool.take(Step::Submit(line), Fate::Lives);
        }
        pool
    }

    fn hear(&mut self, event: KeeperEvent) {
        self.queue.hear(event);
        self.follow_through(Fate::Lives);
    }

    fn end(&mut self, run: RunId, how: How) {
        let verdict = self.keeper.end(run, how);
        self.hear(KeeperEvent::Ended(verdict));
    }

    /// Ends every run as its node decides, birch's first, and gives the number of starts.
    fn run_all(&mut self, how: impl Fn(RunId, &str) -> How) -> u32 {
        let mut starts = 0;
        while let Some(run) = self.keeper.running.keys().copied().max_by_key(|&run| self.keeper.node_of(run)) {
            self.end(run, how(run, &self.keeper.node_of(run)));
            starts += 1;
        }
        starts
    }

    fn contact(&mut self, name: &str, contact: Contact) {
        self.hear(KeeperEvent::Contact(vec![name.into()], contact));
    }

    fn count(&self, state: JobState) -> u64 {
        self.queue.job_table.counts()[state]
    }

    fn why(&self, run: RunId) -> String {
        self.queue.why(run).unwrap().reason
    }
}

#[test]
fn a_broken_node_is_kept_from_a_whole_array_and_costs_it_nothing() {
    let mut pool = Pool::with(&["-a 1-30"]);
    let starts = pool.run_all(|_, node| if node == "birch" { How::IsRefused("no mount") } else { How::Completes });
    assert_eq!((pool.count(JobState::Completed), starts), (30, 32));
    assert!(pool.queue.job_table.runs_of(FIRST).all(|(_, run)| run.attempts == 1));
    assert_eq!(pool.queue.status().nodes[1].reason.as_deref(), Some("kept from job 1: no mount"));
}

#[test]
fn a_refused_job_waits_for_a_busy_node_and_says_why() {
    let mut pool = Pool::with(&["-n 2 -w ash", ""]);
    let second = JobId(2).into();
    pool.end(second, How::IsRefused("no mount"));
    assert!(
        pool.why(second).ends_with("; it is kept from birch, where it cannot start: no mount"),
        "{}",
        pool.why(second)
    );
    pool.queue.drain(vec!["birch".into()], false).unwrap();
    pool.follow_through(Fate::Lives);
    assert_eq!(pool.keeper.node_of(second), "birch");
}

#[test]
fn a_broken_node_eats_no_job_while_the_sound_one_is_away_for_a_moment() {
    let mut pool = Pool::new();
    pool.contact("ash", Contact::Redialled("killed".into()));
    pool.take(Step::Submit("-a 1-30"), Fate::Lives);
    for (seconds, failed) in [(0, 0), (59, 0), (1, 30)] {
        pool.take(Step::Pass(seconds), Fate::Lives);
        pool.run_all(|_, _| How::IsRefused("no mount"));
        assert_eq!(pool.count(JobState::Failed), failed);
    }
}

#[test]
fn what_every_node_refuses_fails_without_each_element_trying_each_node() {
    let mut pool = Pool::with(&["-a 1-30"]);
    let starts = pool.run_all(|_, _| How::IsRefused("no such program"));
    assert_eq!((pool.count(JobState::Failed), starts), (30, 32));
    assert!(pool.queue.status().nodes.iter().all(|node| node.reason.is_none()));
}

#[test]
fn one_elements_own_fault_keeps_the_others_from_no_node_for_long() {
    let mut pool = Pool::with(&["-a 1-30"]);
    let on_birch = std::cell::Cell::new(0);
    pool.run_all(|run, node| {
        on_birch.set(on_birch.get() + u32::from(node == "birch"));
        if run.element == Some(1) { How::IsRefused("no input") } else { How::Completes }
    });
    assert_eq!((pool.count(JobState::Failed), pool.count(JobState::Completed)), (1, 29));
    assert!(on_birch.get() > 20);
}

#[test]
fn a_retry_waits_for_another_node_across_a_restart_unless_none_is_in_service() {
    let mut pool = Pool::with(&["-n 2 -w ash", "--retries 1"]);
    let second = JobId(2).into();
    pool.end(second, How::Fails);
    pool.follow_through(Fate::DiesBeforeCommanding);
    assert!(pool.why(second).ends_with("; it is kept from birch, where it has failed"));
    pool.queue.drain(vec!["ash".into()], true).unwrap();
    pool.follow_through(Fate::Lives);
    assert_eq!(pool.keeper.node_of(second), "birch");
}

#[test]
fn an_array_goes_on_past_an_element_that_waits_for_another_node() {
    let mut pool = Pool::with(&["-n 2 -w ash", "-a 1-9 --retries 1"]);
    let element = |index| RunId { job: JobId(2), element: Some(index) };
    pool.end(element(1), How::Fails);
    assert_eq!(Vec::from_iter(pool.keeper.running.keys().copied()), [FIRST, element(2), element(3)]);
    pool.end(FIRST, How::Completes);
    assert_eq!(pool.keeper.node_of(element(1)), "ash");
}

#[test]
fn only_the_losses_of_a_jobs_own_nodes_count_and_the_third_fails_it() {
    let mut pool = Pool::with(&["--retries 5"]);
    for _ in 0..2 {
        pool.end(FIRST, How::LosesNode(1));
        pool.follow_through(Fate::DiesWithKeeper);
        pool.keeper.obey(Command::Halt(FIRST, EndCause::PoolStopped));
        pool.end(FIRST, How::LosesNode(1));
    }
    assert_eq!(pool.count(JobState::Running), 1);
    pool.end(FIRST, How::LosesNode(1));
    assert!(pool.why(FIRST).starts_with("3 nodes have gone down under it"));
    pool.take(Step::Act(Verb::Retry, 1, None), Fate::Lives);
    pool.end(FIRST, How::LosesNode(1));
    assert_eq!(pool.count(JobState::Running), 1);
}

#[test]
fn jobs_that_have_lost_two_nodes_together_are_parted() {
    let mut pool = Pool::with(&["", ""]);
    let both = [FIRST, JobId(2).into()];
    assert_eq!(pool.keeper.node_of(both[0]), pool.keeper.node_of(both[1]));
    for run in [both, both].concat() {
        pool.end(run, How::LosesNode(2));
    }
    assert_ne!(pool.keeper.node_of(both[0]), pool.keeper.node_of(both[1]));
}

#[test]
fn no_attempt_starts_beside_a_remnant_of_the_last() {
    for comes_back in [false, true] {
        let mut pool = Pool::with(&[""]);
        let node = pool.keeper.node_of(FIRST);
        pool.contact(&node, Contact::Silent);
        pool.keeper.obey(Command::Halt(FIRST, EndCause::PoolStopped));
        let remnant = Remnant { nodes: vec![node.clone()], since: 0, expected: 3_000_000, longest: 60_000_000 };
        let verdict = Verdict { remnant: Some(remnant), ..pool.keeper.end(FIRST, How::Fails) };
        pool.hear(KeeperEvent::Ended(verdict));
        pool.take(Step::Pass(59), Fate::Lives);
        assert!(pool.why(FIRST).starts_with("an earlier attempt may still be running on"));
        if comes_back {
            pool.contact(&node, Contact::Sound)
        } else {
            pool.take(Step::Pass(1), Fate::Lives)
        }
        assert_eq!(pool.count(JobState::Running), 1);
    }
}

#[test]
fn a_job_for_an_absent_host_is_taken_and_waits() {
    let mut pool = Pool::new();
    pool.contact("birch", Contact::Redialled("off".into()));
    pool.take(Step::Submit("-N 2"), Fate::Lives);
    assert!(pool.why(FIRST).ends_with("the pool waits to hear from birch"));
    pool.hear(KeeperEvent::Joined(nodes()[1..].into()));
    assert_eq!(pool.count(JobState::Running), 1);
}

#[test]
fn a_standstill_is_told_of_once_it_has_lasted() {
    let mut pool = Pool::with(&["--hold", "-d afterok:1"]);
    assert_eq!(pool.queue.status().standstill, None);
    pool.take(Step::Pass(10), Fate::Lives);
    assert_eq!(pool.queue.status().standstill.unwrap().reason, "no waiting job can start; job 1 waits: it is held");
    for name in ["ash", "birch"] {
        pool.contact(name, Contact::Redialled("off".into()));
    }
    pool.take(Step::Pass(19), Fate::Lives);
    assert_eq!(pool.queue.status().standstill, None);
    pool.take(Step::Pass(1), Fate::Lives);
    assert_eq!(pool.queue.status().standstill.unwrap().reason, "no node is left; lost ash: off");
}
