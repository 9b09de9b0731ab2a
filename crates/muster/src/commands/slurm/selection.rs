//! Choosing jobs by Slurm's ids and filters.

use crate::error::{Error, say};
use crate::pool::client::Pool;
use crate::render::slurm::Site;
use crate::render::slurm::job::{JobView, State};
use muster_api::{JobReport, JobState, JobTerms, Report, SlurmId};
use muster_model::resources::Span;
use muster_model::{hostlist, ranges};

/// How long an ended job stays among squeue's and scontrol's, unless it is asked for by its id.
pub const MIN_JOB_AGE: u64 = 300;

/// The most elements that one command takes one by one.
const MOST_UNFOLDED: u64 = 4_000_000;

/// `7`, `7_3` or `7_[1-5]`, each perhaps with a step as in `7.0`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub number: u64,
    /// Inclusive ranges. Empty for a whole job.
    pub elements: Vec<(u32, u32)>,
    pub step: Option<String>,
}

impl Target {
    fn read(text: &str) -> Option<Self> {
        let (job, step) = text.split_once('.').map_or((text, None), |(job, step)| (job, Some(step.into())));
        let (number, elements) = job.split_once('_').unwrap_or((job, "*"));
        let list = elements.trim_start_matches('[').trim_end_matches(']');
        let elements = if list == "*" { Vec::new() } else { ranges::parse(list.split('%').next()?).ok()? };
        Some(Self { number: number.parse().ok().filter(|&number| number > 0)?, elements, step })
    }

    /// Each word may be a list with commas.
    pub fn list(words: &[impl AsRef<str>]) -> Result<Vec<Self>, Error> {
        let items = words.iter().flat_map(|word| hostlist::items(word.as_ref())).filter(|item| !item.is_empty());
        let invalid = |item| Error::refused(format!("Invalid job id specified: '{item}'; write 7, 7_3 or 7_[1-5]"));
        items.map(|item| Self::read(item).ok_or_else(|| invalid(item))).collect()
    }

    pub fn id(&self) -> SlurmId {
        let element = if let [(first, last)] = self.elements[..] { (first == last).then_some(first) } else { None };
        SlurmId { number: self.number, element }
    }

    /// Whether it names the row's job or element. A row of many elements must have been narrowed.
    pub fn names(&self, view: &JobView) -> bool {
        let has = |element: u32| self.elements.iter().any(|&(first, last)| (first..=last).contains(&element));
        let first_element = view.job.element.or(view.job.folded.first().map(|span| span.first));
        let is_whole = self.elements.is_empty();
        (self.number == u64::from(view.job.id.0) && (is_whole || first_element.is_some_and(has)))
            || (is_whole && self.number == view.number())
    }
}

/// The filters that the commands share. An empty list lets every job pass.
#[derive(Debug, Default)]
pub struct Filter {
    pub targets: Vec<Target>,
    pub states: Vec<State>,
    pub names: Vec<String>,
    pub users: Vec<String>,
    pub partitions: Vec<String>,
    pub accounts: Vec<String>,
    pub qos: Vec<String>,
    pub wckeys: Vec<String>,
    pub reservations: Vec<String>,
    pub nodes: Vec<String>,
    pub since: Option<u64>,
    pub until: Option<u64>,
    pub with_details: bool,
}

/// The rows that a filter has let through.
pub struct Selection {
    pub site: Site,
    pub jobs: Vec<JobReport>,
    terms: Vec<JobTerms>,
    /// The targets that name nothing.
    pub unknown: Vec<SlurmId>,
}

impl Selection {
    pub fn view<'a>(&'a self, job: &'a JobReport) -> JobView<'a> {
        JobView { job, terms: &self.terms[job.terms], step: None, site: &self.site, unit: None }
    }

    pub fn views(&self) -> impl Iterator<Item = JobView<'_>> {
        self.jobs.iter().map(|job| self.view(job))
    }

    /// Gives each element a row of its own.
    pub fn unfold(&mut self) -> Result<(), Error> {
        if self.jobs.iter().flat_map(|job| &job.folded).map(|span| span.count()).sum::<u64>() > MOST_UNFOLDED {
            return Err(Error::refused(format!("that is more than {MOST_UNFOLDED} elements, which is the limit")));
        }
        for mut job in std::mem::take(&mut self.jobs) {
            let spans = std::mem::take(&mut job.folded);
            let elements = spans.iter().flat_map(|span| (span.first..=span.last).step_by(span.step as usize));
            self.jobs.extend(elements.map(|element| JobReport { element: Some(element), ..job.clone() }));
            self.jobs.extend(spans.is_empty().then_some(job));
        }
        Ok(())
    }
}

