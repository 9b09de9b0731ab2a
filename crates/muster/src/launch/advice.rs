//! A refusal for people: its place in a file, or command lines that the mapper has been seen to accept.

use crate::error::Error;
use crate::this_process::PlainFiles;
use muster_model::placement::{CommandLine, Mapping};
use muster_model::{Inventory, Request};
use muster_place::{Claimed, Refusal};
use muster_plan::PlanError;
use muster_syntax::flags::Parsed;
use muster_syntax::values::shell_word;
use muster_syntax::{Comments, Source};
use std::ffi::OsString;

/// Flags to take out of the command line, and words to put at its start.
type Edit<'a> = (&'a [&'a str], &'a [&'a str]);

const BINDINGS: &[&str] = &["--bind-to", "--bind-to-core", "--bind-to-socket", "--cpu-bind", "--depth", "-d"];
const PATTERNS: &[&str] = &["--map-by", "-N", "--npernode", "--pernode", "--npersocket", "--ppr", "--cpu-set"];

pub fn explain(refusal: PlanError, request: &Request, inventory: &Inventory) -> Error {
    let PlanError::Mapper(refusal) = &refusal else { return Error::refused(refusal) };
    if let (Refusal::InList { cause, span }, Some(Mapping::Listed(list))) = (refusal, &request.placement.mapping)
        && let Ok(source) = Source::new_with(&list.file, list.text.as_bytes(), Comments::Trailing)
        && !span.is_empty()
    {
        return source.error(span.clone(), cause).into();
    }
    let Some(typed) = &request.placement.typed else { return Error::refused(refusal) };
    let works = |edit: Edit| working_line(typed, edit, inventory);
    let policies = [BINDINGS, PATTERNS, &["--rank-by", "--cpus-per-proc"]].concat();
    let keeping_the_count: [Edit; 8] = [
        (&["--nooversubscribe"], &["--oversubscribe"]),
        (&[], &["--use-hwthread-cpus"]),
        (&["--rank-by"], &[]),
        (BINDINGS, &[]),
        (BINDINGS, &["--bind-to", "none"]),
        (BINDINGS, &["--oversubscribe"]),
        (&policies, &[]),
        (&policies, &["--oversubscribe"]),
    ];
    let count = refusal.fitting_count().filter(|_| request.apps.len() == 1).map(|count| count.to_string());
    let fewer = count.and_then(|count| works((&["-n"], &["-n", &count])));
    let lines: Vec<String> = fewer.into_iter().chain(keeping_the_count.into_iter().find_map(works)).collect();
    let introduction = ["", "\nThis would work:", "\nEither of these would work:"][lines.len()];
    let hosts = &request.placement.hosts;
    let are_bare =
        request.placement.scheduler.is_none() && !hosts.is_empty() && hosts.iter().all(|host| host.slots == Some(1));
    let slots = match refusal {
        Refusal::TooFewSlots { .. } if are_bare => {
            "; a name alone has one slot, NAME:4 has four and 'NAME:*' one for each core"
        }
        _ => "",
    };
    Error::refused(format!("{refusal}{slots}{introduction}{}", lines.concat()))
}

fn working_line(typed: &CommandLine, (dropped, added): Edit, inventory: &Inventory) -> Option<String> {
    let dialect = crate::dialects().find(|dialect| dialect.command == typed.command)?;
    let words: Vec<OsString> = added.iter().map(Into::into).chain(dialect.without(&typed.words, dropped)).collect();
    let Ok(Parsed::Launch(request)) = dialect.parse(&words, &PlainFiles) else { return None };
    muster_place::place(&request, inventory, &Claimed::new()).ok()?;
    let words: String = words.iter().map(|word| format!(" {}", shell_word(word))).collect();
    Some(format!("\n  muster {}{words}", typed.command))
}
