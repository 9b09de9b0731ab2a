//! Jobs and nodes as Slurm's commands show them. One table of [`fields`] serves squeue, sacct and sinfo.

pub mod fields;
pub mod job;
pub mod layout;
pub mod node;
pub mod records;
pub mod step;
pub mod units;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use muster_api::{ReportPage, Seconds};
use muster_model::UNNAMED_CLUSTER;

/// What all rows of a listing share. A pool is one user's.
#[derive(Clone, Debug)]
pub struct Site {
    pub now: ZonedDateTime,
    pub user: String,
    pub uid: u32,
    pub group: String,
    pub gid: u32,
    pub cluster: String,
    pub default_partition: String,
    /// As for strftime.
    pub time_format: String,
}

/// The name of the number in a file such as /etc/passwd.
fn name_in(file: &str, number: u32) -> Option<String> {
    let text = std::fs::read_to_string(file).ok()?;
    let line = text.lines().find(|line| line.split(':').nth(2) == Some(&number.to_string()))?;
    line.split(':').next().map(Into::into)
}

impl Site {
    pub fn here() -> Self {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let uid = rustix::process::getuid().as_raw();
        let gid = rustix::process::getgid().as_raw();
        let time_format = variable("SLURM_TIME_FORMAT").filter(|format| format.contains('%'));
        Self {
            now: ZonedDateTime::now(),
            user: name_in("/etc/passwd", uid).or_else(|| variable("USER")).unwrap_or(uid.to_string()),
            uid,
            group: name_in("/etc/group", gid).unwrap_or(gid.to_string()),
            gid,
            cluster: UNNAMED_CLUSTER.into(),
            default_partition: UNNAMED_CLUSTER.into(),
            time_format: time_format.unwrap_or("%Y-%m-%dT%H:%M:%S".into()),
        }
    }

    /// Takes the names that the pool's cluster has.
    pub fn name_as(&mut self, page: &ReportPage) {
        self.cluster = page.cluster.clone().unwrap_or(UNNAMED_CLUSTER.into());
        self.default_partition = page.default_partition.clone().unwrap_or(UNNAMED_CLUSTER.into());
    }

    /// Whether a list of users, by name or by number, has the pool's. An empty one has.
    pub fn is_among(&self, users: &[String]) -> bool {
        let is_own = |user: &String| {
            *user == self.user || user.parse() == Ok(self.uid) || std::env::var("USER").is_ok_and(|own| own == *user)
        };
        users.iter().all(String::is_empty) || users.iter().any(is_own)
    }

    pub fn seconds_now(&self) -> Seconds {
        self.now.timestamp().as_second().try_into().unwrap_or_default()
    }

    pub fn moment(&self, at: Option<Seconds>, otherwise: &str) -> String {
        let at = at.and_then(|at| Timestamp::from_second(at.try_into().ok()?).ok());
        let zone: TimeZone = self.now.time_zone().clone();
        let text = at.and_then(|at| jiff::fmt::strtime::format(&self.time_format, &at.to_zoned_datetime(zone)).ok());
        text.unwrap_or_else(|| otherwise.into())
    }

    /// The line that heads a long listing.
    pub fn date_line(&self) -> String {
        self.now.strftime("%a %b %d %H:%M:%S %Y").to_string()
    }
}