pub fn node_names(list: Option<&str>) -> Result<Vec<String>, Error> {
    list.map_or(Ok(Vec::new()), hostlist::expand).map_err(Error::refused)
}

impl Filter {
    pub fn select(&self, pool: &mut Pool, site: Site) -> Result<Selection, Error> {
        let mut selection = Selection { site, jobs: Vec::new(), terms: Vec::new(), unknown: Vec::new() };
        let mut states: Vec<_> = self.states.iter().filter_map(|state| state.within).collect();
        let is_hopeless = !selection.site.is_among(&self.users) || (states.is_empty() && !self.states.is_empty());
        if is_hopeless || !pool.folder.state().is_dir() {
            selection.unknown.extend(self.targets.iter().map(Target::id).filter(|_| !is_hopeless));
            return Ok(selection);
        }
        states.dedup();
        let mut request = Report {
            ids: Some(self.targets.iter().map(Target::id).collect()).filter(|ids: &Vec<_>| !ids.is_empty()),
            states,
            names: Some(self.names.clone()).filter(|names| !names.is_empty()),
            since: self.since,
            until: self.until,
            with_details: self.with_details,
            after: None,
        };
        let mut has_partitions;
        loop {
            let mut page = pool.report(&request)?;
            selection.site.name_as(&page);
            has_partitions = page.has_partitions;
            let known = selection.terms.len();
            selection.jobs.extend(page.jobs.drain(..).map(|job| JobReport { terms: known + job.terms, ..job }));
            selection.terms.append(&mut page.terms);
            selection.unknown = page.unknown;
            request.after = page.next;
            if request.after.is_none() {
                break;
            }
        }
        let mut jobs = std::mem::take(&mut selection.jobs);
        jobs.retain_mut(|job| self.narrow(job) && self.passes(&selection.view(job), has_partitions));
        if !pool.is_running() && jobs.iter().any(|job| job.state == JobState::Pending) {
            say(format!(
                "warning: the pool is not running, so no job starts before '{}'",
                pool.folder.command("pool start")
            ));
        }
        Ok(Selection { jobs, ..selection })
    }

    /// Keeps those of a row's many elements that the targets name, and says whether any is left.
    fn narrow(&self, job: &mut JobReport) -> bool {
        let targets = || self.targets.iter().filter(|target| target.number == u64::from(job.id.0));
        if job.folded.is_empty() || targets().next().is_none() || targets().any(|target| target.elements.is_empty()) {
            return true;
        }
        let mut ranges: Vec<_> = targets().flat_map(|target| target.elements.iter().copied()).collect();
        ranges.sort_unstable();
        let mut kept = Vec::<Span>::new();
        for span in &job.folded {
            for &(first, last) in &ranges {
                let after_kept = kept.last().map_or(0, |kept| u64::from(kept.last) + 1);
                let skipped = u64::from(first).max(after_kept).saturating_sub(span.first.into());
                let first = u64::from(span.first) + skipped.next_multiple_of(span.step.into());
                let last = last.min(span.last);
                if first <= last.into() {
                    let first = first as u32;
                    kept.push(Span { first, last: last - (last - first) % span.step, step: span.step });
                }
            }
        }
        job.folded = kept;
        !job.folded.is_empty()
    }

    /// Without partitions of a file's, the one partition answers to any name.
    fn passes(&self, view: &JobView, has_partitions: bool) -> bool {
        let allows =
            |list: &[String], value: Option<&str>| list.is_empty() || list.iter().any(|it| Some(&**it) == value);
        let labels = &view.terms.labels;
        let names_ranges =
            self.targets.iter().any(|target| target.id().element.is_none() && !target.elements.is_empty());
        (self.states.is_empty() || self.states.contains(&view.state()))
            && (!names_ranges || self.targets.iter().any(|target| target.names(view)))
            && (!has_partitions || allows(&self.partitions, Some(view.partition())))
            && allows(&self.accounts, labels.account.as_deref())
            && allows(&self.qos, labels.qos.as_deref())
            && allows(&self.wckeys, labels.wckey.as_deref())
            && allows(&self.reservations, view.terms.reservation.as_deref())
            && (self.nodes.is_empty() || view.nodes().iter().any(|node| self.nodes.contains(&node.name)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_read_as_slurm_writes_them() {
        let read = |word| {
            Target::list(&[word]).ok().map(|all| Vec::from_iter(all.into_iter().map(|it| (it.number, it.elements))))
        };
        assert_eq!(
            read("7,8_3,9_[1-2,5%2],10.batch").unwrap(),
            [(7, vec![]), (8, vec![(3, 3)]), (9, vec![(1, 2), (5, 5)]), (10, vec![])]
        );
        assert!(["x", "0", "7_", "7_[3-1]"].map(read).iter().all(Option::is_none));
    }
}
