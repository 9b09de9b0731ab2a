//! The programs that start an agent on another host, and the command line that each needs.

use muster_batch::programs;
use muster_model::placement::Scheduler;
use muster_model::{Remote, hostlist, printable};
use std::ffi::{OsStr, OsString};
use std::path::Path;

const PLACEHOLDER: &str = "{host}";

/// Which program an [`Engine`] runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EngineKind {
    /// Every host is this machine.
    Fork,
    Ssh,
    /// A command that holds `{host}`.
    Template,
    Srun,
    Pbsdsh,
    Blaunch,
    Qrsh,
}

/// The way in which agents are started on other hosts.
#[derive(Clone, Debug, PartialEq)]
pub struct Engine {
    pub(crate) kind: EngineKind,
    /// The program, with the user's arguments for it.
    pub(crate) words: Vec<OsString>,
    pub(crate) remote: Remote,
    /// For pbsdsh, the host of each line of the node file.
    lines: Vec<(String, u32)>,
    /// Slurm's name for this node, if that is the only host and still gets a step.
    pub(crate) own_node: Option<String>,
}

impl Engine {
    /// The one that the user has named, or else the surrounding allocation's, or else ssh. `allocation` has each
    /// stretch of the scheduler's host list with its length.
    pub fn choose(remote: &Remote, allocation: Option<(Scheduler, Vec<(String, u32)>)>) -> Result<Self, String> {
        let (scheduler, lines) = allocation.unzip();
        let command = &remote.launcher_command;
        let (kind, program) = match remote.launcher.as_deref().filter(|&name| name != "auto") {
            _ if command.iter().any(|word| word.contains(PLACEHOLDER)) => (EngineKind::Template, ""),
            Some("fork" | "local" | "isolated") => (EngineKind::Fork, "fork"),
            Some("ssh" | "rsh") => (EngineKind::Ssh, "ssh"),
            Some("slurm" | "srun") => (EngineKind::Srun, "srun"),
            Some("pbs" | "pbsdsh" | "torque" | "tm") => (EngineKind::Pbsdsh, "pbsdsh"),
            Some("lsf" | "blaunch") => (EngineKind::Blaunch, "blaunch"),
            Some("sge" | "gridengine" | "qrsh") => (EngineKind::Qrsh, "qrsh"),
            Some(other) => {
                let known = "ssh, slurm, pbs, lsf, sge, fork, or a command with {host} in it";
                return Err(format!("there is no launcher '{}'; choose {known}", printable(other)));
            }
            None => match scheduler.filter(|_| command.is_empty()) {
                Some(Scheduler::Slurm) => (EngineKind::Srun, "srun"),
                Some(Scheduler::Pbs) => (EngineKind::Pbsdsh, "pbsdsh"),
                Some(Scheduler::Lsf) => (EngineKind::Blaunch, "blaunch"),
                Some(Scheduler::GridEngine) => (EngineKind::Qrsh, "qrsh"),
                None => (EngineKind::Ssh, "ssh"),
            },
        };
        let program = command.is_empty().then(|| program.into());
        let words = program.into_iter().chain(command.iter().chain(&remote.launcher_args).map(Into::into)).collect();
        Ok(Self { kind, words, remote: remote.clone(), lines: lines.unwrap_or_default(), own_node: None })
    }

    /// For a launch on this machine alone: a step, if it runs in a Slurm batch script and the user has chosen no other
    /// launcher.
    pub fn for_own_node(remote: &Remote) -> Option<Self> {
        let own_node = muster_batch::slurm::own_node()?;
        let engine = Self::choose(remote, Some((Scheduler::Slurm, Vec::new()))).ok()?;
        (engine.kind == EngineKind::Srun).then_some(Self { own_node: Some(own_node), ..engine })
    }

    pub fn is_slurm(&self) -> bool {
        self.kind == EngineKind::Srun
    }

    /// As messages call it.
    pub fn name(&self) -> String {
        printable(Path::new(&self.words[0]).file_name().unwrap_or_default())
    }

    /// Whether the host is served without an agent. Under Slurm, a step that has other hosts takes this one in too,
    /// since the front may itself be confined to a smaller step.
    pub fn serves_here(&self, host: &str, all: &[String]) -> bool {
        let is_here = |host: &str| {
            muster_node::machine::is_own(self.remote.address_of(host))
                || self.remote.local_name.as_deref() == Some(host)
        };
        let has_own_login =
            self.remote.logins.get(host).is_some_and(|login| login.user.is_some() || login.port.is_some());
        match self.kind {
            EngineKind::Fork => true,
            EngineKind::Srun => all.iter().all(|host| is_here(host)),
            _ => is_here(host) && !has_own_login,
        }
    }

