//! `scontrol show`.

use super::keyword;
use crate::commands::slurm::access;
use crate::commands::slurm::selection::{Filter, MIN_JOB_AGE, Target, node_names};
use crate::error::{Error, answer};
use crate::render::slurm::Site;
use crate::render::slurm::records::{self, Record};
use muster_model::{UNNAMED_CLUSTER, hostlist, printable};

const THINGS: [&str; 8] =
    ["jobs", "nodes", "partitions", "reservations", "config", "hostnames", "hostlist", "hostlistsorted"];

/// An array may have more, but clients cut their work into pieces of this size.
const MAX_ARRAY_SIZE: u32 = 4_000_001;

pub fn run(words: &[String], is_one_line: bool) -> Result<u8, Error> {
    let (thing, name) = match words {
        [word] => word.split_once('=').map_or((&**word, None), |(thing, name)| (thing, Some(name))),
        [thing, name] => (&**thing, Some(&**name)),
        _ => {
            return Err(Error::refused(format!(
                "write: scontrol show THING [NAME], where THING is one of {}",
                THINGS.join(", ")
            )));
        }
    };
    let thing = thing.to_ascii_lowercase();
    let thing =
        if thing == "jobid" { "jobs" } else { thing.strip_suffix("name").filter(|it| *it != "host").unwrap_or(&thing) };
    let (found, if_none) = match keyword(thing, &THINGS, "thing to show")? {
        "jobs" => (jobs(name)?, "No jobs in the system"),
        "nodes" => (nodes(name)?, "No nodes in the system"),
        "partitions" => (partitions(name)?, "No partitions in the system"),
        "reservations" => (reservations(name)?, "No reservations in the system"),
        "config" => return config(),
        "hostnames" => return host_names(name),
        sorted => return host_list(name, sorted != "hostlist"),
    };
    answer(|out| match &found[..] {
        [] => writeln!(out, "{if_none}"),
        _ => found.iter().try_for_each(|record| out.write_all(record.text(is_one_line).as_bytes())),
    })
}

fn jobs(id: Option<&str>) -> Result<Vec<Record>, Error> {
    let site = Site::here();
    let since = id.is_none().then(|| site.seconds_now().saturating_sub(MIN_JOB_AGE));
    let filter = Filter { targets: Target::list(id.as_slice())?, since, with_details: true, ..Filter::default() };
    let selection = filter.select(&mut access::pool()?, site)?;
    if id.is_some() && selection.jobs.is_empty() {
        return Err(Error::refused("Invalid job id specified: the pool has no such job"));
    }
    // The record that has an array's own id comes first.
    let mut views: Vec<_> = selection.views().collect();
    views.sort_by_key(|view| (view.job.id, view.number()));
    Ok(views.iter().map(records::job).collect())
}

fn nodes(list: Option<&str>) -> Result<Vec<Record>, Error> {
    let cluster = access::cluster(&[])?;
    if list.is_none() {
        return Ok(cluster.nodes().map(|node| records::node(&node, &cluster)).collect());
    }
    let record = |name: &String| {
        let node = cluster.nodes().find(|node| node.row.name == *name);
        node.map(|node| records::node(&node, &cluster)).ok_or_else(|| Error::refused(format!("Node {name} not found")))
    };
    node_names(list)?.iter().map(record).collect()
}

fn all_or_named(records: Vec<Record>, what: &str, name: Option<&str>) -> Result<Vec<Record>, Error> {
    match name {
        Some(name) if records.is_empty() => Err(Error::refused(format!("{what} {name} not found"))),
        _ => Ok(records),
    }
}

fn partitions(name: Option<&str>) -> Result<Vec<Record>, Error> {
    let cluster = access::cluster(&Vec::from_iter(name.map(Into::into)))?;
    let named = cluster.partitions().filter(|group| name.is_none_or(|name| name == group.partition.name));
    all_or_named(named.map(|group| records::partition(&group)).collect(), "Partition", name)
}

fn reservations(name: Option<&str>) -> Result<Vec<Record>, Error> {
    let site = Site::here();
    let all = access::running_pool()?.status()?.reservations;
    let named = all.iter().filter(|row| name.is_none_or(|name| name == row.name));
    all_or_named(named.map(|row| records::reservation(row, &site)).collect(), "Reservation", name)
}

fn config() -> Result<u8, Error> {
    let view = access::cluster(&[])?;
    let site = Site::here();
    let policy = &view.cluster.policy;
    let settings = [
        ("AccountingStorageEnforce", "none".into()),
        ("AccountingStorageType", "accounting_storage/muster".into()),
        ("ClusterName", view.cluster.name.clone().unwrap_or(UNNAMED_CLUSTER.into())),
        ("KillWait", format!("{} sec", muster_model::Grace::default().long.as_secs())),
        ("MaxArraySize", MAX_ARRAY_SIZE.to_string()),
        ("MinJobAge", format!("{MIN_JOB_AGE} sec")),
        ("SchedulerType", "sched/backfill".into()),
        ("SelectType", policy.selector.to_string()),
        ("SelectTypeParameters", policy.parameters.to_string()),
        ("SlurmctldHost[0]", view.status.host.clone()),
        ("SlurmUser", format!("{}({})", site.user, site.uid)),
        ("SLURM_VERSION", muster_syntax::pool::VERSION.trim_start_matches("slurm ").into()),
    ];
    answer(|out| {
        writeln!(out, "Configuration data as of {}", site.moment(Some(site.seconds_now()), ""))?;
        settings.iter().try_for_each(|(key, value)| writeln!(out, "{key:23} = {}", printable(value)))
    })
}

fn host_names(list: Option<&str>) -> Result<u8, Error> {
    let of_job = || ["SLURM_JOB_NODELIST", "SLURM_NODELIST"].iter().find_map(|name| std::env::var(name).ok());
    let list = list
        .map(Into::into)
        .or_else(of_job)
        .ok_or_else(|| Error::refused("name a list of hosts, or run this in a job"))?;
    let names = node_names(Some(&list))?;
    answer(|out| names.iter().try_for_each(|name| writeln!(out, "{}", printable(name))))
}

fn host_list(list: Option<&str>, is_sorted: bool) -> Result<u8, Error> {
    let mut names = node_names(Some(list.ok_or_else(|| Error::refused("name the hosts, split by commas"))?))?;
    if is_sorted {
        names.sort_by_cached_key(|name| (name.trim_end_matches(char::is_numeric).to_owned(), name.len(), name.clone()));
    }
    answer(|out| writeln!(out, "{}", printable(hostlist::fold(names.iter().map(String::as_str)))))
}
