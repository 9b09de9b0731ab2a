//! Threads that use file systems for a loop which must not block.
//!
//! - Tasks of one lane run one after another, in the order in which they were given.
//! - A task that stalls holds up its own lane and no other: there is always another thread for the rest.
//! - The queue has no bound of its own. Its user keeps one, by giving a lane more only when the last task is done.
//! - The process may fork meanwhile, so a task must take no lock that the child needs. It does not print through
//!   `std::io::stderr`, and does not change the environment. The C library keeps its allocator usable across a fork.
//! - Each thread has a table of descriptors of its own. A forked child would otherwise inherit a stalled file, and could
//!   stall in closing it. So a task opens and closes its files itself: it neither captures a descriptor nor returns one.

use crate::{Waker, sys};
use std::collections::{BTreeMap, VecDeque};
use std::os::fd::AsFd;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, mpsc};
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

    /// Blocks until every task is done. Nobody else may listen to the waker.
    pub fn finish(self) {
        while !self.is_idle() {
            crate::wait_for([self.0.waker.as_fd()], None);
            self.0.waker.silence();
            self.results();
        }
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
        let (starting, started) = mpsc::channel::<()>();
        let serve = move || {
            sys::leave_descriptor_table(this.0.waker.as_fd());
            drop(starting);
            this.serve();
        };
        if sys::with_signals_blocked(|| thread.spawn(serve)).is_ok() {
            // Until then it shares this thread's table, and would copy the file of the task that comes next.
            let _ = started.recv();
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

impl<Lane, T> std::fmt::Debug for Background<Lane, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Background")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs::{self, File};

    #[test]
    fn a_fork_would_not_inherit_the_file_of_a_task() {
        const FILE: &str = "/dev/full";
        let background = Background::new(Waker::new().unwrap());
        let (opened, is_open) = mpsc::channel();
        let (_stall, ended) = mpsc::channel::<()>();
        background.run((), move || {
            let _file = File::open(FILE).unwrap();
            opened.send(()).unwrap();
            let _ = ended.recv();
        });
        is_open.recv().unwrap();
        let mut inherited = fs::read_dir("/proc/self/fd").unwrap().filter_map(|fd| fd.ok()?.path().read_link().ok());
        assert!(inherited.all(|path| path.as_os_str() != FILE));
    }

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
