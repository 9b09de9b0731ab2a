//! The screen with the end of a job's output.

use super::{TopView, fit, moved};
use muster_model::printable;
use muster_model::resources::RunId;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::Stylize;
use ratatui::termion::event::Key;
use ratatui::text::{Line, Text};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

/// Of each file.
const MOST_BYTES: u64 = 256 << 10;

pub struct LogScreen {
    job: RunId,
    lines: Vec<String>,
    /// `None` follows the end. While the user reads further up, the lines stay as they are.
    first_shown: Option<usize>,
    /// As of the last drawing.
    page: usize,
    last_first: usize,
}

impl LogScreen {
    pub fn open(job: RunId, subject: &mut dyn TopView) -> Self {
        let mut screen = Self { job, lines: Vec::new(), first_shown: None, page: 1, last_first: 0 };
        screen.refresh(subject);
        screen
    }

    pub fn refresh(&mut self, subject: &mut dyn TopView) {
        if self.first_shown.is_some() {
            return;
        }
        self.lines = match subject.log_files(self.job) {
            Ok(files) => files.iter().flat_map(|path| self.last_lines(path)).collect(),
            Err(error) => vec![format!("({})", printable(error.into_message()))],
        };
        if self.lines.is_empty() {
            self.lines.push("(the job has written nothing)".into());
        }
    }

    fn last_lines(&self, path: &Path) -> Vec<String> {
        match tail(path) {
            Ok((text, is_whole)) => {
                let more = (!is_whole).then(|| format!("('muster logs {}' shows the earlier lines too)", self.job));
                more.into_iter().chain(text.lines().map(as_shown)).collect()
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            Err(error) => vec![format!("(cannot read '{}': {error})", printable(path))],
        }
    }

    pub fn press(&mut self, key: Key) {
        if let Some(place) = moved(key, self.first_shown.unwrap_or(self.last_first), self.page, self.last_first) {
            self.first_shown = (place < self.last_first).then_some(place);
        }
    }

    pub fn draw(&mut self, frame: &mut Frame) {
        let heights = [Constraint::Length(1), Constraint::Fill(1), Constraint::Length(1)];
        let [top, middle, bottom] = Layout::vertical(heights).areas(frame.area());
        let width = usize::from(middle.width);
        let rows = Vec::from_iter(self.lines.iter().flat_map(|line| textwrap::wrap(line, width)));
        self.page = middle.height.into();
        self.last_first = rows.len().saturating_sub(self.page);
        let first = self.first_shown.unwrap_or(self.last_first).min(self.last_first);
        let keys =
            if self.first_shown.is_some() { "↑↓ scroll   End follow   q back" } else { "↑↓ scroll   q back" };
        frame.render_widget(Line::from(format!("The output of job {}", self.job)).bold().reversed(), top);
        frame.render_widget(Text::from_iter(rows.into_iter().skip(first).take(self.page)), middle);
        frame.render_widget(fit(keys, width), bottom);
    }
}

/// The file's end, and whether that is all of it.
fn tail(path: &Path) -> io::Result<(String, bool)> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    let start = file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(MOST_BYTES)))?;
    file.take(MOST_BYTES).read_to_end(&mut bytes)?;
    Ok((String::from_utf8_lossy(&bytes).into(), start == 0))
}

/// A progress bar has written over itself, so only its last state counts.
fn as_shown(line: &str) -> String {
    let last = line.rsplit('\r').find(|part| !part.is_empty()).unwrap_or_default();
    printable(without_colours(last).replace('\t', "    "))
}

/// Other escape sequences stay, and are shown as such.
fn without_colours(line: &str) -> String {
    let mut pieces = line.split("\x1b[");
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.trim_start_matches(|it: char| it.is_ascii_digit() || it == ';').strip_prefix(['m', 'K']) {
            Some(text) => plain += text,
            None => plain.extend(["\x1b[", piece]),
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colours_are_dropped_and_no_other_sequence_reaches_the_terminal() {
        assert_eq!(as_shown("a \x1b[1;31m\x1b[Kred\x1b[0m word\x1b[2J"), "a red word\\u{1b}[2J");
    }
}
