//! What a pool relies on in a spec. A client other than muster's own commands may have written it.

use super::{BadPattern, JobSpec};
use crate::resources::{Demand, JobId, Span};
use crate::{App, Identity, MAX_CPUS, MAX_RANKS, printable};
use std::ffi::OsStr;

fn require(holds: bool, problem: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(problem.into()) }
}

fn has_zero_byte(text: &OsStr) -> bool {
    text.as_encoded_bytes().contains(&0)
}

impl JobSpec {
    /// Refuses what a pool cannot do, or what has no meaning.
    pub fn check(&self) -> Result<(), String> {
        let request = &self.request;
        require(
            request.resources.cluster.is_none() && request.preview.topology.is_none(),
            "a pool knows its own nodes; leave out --cluster and --topology",
        )?;
        require(self.folder.is_absolute(), "the job's folder must be a full path")?;
        require(!request.apps.is_empty(), "the job has no program; request.apps needs at least one")?;
        require(
            request.apps.len() == 1 || (!self.is_script && self.commands.is_none()),
            "a job with a script or with commands has exactly one of request.apps",
        )?;
        require(self.script.is_none() || self.is_script, "a job with a script's text needs is_script")?;
        request.apps.iter().try_for_each(|app| self.check_app(app))?;
        for (name, value) in &self.environment {
            if name.as_encoded_bytes().iter().skip(1).any(|&byte| byte == b'=')
                || has_zero_byte(name)
                || has_zero_byte(value)
            {
                return Err(format!("the variable '{}' has a zero byte, or '=' in its name", printable(name)));
            }
        }
        for pattern in self.output.iter().chain(&self.error) {
            if let Err(problem) = pattern.fill(JobId(1).into(), None) {
                return Err(format!("in '{}', {problem}; {}", printable(&pattern.0), BadPattern::HELP));
            }
        }
        self.check_array()
    }

    fn check_app(&self, app: &App) -> Result<(), String> {
        let argv = &app.program.argv;
        let has_others = self.commands.is_some() || !self.request.resources.programs_by_rank.is_empty();
        require(has_others || !argv.is_empty(), "a program of the job has no argv")?;
        require(
            !argv.iter().any(|word| has_zero_byte(&word.render(&Identity::default()))),
            "an argument of the job has a zero byte",
        )?;
        Demand::of(app).check()
    }

    fn check_array(&self) -> Result<(), String> {
        let Some(array) = &self.request.resources.queueing.array else {
            return require(self.commands.is_none(), "a job with commands needs an array that counts them from 1");
        };
        let spans = &array.spans;
        require(
            !spans.is_empty() && Span::are_sound(spans),
            "an array needs spans in rising order, each with first <= last and a step of at least 1",
        )?;
        require(array.throttle != Some(0), "an array's throttle must be at least 1")?;
        require(!self.is_attached, "an attached job runs once, and cannot be an array")?;
        let Some(commands) = &self.commands else { return Ok(()) };
        require(
            spans.iter().all(|span| commands.line(span.first).is_some() && commands.line(span.last).is_some()),
            "the array has an element for which there is no command; they count from 1",
        )?;
        require(!commands.lines.iter().any(|line| line.contains('\0')), "a command of the job has a zero byte")
    }
}

impl Demand {
    /// Refuses counts that no command line could give.
    pub fn check(&self) -> Result<(), String> {
        let per_node = [self.tasks_per_node, self.tasks_per_socket, self.tasks_per_core, self.plane];
        if per_node.into_iter().chain([self.tasks]).flatten().any(|count| count == 0 || count > MAX_RANKS) {
            return Err(format!("a number of ranks must be from 1 to {MAX_RANKS}"));
        }
        let cpus = [self.cpus_per_task, self.cpus_per_gpu, self.threads_per_core];
        if cpus.into_iter().flatten().any(|count| count == 0 || count > MAX_CPUS) {
            return Err(format!("a number of CPUs must be from 1 to {MAX_CPUS}"));
        }
        require(
            self.nodes.is_none_or(|nodes| 0 < nodes.max && nodes.min <= nodes.max),
            "a number of nodes needs a max of at least 1, and a min that is no greater",
        )
    }
}
