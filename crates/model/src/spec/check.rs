//! What a pool relies on in a spec. A client other than muster's own commands may have written it.

use super::{BadPattern, JobSpec};
use crate::placement::{Binding, Mapping, Pin, Placement};
use crate::resources::{CpuBind, Demand, GpuBind, JobId, Layout, Span};
use crate::{App, Identity, MAX_CPUS, MAX_RANKS, Program, printable};
use std::ffi::OsStr;
use std::time::Duration;

/// No span this long makes a clock overflow. It is well above what a command line can give.
const LONGEST: Duration = Duration::from_secs(1000 * 365 * 24 * 3600);

/// In bytes.
const LONGEST_KEY: usize = 1000;

fn require(holds: bool, problem: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(problem.into()) }
}

fn check_count(name: &str, count: impl Into<Option<u32>>, most: u32) -> Result<(), String> {
    match count.into() {
        Some(count) if count == 0 || count > most => Err(format!("{name} must be from 1 to {most}, and is {count}")),
        _ => Ok(()),
    }
}

fn check_ranges<'a>(name: &str, ranges: impl IntoIterator<Item = &'a (u32, u32)>, bound: u32) -> Result<(), String> {
    match ranges.into_iter().find(|&&(first, last)| first > last || last >= bound) {
        Some((first, last)) => Err(format!("{name} needs rising ranges below {bound}, and has [{first}, {last}]")),
        None => Ok(()),
    }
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
            request.apps.len() == 1 || (!self.is_script && !self.runs_commands()),
            "a job with a script or with commands has exactly one of request.apps",
        )?;
        require(self.script.is_none() || self.is_script, "a job with a script's text needs is_script")?;
        require(self.batch.is_none() || self.is_script, "a batch job needs is_script")?;
        let has_scripts =
            request.resources.step.as_ref().is_some_and(|step| step.prolog.is_some() || step.epilog.is_some());
        require(
            self.is_attached || !(has_scripts || request.supervision.wait_after_first.is_some()),
            "a step's prolog and epilog, and wait_after_first, need a launch command that stays attached",
        )?;
        request.apps.iter().try_for_each(|app| self.check_app(app))?;
        request.resources.programs_by_rank.iter().try_for_each(check_program)?;
        check_placement(&request.placement)?;
        self.check_times()?;
        for (name, value) in &self.environment {
            if name.as_encoded_bytes().iter().skip(1).any(|&byte| byte == b'=')
                || has_zero_byte(name)
                || has_zero_byte(value)
            {
                return Err(format!("the variable '{}' has a zero byte, or '=' in its name", printable(name)));
            }
        }
        let inputs = self.input.iter().chain(self.batch.iter().flat_map(|batch| &batch.input));
        for pattern in self.output.iter().chain(&self.error).chain(inputs) {
            if let Err(problem) = pattern.fill(JobId(1).into(), 1, None) {
                return Err(format!("in '{}', {problem}; {}", printable(&pattern.0), BadPattern::HELP));
            }
        }
        require(self.input.is_none() || !self.is_attached, "an attached job reads its command's input")?;
        self.check_key()?;
        self.check_array()
    }

    fn check_key(&self) -> Result<(), String> {
        let Some(key) = &self.key else { return Ok(()) };
        require(!self.is_attached, "an attached job cannot have a key")?;
        if key.is_empty() || key.len() > LONGEST_KEY || key.contains(char::is_control) {
            return Err(format!("a key must have from 1 to {LONGEST_KEY} bytes, and no control character"));
        }
        Ok(())
    }

    fn check_app(&self, app: &App) -> Result<(), String> {
        let has_others = self.runs_commands() || !self.request.resources.programs_by_rank.is_empty();
        if !has_others || !app.program.argv.is_empty() {
            check_program(&app.program)?;
        }
        check_ranges("listed_ranks", &app.program.listed_ranks, MAX_RANKS)?;
        check_layout(&app.resources.layout)?;
        Demand::of(app).check()
    }

    fn check_times(&self) -> Result<(), String> {
        let settings = &self.settings;
        let supervision = &self.request.supervision;
        let times = [
            ("time_limit", supervision.time_limit),
            ("warning.before", supervision.warning.map(|warning| warning.before)),
            ("delay", self.request.resources.queueing.delay),
            ("grace", Some(settings.grace.short.max(settings.grace.long))),
            ("host_timeout", Some(settings.hosts.host_timeout)),
            ("start_timeout", Some(settings.hosts.start_timeout)),
            ("fence_timeout", settings.protocols.iter().filter_map(|options| options.fence_timeout).max()),
        ];
        match times.into_iter().find(|&(_, time)| time > Some(LONGEST)) {
            Some((name, _)) => Err(format!("{name} must be at most {} seconds", LONGEST.as_secs())),
            None => Ok(()),
        }
    }

    fn check_array(&self) -> Result<(), String> {
        let Some(array) = &self.request.resources.queueing.array else {
            require(self.max_fails.is_none(), "a limit on failures is for an array")?;
            return require(self.commands.is_none(), "a job with commands needs an array that counts them from 1");
        };
        let spans = &array.spans;
        require(
            !spans.is_empty() && Span::are_sound(spans),
            "an array needs spans in rising order, each with first <= last and a step of at least 1",
        )?;
        require(self.max_fails != Some(0), "max_fails must be at least 1")?;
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

fn check_program(program: &Program) -> Result<(), String> {
    require(!program.argv.is_empty(), "a program of the job has no argv")?;
    require(
        !program.argv_for(&Identity::default()).iter().any(|word| has_zero_byte(word)),
        "an argument of the job has a zero byte",
    )?;
    check_ranges("listed_ranks", &program.listed_ranks, MAX_RANKS)
}

fn check_placement(placement: &Placement) -> Result<(), String> {
    check_count("gpus.per_rank", placement.gpus.per_rank, MAX_RANKS)?;
    check_count("most_per_host", placement.most_per_host, MAX_RANKS)?;
    check_count("slots_each", placement.slots_each, MAX_RANKS)?;
    match &placement.mapping {
        Some(Mapping::Pattern { ranks, .. }) => check_count("a pattern's ranks", *ranks, MAX_RANKS)?,
        Some(Mapping::FreeSlots { total }) => check_count("the mapping's total", *total, MAX_RANKS)?,
        Some(Mapping::CpuList { cpus, .. }) => {
            require(!cpus.is_empty(), "a mapping by cpu_list needs CPUs")?;
            check_ranges("cpu_list", cpus, MAX_CPUS)?;
        }
        Some(Mapping::Listed(list)) => {
            for line in &list.lines {
                require(list.text.get(line.span.clone()).is_some(), "a listed rank's span lies outside the text")?;
                if let Some(Pin::Logical(pins)) = &line.pin {
                    check_ranges("a listed rank's cpus", pins.iter().flat_map(|pin| &pin.cpus), MAX_CPUS)?;
                }
            }
        }
        _ => {}
    }
    require(placement.gpus.listed.iter().all(|gpus| !gpus.is_empty()), "each entry of gpus.listed needs a GPU")?;
    placement.binding.iter().chain(placement.host_bindings.values()).try_for_each(check_binding)
}

fn check_binding(binding: &Binding) -> Result<(), String> {
    match binding {
        Binding::Cycle { domain, each } => {
            [domain, each].iter().try_for_each(|run| check_count("a binding's length", run.length, MAX_CPUS))
        }
        Binding::OsOrder { width } => check_count("a binding's width", *width, MAX_CPUS),
        Binding::Listed { sets, .. } => require(!sets.is_empty(), "a listed binding needs sets"),
        _ => Ok(()),
    }
}

fn check_layout(layout: &Layout) -> Result<(), String> {
    require(layout.cpu_bind != CpuBind::Cpus(Vec::new()), "cpu_bind needs at least one set of CPUs")?;
    match &layout.gpu_bind {
        Some(GpuBind::Single(count) | GpuBind::PerTask(count)) => check_count("gpu_bind's count", *count, MAX_RANKS),
        Some(GpuBind::Listed(sets)) => require(!sets.is_empty(), "gpu_bind needs at least one set of GPUs"),
        _ => Ok(()),
    }
}

impl Demand {
    /// Refuses counts that no command line could give.
    pub fn check(&self) -> Result<(), String> {
        check_count("the number of ranks", self.tasks, MAX_RANKS)?;
        check_count("tasks_per_node", self.tasks_per_node, MAX_RANKS)?;
        check_count("tasks_per_socket", self.tasks_per_socket, MAX_RANKS)?;
        check_count("tasks_per_core", self.tasks_per_core, MAX_RANKS)?;
        check_count("plane", self.plane, MAX_RANKS)?;
        check_count("the number of CPUs for each rank", self.cpus_per_task, MAX_CPUS)?;
        check_count("cpus_per_gpu", self.cpus_per_gpu, MAX_CPUS)?;
        check_count("threads_per_core", self.threads_per_core, MAX_CPUS)?;
        require(
            self.nodes.is_none_or(|nodes| 0 < nodes.max && nodes.min <= nodes.max),
            "a number of nodes needs a max of at least 1, and a min that is no greater",
        )
    }
}
