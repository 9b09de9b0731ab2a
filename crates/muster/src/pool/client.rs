//! Finding the pool, and putting requests to it.

use crate::error::{Error, answer};
use muster_io::{Address, Connection};
use muster_model::printable;
use muster_pool::folder::Folder;
use muster_pool::job_table::{Counts, JobTable, Listing, Row};
use muster_pool::protocol::{Ask, Reply, Status};
use std::path::{Path, PathBuf};
use std::{io, num::NonZero, rc::Rc};

/// How many rows one answer of the controller holds, which keeps it from being busy for long.
const PAGE: u32 = 20_000;

/// The flags of every command that speaks to a pool.
#[derive(clap::Args)]
pub struct Common {
    /// The pool's folder (default: MUSTER_POOL's, or else ~/.local/state/muster/pool)
    #[arg(long, value_name = "DIR")]
    pub pool: Option<PathBuf>,
    /// Answer in JSON
    #[arg(long)]
    pub json: bool,
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(Into::into)
}

pub fn folder_in_variable() -> Option<PathBuf> {
    variable(muster_model::job_env::FOLDER)
}

/// Where pools lie whose folder nobody has named.
pub fn usual_place() -> Result<PathBuf, Error> {
    let state = variable("XDG_STATE_HOME").or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    Ok(state
        .ok_or_else(|| Error::refused("there is no home folder for the pool; set MUSTER_POOL to a folder"))?
        .join("muster"))
}

/// Each batch job has a pool of its own, and so has each element of an array. Slurm and PBS give those ids of their
/// own, which LSF and Grid Engine do not.
fn default_name(var: impl Fn(&str) -> Option<String>) -> String {
    let with_element = |job: String, name| match var(name).and_then(|index| index.parse::<NonZero<u64>>().ok()) {
        Some(index) => format!("{job}_{index}"),
        None => job,
    };
    // Others use the name JOB_ID too.
    let is_grid_engine = ["SGE_ROOT", "SGE_TASK_ID", "SGE_O_WORKDIR", "PE_HOSTFILE"].iter().any(|it| var(it).is_some());
    let id = var("SLURM_JOB_ID")
        .or_else(|| var("PBS_JOBID"))
        .or_else(|| Some(with_element(var("LSB_JOBID")?, "LSB_JOBINDEX")))
        .or_else(|| Some(with_element(var("JOB_ID").filter(|_| is_grid_engine)?, "SGE_TASK_ID")));
    id.map_or("pool".into(), |id| format!("pool-{}", id.replace('/', "_")))
}

pub fn folder(named: Option<&Path>) -> Result<Folder, Error> {
    let name = || default_name(|name| Some(variable(name)?.to_string_lossy().into()));
    let path = match named.map(Into::into).or_else(folder_in_variable) {
        Some(path) => path,
        None => usual_place()?.join(name()),
    };
    let mut folder = Folder::new(&path)
        .map_err(|error| Error::refused(format!("cannot use '{}' for the pool: {error}", printable(&path))))?;
    folder.needs_flag = named.is_some();
    Ok(folder)
}

impl Common {
    pub fn folder(&self) -> Result<Folder, Error> {
        folder(self.pool.as_deref())
    }

    pub fn client(&self) -> Result<Client, Error> {
        Client::new(self.folder()?)
    }

    /// Prints the value under `--json`, and otherwise the text, if there is any.
    pub fn print(&self, value: &serde_json::Value, text: &str) -> Result<u8, Error> {
        let line = if self.json { &value.to_string() } else { text };
        answer(|out| if line.is_empty() { Ok(()) } else { writeln!(out, "{line}") })
    }
}

/// `None` if nobody is there.
pub fn connect(folder: &Folder, address: Option<Address>) -> Result<Option<Connection>, Error> {
    use io::ErrorKind::{ConnectionRefused, NotFound};
    match address.map(|address| (Connection::to(&address, &folder.state()), address)) {
        None => Ok(None),
        Some((Ok(connection), _)) => Ok(Some(connection)),
        Some((Err(error), _)) if matches!(error.kind(), ConnectionRefused | NotFound) => Ok(None),
        // Its host may be gone, or out of reach from here. The journal can still be read.
        Some((Err(error), address)) if !address.is_here() && error.kind() != io::ErrorKind::Unsupported => {
            crate::error::say(format!("warning: cannot reach the pool on {}: {error}", printable(&address.host)));
            Ok(None)
        }
        Some((Err(error), _)) => {
            Err(Error::refused(format!("cannot use the pool in '{}': {error}", printable(folder.path()))))
        }
    }
}

pub fn not_running(folder: &Folder) -> Error {
    let (path, start) = (printable(folder.path()), folder.command("pool start"));
    Error::refused(format!("the pool in '{path}' is not running; start it with '{start}'"))
}

