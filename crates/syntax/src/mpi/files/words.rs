//! Text into words, quoted as in a shell. Nothing is expanded.

use crate::{Source, SyntaxError};
use std::ops::Range;

/// A word without its quotes, and where it stands in the text.
#[derive(Clone, Debug, PartialEq)]
pub struct Word {
    pub text: String,
    /// Its bytes in the source, with the quotes.
    pub span: Range<usize>,
}

impl Word {
    /// Whether it is this very text, not quoted.
    pub fn is_bare(&self, text: &str) -> bool {
        self.text == text && self.span.len() == text.len()
    }
}

/// The words of each line that has any. A `#` that starts a word begins a comment, as does a `//` that starts a line,
/// and a final backslash continues the line.
pub fn lines(source: &Source) -> Result<Vec<Vec<Word>>, SyntaxError> {
    let mut lines = Vec::new();
    let mut words = Vec::new();
    for line in source.lines() {
        // A path may start with two slashes too, but then it has a third.
        let first = line.text.split_whitespace().next().and_then(|word| word.strip_prefix("//"));
        if words.is_empty() && first.is_some_and(|rest| !rest.trim_start_matches('/').contains('/')) {
            continue;
        }
        let start = source.span_of(line.text).start;
        let unclosed = |at: usize| source.error(start + at..start + at + 1, UNCLOSED).help("add the closing quote");
        if !scan(line.text, start, &mut words).map_err(unclosed)? && !words.is_empty() {
            lines.push(std::mem::take(&mut words));
        }
    }
    lines.extend((!words.is_empty()).then_some(words));
    lines.iter().flatten().try_for_each(|word| source.check(word.span.clone()))?;
    Ok(lines)
}

/// The words of a flag's or a variable's value.
pub fn split(text: &str) -> Result<Vec<String>, SyntaxError> {
    let mut words = Vec::new();
    scan(text, 0, &mut words).map_err(|_| UNCLOSED)?;
    Ok(words.into_iter().map(|word| word.text).collect())
}

const UNCLOSED: &str = "a quote is never closed";

/// Says whether the line continues, or where an unclosed quote begins.
fn scan(line: &str, offset: usize, words: &mut Vec<Word>) -> Result<bool, usize> {
    let mut word = None::<Word>;
    let mut quote = None;
    let mut letters = line.char_indices().peekable();
    while let Some((at, letter)) = letters.next() {
        let kept = match (quote, letter) {
            (None, '#') if word.is_none() => break,
            (None, '\\') if line[at + 1..].trim().is_empty() => {
                words.extend(word);
                return Ok(true);
            }
            (None, blank) if blank.is_whitespace() => {
                words.extend(word.take());
                continue;
            }
            (None, '\\') => letters.next().map(|(_, escaped)| escaped),
            (None, '\'' | '"') => {
                quote = Some((at, letter));
                None
            }
            (Some((_, open)), _) if letter == open => {
                quote = None;
                None
            }
            (Some((_, '"')), '\\') => Some(letters.next_if(|(_, next)| "\"\\$`".contains(*next)).map_or('\\', |n| n.1)),
            _ => Some(letter),
        };
        let word = word.get_or_insert_with(|| Word { text: String::new(), span: offset + at..offset + at });
        word.text.extend(kept);
        word.span.end = offset + letters.peek().map_or(line.len(), |&(next, _)| next);
    }
    words.extend(word);
    quote.map_or(Ok(false), |(at, _)| Err(at))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*};

    #[test]
    fn quotes_protect_and_nothing_expands() {
        let words = split(r#"a'b c' "$HOME \" \n" x\ y '' *.c a#b # gone"#).unwrap();
        assert_eq!(words, ["ab c", r#"$HOME " \n"#, "x y", "", "*.c", "a#b"]);
        assert!(split("it's").is_err());
    }

    proptest! {
        #[test]
        fn quoting_for_a_shell_loses_nothing(words in vec("[ a-c'\"\\\\#$é]{0,6}", 0..6)) {
            let line: Vec<_> = words.iter().map(crate::values::shell_word).collect();
            prop_assert_eq!(split(&line.join(" ")).unwrap(), words);
        }
    }
}
