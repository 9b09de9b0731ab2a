//! `--cluster`, and what its file means for the rest of the request.

use super::conf;
use crate::SyntaxError;
use crate::flags::{Draft, Flag, Section, Takes};
use muster_model::resources::JobDemand;

/// For every launch command.
pub const CLUSTER: Section = Section {
    title: "The cluster",
    flags: &[Flag::new(
        &["--cluster"],
        Takes::One("FILE"),
        "Take the nodes and the selection policy from a file in slurm.conf's syntax",
        |d, v| {
            let (cluster, rules) = conf::read_for_launch(v.raw(0), d.process_env)?;
            d.request.resources.cluster = Some(Box::new(cluster));
            d.slurm.task_rules = rules;
            Ok(())
        },
    )],
};

/// Comes after the dialect's own last step. Flags outrank the file.
pub fn apply_cluster(draft: &mut Draft) -> Result<(), SyntaxError> {
    let request = &mut draft.request;
    let rules = std::mem::take(&mut draft.slurm.task_rules);
    let Some(cluster) = &request.resources.cluster else { return Ok(()) };
    if let Some(refusal) = rules.refusal.filter(|_| !request.preview.dry_run && !request.resources.test_only) {
        return Err(refusal);
    }
    let mut spec = JobDemand::of(request);
    cluster.admit(&mut spec)?;
    request.supervision.time_limit = spec.time_limit;
    request.placement.remote.add_addresses(cluster);
    request.overrides.grace = request.overrides.grace.or(rules.grace);
    request.stdio.append |= rules.append && !draft.slurm.names_open_mode;
    if rules.kill_on_bad_exit && request.resources.step.is_some() && !draft.slurm.names_ending {
        request.supervision.keep_going = false;
    }
    Ok(())
}
