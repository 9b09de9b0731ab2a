//! The info keys of a spawn. Each that would change the result is obeyed, or else refused by its name.

use super::cores::SpawnBinding;
use muster_message::{SpawnApp, SpawnKey};
use muster_model::placement::HostSlots;
use muster_model::{Level, MAX_CPUS, MAX_RANKS, printable};
use muster_syntax::{Comments, Source, mpi, values};
use std::ffi::OsString;

/// Keys that some launcher obeys and muster cannot. MPI has a launcher pass over the keys that it does not know.
const UNSUPPORTED: [&str; 14] = [
    "file",
    "mapper",
    "rankfile",
    "cpu_set",
    "cpu_list",
    "ompi_prefix",
    "ompi_preload_binary",
    "ompi_preload_files",
    "ompi_non_mpi",
    "ompi_param",
    "ppn",
    "perhost",
    "binding",
    "membind",
];

/// The starts of PMIx's directives that ask for what muster does anyway, or only for a display.
const HARMLESS_DIRECTIVES: [&str; 10] = [
    "pmix.pers",
    "pmix.disp",
    "pmix.fwd.stdout",
    "pmix.fwd.stderr",
    "pmix.fwd.stddiag",
    "pmix.spawned",
    "pmix.parent",
    "pmix.setup.env",
    "pmix.euid",
    "pmix.egid",
];

/// The hosts that one key names.
#[derive(Debug)]
pub struct NamedHosts {
    pub key: String,
    pub hosts: Vec<HostSlots>,
}

/// The most ranks of a program that one host may get, and the key that says so.
#[derive(Debug)]
pub struct PerHost {
    pub key: String,
    pub ranks: u32,
}

/// What the keys of one program ask for.
#[derive(Debug, Default)]
pub struct SpawnOptions {
    /// A rank's host must be in each of these lists. The first gives the order and the counts.
    pub host_lists: Vec<NamedHosts>,
    pub per_host: Option<PerHost>,
    /// Each rank goes to the next host.
    pub by_node: bool,
    pub forbids_oversubscribing: bool,
    pub binding: SpawnBinding,
    pub process_set: Option<String>,
    pub memory_kinds: Option<String>,
    pub folder: Option<OsString>,
    pub search_path: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
}

impl SpawnOptions {
    pub fn read(app: &SpawnApp) -> Result<Self, String> {
        let mut options = Self::default();
        // The ranking is judged by the mapping.
        let (rankings, others): (Vec<_>, Vec<_>) = app.info.iter().partition(|key| plain_name(key) == "rank_by");
        for key in others.into_iter().chain(rankings) {
            options.obey(key, app.count).map_err(|problem| {
                format!("the info key '{}' is '{}': {problem}", printable(&key.name), printable(&key.value))
            })?;
        }
        Ok(options)
    }

    fn obey(&mut self, key: &SpawnKey, count: u32) -> Result<(), String> {
        let word = key.value.trim().to_ascii_lowercase();
        match plain_name(key).as_str() {
            _ if key.names_hostfile() => self.host_lists.insert(0, named_hosts(key, read_hostfile(key)?)),
            "host" | "hosts" | "add_host" => {
                let hosts = mpi::host_list(&key.value, None).map_err(|error| error.to_string())?;
                self.host_lists.push(named_hosts(key, hosts));
            }
            "wdir" => self.folder = Some(key.value.as_str().into()),
            "path" => self.search_path = key.value.split(':').map(Into::into).collect(),
            "env" => {
                for line in key.value.lines().filter(|line| !line.is_empty()) {
                    let assignment = line.split_once('=').filter(|(name, _)| !name.is_empty());
                    let (name, value) = assignment.ok_or("write NAME=VALUE on each line")?;
                    self.env.push((name.into(), value.into()));
                }
            }
            "npernode" => self.limit_per_host(key, &word)?,
            "pernode" if word == "false" || word == "0" => {}
            "pernode" => self.limit_per_host(key, "1")?,
            "ppr" => self.map_by(key, &format!("ppr:{word}"))?,
            "map_by" => self.map_by(key, &word)?,
            "rank_by" => require(
                if self.by_node { word == "node" } else { word == "slot" },
                "spawned ranks are numbered in the order of their mapping; leave the key out",
            )?,
            "bind_to" => self.bind_to(&word)?,
            "pset" => self.process_set = Some(key.value.clone()),
            "mpi_memory_alloc_kinds" => self.memory_kinds = Some(key.value.clone()),
            "soft" => {
                require(allows(&word, count)?, "muster spawns all the ranks or none; ask for a count in the set")?
            }
            "arch" => require(word == std::env::consts::ARCH, "muster cannot choose hosts by it; use the key 'host'")?,
            "ompi_stdin_target" => require(word == "none" || key.value == NO_RANK, "spawned ranks get no input")?,
            "mpi_initial_errhandler" => {
                require(word == "mpi_errors_are_fatal", "this library cannot be told; set the handler in the child")?
            }
            _ if HARMLESS_DIRECTIVES.iter().any(|start| key.name.starts_with(start)) => {}
            name => require(!UNSUPPORTED.contains(&name) && !name.starts_with("pmix."), CANNOT_OBEY)?,
        }
        Ok(())
    }

    fn limit_per_host(&mut self, key: &SpawnKey, count: &str) -> Result<(), String> {
        let ranks = values::number(count, 1, MAX_RANKS).map_err(|error| error.to_string())?;
        self.per_host = Some(PerHost { key: key.name.clone(), ranks });
        Ok(())
    }

