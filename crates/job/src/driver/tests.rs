use super::*;
use crate::job::tests::launch;
use muster_message::{Chunk, NodeView, Proc, StagedFile, WorldId};
use muster_model::Stream;

const SECOND: Duration = Duration::from_secs(1);

/// The orders that are due, each as its first word and its nodes.
fn orders(driver: &mut Driver, has_room: bool) -> Vec<String> {
    let describe = |action| match action {
        Action::Send(nodes, order) => format!("{} {nodes}", format!("{order:?}").split(['(', ' ']).next().unwrap()),
        Action::Say(line) => line,
    };
    driver.actions(has_room).into_iter().map(describe).collect()
}

/// Node 1 and the spare node 2 lack a file of this size.
fn sending(size: u64, now: Instant) -> Driver {
    let mut launch = launch(Supervision { time_limit: Some(SECOND), ..Supervision::default() });
    let file = StagedFile { source: "data".into(), copy: "0/data".into(), hash: [0; 32], size, is_executable: false };
    launch.setup.staged.offered = vec![file];
    launch.setup.credit = 400;
    let mut driver = Driver::start(launch, now);
    assert_eq!(orders(&mut driver, true).iter().filter(|order| order.starts_with("Setup")).count(), 2);
    for (node, lacking) in [vec![], vec![0], vec![0]].into_iter().enumerate() {
        assert_eq!(driver.piece_to_read(), None);
        driver.hear(NodeId(node as u32), Report::Lacks(lacking), now);
    }
    driver
}

fn read_all(driver: &mut Driver) {
    while let Some(piece) = driver.piece_to_read() {
        driver.take_piece(Ok(vec![0; piece.range.count()]));
    }
}

#[test]
fn ranks_and_the_clock_start_only_when_every_host_has_the_files() {
    let now = Instant::now();
    let mut driver = sending(5, now);
    read_all(&mut driver);
    driver.hear(NodeId(1), Report::Stored, now);
    assert_eq!(orders(&mut driver, true), ["Piece 1-2"]);
    driver.hear(NodeId(2), Report::Stored, now);
    assert_eq!(orders(&mut driver, true), ["Finish 2"]);
    assert_eq!(driver.job.deadline(), None);
    driver.hear(NodeId(2), Report::Done, now + 9 * SECOND);
    assert_eq!(orders(&mut driver, true), ["Prepare 0-1"]);
    assert_eq!(driver.job.deadline(), Some(now + 10 * SECOND));
}

#[test]
fn the_slowest_node_bounds_what_is_under_way() {
    let now = Instant::now();
    let mut driver = sending(100 << 20, now);
    read_all(&mut driver);
    assert_eq!(driver.progress(), Some(SendProgress { sent: 8 << 20, total: 100 << 20 }));
    driver.hear(NodeId(1), Report::Stored, now);
    assert_eq!(driver.piece_to_read(), None);
    driver.hear(NodeId(2), Report::Stored, now);
    assert_eq!(driver.piece_to_read().unwrap().range, 8 << 20..9 << 20);
}

#[test]
fn a_file_that_cannot_be_read_ends_the_job_before_any_rank() {
    let now = Instant::now();
    let mut driver = sending(5, now);
    driver.piece_to_read().unwrap();
    driver.take_piece(Err("it is gone".into()));
    assert_eq!(orders(&mut driver, true), ["Stop 0-2", "Finish 0-2"]);
    for node in 0..3 {
        driver.hear(NodeId(node), Report::Done, now);
    }
    assert!(driver.job.is_over() && orders(&mut driver, true).is_empty());
    assert_eq!(driver.last_words(now), ["it is gone"]);
}

#[test]
fn credit_waits_for_room_and_for_a_sum_worth_sending() {
    let now = Instant::now();
    let mut driver = sending(5, now);
    let write = |driver: &mut Driver, length| {
        let bytes = vec![b'x'; length];
        let chunk =
            Chunk { proc: Proc::default(), stream: Stream::Stdout, bytes, unfinished: false, label: Vec::new() };
        assert!(driver.hear(NodeId(1), Report::Output(chunk), now).is_some());
    };
    write(&mut driver, 60);
    assert_eq!(driver.actions(true), []);
    write(&mut driver, 60);
    assert_eq!(driver.actions(false), []);
    assert_eq!(driver.actions(true), [Action::Send(RangeSet::one(1), Order::Credit(120))]);
}

#[test]
fn a_limit_from_outside_shows_the_stacks_before_it_ends_the_job() {
    let now = Instant::now();
    let mut driver = Driver::start(launch(Supervision { stacks: true, ..Supervision::default() }), now);
    for node in 0..2 {
        driver.hear(NodeId(node), Report::Prepared { world: WorldId(0), port: None }, now);
    }
    driver.actions(true);
    driver.job.end_at_limit(StopCause::Halted { status: 124, message: "time is up".into() }, now);
    assert_eq!(orders(&mut driver, true), ["Inspect 0-1"]);
    for node in 0..2 {
        driver.hear(NodeId(node), Report::Inspected(NodeView::default()), now);
    }
    assert_eq!(orders(&mut driver, true), ["at the time limit: no rank is running", "Stop 0-1", "Finish 0-1"]);
    assert_eq!(driver.job.verdict().status(), 124);
}
