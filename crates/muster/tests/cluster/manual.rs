//! Runs the `console` examples of the README and the manual, a page at a time, on a cluster of the hosts h1 and h2.
//!
//! Every line that an example shows must be in what it prints, in any order and with any spacing; `…` stands for any
//! text. After `<!-- figures vary -->`, numbers need not agree. `$ cat FILE` makes a file that does not exist yet.

use crate::beds::over_ssh;
use crate::support::{Library, Scratch, in_repository};
use std::{fs, path::Path};

struct Example {
    command: String,
    shown: Vec<String>,
    figures_vary: bool,
}

fn examples(page: &str) -> Vec<Example> {
    let (mut examples, mut is_inside, mut figures_vary, mut previous) = (Vec::<Example>::new(), false, false, "");
    for line in page.lines() {
        if line.starts_with("```") {
            (is_inside, figures_vary) = (line == "```console", previous == "<!-- figures vary -->");
        } else if let Some(command) = line.strip_prefix("$ ").filter(|_| is_inside) {
            examples.push(Example { command: command.into(), shown: Vec::new(), figures_vary });
        } else if is_inside {
            examples.last_mut().expect("a block starts with a command").shown.push(line.into());
        }
        previous = line;
    }
    examples
}

fn is_like(shown: &str, printed: &str, figures_vary: bool) -> bool {
    let plain = |line: &str| {
        let line = if figures_vary {
            line.replace(|letter: char| letter.is_ascii_digit() || ".,-".contains(letter), "")
        } else {
            line.into()
        };
        line.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    let (shown, printed) = (plain(shown), plain(printed));
    match shown.split_once('…') {
        Some((start, end)) => printed.starts_with(start) && printed[start.len()..].ends_with(end),
        None => shown == printed,
    }
}

/// What the examples take for granted.
fn surroundings() -> Scratch {
    let scratch = Scratch::new();
    Library::DebianOpenMpi4.compile(&scratch, "deadlock");
    Library::DebianOpenMpi4.compile(&scratch, "hello");
    scratch.install("ranks/solve", "solve");
    scratch.run_script("cluster/furnish_manual", &[]).succeeded();
    scratch
}

fn check(page: &Path, examples: &[Example]) -> Vec<String> {
    let scratch = surroundings();
    for (Example { command, shown, .. }, number) in examples.iter().zip(0..) {
        scratch.write(&format!("command.{number}"), command);
        scratch.write(&format!("shown.{number}"), shown.join("\n") + "\n");
    }
    over_ssh(2, &scratch, &["manual_page", &examples.len().to_string()]).succeeded();
    let fault = |(example, number): (&Example, u32)| {
        let (printed, status) = (scratch.read(&format!("printed.{number}")), scratch.read(&format!("status.{number}")));
        let is_printed = |shown: &String| printed.lines().any(|line| is_like(shown, line, example.figures_vary));
        let may_fail = example.shown.iter().any(|line| line.starts_with("muster: "));
        let is_right = example.shown.iter().all(is_printed) && (may_fail || status == "0\n");
        (!is_right).then(|| format!("{}: $ {}\n{printed}status {status}", page.display(), example.command))
    };
    examples.iter().zip(0..).filter_map(fault).collect()
}

#[test]
fn every_example_prints_what_the_manual_shows() {
    let pages = fs::read_dir(in_repository("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|page| page.is_file()).chain([in_repository("README.md")]);
    let pages: Vec<_> = pages.map(|page| (examples(&fs::read_to_string(&page).unwrap()), page)).collect();
    let faults: Vec<_> = pages
        .iter()
        .filter(|(examples, _)| !examples.is_empty())
        .flat_map(|(examples, page)| check(page, examples))
        .collect();
    assert!(
        pages.iter().map(|(examples, _)| examples.len()).sum::<usize>() > 20 && faults.is_empty(),
        "{}",
        faults.join("\n")
    );
}
