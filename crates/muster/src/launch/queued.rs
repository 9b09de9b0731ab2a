//! A launch command that waits its turn in the pool, and then drives its job on the pool's agents.

use super::restart::Attempt;
use super::{relay, start};
use crate::error::{Error, answer, say};
use crate::front::LaunchEnd;
use crate::pool::capture::capture;
use crate::pool::client::{Pool, not_running, running_keeper};
use crate::pool::forecast::{folder_for, forecast};
use crate::pool::lookup::folder_in_variable;
use crate::this_process::ThisProcess;
use muster_api::{Act, JobRef, Scope, Verb};
use muster_io::Connection;
use muster_job::CallerContext;
use muster_model::{JobSpec, printable, resources::JobId, signal};
use muster_node::sys::signals;
use muster_pool::folder::Folder;
use muster_pool::grant;
use muster_pool::protocol::{FromFront, ToFront, ToKeeper};
use muster_syntax::flags::Dialect;
use muster_syntax::pool::{self, ATTACHED, Reading};
use muster_syntax::run::RUN;
use std::{ffi::OsString, path::Path, time::Duration};

/// What the controller gets to record the end of a job whose verdict the keeper has.
const RECORDING_TIME: Duration = Duration::from_secs(5);

/// Whether a launch has queued.
pub enum Way {
    /// The launch has gone through the pool, and ended with this status.
    Pool(u8),
    /// It does not queue, and its words are in this dialect.
    Direct(&'static Dialect),
}

/// `muster run` queues if it is told to, and the other launch commands if `MUSTER_POOL` is set. Inside a job none does.
pub fn choose_way(dialect: &'static Dialect, words: &[OsString]) -> Result<Way, Error> {
    let is_run = dialect.command == RUN.command;
    let queues = if is_run { pool::asks_for_pool(words) } else { folder_in_variable().is_some() };
    let dialect = if is_run && queues { &ATTACHED } else { dialect };
    if !queues || pool::enclosing_job(&ThisProcess).is_some() {
        return Ok(Way::Direct(dialect));
    }
    let queued = match capture(dialect, words)? {
        Reading::Answer(text) => return answer(|out| out.write_all(text.as_bytes())).map(Way::Pool),
        Reading::Job(queued) => queued,
    };
    let request = &queued.spec.request;
    if queued.spec.is_script {
        muster_pool::script::refuse_sbatch_lines(&queued.spec).map_err(Error::refused)?;
    }
    let program = request.apps[0].program.argv_for(&muster_model::Identity::default()).into_iter().next();
    if let Some(folder) = program.filter(|name| is_run && Path::new(name).join("state").is_dir()) {
        return Err(Error::refused(format!("write --pool={}, since the folder may be left out", printable(folder))));
    }
    match request.resources.test_only || request.preview.dry_run {
        true if request.resources.cluster.is_some() || request.preview.topology.is_some() => Ok(Way::Direct(dialect)),
        true => forecast(&mut Pool::open(folder_for(&queued)?)?, &queued.spec).map(Way::Pool),
        false => queue(&folder_for(&queued)?, queued.spec).map(|outcome| Way::Pool(outcome.conclude())),
    }
}

fn get_attach_token(folder: &Folder) -> Result<(Connection, u64), Error> {
    loop {
        let mut keeper = running_keeper(folder)?;
        keeper.send(&ToKeeper::Front(FromFront::Queue));
        match keeper.receive() {
            Ok(ToFront::AttachToken(attach_token)) => return Ok((keeper, attach_token)),
            Ok(ToFront::Crowded) => drop(keeper),
            _ => return Err(not_running(folder)),
        }
        std::thread::sleep(Duration::from_millis(500));
    }
}

/// Queues a job whose grant will come on the connection.
pub fn submit_attached(folder: &Folder, spec: &JobSpec) -> Result<(Connection, JobId), Error> {
    let (keeper, attach_token) = get_attach_token(folder)?;
    let submit = muster_api::Submit { spec: Box::new(spec.clone()), attach_token: Some(attach_token) };
    let submitted = Pool::open(folder.clone())?.call(&submit)?;
    crate::pool::client::pass_on_warning(&submitted);
    Ok((keeper, submitted.id))
}

fn queue(folder: &Folder, spec: JobSpec) -> Result<LaunchEnd, Error> {
    let (mut keeper, id) = submit_attached(folder, &spec)?;
    if let Some(earlier) = Attempt::current().last_job
        && let Err(error) = forget_attempt(folder, earlier)
    {
        say(format!("job {earlier} stays in the pool as a failure: {}", error.into_message()));
    }
    loop {
        let mut waits_again = false;
        let mut outcome = take_turn(folder, id, &spec, &mut keeper, &mut waits_again)?;
        if let LaunchEnd::Failed(failure) = &mut outcome {
            failure.note_job(id);
        }
        if !waits_again {
            return Ok(outcome);
        }
        // The front has caught them.
        signals::unblock(&[&signal::ENDING[..], &[signal::TSTP]].concat());
    }
}

/// A new job has taken its place, so `wait` and `pool start -- COMMAND` must not count it as a failure.
fn forget_attempt(folder: &Folder, job: JobId) -> Result<(), Error> {
    let mut pool = Pool::open(folder.clone())?;
    pool.wait(&Scope::one(job.into()), RECORDING_TIME)?;
    let acted = pool.call(&Act { verb: Verb::Forget, jobs: vec![JobRef(job.into())], all: false })?;
    acted.refused.into_iter().next().map_or(Ok(()), |refused| Err(refused.error.into()))
}

/// Waits for a grant, and drives the job on it.
fn take_turn(
    folder: &Folder,
    id: JobId,
    spec: &JobSpec,
    keeper: &mut Connection,
    waits_again: &mut bool,
) -> Result<LaunchEnd, Error> {
    let (grant, time_left) = match keeper.receive() {
        Ok(ToFront::Granted { grant, time_left, .. }) => (grant, time_left),
        Ok(ToFront::Halt(status, reason)) => {
            return Err(Error::new(status, format!("job {id} has not started: {}", printable(reason))));
        }
        _ => return Err(Error::internal(format!("job {id} has not started: the pool has ended"))),
    };
    let mut request = spec.request_for(id.into(), 1, folder.path());
    Attempt::current().name(&mut request);
    // The pool keeps the time, since only it knows when the job is suspended.
    request.supervision.time_limit = None;
    // They were given before the job was queued.
    request.warnings.clear();
    let plan = grant.plan(&request, spec.is_script).map_err(Error::refused)?;
    start::carry_out(plan, &request, spec.launch_settings(), |plan, settings| {
        let caller =
            CallerContext { time_left, environment: spec.environment.clone(), ..relay::caller(plan, settings) };
        let mut launch = start::prepare(plan, &request, caller)?;
        grant::confine(&mut launch, &grant).map_err(Error::refused)?;
        relay::try_to_drive(launch, keeper, waits_again)
    })
}