    /// Ranks share a CPU only when none is free, so the modifiers that allow that change nothing.
    fn bind_to(&mut self, policy: &str) -> Result<(), String> {
        const CHOICES: &str =
            "spawned ranks can be bound to none, hwthread, core, l1cache, l2cache, l3cache, numa or package";
        let mut words = policy.split([':', ',']);
        match words.next().unwrap_or_default() {
            "none" => self.binding.is_refused = true,
            name => self.binding.to = Some(level_named(name).ok_or(CHOICES)?),
        }
        require(words.all(|modifier| ["overload-allowed", "if-supported"].contains(&modifier)), CHOICES)
    }

    fn map_by(&mut self, key: &SpawnKey, policy: &str) -> Result<(), String> {
        const CHOICES: &str = "spawned ranks can be mapped by slot, node, ppr:N:node or a part of a host such as core or \
                               numa, with the modifiers pe=N, oversubscribe and nooversubscribe";
        let words: Vec<_> = policy.split([':', ',']).collect();
        let modifiers = match words[..] {
            ["ppr", count, "node", ref modifiers @ ..] => self.limit_per_host(key, count).map(|()| modifiers)?,
            ["node", ref modifiers @ ..] => {
                self.by_node = true;
                modifiers
            }
            ["" | "slot" | "core", ref modifiers @ ..] => modifiers,
            [name, ref modifiers @ ..] => {
                self.binding.across = Some(level_named(name).ok_or(CHOICES)?);
                modifiers
            }
            [] => &[],
        };
        for &modifier in modifiers {
            match modifier {
                "oversubscribe" => {}
                "nooversubscribe" => self.forbids_oversubscribing = true,
                _ => {
                    let count = modifier.strip_prefix("pe=").ok_or(CHOICES)?;
                    self.binding.cpus = Some(values::number(count, 1, MAX_CPUS).map_err(|error| error.to_string())?);
                }
            }
        }
        Ok(())
    }
}

const CANNOT_OBEY: &str = "muster cannot obey it; leave it out";
/// What Open MPI makes of the word `none`.
const NO_RANK: &str = "4294967295";

/// Launchers differ in their dashes, as in `map-by` and `map_by`.
fn plain_name(key: &SpawnKey) -> String {
    key.name.replace('-', "_")
}

fn level_named(name: &str) -> Option<Level> {
    let name = if name == "socket" { "package" } else { name };
    Level::ALL.into_iter().find(|level| level.to_string() == name)
}

fn require(holds: bool, problem: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(problem.into()) }
}

fn named_hosts(key: &SpawnKey, mentions: Vec<mpi::Mention>) -> NamedHosts {
    NamedHosts { key: key.name.clone(), hosts: mentions.into_iter().map(|mention| mention.host).collect() }
}

fn read_hostfile(key: &SpawnKey) -> Result<Vec<mpi::Mention>, String> {
    let bytes = key.file.as_ref().ok_or(CANNOT_OBEY)?.as_ref().map_err(|error| format!("cannot read it: {error}"))?;
    Source::new_with(&key.value, bytes, Comments::Trailing)
        .and_then(|source| mpi::read_hostfile(&source))
        .map_err(|error| error.to_string())
}

/// Whether the count is in a `soft` set, which is a list of `A`, `A:B` and `A:B:STEP`.
fn allows(set: &str, count: u32) -> Result<bool, String> {
    let count = i64::from(count);
    let mut is_in = false;
    for triplet in set.split(',') {
        let numbers: Result<Vec<i64>, _> =
            triplet.split(':').map(|it| it.trim().parse::<i32>().map(i64::from)).collect();
        let (first, last, step) = match numbers.as_deref() {
            Ok(&[only]) => (only, only, 1),
            Ok(&[first, last]) => (first, last, 1),
            Ok(&[first, last, step]) if step != 0 => (first, last, step),
            _ => return Err("write a list of counts and ranges, as in 1,4:8,16:64:16".into()),
        };
        let range = if step > 0 { first..=last } else { last..=first };
        is_in |= range.contains(&count) && (count - first) % step == 0;
    }
    Ok(is_in)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(name: &str, value: &str) -> Result<SpawnOptions, String> {
        SpawnOptions::read(&SpawnApp { count: 4, info: vec![SpawnKey::new(name, value)], ..SpawnApp::default() })
    }

    #[test]
    fn a_key_that_cannot_be_obeyed_is_refused_by_its_name() {
        let keys = [
            ("bind_to", "board"),
            ("bind-to", "core:no-overload"),
            ("map_by", "seq"),
            ("map_by", "slot:PE=0"),
            ("ppr", "1:socket"),
            ("rank_by", "node"),
            ("npernode", "0"),
            ("soft", "1:3,6"),
            ("soft", "1:9:2"),
            ("soft", "many"),
            ("arch", "vax"),
            ("file", "more"),
            ("env", "A"),
            ("host", "a:x"),
            ("pmix.envar.prepnd", ""),
        ];
        for (name, value) in keys {
            assert!(read(name, value).unwrap_err().starts_with(&format!("the info key '{name}' is '{value}': ")));
        }
    }

    #[test]
    fn a_key_that_changes_nothing_is_taken() {
        let keys =
            [("bind_to", "None"), ("rank_by", "slot"), ("soft", "8:0:-2"), ("colour", "red"), ("pmix.pers", "ompi")];
        for (name, value) in keys {
            read(name, value).unwrap();
        }
    }
}
