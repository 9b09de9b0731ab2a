//! What the user asked for, whichever dialect it was typed in.

use crate::placement::{AppPlacement, DefaultCount, HostSlots, Placement};
use crate::resources::{AppResources, Resources};
use crate::{EnvChange, Field, Identity, Inherit, Input, Overrides, Rank, Stdio, Template};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::{ffi::OsString, time::Duration};

/// How to start the ranks of one program.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Program {
    /// The program as the user wrote it, then its arguments.
    pub argv: Vec<Template>,
    pub inherit: Inherit,
    /// Applied in order, after the job's own changes.
    pub env: Vec<EnvChange>,
    #[serde(with = "crate::plain")]
    pub chdir: Option<OsString>,
    /// Folders to look for the program in, ahead of `PATH`.
    #[serde(with = "crate::plain")]
    pub search_path: Vec<OsString>,
    /// The inclusive ranges of ranks that were written for this program, if any were.
    pub listed_ranks: Vec<(u32, u32)>,
    /// In a plan, for the tasks of srun.
    pub task: Option<TaskScripts>,
    /// The name of the process set that its ranks make.
    pub process_set: Option<String>,
}

/// What srun runs around each task, on its node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TaskScripts {
    /// What it prints sets the task's variables.
    #[serde(with = "crate::plain")]
    pub prolog: Option<PathBuf>,
    #[serde(with = "crate::plain")]
    pub epilog: Option<PathBuf>,
}

impl Program {
    pub fn argv_for(&self, who: &Identity) -> Vec<OsString> {
        self.argv.iter().map(|word| word.render(who)).collect()
    }

    /// The rank's position in `listed_ranks`, or the rank itself if it is not listed.
    pub fn offset_of(&self, Rank(rank): Rank) -> u32 {
        let mut before = 0;
        for &(first, last) in &self.listed_ranks {
            if (first..=last).contains(&rank) {
                return before + rank - first;
            }
            before += last - first + 1;
        }
        rank
    }
}

/// One `:` segment of a command line, or one line of a file of programs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct App {
    pub program: Program,
    /// The number of ranks, if one was given.
    pub count: Option<u32>,
    pub cpus_per_rank: Option<u32>,
    pub placement: AppPlacement,
    pub resources: AppResources,
}

/// A signal that tells the ranks that their time is nearly up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TimeWarning {
    pub signal: i32,
    /// How long before the end it is sent.
    #[serde(with = "crate::plain")]
    pub before: Duration,
}

/// What SIGINT does to a launch command.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnInterrupt {
    #[default]
    End,
    /// It says how the job stands. A second one within a second ends the job.
    Report,
    /// It is passed on to the ranks. A second one within a second ends the job.
    Forward,
}

/// Tells the other ranks of a failure, and lets them go on. The launchers that do so differ in their exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Recovery {
    /// A rank that is killed or lost does not fail the job.
    OpenMpi,
    /// It does, and the other ranks also get SIGUSR1.
    Hydra,
}

/// The program that `muster debug` runs a rank under.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Debugger {
    Gdb,
    Pdb,
}

/// The ranks that run under a debugger, each on a terminal of its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Debugging {
    /// Inclusive ranges of the first world's ranks.
    pub ranks: Vec<(u32, u32)>,
    /// `None` chooses by the program.
    pub debugger: Option<Debugger>,
}

impl Debugging {
    pub fn includes(&self, Rank(rank): Rank) -> bool {
        self.ranks.iter().any(|&(first, last)| (first..=last).contains(&rank))
    }
}

/// When a launch is ended, and what is reported of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Supervision {
    pub on_interrupt: OnInterrupt,
    /// How long the other ranks may run on once the first has ended.
    #[serde(with = "crate::plain")]
    pub wait_after_first: Option<Duration>,
    #[serde(with = "crate::plain")]
    pub time_limit: Option<Duration>,
    pub warning: Option<TimeWarning>,
    /// The signals to pass on to the ranks, if not [`signal::FORWARDED`](crate::signal::FORWARDED).
    pub forwarded: Option<Vec<i32>>,
    /// Let the other ranks run on after one fails, for as long as none waits for it.
    pub keep_going: bool,
    pub recovery: Option<Recovery>,
    /// How often a launch that has failed is started again.
    pub restarts: u32,
    /// List every rank's exit status at the end.
    pub list_statuses: bool,
    /// Leave out the report of a failure, and warnings.
    pub quiet: bool,
    /// Show the ranks' stacks before the time limit ends them, and the stack of a rank that crashes.
    pub stacks: bool,
    /// Sum up the ranks' time and memory at the end.
    pub stats: bool,
    /// Write those sums and each rank's ending there, as JSON.
    #[serde(with = "crate::plain")]
    pub report: Option<PathBuf>,
}

