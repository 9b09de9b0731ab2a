//! The variables that stand for flags. A flag wins over its variable.

use crate::flags::{Draft, Takes};
use crate::mpi::{BatchJob, batch_job};
use crate::slurm::values::{node_count, on_node};
use crate::slurm::{host_file, let_later_flags_replace};
use crate::{ProcessEnv, SyntaxError, values};
use muster_model::job_env;
use muster_model::resources::{IMITATED_JOB, NodeCount, SlurmRelease};
use std::ffi::{OsStr, OsString};
use std::io;

const OPTIONS: &[(&str, &str)] = &[
    ("SLURM_BCAST", "bcast"),
    ("SLURM_BCAST_EXCLUDE", "bcast-exclude"),
    ("SLURM_CLUSTERS", "clusters"),
    ("SLURM_CONSTRAINT", "constraint"),
    ("SLURM_CPU_BIND", "cpu-bind"),
    ("SLURM_CPUS_PER_GPU", "cpus-per-gpu"),
    ("SLURM_TRES_PER_TASK", "tres-per-task"),
    ("SLURM_TRES_BIND", "tres-bind"),
    ("SRUN_CPUS_PER_TASK", "cpus-per-task"),
    ("SLURM_DISABLE_STATUS", "disable-status"),
    ("SLURM_DISTRIBUTION", "distribution"),
    ("SLURM_EXACT", "exact"),
    ("SLURM_EXCLUSIVE", "exclusive"),
    ("SLURM_EXPORT_ENV", "export"),
    ("SRUN_EXPORT_ENV", "export"),
    ("SLURM_GPU_BIND", "gpu-bind"),
    ("SLURM_GPUS", "gpus"),
    ("SLURM_GPUS_PER_NODE", "gpus-per-node"),
    ("SLURM_GPUS_PER_TASK", "gpus-per-task"),
    ("SLURM_GRES", "gres"),
    ("SLURM_GRES_FLAGS", "gres-flags"),
    ("SLURM_HINT", "hint"),
    ("SLURM_IMMEDIATE", "immediate"),
    ("SLURM_JOB_NAME", "job-name"),
    ("SLURM_KILL_BAD_EXIT", "kill-on-bad-exit"),
    ("SLURM_LABELIO", "label"),
    ("SLURM_MEM_BIND", "mem-bind"),
    ("SLURM_MEM_PER_CPU", "mem-per-cpu"),
    ("SLURM_MEM_PER_GPU", "mem-per-gpu"),
    ("SLURM_MEM_PER_NODE", "mem"),
    ("SLURM_MPI_TYPE", "mpi"),
    ("SLURM_NTASKS_PER_CORE", "ntasks-per-core"),
    ("SLURM_NTASKS_PER_GPU", "ntasks-per-gpu"),
    ("SLURM_NTASKS_PER_SOCKET", "ntasks-per-socket"),
    ("SLURM_OPEN_MODE", "open-mode"),
    ("SLURM_OVERCOMMIT", "overcommit"),
    ("SLURM_OVERLAP", "overlap"),
    ("SLURM_PARTITION", "partition"),
    ("SLURM_WORKING_DIR", "chdir"),
    ("SLURM_REMOTE_CWD", "chdir"),
    ("SLURM_SEND_LIBS", "send-libs"),
    ("SLURM_SIGNAL", "signal"),
    ("SLURM_NCORES_PER_SOCKET", "cores-per-socket"),
    ("SLURM_NSOCKETS_PER_NODE", "sockets-per-node"),
    ("SLURM_REQ_SWITCH", "switches"),
    ("SLURM_SPREAD_JOB", "spread-job"),
    ("SLURM_STDERRMODE", "error"),
    ("SLURM_STDINMODE", "input"),
    ("SLURM_STDOUTMODE", "output"),
    ("SRUN_ERROR", "error"),
    ("SRUN_INPUT", "input"),
    ("SRUN_OUTPUT", "output"),
    ("SLURM_THREADS_PER_CORE", "threads-per-core"),
    ("SLURM_TIMELIMIT", "time"),
    ("SLURM_UNBUFFEREDIO", "unbuffered"),
    ("SLURM_USE_MIN_NODES", "use-min-nodes"),
    ("SLURM_WAIT", "wait"),
    ("SLURM_PROLOG", "prolog"),
    ("SLURM_EPILOG", "epilog"),
    ("SLURM_TASK_PROLOG", "task-prolog"),
    ("SLURM_TASK_EPILOG", "task-epilog"),
    ("SRUN_CONTAINER", "container"),
];

