//! The flags of the launch commands that mean something else in a pool, or cannot be obeyed there.

use crate::SyntaxError;
use crate::flags::Dialect;
use muster_model::JobSpec;
use std::ffi::OsString;

const ABOUT_REACHING_HOSTS: [&str; 7] =
    ["--launcher", "-launcher-exec", "-launcher-exec-args", "--launch-agent", "--iface", "--host-timeout", "-enable-x"];
const ABOUT_RANKS: [&str; 10] = [
    "--with-ft",
    "--names",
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
