//! The flags of the launch commands that mean something else in a pool, or cannot be obeyed there.

use crate::SyntaxError;
use crate::flags::Dialect;
use muster_model::placement::{DefaultCount, HostSlots};
use muster_model::resources::NodeCount;
use muster_model::{App, JobSpec, Request};
use std::collections::BTreeMap;
use std::ffi::OsString;

const ABOUT_REACHING_HOSTS: [&str; 7] =
    ["--launcher", "-launcher-exec", "-launcher-exec-args", "--launch-agent", "--iface", "--host-timeout", "-enable-x"];
const ABOUT_RANKS: [&str; 8] = [
    "--bind-to",
    "--rank-by",
    "--rankfile",
    "--membind",
    "--core-kind",
    "--gpus-reachable",
    "--multi-prog",
    "--keep-going",
];

/// Refuses what the pool would otherwise pass over.
pub(super) fn check(spec: &JobSpec, dialect: &Dialect, words: &[OsString]) -> Result<(), SyntaxError> {
    let request = &spec.request;
    let refuse = |names: &[&str], why: &str, help: &str| match names
        .iter()
        .find(|name| dialect.without(words, &[name]).len() < words.len())
    {
        Some(name) => Err(SyntaxError::new(format!("{name} {why}")).help(help)),
        None => Ok(()),
    };
    if request.placement.remote != Default::default() || request.overrides.host_timeout.is_some() {
        let help = "leave it out; 'muster pool start' says how the hosts are reached";
        refuse(&ABOUT_REACHING_HOSTS, "is not for a queued job, since the pool has reached its hosts already", help)?;
    }
    if spec.is_script {
        refuse(&ABOUT_RANKS, "does not reach the launches of a --script job", "give it to those launches")?;
    }
    if !spec.is_attached && request.preview.report {
        refuse(&["--report-bindings"], "has no terminal to draw on in a submitted job", "use --dry-run")?;
    }
    if request.preview.probe {
        return Err(SyntaxError::new("--probe cannot check a queued job's programs").help("use --dry-run alone"));
    }
    let elements: u64 = request.resources.queueing.array.iter().flat_map(|it| &it.spans).map(|it| it.count()).sum();
    let report_of = |element| spec.report_of(muster_model::resources::RunId { element, job: Default::default() });
    if elements > 1 && request.supervision.report.is_some() && report_of(Some(1)) == report_of(Some(2)) {
        let error = SyntaxError::new("each element would replace the --report of the others");
        return Err(error.help("put %a into its name, as in report.%a.json"));
    }
    Ok(())
}

/// Turns the slots of the hosts that a job names into what the pool selects by.
pub(super) fn obey_slots(request: &mut Request) -> Result<(), SyntaxError> {
    let (placement, is_alone) = (&request.placement, request.apps.len() == 1);
    if placement.mapping.is_some() && placement.default_count != DefaultCount::AllSlots {
        return Ok(());
    }
    for app in &mut request.apps {
        let hosts = if app.placement.hosts.is_empty() && is_alone { &placement.hosts } else { &app.placement.hosts };
        let Some(slots) = slots_by_host(hosts) else { continue };
        let is_open = app.count.is_none() && placement.mapping.is_none();
        if is_open && placement.default_count == DefaultCount::AllSlots && !names_layout(app) {
            app.count = Some(slots.iter().sum());
        }
        let (Some(ranks), Some(&fewest)) = (app.count, slots.iter().min()) else { continue };
        let (all, is_even) = (slots.iter().sum::<u32>(), slots.iter().all(|&each| each == fewest));
        // With more ranks than slots, the names only say which nodes may be used.
        if ranks <= fewest || ranks > all || names_layout(app) {
            continue;
        } else if !is_even {
            let error = SyntaxError::new("a queued job cannot have a different number of slots on each host");
            return Err(error.help("give all the same number, or give each host a program of its own, joined by ':'"));
        }
        app.resources.demand.tasks_per_node = Some(fewest);
        if ranks == all {
            app.resources.demand.nodes = Some(NodeCount::exactly(slots.len() as u32));
        }
    }
    Ok(())
}

fn names_layout(app: &App) -> bool {
    app.resources.demand.tasks_per_node.is_some() || app.resources.demand.nodes.is_some()
}

/// `None` if a host has as many as it has cores. A host may be named several times.
fn slots_by_host(hosts: &[HostSlots]) -> Option<Vec<u32>> {
    let mut sums = BTreeMap::<&str, u32>::new();
    for host in hosts {
        let sum = sums.entry(&host.name).or_default();
        *sum = sum.checked_add(host.slots?)?;
    }
    sums.values().try_fold(0, |all: u32, &each| all.checked_add(each))?;
    (!sums.is_empty()).then(|| sums.into_values().collect())
}
