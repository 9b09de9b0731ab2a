//! Threads that use file systems for a loop which must not block.
//!
//! - Tasks of one lane run one after another, in the order in which they were given.
//! - A task that stalls holds up its own lane and no other: there is always another thread for the rest.
//! - The queue has no bound of its own. Its user keeps one, by giving a lane more only when the last task is done.
//! - The process may fork meanwhile, so a task must take no lock that the child needs. It does not print through
//!   `std::io::stderr`, and does not change the environment. The C library keeps its allocator usable across a fork.

use crate::{Waker, sys};
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

/// A thread ends after this long without work.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

type Task<T> = Box<dyn FnOnce() -> T + Send>;

struct TaskQueue<Lane, T> {
    /// The tasks that have not begun, of each lane that is ready or has a task running.
    lanes: BTreeMap<Lane, VecDeque<Task<T>>>,
    /// The lanes whose next task may begin.
    ready: VecDeque<Lane>,
    threads: usize,
    /// The threads that are starting or waiting for work.
    idle: usize,
    results: Vec<T>,
}

struct SharedQueue<Lane, T> {
    queue: Mutex<TaskQueue<Lane, T>>,
    has_work: Condvar,
    waker: Waker,
}

/// Runs tasks in other threads, and rings a waker when there are results. It has no thread until it has a task.
pub struct Background<Lane, T>(Arc<SharedQueue<Lane, T>>);

impl<Lane: Copy + Ord + Send + 'static, T: Send + 'static> Background<Lane, T> {
    pub fn new(waker: Waker) -> Self {
        let queue =
            TaskQueue { lanes: BTreeMap::new(), ready: VecDeque::new(), threads: 0, idle: 0, results: Vec::new() };
        Self(Arc::new(SharedQueue { queue: Mutex::new(queue), has_work: Condvar::new(), waker }))
    }

    pub fn run(&self, lane: Lane, task: impl FnOnce() -> T + Send + 'static) {
        let mut queue = self.lock();
        if !queue.lanes.contains_key(&lane) {
            queue.ready.push_back(lane);
        }
        queue.lanes.entry(lane).or_default().push_back(Box::new(task));
        self.call_thread(&mut queue);
        // If the system refuses every thread, a pause is better than lost output.
        while queue.threads == 0
            && let Some(lane) = queue.ready.pop_front()
        {
            queue = self.run_next(lane, queue);
        }
    }

    /// What the tasks have given since the last call. Silence the waker first.
    pub fn results(&self) -> Vec<T> {
        std::mem::take(&mut self.lock().results)
    }

    /// Whether every task is done.
    pub fn is_idle(&self) -> bool {
        self.lock().lanes.is_empty()
    }

    fn lock(&self) -> MutexGuard<'_, TaskQueue<Lane, T>> {
        self.0.queue.lock().expect("no holder panics")
    }

    /// Sees to it that some thread comes for a ready lane. That one calls the next, so a burst starts few.
    fn call_thread(&self, queue: &mut TaskQueue<Lane, T>) {
        if queue.ready.is_empty() {
            return;
        } else if queue.idle > 0 {
            return self.0.has_work.notify_one();
        }
        let this = Self(self.0.clone());
        let thread = std::thread::Builder::new().name("muster-files".into());
        if sys::with_signals_blocked(|| thread.spawn(move || this.serve())).is_ok() {
            queue.threads += 1;
            queue.idle += 1;
        }
    }

    fn serve(self) {
        let mut queue = self.lock();
        loop {
            let waited = self.0.has_work.wait_timeout_while(queue, IDLE_TIMEOUT, |queue| queue.ready.is_empty());
            queue = waited.expect("no holder panics").0;
            queue.idle -= 1;
            let Some(lane) = queue.ready.pop_front() else { break };
            self.call_thread(&mut queue);
            queue = self.run_next(lane, queue);
            queue.idle += 1;
        }
        queue.threads -= 1;
    }

    fn run_next(
        &self,
        lane: Lane,
        mut queue: MutexGuard<'_, TaskQueue<Lane, T>>,
    ) -> MutexGuard<'_, TaskQueue<Lane, T>> {
        let task = queue.lanes.get_mut(&lane).and_then(VecDeque::pop_front).expect("a ready lane has a task");
        drop(queue);
        let result = task();
        let mut queue = self.lock();
        if queue.lanes[&lane].is_empty() {
            queue.lanes.remove(&lane);
        } else {
            queue.ready.push_back(lane);
        }
        queue.results.push(result);
        if queue.results.len() == 1 {
            self.0.waker.ring();
        }
        queue
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::fd::AsFd;
    use std::sync::mpsc;

    #[test]
    fn stalled_lanes_keep_their_order_and_hold_up_no_other() {
        let waker = Waker::new().unwrap();
        let background = Background::new(waker.clone());
        let collect = |count: usize| {
            let mut results = Vec::new();
            while results.len() < count {
                crate::wait_for([waker.as_fd()], None);
                waker.silence();
                results.extend(background.results());
            }
            results
        };
        let mut stalls = Vec::new();
        for lane in 1..=20 {
            let (stall, ended) = mpsc::channel::<()>();
            stalls.push(stall);
            background.run(lane, move || (lane, ended.recv().map_or("first", |()| "")));
            background.run(lane, move || (lane, "second"));
        }
        background.run(0, || (0, "free"));
        assert_eq!(collect(1), [(0, "free")]);
        stalls.pop();
        assert_eq!(collect(2), [(20, "first"), (20, "second")]);
        assert!(!background.is_idle());
        stalls.clear();
        assert_eq!(collect(38).len(), 38);
        assert!(background.is_idle());
    }
}
