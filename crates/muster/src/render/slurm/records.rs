//! The records of `scontrol show`: lines of `Key=Value`.

use super::Site;
use super::fields::{Listing, Row};
use super::job::{ExitCode, JobView};
use super::node::{ClusterView, NodeGroup, NodeView};
use super::step::steps_of;
use super::units::{long_span, memory, or_null};
use muster_api::ReservationRow;
use muster_model::resources::{Memory, Per};
use muster_model::{hostlist, printable};

/// One record's lines.
#[derive(Debug, Default)]
pub struct Record(Vec<String>);

impl Record {
    fn line(&mut self, pairs: &[(&str, &dyn ToString)]) {
        let pairs = pairs.iter().map(|(key, value)| format!("{key}={}", printable(value.to_string())));
        self.0.push(pairs.collect::<Vec<_>>().join(" "));
    }

    fn line_if(&mut self, key: &str, value: Option<impl ToString>) {
        if let Some(value) = value {
            self.line(&[(key, &value)]);
        }
    }

    pub fn text(&self, is_one_line: bool) -> String {
        if is_one_line { self.0.join(" ") + "\n" } else { self.0.join("\n   ") + "\n\n" }
    }
}

pub fn input_of(view: &JobView) -> String {
    let input = view.terms.batch.as_ref().and_then(|batch| batch.input.as_ref());
    input.map_or("/dev/null".into(), |pattern| pattern.0.to_string_lossy().into())
}

/// The highest of the job's launches.
pub fn derived_exit_code(view: &JobView) -> ExitCode {
    let launches = steps_of(view).into_iter().filter(|step| step.id != "batch");
    launches.map(|step| step.exit_code).max_by_key(|it| (it.code, it.signal)).unwrap_or_default()
}

pub fn job(view: &JobView) -> Record {
    let JobView { job, terms, site, .. } = *view;
    let row = Row::Job(*view);
    let field = |name| Listing::Queue.by_name(name).expect("the table has it").of(&row);
    let mut record = Record::default();
    let mut head: Vec<(&str, String)> = vec![("JobId", field("JobID"))];
    if terms.array.is_some() {
        head.extend([("ArrayJobId", field("ArrayJobID")), ("ArrayTaskId", field("ArrayTaskID"))]);
        head.extend(view.throttle().map(|most| ("ArrayTaskThrottle", most.to_string())));
    }
    head.push(("JobName", field("Name")));
    record.line(&Vec::from_iter(head.iter().map(|(key, value)| (*key, value as &dyn ToString))));
    record.line(&[
        ("UserId", &format!("{}({})", site.user, site.uid)),
        ("GroupId", &format!("{}({})", site.group, site.gid)),
    ]);
    record.line(&[
        ("Priority", &view.priority()),
        ("Nice", &view.nice()),
        ("Account", &field("Account")),
        ("QOS", &field("QOS")),
    ]);
    record.line(&[("JobState", &field("State")), ("Reason", &field("Reason")), ("Dependency", &field("Dependency"))]);
    record.line(&[
        ("Requeue", &field("Requeue")),
        ("Restarts", &job.restarts),
        ("BatchFlag", &field("BatchFlag")),
        ("Reboot", &0),
        ("ExitCode", &view.script_exit_code()),
    ]);
    let limit = job.time_limit.map_or("UNLIMITED".into(), long_span);
    record.line(&[("RunTime", &long_span(view.elapsed())), ("TimeLimit", &limit), ("TimeMin", &"N/A")]);
    let moment = |at| site.moment(at, "Unknown");
    record.line(&[("SubmitTime", &field("SubmitTime")), ("EligibleTime", &moment(view.eligible()))]);
    record.line(&[
        ("StartTime", &moment(view.expected_start())),
        ("EndTime", &moment(view.expected_end())),
        ("Deadline", &"N/A"),
    ]);
    record.line(&[("Partition", &view.partition()), ("AllocNode:Sid", &format!("{}:0", field("AllocNodes")))]);
    record.line(&[
        ("ReqNodeList", &or_null(Some(field("ReqNodes")))),
        ("ExcNodeList", &or_null(Some(field("ExcNodes")))),
    ]);
    record.line(&[("NodeList", &view.hosts())]);
    record.line_if("BatchHost", view.nodes().first().map(|node| &node.name));
    record.line(&[
        ("NumNodes", &view.node_count()),
        ("NumCPUs", &view.cpus()),
        ("NumTasks", &view.tasks()),
        ("CPUs/Task", &view.cpus_per_task()),
    ]);
    record.line(&[("TRES", &view.resources())]);
    let is_by_cpu = matches!(view.demand(|demand| demand.memory), Some(Memory::PerCpu(_)));
    let memory_key = if is_by_cpu { "MinMemoryCPU" } else { "MinMemoryNode" };
    record.line(&[
        ("MinCPUsNode", &view.least_cpus_per_node()),
        (memory_key, &view.least_memory()),
        ("MinTmpDiskNode", &0),
    ]);
    record.line(&[("Features", &field("Feature"))]);
    record.line_if("Reservation", terms.reservation.as_ref());
    record.line(&[("OverSubscribe", &field("OverSubscribe")), ("Contiguous", &field("Contiguous"))]);
    record.line(&[("Command", &field("Command"))]);
    record.line(&[("WorkDir", &field("WorkDir"))]);
    record.line_if("Comment", terms.labels.comment.as_ref());
    if !terms.is_attached {
        for (key, name) in [("StdErr", "STDERR"), ("StdIn", "STDIN"), ("StdOut", "STDOUT")] {
            record.line(&[(key, &field(name))]);
        }
    }
    for (key, per) in [("TresPerJob", Per::Job), ("TresPerNode", Per::Node), ("TresPerTask", Per::Task)] {
        record.line_if(key, view.devices(per));
    }
    record.line_if("WCKey", terms.labels.wckey.as_ref());
    if let Some(events) = &terms.labels.mail_type {
        record.line(&[("MailUser", terms.labels.mail_user.as_ref().unwrap_or(&site.user)), ("MailType", events)]);
    }
    record
}

