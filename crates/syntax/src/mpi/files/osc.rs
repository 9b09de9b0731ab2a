//! The config files of OSC's mpiexec: `-n COUNT : PROGRAM ARGS` and `PATTERN... : PROGRAM ARGS`.

use super::words::{self, Word};
use crate::{Source, SyntaxError, values};
use muster_model::App;

const SHAPE: &str = "write '-n 2 : ./app' or 'node* : ./app'";

pub fn read(source: &Source) -> Result<Vec<App>, SyntaxError> {
    let mut apps = Vec::new();
    let mut counted_to = 0;
    let mut number = 1;
    for line in words::lines(source)? {
        number += source.text()[counted_to..line[0].span.start].matches('\n').count();
        counted_to = line[0].span.start;
        let mut app = program(source, line)?;
        app.placement.line = Some(format!("{}:{number}", source.name()));
        apps.push(app);
    }
    Ok(apps)
}

fn program(source: &Source, line: Vec<Word>) -> Result<App, SyntaxError> {
    let whole = line[0].span.start..line[line.len() - 1].span.end;
    let malformed = |span, message: &str| source.error(span, message).help(SHAPE);
    let (selection, command) = split_at_colon(line).ok_or_else(|| malformed(whole.clone(), "the line has no ':'"))?;
    if command.is_empty() {
        return Err(malformed(whole.end..whole.end, "no program follows the ':'"));
    }
    let mut app = App::default();
    app.program.argv = command.iter().map(|word| word.text.as_str().into()).collect();
    match &selection[..] {
        [] => return Err(malformed(whole.start..whole.start, "no count or host comes before the ':'")),
        [flag, rest @ ..] if flag.text.starts_with('-') => {
            let attached = flag.text.strip_prefix("-np").or_else(|| flag.text.strip_prefix("-n"));
            let (count, span, rest) = match (attached, rest) {
                (None, _) => return Err(malformed(flag.span.clone(), "the only option here is -n")),
                (Some(""), [count, rest @ ..]) => (&*count.text, &count.span, rest),
                (Some(count), _) => (count, &flag.span, rest),
            };
            app.count = Some(values::count(count).map_err(|error| source.blame(span.clone(), error))?);
            if let [extra, ..] = rest {
                return Err(malformed(extra.span.clone(), "only the ':' may follow the count"));
            }
        }
        patterns => {
            if let Some(flag) = patterns.iter().find(|word| word.text.starts_with('-')) {
                return Err(malformed(flag.span.clone(), "a line has a count or host patterns, not both"));
            }
            app.placement.host_patterns = patterns.iter().map(|word| word.text.clone()).collect();
        }
    }
    Ok(app)
}

/// The first colon needs no blanks around it.
fn split_at_colon(mut line: Vec<Word>) -> Option<(Vec<Word>, Vec<Word>)> {
    let mut command = line.split_off(line.iter().position(|word| word.text.contains(':'))?);
    let Word { text, span } = command.remove(0);
    let (before, after) = text.split_once(':')?;
    let part = |text: &str| (!text.is_empty()).then(|| Word { text: text.into(), span: span.clone() });
    line.extend(part(before));
    Some((line, part(after).into_iter().chain(command).collect()))
}
