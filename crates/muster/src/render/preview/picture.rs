//! The plan as a picture. Nodes that are alike in all but their ranks' numbers are drawn once.

use super::{Screen, Tuning, cores};
use muster_model::{
    Identity, NodeId, PRELOADS, Plan, Rank, RankBinding, Template, counted, hostlist, printable, ranges,
};
use muster_node::tuning::yielding;
use muster_syntax::values::shell_word;
use std::collections::HashMap;
use std::ffi::OsString;
use std::hash::Hash;
use std::io::{self, Write};

/// How many of the nodes that are not drawn have their ranks listed.
const LISTED_NODES: usize = 4;
/// How many command lines are listed.
const LISTED_COMMANDS: usize = 32;
/// A longer list of ranks shows only its ends.
const LISTED_RUNS: usize = 8;
/// Up to this many bindings get a line each.
const LISTED_ALONE: usize = 8;

pub fn draw(out: &mut dyn Write, plan: &Plan, tuning: &Tuning, screen: Screen) -> io::Result<()> {
    let mut page = Page { out, screen };
    page.line(0, &format!("{} on {}", counted(plan.map.size(), "rank"), counted(plan.nodes.len() as u64, "host")))?;
    page.commands(plan)?;

    let mut ranks_on = vec![Vec::new(); plan.nodes.len()];
    (0..).zip(plan.map.nodes()).for_each(|(rank, node)| ranks_on[node.index()].push(rank));
    for alike in grouped(0..plan.nodes.len(), |&at| (plan.nodes[at].topology, plan.nodes[at].node_layout)) {
        writeln!(page.out)?;
        page.nodes(plan, &alike, &ranks_on)?;
    }
    let idle = || plan.hosts.iter().filter(|host| host.node.is_none()).map(|host| &*host.name);
    if idle().next().is_some() {
        writeln!(page.out)?;
        page.line(0, &format!("no ranks on {}", hostlist::fold(idle())))?;
    }
    let quick_start = if plan.hosts.len() == 1 { "tuning" } else { "tuning, if it suits every host" };
    for (name, value) in tuning {
        let makes_yield = name == PRELOADS || yielding::all_switches().any(|(switch, _)| switch == name);
        page.line(0, &format!("{}: {name}={}", if makes_yield { "yielding" } else { quick_start }, printable(value)))?;
    }
    Ok(())
}

/// The items with equal keys, in the order in which the keys first come.
fn grouped<T, K: Eq + Hash>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<Vec<T>> {
    let (mut groups, mut known) = (Vec::<Vec<T>>::new(), HashMap::new());
    for item in items {
        let group = *known.entry(key(&item)).or_insert(groups.len());
        groups.resize_with(groups.len().max(group + 1), Vec::new);
        groups[group].push(item);
    }
    groups
}

fn hosts_of(plan: &Plan, ranks: impl Iterator<Item = u32>) -> String {
    let nodes: std::collections::BTreeSet<NodeId> = ranks.map(|rank| plan.map.node_of(Rank(rank))).collect();
    hostlist::fold(nodes.iter().map(|node| &*plan.nodes[node.index()].host))
}

struct Page<'a> {
    out: &'a mut dyn Write,
    screen: Screen,
}