    /// Replaces a bare program name with the first on the path that is not muster under another name, and reads the
    /// list that pbsdsh counts in.
    pub fn locate(&mut self, path: &OsStr) -> Result<(), String> {
        if self.kind == EngineKind::Pbsdsh
            && let Some(slots) = muster_batch::pbs::slots()
        {
            self.lines = slots.into_iter().map(|host| (host, 1)).collect();
        }
        if self.words[0].as_encoded_bytes().contains(&b'/') {
            return Ok(());
        }
        let real = match self.kind {
            EngineKind::Srun => programs::find_real(&self.words[0], path),
            _ => programs::on_path(&self.words[0], path).next(),
        };
        let real = real.ok_or_else(|| {
            let but = if self.kind == EngineKind::Srun { ", other than muster itself," } else { "" };
            format!(
                "no '{}'{but} is on the PATH to reach other hosts with; --launcher chooses another way",
                self.name()
            )
        })?;
        // The hosts below in the tree may keep their ssh elsewhere.
        if self.kind != EngineKind::Ssh {
            self.words[0] = real.into();
        }
        Ok(())
    }

    /// srun with these flags. The user's own arguments come last, and so prevail.
    pub(crate) fn srun_with(&self, flags: &[String]) -> Vec<OsString> {
        let mut words = self.words.clone();
        words.splice(1..1, flags.iter().map(Into::into));
        words
    }

    /// The command that runs what follows it on the host.
    pub(crate) fn command_for(&self, host: &str) -> Result<Vec<OsString>, String> {
        let mut words = self.words.clone();
        let mut add = |more: &[&str]| words.extend(more.iter().map(OsString::from));
        match self.kind {
            EngineKind::Template => {
                return Ok(self
                    .words
                    .iter()
                    .map(|word| word.to_string_lossy().replace(PLACEHOLDER, self.remote.address_of(host)).into())
                    .collect());
            }
            EngineKind::Ssh if self.name() == "ssh" => {
                // The first value of an option counts, so this one outranks the user's and the others yield.
                words.splice(1..1, ["-o", "BatchMode=yes"].map(OsString::from));
                let mut add = |more: &[&str]| words.extend(more.iter().map(OsString::from));
                add(&["-T", "-o", "RemoteCommand=none", "-o", "ClearAllForwardings=yes"]);
                // It still uses a shared connection that exists. One that it had opened would end with this job.
                add(&["-o", "ControlMaster=no"]);
                add(&[if self.remote.forward_x11 == Some(true) { "-X" } else { "-x" }]);
                let login = self.remote.logins.get(host).cloned().unwrap_or_default();
                login.user.iter().for_each(|user| add(&["-l", user]));
                login.port.iter().for_each(|port| add(&["-p", &port.to_string()]));
                add(&["--", self.remote.address_of(host)]);
            }
            EngineKind::Pbsdsh => {
                let before = self.lines.iter().take_while(|(name, _)| !hostlist::is_local(name, host));
                if before.clone().count() == self.lines.len() {
                    return Err(format!(
                        "{} is not among the PBS job's hosts, so pbsdsh cannot reach it",
                        printable(host)
                    ));
                }
                add(&["-n", &before.map(|(_, count)| count).sum::<u32>().to_string(), "--"]);
            }
            EngineKind::Blaunch => add(&["-no-shell", host]),
            EngineKind::Qrsh => add(&["-inherit", "-noshell", host]),
            EngineKind::Ssh => add(&[self.remote.address_of(host)]),
            EngineKind::Srun | EngineKind::Fork => add(&[host]),
        }
        Ok(words)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command(remote: &Remote, scheduler: Option<Scheduler>) -> String {
        let lines = vec![("ash.example".into(), 4), ("birch.example".into(), 2)];
        let engine = Engine::choose(remote, scheduler.map(|scheduler| (scheduler, lines))).unwrap();
        engine.command_for("birch").unwrap().join(" ".as_ref()).into_string().unwrap()
    }

    #[test]
    fn the_allocation_chooses_the_engine_unless_the_user_does() {
        let plain = Remote::default();
        assert_eq!(command(&plain, Some(Scheduler::Pbs)), "pbsdsh -n 4 --");
        assert_eq!(command(&plain, Some(Scheduler::Lsf)), "blaunch -no-shell birch");
        assert_eq!(command(&plain, Some(Scheduler::GridEngine)), "qrsh -inherit -noshell birch");
        let ssh = Remote { launcher: Some("ssh".into()), launcher_args: vec!["-p2222".into()], ..Remote::default() };
        let words = command(&ssh, Some(Scheduler::Pbs));
        assert!(words.starts_with("ssh -o BatchMode=yes -p2222 ") && words.ends_with(" -- birch"), "{words}");
        let template = Remote { launcher_command: ["run", "pod/{host}", "--"].map(String::from).into(), ..plain };
        assert_eq!(command(&template, Some(Scheduler::Slurm)), "run pod/birch --");
    }
}