/// How the plan is made and shown, as opposed to what is in it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Preview {
    pub dry_run: bool,
    pub json: bool,
    /// Ask the hosts and check the programs even in a dry run.
    pub probe: bool,
    /// Show the plan on stderr, then launch.
    pub report: bool,
    /// An hwloc XML file, or a copy of `/sys`, to assume for every host.
    pub topology: Option<PathBuf>,
}

/// One launch. The fields that serde skips concern only the command that was typed, and are neither sent nor stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Request {
    pub apps: Vec<App>,
    /// Changes for every program's ranks.
    pub env: Vec<EnvChange>,
    pub placement: Placement,
    pub resources: Resources,
    pub stdio: Stdio,
    pub supervision: Supervision,
    pub overrides: Overrides,
    #[serde(skip)]
    pub preview: Preview,
    /// The value of `MPI_UNIVERSE_SIZE`, if not the number of slots.
    pub universe: Option<u32>,
    /// Tell MPICH's family that there is no such size.
    pub is_universe_unbounded: bool,
    /// Set PyTorch's rendezvous variables.
    pub torch: bool,
    pub trace_wireup: bool,
    /// The group of launches with which it shares its published names.
    pub name_group: Option<String>,
    /// The kinds of memory that the ranks ask their MPI library to support.
    pub memory_kinds: Option<String>,
    #[serde(skip)]
    pub debugging: Option<Debugging>,
    /// What the user should hear about the way that the request was read.
    #[serde(skip)]
    pub warnings: Vec<String>,
}

impl Request {
    /// Whether it is srun's, or has resource flags. Any other needs no selector on hosts that it has to itself.
    pub fn asks_for_resources(&self) -> bool {
        self.resources.step.is_some() || self.apps.iter().any(|app| app.resources != AppResources::default())
    }

    /// Tells the ranks of a launch that may be started again which attempt they belong to, counted from 1.
    pub fn name_attempt(&mut self, attempt: u32) {
        let restarts = self.supervision.restarts;
        if restarts == 0 {
            return;
        }
        self.env.push(EnvChange::set("MUSTER_ATTEMPT", attempt.to_string()));
        if self.torch {
            self.env.extend([
                EnvChange::set("TORCHELASTIC_RESTART_COUNT", (attempt - 1).to_string()),
                EnvChange::set("TORCHELASTIC_MAX_RESTARTS", restarts.to_string()),
                EnvChange::default("TORCHELASTIC_RUN_ID", "none"),
            ]);
        }
    }

    /// What listings call it as a step: the name that srun was given, or else the first program's.
    pub fn step_name(&self) -> String {
        if let Some(step) = &self.resources.step {
            return step.name.clone();
        }
        let program = self.apps[0].program.argv_for(&Identity::default()).into_iter().next().unwrap_or_default();
        Path::new(&program).file_name().unwrap_or_default().to_string_lossy().into()
    }

    /// Whether the mapper's flags bear on which nodes are selected.
    pub fn constrains_selection(&self) -> bool {
        let placement = &self.placement;
        self.apps.iter().any(|app| !self.hosts_of(app).is_empty() || self.has_open_count(app))
            || placement.mapping.is_some()
            || placement.oversubscribe == Some(true)
            || placement.gpus.per_rank.is_some()
    }

    /// The hosts that were named for the program, or else for the whole job.
    pub fn hosts_of<'a>(&'a self, app: &'a App) -> &'a [HostSlots] {
        if app.placement.hosts.is_empty() { &self.placement.hosts } else { &app.placement.hosts }
    }

    /// Whether the number of ranks follows from the mapping, and so from what the nodes hold.
    pub fn has_open_count(&self, app: &App) -> bool {
        let is_counted =
            app.count.is_some() || app.resources.demand.tasks_per_node.is_some() || self.resources.step.is_some();
        !is_counted && (self.placement.default_count == DefaultCount::AllSlots || self.placement.mapping.is_some())
    }

    /// The streams, with the step's ids in their files' names. An array's elements differ in their job's id.
    pub fn streams(&self) -> Stdio {
        let mut stdio = self.stdio.clone();
        let Some(step) = &self.resources.step else { return stdio };
        let job = match (step.element, step.array) {
            (Some(element), None) => format!("{}_{element}", step.job),
            _ => step.job.to_string(),
        };
        let input = if let Input::File(file) = &mut stdio.input { Some(file) } else { None };
        for file in [input, stdio.stdout.file.as_mut(), stdio.stderr.file.as_mut()].into_iter().flatten() {
            file.fill(Field::Job, &job);
            file.fill(Field::ArrayJob, &step.array_id().to_string());
            file.fill(Field::Step, &step.number.to_string());
        }
        stdio
    }
}