impl Page<'_> {
    /// A line for each program, or for each of its ranks if their arguments differ.
    fn commands(&mut self, plan: &Plan) -> io::Result<()> {
        let programs = grouped(plan.map.app_runs(), |(app, _)| *app);
        let (mut listed, mut is_cut) = (0, false);
        for runs in &programs {
            let (app, ranks) = (runs[0].0, || runs.iter().flat_map(|(_, ranks)| ranks.clone()));
            let program = &plan.programs[app.index()];
            if listed >= LISTED_COMMANDS {
                is_cut = true;
                break;
            }
            if program.argv.iter().all(Template::is_fixed) {
                let hosts = if programs.len() > 1 { format!(" on {}", hosts_of(plan, ranks())) } else { String::new() };
                self.command(&format!("{}{hosts}:", rank_list(ranks())), &program.argv_for(&Identity::default()))?;
                listed += 1;
                continue;
            }
            let room = ((LISTED_COMMANDS - listed) / 2).max(1);
            for (who, _) in plan.ranks().filter(|(who, _)| who.app == app).take(room.min(ranks().count())) {
                self.command(&format!("rank {} on {}:", who.rank, who.host), &program.argv_for(&who))?;
                listed += 1;
            }
            is_cut |= ranks().nth(room).is_some();
        }
        if is_cut { self.line(2, "... (--json lists every rank)") } else { Ok(()) }
    }

    /// Breaks the line only between arguments, so that each is shown as it is.
    fn command(&mut self, heading: &str, argv: &[OsString]) -> io::Result<()> {
        let mut line = format!("  {}", printable(heading));
        for word in argv.iter().map(shell_word) {
            if line.chars().count() + 1 + word.chars().count() > self.screen.width {
                writeln!(self.out, "{line}")?;
                line = " ".repeat(5);
            }
            line = format!("{line} {word}");
        }
        writeln!(self.out, "{line}")
    }

    fn nodes(&mut self, plan: &Plan, alike: &[usize], ranks_on: &[Vec<u32>]) -> io::Result<()> {
        let name = |node: usize| &*plan.nodes[node].host;
        let heading = |node: usize| format!("{}: {}", name(node), rank_list(ranks_on[node].iter().copied()));
        let (drawn, others) = (alike[0], &alike[1..]);
        let placed: Vec<(u32, &RankBinding)> =
            ranks_on[drawn].iter().copied().zip(plan.rank_bindings_on(NodeId(drawn as u32))).collect();
        self.line(0, &heading(drawn))?;
        for line in cores::draw(plan.topology_of(NodeId(drawn as u32)), &placed, self.screen) {
            writeln!(self.out, "{line}")?;
        }
        let entry = |same: Vec<(u32, &RankBinding)>| {
            format!("{}: {}", rank_list(same.iter().map(|(rank, _)| *rank)), describe(same[0].1))
        };
        let rank_bindings = grouped(placed.iter().copied(), |(_, rank_binding)| {
            (&rank_binding.cpus, &rank_binding.gpus, &rank_binding.memory)
        });
        self.columns(&rank_bindings.into_iter().map(entry).collect::<Vec<_>>())?;
        if others.len() <= LISTED_NODES {
            return others.iter().try_for_each(|&node| self.line(0, &format!("{}, likewise", heading(node))));
        }
        let names = hostlist::fold(others.iter().map(|&node| name(node)));
        self.line(0, &format!("{names}: {} each, likewise", counted(placed.len() as u64, "rank")))
    }

    /// Puts a long list side by side, so that it does not push the drawing off the screen.
    fn columns(&mut self, entries: &[String]) -> io::Result<()> {
        let width = entries.iter().map(String::len).max().unwrap_or(0) + 3;
        let abreast = if entries.len() > LISTED_ALONE { (self.screen.width / width).max(1) } else { 1 };
        let row = |row: &[String]| row.iter().map(|entry| format!("{entry:width$}")).collect::<String>();
        entries.chunks(abreast).try_for_each(|entries| self.line(2, row(entries).trim_end()))
    }

    /// Writes text that may hold the user's words, wrapped to the screen.
    fn line(&mut self, indent: usize, text: &str) -> io::Result<()> {
        let margin = " ".repeat(indent + 4);
        let options =
            textwrap::Options::new(self.screen.width).initial_indent(&margin[..indent]).subsequent_indent(&margin);
        writeln!(
            self.out,
            "{}",
            textwrap::fill(&printable(text), options.word_splitter(textwrap::WordSplitter::NoHyphenation))
        )
    }
}

fn describe(rank_binding: &RankBinding) -> String {
    let named = |noun: &str, count: usize, list: String| format!("{noun}{} {list}", if count == 1 { "" } else { "s" });
    let cpus =
        rank_binding.cpus.as_ref().map_or("unbound".into(), |cpus| named("CPU", cpus.len() as usize, cpus.to_string()));
    let gpus = (!rank_binding.gpus.is_empty())
        .then(|| named("GPU", rank_binding.gpus.len(), ranges::fold(rank_binding.gpus.iter().copied())));
    let memory = rank_binding
        .memory
        .as_ref()
        .map(|memory| memory.parts())
        .map(|(policy, nodes)| format!("memory {policy}:{nodes}"));
    [Some(cpus), gpus, memory].into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// "rank 3", "ranks 0-3,8".
fn rank_list(ranks: impl Iterator<Item = u32>) -> String {
    let runs = ranges::runs(ranks);
    let show = |runs: &[(u32, u32)]| {
        let run =
            |&(first, last): &(u32, u32)| if first == last { first.to_string() } else { format!("{first}-{last}") };
        runs.iter().map(run).collect::<Vec<_>>().join(",")
    };
    match runs[..] {
        [(first, last)] if first == last => format!("rank {first}"),
        _ if runs.len() <= LISTED_RUNS => format!("ranks {}", show(&runs)),
        _ => format!("ranks {},...,{}", show(&runs[..3]), show(&runs[runs.len() - 1..])),
    }
}
