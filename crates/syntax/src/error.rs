//! A mistake in what the user wrote: its cause, its place and its fix.

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use std::{fmt, ops::Range};

/// The most bytes of the user's text that are quoted; a line may be as long as its file.
const LONGEST_QUOTE: usize = 800;

/// A message for the user, perhaps with the line that it is about and with advice.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SyntaxError {
    message: String,
    place: Option<Box<ErrorPlace>>,
    help: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct ErrorPlace {
    file: String,
    number: usize,
    line: String,
    span: Range<usize>,
}

impl SyntaxError {
    /// The message may quote the user's text: control characters in it are escaped.
    pub fn new(message: impl fmt::Display) -> Self {
        Self { message: abridged(message), place: None, help: None }
    }

    /// Adds the fix.
    pub fn help(self, help: impl fmt::Display) -> Self {
        Self { help: Some(muster_model::printable(help.to_string())), ..self }
    }

    /// Points at the bytes `span` of a line, unless the error has a place already.
    pub(crate) fn at(mut self, file: &str, number: usize, line: &str, span: Range<usize>) -> Self {
        let file = muster_model::printable(file);
        let (line, span) = excerpt(line, span);
        self.place.get_or_insert_with(|| Box::new(ErrorPlace { file, number, line, span }));
        self
    }

    /// Names the flag or variable that the mistake was found in, unless it has a place in a file.
    pub fn within(self, subject: impl fmt::Display) -> Self {
        match self.place {
            Some(_) => self,
            None => Self { message: format!("{}: {}", abridged(subject), self.message), ..self },
        }
    }
}

/// Keeps both ends, since the cause may come before the quoted text or after it.
fn abridged(text: impl fmt::Display) -> String {
    let mut text = text.to_string();
    if text.len() > LONGEST_QUOTE {
        let head = LONGEST_QUOTE / 2;
        let tail = text.len() - LONGEST_QUOTE / 2;
        text.replace_range(text.floor_char_boundary(head)..text.floor_char_boundary(tail), "…");
    }
    muster_model::printable(text)
}

/// The part of a long line that lies around the start of `span`, and the span within that.
fn excerpt(line: &str, span: Range<usize>) -> (String, Range<usize>) {
    let start = if line.len() > LONGEST_QUOTE { span.start.saturating_sub(LONGEST_QUOTE / 2) } else { 0 };
    let end = line.floor_char_boundary(start + LONGEST_QUOTE);
    let start = line.floor_char_boundary(start);
    // Tabs stay, since the renderer lines them up.
    let shown = |upto: usize| Vec::from_iter(line[start..upto].split('\t').map(muster_model::printable)).join("\t");
    (shown(end), shown(span.start).len()..shown(span.end.min(end)).len())
}

impl From<String> for SyntaxError {
    fn from(message: String) -> Self {
        Self::new(message)
    }
}

impl From<&str> for SyntaxError {
    fn from(message: &str) -> Self {
        Self::new(message)
    }
}

impl fmt::Display for SyntaxError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(place) = &self.place else {
            f.write_str(&self.message)?;
            return self.help.iter().try_for_each(|help| write!(f, "; {help}"));
        };
        let snippet = Snippet::source(&place.line).path(&place.file).line_start(place.number);
        let snippet = snippet.annotation(AnnotationKind::Primary.span(place.span.clone()));
        let report = Level::ERROR.no_name().primary_title(&self.message).element(snippet);
        let report = report.elements(self.help.iter().map(|help| Level::HELP.message(help)));
        f.write_str(&Renderer::plain().render(&[report]))
    }
}

impl std::error::Error for SyntaxError {}
