//! Users' files as numbered lines. Every format is read through here, so all of them take the same liberties.

use crate::SyntaxError;
use std::ffi::{OsStr, OsString};
use std::{fmt, io, ops::Range};

/// The largest file that muster reads as text.
pub const MAX_FILE_BYTES: u64 = 256 << 20;

/// What a parser may ask of the world outside, which it never touches itself.
pub trait ProcessEnv {
    /// The file's bytes; the path `-` is the standard input.
    fn read(&self, path: &OsStr) -> io::Result<Vec<u8>>;
    fn var(&self, name: &str) -> Option<OsString>;

    /// How wide a help text may be.
    fn columns(&self) -> usize {
        80
    }

    /// Tells this command from others that run at the same time.
    fn process_id(&self) -> u32 {
        1
    }

    fn user_name(&self) -> Option<OsString> {
        self.var("USER")
    }

    /// What times of day and dates are counted from.
    fn now(&self) -> jiff::ZonedDateTime {
        jiff::ZonedDateTime::default()
    }

    /// Asking may start a program, so it is only for the rare cases in which the releases differ.
    fn slurm_release(&self) -> Option<muster_model::resources::SlurmRelease> {
        None
    }
}

/// Files and variables by name, for tests.
impl ProcessEnv for std::collections::BTreeMap<&str, &str> {
    fn read(&self, path: &OsStr) -> io::Result<Vec<u8>> {
        let text = self.get(&*path.to_string_lossy()).ok_or(io::ErrorKind::NotFound)?;
        Ok(text.as_bytes().into())
    }

    fn var(&self, name: &str) -> Option<OsString> {
        self.get(name).map(OsString::from)
    }
}

/// The text of one file, with the name by which messages call it.
#[derive(Clone, Debug)]
pub struct Source {
    name: String,
    text: String,
}

/// Stands in the text for bytes that are not UTF-8.
const STRAY: char = '\u{fffd}';

/// Where a format has its comments, in which bytes that are not UTF-8 do no harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comments {
    /// Lines that start with `#` or `;`.
    WholeLines,
    /// From `#` or `//` on. A reader to which these marks may be text passes what it keeps to [`Source::check`].
    Trailing,
    /// The reader passes over most lines, and passes what it keeps to [`Source::check`].
    Anywhere,
}

impl Comments {
    /// The part of the line that is certainly no comment.
    fn before(self, line: &str) -> &str {
        match self {
            Self::WholeLines if line.trim_start().starts_with(['#', ';']) => &line[..0],
            Self::WholeLines => line,
            Self::Anywhere => &line[..0],
            Self::Trailing => {
                let line = &line[..line.find('#').unwrap_or(line.len())];
                let starts_word = |&at: &usize| at == 0 || line[..at].ends_with(char::is_whitespace);
                &line[..line.match_indices("//").map(|(at, _)| at).find(starts_word).unwrap_or(line.len())]
            }
        }
    }
}

impl Source {
    /// Reads a file whose comments are whole lines.
    pub fn read(path: &OsStr, process_env: &dyn ProcessEnv) -> Result<Self, SyntaxError> {
        Self::read_with(path, process_env, Comments::WholeLines)
    }

    pub fn read_with(path: &OsStr, process_env: &dyn ProcessEnv, comments: Comments) -> Result<Self, SyntaxError> {
        let name = path.to_string_lossy();
        let bytes =
            process_env.read(path).map_err(|error| SyntaxError::new(format!("cannot read '{name}': {error}")))?;
        Self::new_with(&name, &bytes, comments)
    }

    pub fn new(name: &str, bytes: &[u8]) -> Result<Self, SyntaxError> {
        Self::new_with(name, bytes, Comments::WholeLines)
    }

    /// Takes UTF-8, with or without a byte-order mark, whose lines end in LF, CRLF or CR.
    pub fn new_with(name: &str, bytes: &[u8], comments: Comments) -> Result<Self, SyntaxError> {
        let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n").replace('\r', "\n");
        let source = Self { name: name.into(), text: text.strip_prefix('\u{feff}').unwrap_or(&text).into() };
        if source.text.contains([STRAY, '\0']) {
            source.lines().try_for_each(|line| source.check(source.span_of(comments.before(line.text))))?;
        }
        Ok(source)
    }

