//! Putting requests to a pool's controller, or to its journal when it has none, and reaching its keeper.

use crate::error::{Error, say};
use muster_api::{
    Active, ApiError, Client, Counts, Describe, Described, ErrorKind, JobRow, LONGEST_PAGE, List, Method, Micros, Page,
    PoolStatus, Progress, Report, ReportPage, Scope, Status, Wait,
};
use muster_io::{Address, Connection};
use muster_model::resources::{JobId, RunId};
use muster_model::{printable, status};
use muster_pool::folder::Folder;
use muster_pool::job_table::JobTable;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use std::time::Duration;
use std::{io, path::Path};

impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        use ErrorKind::*;
        match error.kind {
            Journal | BatchSystem | Malformed | Disconnected | Busy | TooSlow | Other => Self::internal(error),
            UnsupportedVersion | UnknownRequest | InvalidRequest => Self::refused(format!(
                "the pool does not understand this muster ({error}); if another one has started it, stop it and start it again"
            )),
            LineTooLong | NoSuchJob | NoSuchNode | NoSuchReservation | NoSuchSource | WrongState | Refused
            | KeyConflict | Stopping | CursorExpired | OtherBuild => Self::new(status::REFUSED, error),
        }
    }
}

/// `None` if nobody is there.
fn reach<T>(
    folder: &Folder,
    address: Option<Address>,
    open: fn(&Address, &Path) -> io::Result<T>,
) -> Result<Option<T>, Error> {
    use io::ErrorKind::{ConnectionRefused, NotFound, Unsupported};
    let Some(address) = address else { return Ok(None) };
    let cannot = |why: String| Error::refused(format!("cannot use the pool in '{}': {why}", printable(folder.path())));
    match open(&address, &folder.state()) {
        Ok(connection) => Ok(Some(connection)),
        Err(error) if matches!(error.kind(), ConnectionRefused | NotFound) => Ok(None),
        Err(error) if error.kind() == Unsupported => {
            let stop = folder.command("pool stop");
            Err(cannot(format!("{error}; stop it with '{stop}' and start it again, which keeps its jobs")))
        }
        // Its host may be gone, or out of reach from here. The journal can still be read.
        Err(error) if !address.is_here() => {
            say(format!("warning: cannot reach the pool on {}: {error}", printable(&address.host)));
            Ok(None)
        }
        Err(error) => Err(cannot(error.to_string())),
    }
}

/// A connection to the keeper, which must be this build. `None` if there is no keeper.
pub fn keeper(folder: &Folder) -> Result<Option<Connection>, Error> {
    reach(folder, folder.keeper(), Connection::to)
}

pub fn running_keeper(folder: &Folder) -> Result<Connection, Error> {
    keeper(folder)?.ok_or_else(|| not_running(folder))
}

/// The keeper's address, if one of any build answers there.
pub fn living_keeper(folder: &Folder) -> Option<Address> {
    folder.keeper().filter(|keeper| keeper.answers(&folder.state()))
}

pub fn not_running(folder: &Folder) -> Error {
    let path = printable(folder.path());
    Error::refused(format!("the pool in '{path}' is not running; start it with '{}'", folder.command("pool start")))
}

/// Reads the journal, whether the pool runs or not.
pub fn read_job_table(folder: &Folder) -> Result<JobTable, Error> {
    folder.read_job_table(crate::format_1::convert).map_err(Error::internal)
}

/// The form in which a command takes the rows of a listing.
pub trait ListedRow: DeserializeOwned {
    fn of(row: JobRow) -> Self;
}

impl ListedRow for JobRow {
    fn of(row: JobRow) -> Self {
        row
    }
}

/// For a command that only passes a million rows on.
impl ListedRow for Box<RawValue> {
    fn of(row: JobRow) -> Self {
        serde_json::value::to_raw_value(&row).expect("a row can be written as JSON")
    }
}

/// A pool, running or not.
pub struct Pool {
    pub folder: Folder,
    controller: Option<Client>,
    /// The journal, once it has had to stand in for the controller.
    job_table: Option<JobTable>,
}

impl Pool {
    pub fn open(folder: Folder) -> Result<Self, Error> {
        folder.check_owner().map_err(Error::refused)?;
        Ok(Self { controller: reach(&folder, folder.controller(), Client::connect)?, folder, job_table: None })
    }

    /// A folder in which no pool has started yet counts as a stopped pool without jobs.
    pub fn open_or_empty(folder: Folder) -> Result<Self, Error> {
        if folder.state().try_exists().is_ok_and(|exists| !exists) {
            return Ok(Self { folder, controller: None, job_table: Some(JobTable::default()) });
        }
        Self::open(folder)
    }

    pub fn is_running(&self) -> bool {
        self.controller.is_some()
    }

    /// For a request that gets more than one answer, or none.
    pub fn into_controller(self) -> Result<Client, Error> {
        self.controller.ok_or_else(|| not_running(&self.folder))
    }

    /// `None` if there is no controller, or it has gone meanwhile.
    fn ask<T: DeserializeOwned>(&mut self, request: &impl Method) -> Option<Result<T, ApiError>> {
        loop {
            let controller = self.controller.as_mut()?;
            controller.send(request);
            match controller.receive() {
                // The pool has made room for others, and has not acted on the request.
                Err(error) if error.kind == ErrorKind::Busy => {
                    self.controller = reach(&self.folder, self.folder.controller(), Client::connect).ok().flatten();
                }
                Err(error) if error.kind == ErrorKind::Disconnected => self.controller = None,
                answer => return Some(answer),
            }
        }
    }

