//! `muster salloc`: a job on lease to this command, which runs another here while it lasts.

use super::access;
use crate::error::{Error, answer, say};
use crate::launch::queued::submit_attached;
use crate::launch::relay;
use crate::launch::scripts::{cannot_run, exit_of};
use crate::pool::capture::{capture_with, take_along_batch};
use crate::pool::forecast::accept;
use muster_io::{Connection, wait_for};
use muster_model::resources::JobId;
use muster_model::{EnvChange, EnvOverlay, Identity, JobSpec, job_env, printable, signal};
use muster_node::sys::signals::{self, Signals};
use muster_plan::{BatchStart, Grant};
use muster_pool::protocol::ToFront;
use muster_syntax::pool::{Reading, read_salloc};
use rustix::process::{Pid, PidfdFlags, Signal};
use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

/// A job that has not been granted after so long is said to wait.
const NOTICE_AFTER: Duration = Duration::from_millis(500);

pub fn run(words: &[OsString]) -> Result<u8, Error> {
    let mut queued = match capture_with(|process_env| read_salloc(words, process_env))? {
        Reading::Answer(text) => return answer(|out| out.write_all(text.as_bytes())),
        Reading::Job(queued) => queued,
    };
    take_along_batch(&mut queued.spec, None);
    let folder = accept(&queued)?;
    super::lend_links(&mut queued.spec, &folder)?;
    let tell = |news: String| (!queued.spec.request.supervision.quiet).then(|| say(news));
    access::running_pool()?;
    let (mut keeper, id) = submit_attached(&folder, &queued.spec)?;
    let mut first = keeper.poll().transpose();
    if first.is_none() && wait_for([keeper.as_fd()], Some(Instant::now() + NOTICE_AFTER)) == [false] {
        tell(format!("job {id} queued and waiting for resources"));
    }
    let (grant, time_left) = match first.take().unwrap_or_else(|| keeper.receive()) {
        Ok(ToFront::Granted { grant, time_left, .. }) => (grant, time_left),
        Ok(ToFront::Halt(_, reason)) => {
            return Err(Error::refused(format!("job {id} has not started: {}", printable(reason))));
        }
        _ => return Err(Error::internal(format!("job {id} has not started: the pool has ended"))),
    };
    tell(format!("Granted job allocation {id}"));
    let start = BatchStart { run: id.into(), attempt: 1, now: muster_pool::wall_clock(), time_left };
    let ran = command(&queued.spec, &grant, start, folder.path())
        .and_then(|command| supervise(command, &mut keeper, id, queued.batch.kill_signal));
    tell(format!("Relinquishing job allocation {id}"));
    let status = *ran.as_ref().unwrap_or(&muster_model::status::FAILURE);
    relay::conclude(&mut keeper, status, String::new());
    ran
}

fn command(spec: &JobSpec, grant: &Grant, start: BatchStart, pool: &Path) -> Result<Command, Error> {
    let request = spec.request_for(start.run, start.attempt, pool);
    let plan = grant.plan(&request, true).map_err(Error::refused)?;
    let nobody = Identity::default();
    let mut env = EnvOverlay::new(&spec.environment);
    let lease = [EnvChange::set(job_env::LEASED, "1")];
    env.apply(
        [&plan.env[..], &request.env, &grant.batch_variables(spec, start), &lease].into_iter().flatten(),
        &nobody,
    );
    let argv = request.apps[0].program.argv_for(&nobody);
    let mut command = Command::new(&argv[0]);
    command.args(&argv[1..]).env_clear().envs(env.iter()).current_dir(&spec.folder);
    muster_node::sys::process::unblock_signals(&mut command);
    Ok(command)
}

/// Runs the command to its end. The keys of the terminal reach it by themselves, and other signals are passed on.
fn supervise(mut command: Command, keeper: &mut Connection, id: JobId, kill_signal: Option<i32>) -> Result<u8, Error> {
    let caught = Signals::catch(&signal::ENDING).map_err(Error::internal)?;
    signals::block(&[signals::SIGTSTP, signals::SIGTTOU]);
    let spawned = command.spawn().map_err(|error| cannot_run("the command", command.get_program().as_ref(), &error));
    let mut child: Child = spawned?;
    let pidfd = rustix::process::pidfd_open(Pid::from_child(&child), PidfdFlags::empty()).map_err(Error::internal)?;
    let pass_on =
        |number| Signal::from_named_raw(number).map(|signal| rustix::process::pidfd_send_signal(&pidfd, signal));
    let mut is_granted = true;
    loop {
        while is_granted && let Some(message) = keeper.poll().transpose() {
            let reason = match message {
                Ok(ToFront::Halt(_, reason) | ToFront::TimeIsUp(_, reason)) => reason,
                Ok(ToFront::Released) | Err(_) => "the pool has ended".into(),
                Ok(_) => continue,
            };
            is_granted = false;
            keeper.hang_up();
            say(format!("Job allocation {id} has been revoked: {}", printable(reason)));
            kill_signal.map(pass_on);
        }
        while let Some(signal) = caught.take() {
            (!signal.from_terminal).then(|| pass_on(signal.signal));
        }
        let watched = if is_granted { keeper.as_fd() } else { caught.as_fd() };
        if let [true, ..] = wait_for([pidfd.as_fd(), caught.as_fd(), watched], None) {
            let status = exit_of(child.wait().map_err(Error::internal)?).status();
            // Its work may have been cut short.
            return Ok(if is_granted { status } else { status.max(muster_model::status::FAILURE) });
        }
    }
}
