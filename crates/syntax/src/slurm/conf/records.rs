//! Lines of `Key=Value` pairs, with comments, continuations and `Include` resolved.

use super::keys;
use crate::{Comments, ProcessEnv, Source, SyntaxError};
use std::{ops::Range, path::Path, rc::Rc};

/// The most files that one cluster file may bring in, itself included. It also ends a cycle.
const MOST_FILES: usize = 256;

/// One `Key=Value`, with its place for messages.
#[derive(Clone)]
pub(super) struct Pair {
    key: String,
    pub value: String,
    source: Rc<Source>,
    span: Range<usize>,
}

impl Pair {
    pub fn is(&self, key: &str) -> bool {
        self.key.eq_ignore_ascii_case(key)
    }

    /// As in `Key=Value`.
    pub fn written(&self) -> String {
        format!("{}={}", self.key, self.value)
    }

    /// Whether the value is other than Slurm's ways of saying off, none or no limit.
    pub fn is_set(&self) -> bool {
        !["", "0", "no", "off", "none", "unlimited", "infinite"].iter().any(|off| self.value.eq_ignore_ascii_case(off))
    }

    /// Whether the value is a list that holds `item`, alone or with a value of its own.
    pub fn has_item(&self, item: &str) -> bool {
        self.value
            .split(',')
            .any(|given| given.split(['=', ':']).next().is_some_and(|it| it.eq_ignore_ascii_case(item)))
    }

    pub fn blame(&self, error: impl Into<SyntaxError>) -> SyntaxError {
        self.source.blame(self.span.clone(), error.into())
    }

    pub fn read<T>(&self, read: impl FnOnce(&str) -> Result<T, SyntaxError>) -> Result<T, SyntaxError> {
        read(&self.value).map_err(|error| self.blame(error))
    }
}

/// One line's pairs, of which there is at least one; or the pairs that hold for something.
#[derive(Clone)]
pub(super) struct ConfLine(pub Vec<Pair>);

impl ConfLine {
    pub fn get(&self, key: &str) -> Option<&Pair> {
        self.0.iter().rfind(|pair| pair.is(key))
    }

    /// Whether no later pair overrides this one, which is one of the record's.
    pub fn is_last(&self, pair: &Pair) -> bool {
        self.get(&pair.key).is_some_and(|last| std::ptr::eq(last, pair))
    }

    pub fn read<T>(
        &self,
        key: &str,
        read: impl FnOnce(&str) -> Result<T, SyntaxError>,
    ) -> Result<Option<T>, SyntaxError> {
        self.get(key).map(|pair| pair.read(read)).transpose()
    }

    /// As [`read`](Self::read), but a value that means off, none or no limit counts as no value.
    pub fn read_if_set<T>(
        &self,
        key: &str,
        read: impl FnOnce(&str) -> Result<T, SyntaxError>,
    ) -> Result<Option<T>, SyntaxError> {
        self.get(key).filter(|pair| pair.is_set()).map(|pair| pair.read(read)).transpose()
    }
}

/// The last value of a key that concerns the whole cluster.
pub(super) fn last<'a>(records: &'a [ConfLine], key: &str) -> Option<&'a Pair> {
    records.iter().rev().filter(|record| keys::concerns_cluster(record)).find_map(|record| record.get(key))
}

pub(super) fn read(path: &Path, process_env: &dyn ProcessEnv) -> Result<Vec<ConfLine>, SyntaxError> {
    read_nested(path, process_env, &mut 0)
}

fn read_nested(path: &Path, process_env: &dyn ProcessEnv, files: &mut usize) -> Result<Vec<ConfLine>, SyntaxError> {
    *files += 1;
    if *files > MOST_FILES {
        return Err(
            SyntaxError::new(format!("more than {MOST_FILES} files are included")).help("does a file include itself?")
        );
    }
    let source = Rc::new(Source::read_with(path.as_ref(), process_env, Comments::Trailing)?);
    let mut records = Vec::new();
    for words in lines(&source)? {
        match &words[..] {
            [(first, _), (name, span)] if first.eq_ignore_ascii_case("include") => {
                let included = read_nested(&path.parent().unwrap_or(path).join(name), process_env, files);
                records.extend(included.map_err(|error| source.blame(span.clone(), error))?);
            }
            _ => records.push(ConfLine(words.into_iter().map(|word| pair(word, &source)).collect::<Result<_, _>>()?)),
        }
    }
    Ok(records)
}

type SpannedWord = (String, Range<usize>);

fn pair((word, span): SpannedWord, source: &Rc<Source>) -> Result<Pair, SyntaxError> {
    let Some((key, value)) = word.split_once('=') else {
        return Err(source.error(span, "expected Key=Value").help("put a value with spaces in double quotes"));
    };
    match keys::meant_by(key) {
        Some(known) => Err(source.error(span, format!("unknown key '{key}'")).help(format!("did you mean '{known}'?"))),
        None => Ok(Pair { key: key.into(), value: value.into(), source: source.clone(), span }),
    }
}

/// The words of each line that has any. Space beside an `=` does not end a word.
fn lines(source: &Source) -> Result<Vec<Vec<SpannedWord>>, SyntaxError> {
    let mut lines = Vec::new();
    let mut words = Vec::<SpannedWord>::new();
    let mut is_in_word = false;
    for line in source.lines().filter(|line| !line.text.trim_start().starts_with("//")) {
        let start = source.span_of(line.text).start;
        let is_comment = |&(at, _): &(usize, &str)| !line.text[..at].ends_with('\\');
        let text =
            line.text[..line.text.match_indices('#').find(is_comment).map_or(line.text.len(), |(at, _)| at)].trim_end();
        let (text, is_continued) = text.strip_suffix('\\').map_or((text, false), |text| (text, true));
        let mut open_quote = None;
        source.check(source.span_of(text))?;
        for (offset, letter) in text.char_indices() {
            let at = start + offset;
            if letter.is_whitespace() && open_quote.is_none() {
                is_in_word = false;
                continue;
            }
            let lacks_value =
                |(word, span): &SpannedWord| word.ends_with('=') && source.text()[..span.end].ends_with('=');
            let is_next_pair = || text[offset..].split_whitespace().next().is_some_and(|word| word.contains('='));
            if !is_in_word && !words.last().is_some_and(|last| letter == '=' || (lacks_value(last) && !is_next_pair()))
            {
                words.push((String::new(), at..at));
            }
            is_in_word = true;
            let Some((word, span)) = words.last_mut() else { continue };
            span.end = at + letter.len_utf8();
            match letter {
                '"' => open_quote = open_quote.is_none().then_some(at),
                _ => word.push(letter),
            }
        }
        if let Some(at) = open_quote {
            return Err(source.error(at..at + 1, "this quote is not closed"));
        }
        if !is_continued && !words.is_empty() {
            lines.push(std::mem::take(&mut words));
            is_in_word = false;
        }
    }
    lines.extend((!words.is_empty()).then_some(words));
    Ok(lines)
}