    /// For a request that needs the pool to run.
    pub fn call<M: Method>(&mut self, request: &M) -> Result<M::Answer, Error> {
        Ok(self.try_call(request)??)
    }

    /// As [`Self::call`], but the pool's own refusal is kept apart.
    pub fn try_call<M: Method>(&mut self, request: &M) -> Result<Result<M::Answer, ApiError>, Error> {
        if !self.is_running() {
            return Err(not_running(&self.folder));
        }
        self.ask(request).ok_or_else(|| unanswered(&self.folder))
    }

    /// For a request that the journal can answer as well.
    fn call_or_read<T: DeserializeOwned>(
        &mut self,
        request: &impl Method,
        read: impl FnOnce(&JobTable) -> Result<T, ApiError>,
    ) -> Result<T, Error> {
        match self.ask(request) {
            Some(answer) => Ok(answer?),
            None => Ok(read(self.job_table()?)?),
        }
    }

    pub fn job_table(&mut self) -> Result<&JobTable, Error> {
        let job_table = self.job_table.take().map_or_else(|| read_job_table(&self.folder), Ok)?;
        Ok(self.job_table.insert(job_table))
    }

    pub fn status(&mut self) -> Result<PoolStatus, Error> {
        self.call(&Status {})
    }

    pub fn describe(&mut self, id: JobId) -> Result<Described, Error> {
        self.call_or_read(&Describe { id }, |job_table| job_table.describe(id))
    }

    pub fn supply(&mut self) -> Result<muster_api::Supply, Error> {
        self.call_or_read(&muster_api::AllocList {}, |job_table| Ok(job_table.supply.list()))
    }

    pub fn report(&mut self, request: &Report) -> Result<ReportPage, Error> {
        self.call_or_read(request, |job_table| {
            Ok(job_table.report(request, muster_pool::micros(muster_pool::wall_clock())))
        })
    }

    /// Waits until the jobs have ended or the timeout has passed. With the pool stopped it answers at once.
    pub fn wait(&mut self, jobs: &Scope, timeout: Duration) -> Result<Counts, Error> {
        let request = Wait { jobs: jobs.clone(), timeout: Some(muster_pool::micros(timeout)) };
        Ok(self.call_or_read(&request, |job_table| job_table.count(jobs).map(Progress::of))?.counts())
    }

    pub fn counts(&mut self, jobs: &Scope) -> Result<Counts, Error> {
        self.wait(jobs, Duration::ZERO)
    }

    pub fn active(&mut self, before: JobId, since: Micros) -> Result<Vec<RunId>, Error> {
        let request = Active { before, since };
        let active = self.call_or_read(&request, |job_table| Ok(job_table.active(request)))?;
        Ok(active.jobs.into_iter().map(|job| job.0).collect())
    }

    fn page<Row: ListedRow>(&mut self, list: &List) -> Result<Page<Row>, Error> {
        self.call_or_read(list, |job_table| {
            let Page { jobs, counts, next, latest } = job_table.list(list)?;
            Ok(Page { jobs: jobs.into_iter().map(Row::of).collect(), counts, next, latest })
        })
    }

    /// Hands over the rows page by page, up to the limit, which may be that of many pages.
    pub fn each_page<Row: ListedRow>(
        &mut self,
        list: &List,
        mut take: impl FnMut(&mut Self, Vec<Row>) -> Result<(), Error>,
    ) -> Result<Counts, Error> {
        let mut left = list.limit;
        let mut after = list.after;
        loop {
            let page = self.page(&List { after, limit: left.min(LONGEST_PAGE), ..list.clone() })?;
            left = left.saturating_sub(page.jobs.len() as u32);
            after = page.next;
            take(self, page.jobs)?;
            if left == 0 || after.is_none() {
                return Ok(page.counts);
            }
        }
    }

    /// All rows up to the limit, with the counts of the whole scope.
    pub fn rows(&mut self, list: &List) -> Result<(Vec<JobRow>, Counts), Error> {
        let mut rows = Vec::new();
        let counts = self.each_page(list, |_, page: Vec<JobRow>| {
            rows.extend(page);
            Ok(())
        })?;
        Ok((rows, counts))
    }

    /// The job that was submitted last, of those that are not forgotten.
    pub fn latest(&mut self) -> Result<Option<JobId>, Error> {
        Ok(self.page::<JobRow>(&List { jobs: Scope::new(Vec::new(), None), ..List::default() })?.latest)
    }

    /// The row of a single job, a whole array or one element.
    pub fn row(&mut self, id: RunId) -> Result<JobRow, Error> {
        let (mut rows, _) = self.rows(&List { jobs: Scope::one(id), limit: 1, ..List::default() })?;
        Ok(rows.pop().ok_or(ApiError::no_such_job(id))?)
    }
}

pub fn unanswered(folder: &Folder) -> Error {
    let jobs = folder.command("jobs");
    Error::internal(format!("the pool's controller has ended before it answered; '{jobs}' shows what it did"))
}

pub fn pass_on_warning(submitted: &muster_api::Submitted) {
    submitted.warning.iter().for_each(|warning| say(format!("warning: {warning}")));
}