    /// Refuses the bytes `span` of the whole text unless they were UTF-8 text in the file.
    pub fn check(&self, span: Range<usize>) -> Result<(), SyntaxError> {
        match self.text[span.clone()].find([STRAY, '\0']).map(|at| span.start + at) {
            Some(at) => Err(self.error(at..at, "this is not UTF-8 text").help("save the file as UTF-8")),
            None => Ok(()),
        }
    }

    /// The lines that say something, each with its text less a trailing comment and the blanks around it.
    pub fn entries(&self) -> impl Iterator<Item = (Line<'_>, &str)> {
        let entries = self.lines().map(|line| (line, Comments::Trailing.before(line.text).trim()));
        entries.filter(|(_, text)| !text.is_empty())
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// The lines without their endings.
    pub fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        self.text.lines().zip(1..).map(|(text, number)| Line { file: &self.name, number, text })
    }

    /// An error about the bytes `span` of the whole text.
    pub fn error(&self, span: Range<usize>, message: impl fmt::Display) -> SyntaxError {
        self.blame(span, SyntaxError::new(message))
    }

    /// Where `part`, a slice of the text, lies in it.
    pub fn span_of(&self, part: &str) -> Range<usize> {
        let start = part.as_ptr() as usize - self.text.as_ptr() as usize;
        start..start + part.len()
    }

    /// Points the error at the bytes `span` of the whole text.
    pub fn blame(&self, span: Range<usize>, error: SyntaxError) -> SyntaxError {
        let start = self.text[..span.start].rfind('\n').map_or(0, |newline| newline + 1);
        let line = self.text[start..].lines().next().unwrap_or_default();
        let number = self.text[..start].matches('\n').count() + 1;
        let within = |at: usize| (at - start).min(line.len());
        error.at(&self.name, number, line, within(span.start)..within(span.end))
    }
}

/// One line of a [`Source`], or a part of one.
#[derive(Clone, Copy, Debug)]
pub struct Line<'a> {
    file: &'a str,
    /// From 1.
    pub number: usize,
    pub text: &'a str,
}

impl Line<'_> {
    /// Points the error at `part`, if that is a slice of this line's text, and otherwise at the whole line.
    pub fn blame(&self, part: &str, error: impl Into<SyntaxError>) -> SyntaxError {
        let start = (part.as_ptr() as usize).wrapping_sub(self.text.as_ptr() as usize);
        let is_inside = start <= self.text.len() && part.len() <= self.text.len() - start;
        let span = if is_inside { start..start + part.len() } else { 0..self.text.len() };
        error.into().at(self.file, self.number, self.text, span)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_shows_file_line_column_and_fix() {
        let source = Source::new("hosts", b"\xef\xbb\xbfash\r\nbirch slots=x\r\n").unwrap();
        let lines: Vec<_> = source.lines().collect();
        assert_eq!(lines[0].text, "ash");
        let error = lines[1].blame(&lines[1].text[12..], "not a number").help("write slots=4");
        let expected =
            "not a number\n --> hosts:2:13\n  |\n2 | birch slots=x\n  |             ^\n  |\n  = help: write slots=4";
        assert_eq!(error.to_string(), expected);
    }

    #[test]
    fn a_stray_byte_does_harm_only_outside_a_comment() {
        let is_read = |bytes: &[u8], comments| Source::new_with("f", bytes, comments).is_ok();
        assert!(is_read(b" # M\xfcller\0\necho", Comments::WholeLines));
        assert!(!is_read(b"echo '# M\xfcller'", Comments::WholeLines));
        assert!(is_read(b"ash # M\xfcller\n// \xfc\nelm // \xfc", Comments::Trailing));
        assert!(!is_read(b"a//\xfc # b", Comments::Trailing));
    }

    #[test]
    fn other_encodings_get_a_message() {
        let error = Source::new("hosts", b"a\0s\0h\0").unwrap_err().to_string();
        assert!(error.contains("hosts:1:2") && error.contains("save the file as UTF-8"), "{error}");
    }
}