/// These stand for flags that shape a new job. Inside an allocation Slurm has seen to them.
const OF_NEW_JOB: &[(&str, &str)] = &[
    ("SLURM_BURST_BUFFER", "bb"),
    ("SLURM_CORE_SPEC", "core-spec"),
    ("SLURM_CPU_FREQ_REQ", "cpu-freq"),
    ("SLURM_DEPENDENCY", "dependency"),
    ("SLURM_GPU_FREQ", "gpu-freq"),
    ("SLURM_GPUS_PER_SOCKET", "gpus-per-socket"),
    ("SLURM_NO_KILL", "no-kill"),
    ("SLURM_RESERVATION", "reservation"),
    ("SLURM_THREAD_SPEC", "thread-spec"),
];

/// What a pool's batch script tells its srun commands.
const OF_BATCH_JOB: [&str; 9] = [
    "SLURM_CPUS_PER_TASK",
    "SLURM_DIST_PLANESIZE",
    "SLURM_DISTRIBUTION",
    "SLURM_JOB_NAME",
    "SLURM_JOB_NUM_NODES",
    "SLURM_NNODES",
    "SLURM_NPROCS",
    "SLURM_NTASKS",
    "SLURM_NTASKS_PER_NODE",
];

/// Whether muster set the variable to describe its own step or batch job. A muster inside that must not take it for an
/// allocation, or for a wish of the user's. A step that took its job's memory for one would run alone.
pub fn is_imitated(name: &str, var: impl Fn(&str) -> Option<OsString>) -> bool {
    let is_wish =
        || OPTIONS.iter().any(|(known, flag)| *known == name && !matches!(*flag, "distribution" | "job-name"));
    let is_in_script = || var(job_env::JOB_ID).is_some() && var(job_env::STEP_ID).is_none();
    let describes_job = match name {
        "SLURM_MEM_PER_NODE" => var(job_env::JOB_ID).is_some(),
        _ if OF_BATCH_JOB.contains(&name) => !is_in_script(),
        _ => name.starts_with("SLURM") && name != "SLURM_HOSTFILE" && !is_wish(),
    };
    describes_job && var(IMITATED_JOB).is_some_and(|job| Some(job) == var("SLURM_JOB_ID"))
}

pub(super) fn read_options(draft: &mut Draft) -> Result<(), SyntaxError> {
    // A pool's job has lost the allocation's id, and keeps its other variables.
    let is_new_job = ["SLURM_JOB_ID", "SLURM_SUBMIT_DIR"].iter().all(|name| draft.process_env.var(name).is_none());
    let is_in_pool_job = crate::pool::enclosing_job(draft.process_env).is_some();
    if is_new_job && draft.process_env.var("SLURM_UMASK").is_some() {
        return Err(SyntaxError::new("SLURM_UMASK is not supported").help("tasks get the caller's umask; set that"));
    }
    for (name, flag) in OPTIONS.iter().chain(OF_NEW_JOB.iter().filter(|_| is_new_job)) {
        let Some(value) = draft.process_env.var(name).filter(|value| !value.is_empty()) else { continue };
        let flag = draft.dialect.find(flag.as_bytes()).expect("each variable stands for one of srun's flags");
        let takes_value = !matches!(flag.takes, Takes::Nothing | Takes::Optional(""));
        if takes_value || values::switch(&value.to_string_lossy()) != Ok(false) {
            draft.apply(flag, name, takes_value.then_some(&value), &mut &[][..])?;
        }
    }
    read_cpus_per_task(draft)?;
    if is_in_pool_job {
        // A step is named after its program, and not after its job.
        super::step(draft).name.clear();
    }
    let_later_flags_replace(draft);
    Ok(())
}

/// The releases from 22.05 to 23.02 do not read the job's `-c`, and all others do.
fn read_cpus_per_task(draft: &mut Draft) -> Result<(), SyntaxError> {
    let is_unread = |release| (SlurmRelease::new(22, 5)..SlurmRelease::new(23, 11)).contains(&release);
    let is_set = |name| draft.process_env.var(name).is_some_and(|value| !value.is_empty());
    if !is_set("SLURM_JOB_ID") || is_set("SRUN_CPUS_PER_TASK") {
        return Ok(());
    }
    let cpus = read(draft, &["SLURM_CPUS_PER_TASK"], on_node).ok().flatten();
    if cpus.is_some()
        && cpus != draft.app.cpus_per_rank
        && draft.process_env.slurm_release().is_some_and(|it| !is_unread(it))
    {
        draft.app.cpus_per_rank = cpus;
    }
    Ok(())
}

