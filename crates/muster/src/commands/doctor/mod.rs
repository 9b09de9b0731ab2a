//! `muster doctor`: says how a launch would go, and what to fix first.

mod limits;
mod program;

use crate::error::{Error, answer};
use crate::this_process::ThisProcess;
use muster_fabric::{Fabric, protocol::AgentConfig};
use muster_model::{Level, Request, Settings, counted, hostlist, printable, status};
use muster_node::machine;
use muster_syntax::flags::Parsed;
use std::collections::BTreeMap;
use std::ffi::OsString;

#[derive(clap::Args)]
pub struct Command {
    /// The program to examine, on this machine; `muster run --dry-run --probe` looks for it on the hosts
    program: Option<OsString>,
    /// The hosts to try, as for `muster run` (default: the allocation's, or this machine)
    #[arg(short = 'H', long, value_name = "LIST")]
    host: Option<OsString>,
    /// The same, from a file
    #[arg(long, value_name = "FILE")]
    hostfile: Option<OsString>,
    /// How to reach them, as for `muster run`
    #[arg(long, value_name = "HOW")]
    launcher: Option<OsString>,
    /// How long to wait for them
    #[arg(long, value_name = "SECONDS", default_value = "20")]
    start_timeout: OsString,
    /// Answer in JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
enum Grade {
    Ok,
    /// Some jobs will run into it.
    Note,
    Problem,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
struct Finding {
    grade: Grade,
    text: String,
    fix: Option<String>,
}

impl Finding {
    fn ok(text: impl Into<String>) -> Self {
        Self { grade: Grade::Ok, text: text.into(), fix: None }
    }

    fn with_fix(grade: Grade, text: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { grade, text: text.into(), fix: Some(fix.into()) }
    }
}

type Section = (String, Vec<Finding>);

impl Command {
    /// Ends with 1 if it finds a problem.
    pub fn run(self) -> Result<u8, Error> {
        let flags = [
            ("--host", self.host),
            ("--hostfile", self.hostfile),
            ("--launcher", self.launcher),
            ("--start-timeout", Some(self.start_timeout)),
        ];
        let words = flags.into_iter().filter_map(|(flag, value)| Some([flag.into(), value?])).flatten();
        let Parsed::Launch(request) =
            muster_syntax::run::RUN.parse(&words.chain(["true".into()]).collect::<Vec<_>>(), &ThisProcess)?
        else {
            unreachable!("none of these flags asks for a text");
        };
        let settings = muster_syntax::config::resolve(&request.overrides, &ThisProcess)?.settings;
        let mut sections =
            Vec::from_iter(self.program.map(|name| (printable(&name), program::examine(&name, &settings))));
        sections.extend(examine_hosts(&request, &settings)?);
        sections.push(("Stacks, on this machine".into(), limits::examine_debugging()));
        answer(|out| {
            if self.json {
                let section = |(title, findings): &Section| serde_json::json!({"title": title, "findings": findings});
                return writeln!(
                    out,
                    "{}",
                    serde_json::json!({"sections": Vec::from_iter(sections.iter().map(section))})
                );
            }
            for (title, findings) in &sections {
                writeln!(out, "{title}")?;
                for Finding { grade, text, fix } in findings {
                    writeln!(
                        out,
                        "  {:9}{}",
                        ["ok", "note", "PROBLEM"][*grade as usize],
                        text.replace('\n', "\n       ")
                    )?;
                    fix.iter().try_for_each(|fix| writeln!(out, "  {:9}fix: {fix}", ""))?;
                }
            }
            Ok(())
        })?;
        let has_problem =
            sections.iter().flat_map(|(_, findings)| findings).any(|finding| finding.grade == Grade::Problem);
        Ok(if has_problem { status::FAILURE } else { status::SUCCESS })
    }
}

/// Hosts with the same findings share a section.
fn examine_hosts(request: &Request, settings: &Settings) -> Result<Vec<Section>, Error> {
    let names = muster_place::hosts_wanted(request, &machine::host_name());
    let engine = crate::launch::hosts::engine(&request.placement.remote, &settings.hosts, &names)?;
    let allocation =
        muster_syntax::mpi::batch_job(&ThisProcess)?.map_or("no batch allocation is around".into(), |batch| {
            let hosts = hostlist::fold(batch.hosts.iter().map(|host| host.name.as_str()));
            format!("this is inside a {} allocation of {}", batch.scheduler, printable(hosts))
        });
    let mut launching =
        vec![Finding::ok(allocation), Finding::ok(format!("other hosts are reached with {}", engine.name()))];
    let mut fabric =
        Fabric::new(AgentConfig { settings: settings.hosts.clone(), wants_gpus: true, ..AgentConfig::default() })
            .map_err(Error::internal)?;
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    match fabric.reach(&names, engine) {
        Err(problem) => launching[1] = Finding { grade: Grade::Problem, text: problem, fix: None },
        Ok(ids) => {
            for ((name, &id), found) in names.iter().zip(&ids).zip(fabric.await_each(&ids).0) {
                let found = found.map_err(|loss| loss.reason);
                let findings = match found {
                    Ok(topology) => {
                        let (cores, gpus) = (topology.count(Level::Core), topology.gpus().len() as u64);
                        let reached =
                            Finding::ok(format!("reached: {} and {}", counted(cores, "core"), counted(gpus, "GPU")));
                        [vec![reached], limits::examine(&fabric.limits(id), cores)].concat()
                    }
                    Err(reason) => {
                        let fix = "check the name, and that the login works without any prompt: key installed, host key known";
                        vec![Finding::with_fix(Grade::Problem, format!("not reached: {reason}"), fix)]
                    }
                };
                groups.entry(findings).or_default().push(name.as_str());
            }
        }
    }
    fabric.close();
    let hosts = groups.into_iter().map(|(findings, names)| (printable(hostlist::fold(names)), findings));
    Ok([("Launching".into(), launching)].into_iter().chain(hosts).collect())
}