pub fn node(view: &NodeView, cluster: &ClusterView) -> Record {
    let NodeView { row, kind, .. } = *view;
    let partitions = cluster.cluster.partitions.iter().filter(|partition| !partition.other_nodes.contains(&row.name));
    let partitions = Vec::from_iter(partitions.map(|partition| &*partition.name)).join(",");
    let address = cluster.cluster.addresses.get(&row.name).unwrap_or(&row.name);
    let mut record = Record::default();
    record.line(&[("NodeName", &row.name), ("CoresPerSocket", &kind.cores_per_socket)]);
    record.line(&[("CPUAlloc", &row.cpus_used), ("CPUEfctv", &row.cpus), ("CPUTot", &kind.cpus())]);
    record.line(&[("AvailableFeatures", &view.features())]);
    record.line(&[("ActiveFeatures", &view.features())]);
    record.line(&[("Gres", &view.devices())]);
    record.line(&[("NodeAddr", address), ("NodeHostName", &row.name)]);
    record.line(&[("RealMemory", &row.mem), ("AllocMem", &row.mem_used), ("Sockets", &kind.sockets), ("Boards", &1)]);
    let state = view.full_state().to_ascii_uppercase();
    record.line(&[
        ("State", &state),
        ("ThreadsPerCore", &kind.threads_per_core),
        ("TmpDisk", &0),
        ("Weight", &kind.weight),
    ]);
    record.line(&[("Partitions", &partitions)]);
    record.line(&[("CfgTRES", &format!("cpu={},mem={}", kind.cpus(), memory(row.mem)))]);
    record.line(&[("AllocTRES", &if row.cpus_used > 0 { format!("cpu={}", row.cpus_used) } else { String::new() })]);
    record.line_if("Reason", view.reason());
    record
}

pub fn partition(group: &NodeGroup) -> Record {
    let partition = group.partition;
    let rules = &partition.rules;
    let span = |span: Option<std::time::Duration>, otherwise: &str| {
        span.map_or(otherwise.into(), |it| long_span(it.as_secs()))
    };
    let mut record = Record::default();
    record.line(&[("PartitionName", &partition.name)]);
    record.line(&[("AllowGroups", &"ALL"), ("AllowAccounts", &"ALL"), ("AllowQos", &"ALL")]);
    record.line(&[("AllocNodes", &"ALL"), ("Default", &if partition.is_default { "YES" } else { "NO" })]);
    record.line(&[("DefaultTime", &span(rules.default_time, "NONE"))]);
    record.line(&[
        ("MaxNodes", &rules.max_nodes.map_or("UNLIMITED".into(), |most| most.to_string())),
        ("MaxTime", &span(rules.max_time, "UNLIMITED")),
        ("MinNodes", &rules.min_nodes.unwrap_or(0)),
    ]);
    record.line(&[("Nodes", &or_null(Some(group.hosts())))]);
    record.line(&[("OverSubscribe", &if rules.exclusive { "EXCLUSIVE" } else { "NO" })]);
    record.line(&[
        ("State", &if partition.refusal.is_some() { "DOWN" } else { "UP" }),
        ("TotalCPUs", &group.cpu_counts()[3]),
        ("TotalNodes", &group.nodes.len()),
    ]);
    record
}

pub fn reservation(row: &ReservationRow, site: &Site) -> Record {
    let moment = |micros: Option<u64>| site.moment(micros.map(|micros| micros / 1_000_000), "Unknown");
    let is_active = row.start / 1_000_000 <= site.seconds_now();
    let mut record = Record::default();
    record.line(&[
        ("ReservationName", &row.name),
        ("StartTime", &moment(Some(row.start))),
        ("EndTime", &moment(row.end)),
    ]);
    record.line(&[
        ("Nodes", &hostlist::fold(row.nodes.iter().map(|node| &*node.name))),
        ("NodeCnt", &row.nodes.len()),
        ("CoreCnt", &row.nodes.iter().map(|node| node.cpu_count).sum::<u32>()),
    ]);
    record.line(&[("Users", &site.user), ("State", &if is_active { "ACTIVE" } else { "INACTIVE" })]);
    record
}
