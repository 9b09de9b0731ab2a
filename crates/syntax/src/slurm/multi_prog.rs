//! `--multi-prog` files: which ranks run which command.

use crate::flags::Draft;
use crate::{Line, Source, SyntaxError};
use muster_model::{Field, Identity, MAX_RANKS, Program, Template, ranges};

struct ProgramLine<'a> {
    line: Line<'a>,
    /// Empty for `*`.
    ranks: Vec<(u32, u32)>,
    argv: Vec<Template>,
}

impl ProgramLine<'_> {
    /// An error about the record's ranks.
    fn blame(&self, error: impl Into<SyntaxError>) -> SyntaxError {
        self.line.blame(self.line.text.split_whitespace().next().unwrap_or_default(), error)
    }
}

/// Reads the file that stands in the program's place, if the flag was given.
pub(super) fn apply(draft: &mut Draft) -> Result<(), SyntaxError> {
    if !draft.slurm.segments.values().any(|segment| segment.multi_prog) {
        return Ok(());
    }
    let app = match &mut draft.request.apps[..] {
        [app] => app,
        [] => return Err(SyntaxError::new("--multi-prog needs a file").help("name it in the program's place")),
        _ => return Err(SyntaxError::new("--multi-prog and ':' cannot be mixed").help("list all programs in the file")),
    };
    let source = Source::read(&app.program.argv[0].render(&Identity::default()), draft.process_env)?;
    let records = records(&source)?;
    // A lone `*` says nothing about the count, so -N and --ntasks-per-node do.
    let highest = records.iter().flat_map(|record| &record.ranks).map(|&(_, last)| last).max();
    let demand = &app.resources.demand;
    let implied = demand.nodes.map(|nodes| demand.tasks_on(nodes.min)).or(demand.tasks_per_node.map(u64::from));
    let implied =
        implied.filter(|_| records.iter().any(|record| record.ranks.is_empty())).unwrap_or(0).min(MAX_RANKS.into());
    app.count = app.count.or(highest.map(|highest| (highest + 1).max(implied as u32)));
    check_cover(&source, &records, app.count.unwrap_or(1))?;

    let program = |record: ProgramLine| {
        let argv = record.argv.into_iter().chain(app.program.argv[1..].iter().cloned()).collect();
        Program { argv, listed_ranks: record.ranks, ..app.program.clone() }
    };
    let listed: u64 = records.iter().flat_map(|it| &it.ranks).map(|&(first, last)| u64::from(last - first) + 1).sum();
    let is_used = |record: &ProgramLine| !record.ranks.is_empty() || app.count.map(u64::from) != Some(listed);
    draft.request.resources.programs_by_rank = records.into_iter().filter(is_used).map(program).collect();
    Ok(())
}

fn records(source: &Source) -> Result<Vec<ProgramLine<'_>>, SyntaxError> {
    let mut lines = source.lines();
    let mut records = Vec::<ProgramLine>::new();
    while let Some(line) = lines.next() {
        let text = line.text.trim_start();
        if text.is_empty() || text.starts_with('#') {
            continue;
        }
        let mut words = words(source, line, &mut lines)?.into_iter();
        let list = words.next().unwrap_or_default();
        let mut record = ProgramLine { line, ranks: Vec::new(), argv: words.collect() };
        if list != Template::from("*") {
            let usage = "start the line with ranks such as 0, 1-3,6 or *";
            let text = if list.is_fixed() { list.render(&Identity::default()) } else { "%".into() };
            record.ranks = ranges::parse(&text.to_string_lossy())
                .map_err(|bad| record.blame(SyntaxError::new(bad).help(usage)))?;
        }
        if record.ranks.iter().any(|&(_, last)| last >= MAX_RANKS) {
            return Err(record.blame(format!("a job has at most {MAX_RANKS} ranks")));
        }
        if record.argv.first().is_none_or(|program| *program == Template::from("")) {
            return Err(record.blame(SyntaxError::new("these ranks have no program").help("name it after them")));
        }
        if records.last().is_some_and(|last| last.ranks.is_empty()) {
            return Err(record
                .blame(SyntaxError::new("the * above has taken all other ranks").help("move that line to the end")));
        }
        records.push(record);
    }
    Ok(records)
}

/// The words of the record that starts on `first`, which takes its continuations from `following`.
fn words<'a>(
    source: &Source,
    first: Line<'a>,
    following: &mut impl Iterator<Item = Line<'a>>,
) -> Result<Vec<Template>, SyntaxError> {
    let mut words = Vec::new();
    let mut word = None::<Template>;
    let mut open_quote = None;
    let mut next = Some(first);
    while let Some(line) = next.take() {
        source.check(source.span_of(line.text))?;
        let mut letters = line.text.char_indices().peekable();
        while let Some((at, letter)) = letters.next() {
            let grown = |word: Option<Template>, text: &str| Some(word.unwrap_or_default().text(text));
            match letter {
                '\\' if letters.peek().is_none() => next = following.next(),
                '\'' => {
                    open_quote = open_quote.is_none().then(|| (line, &line.text[at..=at]));
                    word = grown(word, "");
                }
                _ if open_quote.is_some() => word = grown(word, letter.encode_utf8(&mut [0; 4])),
                '\\' => word = grown(word, &String::from_iter(letters.next().map(|(_, escaped)| escaped))),
                '%' if matches!(letters.peek(), Some((_, 't' | 'o'))) => {
                    let field = if matches!(letters.next(), Some((_, 't'))) { Field::Rank } else { Field::Offset };
                    word = Some(word.unwrap_or_default().field(field));
                }
                _ if letter.is_ascii_whitespace() => words.extend(word.take()),
                _ => word = grown(word, letter.encode_utf8(&mut [0; 4])),
            }
        }
    }
    match open_quote {
        Some((line, quote)) => {
            Err(line.blame(quote, SyntaxError::new("this quote is not closed").help("close it, or write \\'")))
        }
        None => Ok(words.into_iter().chain(word).collect()),
    }
}

/// Each of the job's ranks must have exactly one record.
fn check_cover(source: &Source, records: &[ProgramLine], count: u32) -> Result<(), SyntaxError> {
    let mut listed: Vec<_> = records.iter().flat_map(|it| it.ranks.iter().map(move |&range| (range, it))).collect();
    listed.sort_by_key(|(range, record)| (range.0, record.line.number));
    let mut next = 0;
    let mut missing = None;
    for (at, &((first, last), record)) in listed.iter().enumerate() {
        if last >= count {
            let problem = format!("there is no rank {last}, since the job's ranks end at {}", count - 1);
            return Err(record.blame(SyntaxError::new(problem).help(format!("use -n {}, or leave -n out", last + 1))));
        }
        if first < next {
            let other = listed[at - 1].1.line.number;
            return Err(record
                .blame(SyntaxError::new(format!("rank {first} is listed twice")).help(format!("see line {other}"))));
        }
        missing = missing.or((first > next).then_some(next));
        next = last + 1;
    }
    match missing.or((next < count).then_some(next)).filter(|_| records.iter().all(|record| !record.ranks.is_empty())) {
        Some(rank) => Err(SyntaxError::new(format!("'{}' has no line for rank {rank}", source.name()))
            .help("add one, or end it with: * PROGRAM")),
        None => Ok(()),
    }
}
