//! Merges the ranks' stacks, so that the odd one stands out.

use muster_message::{Frame, NodeView, Proc, Procs};
use muster_model::{hostlist, printable};
use std::collections::BTreeMap;

/// The part of a stack that tells ranks apart. A rank that waits in MPI is at another inner frame at every look, so
/// the stack begins at the call that the program has made; it ends at `main`.
fn essence(frames: &[Frame]) -> Vec<Frame> {
    let plain = |frame: &Frame| {
        let name = ["__GI_", "__libc_", "___", "__"]
            .iter()
            .fold(frame.function.as_str(), |name, mark| name.strip_prefix(mark).unwrap_or(name));
        let name = name.strip_prefix('P').filter(|name| name.starts_with("MPI_")).unwrap_or(name);
        Frame { function: name.into(), place: frame.place.clone() }
    };
    let is_scaffold =
        |frame: &Frame| frame.function.contains("syscall_cancel") || frame.function.starts_with("__libc_start");
    let mut frames: Vec<_> =
        frames.iter().filter(|frame| !is_scaffold(frame) && frame.function != "_start").map(plain).collect();
    frames.truncate(frames.iter().position(|frame| frame.function == "main").map_or(frames.len(), |main| main + 1));
    frames.drain(..frames.iter().rposition(|frame| frame.function.starts_with("MPI_")).unwrap_or(0));
    // A rank that computes is at another line at every look.
    if let Some(innermost) = frames.first_mut() {
        innermost.place = None;
    }
    frames
}

fn show(frame: &Frame) -> String {
    printable(frame.place.as_ref().map_or(frame.function.clone(), |at| format!("{} at {at}", frame.function)))
}

/// One message for each distinct backtrace. Unlike a stack that waits, each is shown from its innermost frame on.
pub fn describe_crashes(crashes: &[(Proc, Result<Vec<Frame>, String>)]) -> Vec<String> {
    let mut groups = Vec::<(_, Procs)>::new();
    for (proc, stack) in crashes {
        match groups.iter_mut().find(|(known, _)| *known == stack) {
            Some((_, procs)) => procs.insert(*proc),
            None => groups.push((stack, Procs::from_iter([*proc]))),
        }
    }
    let describe = |(stack, procs): (&Result<Vec<Frame>, String>, Procs)| match stack {
        Ok(frames) => {
            let end = frames.iter().position(|frame| frame.function == "main").map_or(frames.len(), |main| main + 1);
            let lines: String = frames[..end].iter().map(|frame| format!("\n    {}", show(frame))).collect();
            format!("{procs} crashed in:{lines}")
        }
        Err(problem) => format!("{procs} crashed, and left no backtrace: {problem}"),
    };
    groups.into_iter().map(describe).collect()
}

/// One line that sums up, then each distinct stack, the commonest first. The views come with their hosts.
pub fn describe<'a>(views: impl Iterator<Item = (&'a str, &'a NodeView)>) -> Vec<String> {
    let mut groups = BTreeMap::<_, (Procs, Vec<&str>, u32)>::new();
    for (host, view) in views {
        for (rank, stack) in view.ranks.iter().filter_map(|rank| Some((rank, rank.stack.as_ref()?))) {
            let (procs, hosts, pid) = groups.entry(stack.as_deref().map(essence)).or_default();
            procs.insert(rank.proc);
            hosts.extend((hosts.last() != Some(&host)).then_some(host));
            *pid = rank.pid;
        }
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, (procs, ..))| (std::cmp::Reverse(procs.len()), procs.iter().next()));
    let mut summary = Vec::<(String, Procs)>::new();
    let mut lines = Vec::new();
    for (stack, (procs, hosts, pid)) in groups {
        let innermost = stack.as_ref().ok().and_then(|frames| frames.first());
        let place = innermost.map_or("without a stack".into(), |frame| format!("in {}", printable(&frame.function)));
        match summary.iter_mut().find(|(known, _)| *known == place) {
            Some((_, all)) => all.insert_all(&procs),
            None => summary.push((place, procs.clone())),
        }
        let pid = if procs.len() == 1 { format!(", pid {pid}") } else { String::new() };
        lines.extend([String::new(), format!("{procs} on {}{pid}:", printable(hostlist::fold(hosts)))]);
        let shown = stack.map_or_else(|problem| vec![problem.clone()], |frames| frames.iter().map(show).collect());
        lines.extend(shown.into_iter().map(|line| format!("    {line}")));
    }
    let summary: Vec<_> = summary.iter().map(|(place, procs)| format!("{procs} {place}")).collect();
    lines.insert(0, if summary.is_empty() { "no rank is running".into() } else { summary.join(", ") });
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use muster_message::{Proc, RankView};

    fn view(ranks: &[(u32, &str)]) -> NodeView {
        let frame = |text: &str| Frame {
            function: text.split('@').next().unwrap().into(),
            place: text.split('@').nth(1).map(Into::into),
        };
        let rank = |&(rank, stack): &(u32, &str)| RankView {
            proc: Proc::new(0, rank),
            pid: 9,
            stack: Some(Ok(stack.split(' ').map(frame).collect())),
            ..RankView::default()
        };
        NodeView { ranks: ranks.iter().map(rank).collect(), cpus: Vec::new() }
    }

    #[test]
    fn ranks_in_one_mpi_call_merge_however_deep_each_is() {
        let first =
            view(&[(0, "poll PMPI_Wait PMPI_Barrier@b.c:1 main@a.c:7 _start"), (1, "__GI___libc_read main@a.c:6")]);
        let second = view(&[(2, "sched_yield opal_progress MPI_Barrier main@a.c:7"), (3, "MPI_Barrier main@a.c:9")]);
        let expected = "ranks 0,2-3 in MPI_Barrier, rank 1 in read\n\nranks 0,2 on h[1-2]:\n    MPI_Barrier\n    main at a.c:7\n\n\
            rank 1 on h1, pid 9:\n    read\n    main at a.c:6\n\nrank 3 on h2, pid 9:\n    MPI_Barrier\n    main at a.c:9";
        assert_eq!(describe([("h1", &first), ("h2", &second)].into_iter()).join("\n"), expected);
    }
}