pub fn running_keeper(folder: &Folder) -> Result<Connection, Error> {
    connect(folder, folder.keeper())?.ok_or_else(|| not_running(folder))
}

pub struct Client {
    pub folder: Folder,
    connection: Option<Connection>,
    /// The journal, once it has had to stand in for the controller.
    job_table: Option<Rc<JobTable>>,
}

/// The value of an expression if the controller's reply fits the pattern, as it always does within one release.
macro_rules! unpack {
    ($reply:expr, $pattern:pat => $value:expr) => {
        match $reply {
            $pattern => $value,
            other => return Err(Error::internal(format!("the pool has given a strange answer: {other:?}"))),
        }
    };
}
pub(crate) use unpack;

impl Client {
    pub fn new(folder: Folder) -> Result<Self, Error> {
        folder.check_owner().map_err(Error::refused)?;
        Ok(Self { connection: connect(&folder, folder.controller())?, folder, job_table: None })
    }

    pub fn is_running(&self) -> bool {
        self.connection.is_some()
    }

    /// The next reply, or `None` once the controller has ended.
    pub fn listen(&mut self) -> Option<Reply> {
        self.connection.as_mut()?.receive().inspect_err(|_| self.connection = None).ok()
    }

    /// A refusal is an error. With the pool stopped, the journal answers what it can.
    pub fn ask(&mut self, ask: &Ask) -> Result<Reply, Error> {
        let was_running = self.connection.as_mut().map(|connection| connection.send(ask)).is_some();
        let reply = match self.listen() {
            Some(reply) => reply,
            None if matches!(ask, Ask::List(_) | Ask::Describe(_) | Ask::Await { .. } | Ask::ActiveSince { .. }) => {
                self.job_table()?.answer(ask).unwrap_or(Reply::Done)
            }
            None if was_running => {
                let jobs = self.folder.command("jobs");
                return Err(Error::internal(format!(
                    "the pool's controller has ended before it answered; '{jobs}' shows what it did"
                )));
            }
            None => return Err(not_running(&self.folder)),
        };
        match reply {
            Reply::Refused(problem) => Err(Error::refused(problem)),
            Reply::Failed(problem) => Err(Error::internal(problem)),
            reply => Ok(reply),
        }
    }

    pub fn job_table(&mut self) -> Result<Rc<JobTable>, Error> {
        let job_table =
            self.job_table.take().map_or_else(|| self.folder.read_job_table(crate::format_1::convert).map(Rc::new), Ok);
        Ok(self.job_table.insert(job_table.map_err(Error::internal)?).clone())
    }

    pub fn status(&mut self) -> Result<Status, Error> {
        Ok(unpack!(self.ask(&Ask::Status)?, Reply::Status(status) => *status))
    }

    pub fn page(&mut self, listing: &Listing) -> Result<(Vec<Row>, Counts), Error> {
        let page = unpack!(self.ask(&Ask::List(listing.clone()))?, Reply::Page(page) => page);
        Ok((page.rows, page.counts))
    }

    /// Hands over the rows page by page, up to the listing's limit.
    pub fn each_page(
        &mut self,
        listing: &Listing,
        mut take: impl FnMut(&mut Self, Vec<Row>) -> Result<(), Error>,
    ) -> Result<Counts, Error> {
        let (mut left, mut after) = (listing.limit, None);
        loop {
            let (rows, counts) = self.page(&Listing { after, limit: left.min(PAGE), ..listing.clone() })?;
            let is_last = rows.len() < PAGE as usize;
            (left, after) = (left - rows.len() as u32, rows.last().map(|row| row.id));
            take(self, rows)?;
            if is_last {
                return Ok(counts);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_batch_job_and_element_has_a_pool_of_its_own() {
        let name = |variables: &str| {
            let value = |name: &str| variables.split(' ').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
            super::default_name(|name| value(name).map(Into::into))
        };
        assert_eq!(name("SLURM_JOB_ID=7 SLURM_ARRAY_TASK_ID=2"), "pool-7");
        assert_eq!(name("PBS_JOBID=7[2].head"), "pool-7[2].head");
        assert_eq!(name("LSB_JOBID=7 LSB_JOBINDEX=0"), "pool-7");
        assert_eq!(name("LSB_JOBID=7 LSB_JOBINDEX=2"), "pool-7_2");
        assert_eq!(name("JOB_ID=7 SGE_TASK_ID=undefined"), "pool-7");
        assert_eq!(name("JOB_ID=7 SGE_TASK_ID=2"), "pool-7_2");
        assert_eq!(name("JOB_ID=7"), "pool");
    }
}