fn read<T>(draft: &Draft, names: &[&str], read: fn(&str) -> Result<T, SyntaxError>) -> Result<Option<T>, SyntaxError> {
    let set =
        names.iter().find_map(|name| Some((name, draft.process_env.var(name).filter(|value| !value.is_empty())?)));
    set.map(|(name, value)| read(&value.to_string_lossy()).map_err(|error| error.within(name))).transpose()
}

/// The counts describe a whole allocation, so they serve only a job with one component.
pub(super) fn read_counts(draft: &mut Draft) -> Result<(), SyntaxError> {
    let tasks = read(draft, &["SLURM_NTASKS", "SLURM_NPROCS"], values::count)?;
    let tasks_per_node = read(draft, &["SLURM_NTASKS_PER_NODE"], values::count)?;
    let [app] = &mut draft.request.apps[..] else { return Ok(()) };
    let demand = &mut app.resources.demand;
    let names_distribution = draft.slurm.segments.get(&0).is_some_and(|segment| segment.names_distribution);
    let wants_file = demand.required.is_empty() && (demand.arbitrary || !names_distribution);
    if let Some(path) = draft.process_env.var("SLURM_HOSTFILE").filter(|path| wants_file && !path.is_empty()) {
        demand.required = host_file::read(&path, draft.process_env).map_err(|error| error.within("SLURM_HOSTFILE"))?;
        demand.arbitrary = true;
    }
    if app.count.is_none() && demand.tasks_per_node.is_none() && !demand.arbitrary {
        // With a count for each node, the total follows from the nodes that this step takes.
        let names_nodes = demand.nodes.is_some() || !demand.required.is_empty();
        app.count = tasks.filter(|_| !names_nodes || tasks_per_node.is_none());
        demand.tasks_per_node = tasks_per_node;
    }
    Ok(())
}

pub(super) fn read_nodes(draft: &mut Draft) -> Result<(), SyntaxError> {
    let nodes = read(draft, &["SLURM_JOB_NUM_NODES", "SLURM_NNODES"], node_count)?;
    let nodes =
        nodes.filter(|_| draft.request.resources.cluster.is_none() || draft.process_env.var("SLURM_JOB_ID").is_none());
    let ([app], Some(nodes)) = (&mut draft.request.apps[..], nodes) else { return Ok(()) };
    let demand = &mut app.resources.demand;
    if demand.nodes.is_none() && demand.required.is_empty() {
        let filled = app.count.map(|tasks| tasks.div_ceil(demand.tasks_per_node.unwrap_or(1)));
        let most = nodes.max.min(filled.unwrap_or(u32::MAX));
        demand.nodes = Some(NodeCount {
            min: if demand.excluded.is_empty() { nodes.min.min(most) } else { 1 },
            max: most,
            preferred: most,
        });
    }
    Ok(())
}

/// srun counts an allocation in CPUs, where mpirun counts it in tasks.
struct CountingCpus<'a>(&'a dyn ProcessEnv);

impl ProcessEnv for CountingCpus<'_> {
    fn read(&self, path: &OsStr) -> io::Result<Vec<u8>> {
        self.0.read(path)
    }

    fn var(&self, name: &str) -> Option<OsString> {
        let in_cpus = (name == "SLURM_TASKS_PER_NODE").then(|| self.0.var("SLURM_JOB_CPUS_PER_NODE"));
        in_cpus.flatten().or_else(|| self.0.var(name))
    }
}

/// The batch job around the command, with its hosts' CPUs as their slots.
pub(super) fn allocation(process_env: &dyn ProcessEnv) -> Result<Option<BatchJob>, SyntaxError> {
    batch_job(&CountingCpus(process_env))
}

/// The hosts of the batch job around the command, and the variables that hide GPUs.
pub(super) fn read_allocation(draft: &mut Draft) -> Result<(), SyntaxError> {
    let placement = &mut draft.request.placement;
    let process_env = draft.process_env;
    if let Some(job) = allocation(process_env)? {
        placement.scheduler = Some(job.scheduler);
        placement.hosts = job.hosts;
    }
    crate::mpi::note_gpu_variables(draft);
    Ok(())
}
