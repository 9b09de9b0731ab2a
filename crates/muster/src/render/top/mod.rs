//! `muster top`: keeps a changing picture on the terminal until the user leaves.

mod log;
mod picture;
mod table;

pub use picture::{Cell, Column, Picture, Row, cores};

use crate::error::{Error, answer};
use crate::front::terminal::{self, RawMode};
use log::LogScreen;
use muster_model::resources::RunId;
use muster_model::status;
use muster_node::sys::signals::{self, Signals};
use ratatui::backend::TermionBackend;
use ratatui::layout::Rect;
use ratatui::termion::{event::Key, input::TermRead, screen::IntoAlternateScreen};
use ratatui::{Terminal, TerminalOptions, Viewport};
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use table::TableScreen;

const INTERVAL: Duration = Duration::from_secs(1);
/// Between the first two looks, which a rate needs.
const FIRST_INTERVAL: Duration = Duration::from_millis(300);

/// What `top` looks at: a launch or a pool.
pub trait TopView {
    /// Takes a new look. False if there is nothing to look at any more.
    fn refresh(&mut self) -> Result<bool, Error>;
    fn picture(&self, columns: usize) -> Picture;

    /// Where the output of a row's job lies.
    fn log_files(&mut self, _: RunId) -> Result<Vec<PathBuf>, Error> {
        Ok(Vec::new())
    }
}

pub fn show(subject: &mut dyn TopView, once: bool, as_json: bool) -> Result<u8, Error> {
    subject.refresh()?;
    std::thread::sleep(FIRST_INTERVAL);
    let is_live = subject.refresh()?;
    if as_json {
        return answer(|out| writeln!(out, "{}", subject.picture(0).json()));
    } else if once || !is_live || !io::stdout().is_terminal() || !io::stdin().is_terminal() {
        let picture = subject.picture(terminal::size().map_or(100, |size| size.columns.into()));
        return answer(|out| out.write_all(picture.text().as_bytes()));
    }
    let signals = [signals::SIGWINCH, signals::SIGTERM, signals::SIGHUP, signals::SIGINT];
    let (signals, mut raw_mode) = (Signals::catch(&signals).map_err(Error::internal)?, RawMode::new(true));
    raw_mode.enter();
    let has_ended = watch(subject, &signals);
    raw_mode.leave();
    if has_ended? { answer(|out| writeln!(out, "It has ended.")) } else { Ok(status::SUCCESS) }
}

/// A serial line or a container's console may not know its size.
fn screen_area() -> Rect {
    let size = terminal::size().filter(|size| size.rows > 0 && size.columns > 0);
    size.map_or(Rect::new(0, 0, 80, 24), |size| Rect::new(0, 0, size.columns, size.rows))
}

/// True if the subject has ended, and false if the user has left.
fn watch(subject: &mut dyn TopView, signals: &Signals) -> Result<bool, Error> {
    let cannot_draw = |error: io::Error| Error::internal(format!("cannot draw on the terminal: {error}"));
    let backend = TermionBackend::new(io::stdout().into_alternate_screen().map_err(cannot_draw)?);
    let (mut area, mut next_look) = (screen_area(), Instant::now() + INTERVAL);
    let options = TerminalOptions { viewport: Viewport::Fixed(area) };
    let mut terminal = Terminal::with_options(backend, options).map_err(cannot_draw)?;
    let (mut table, mut log) = (TableScreen::default(), None::<LogScreen>);
    loop {
        if area != screen_area() {
            area = screen_area();
            terminal.resize(area).map_err(cannot_draw)?;
        }
        table.take(subject.picture(area.width.into()));
        let drawn = terminal.draw(|frame| match &mut log {
            Some(log) => log.draw(frame),
            None => table.draw(frame),
        });
        drawn.map_err(cannot_draw)?;
        let [is_typed, _] = muster_io::wait_for([rustix::stdio::stdin(), signals.as_fd()], Some(next_look));
        if signals.take().is_some_and(|caught| caught.signal != signals::SIGWINCH) {
            return Ok(false);
        }
        for key in if is_typed { typed_keys() } else { Vec::new() } {
            match (key, &mut log) {
                (Key::Ctrl('c' | 'd'), _) | (Key::Char('q') | Key::Esc, None) => return Ok(false),
                (Key::Char('q' | '\n') | Key::Esc, Some(_)) => log = None,
                (Key::Char('\n'), None) => log = table.selected_job().map(|job| LogScreen::open(job, subject)),
                (key, Some(log)) => log.press(key),
                (key, None) => {
                    table.press(key);
                    // The next key may have come in the same read, and must find the rows in their new order.
                    table.take(subject.picture(area.width.into()));
                }
            }
        }
        if Instant::now() >= next_look {
            if !subject.refresh()? {
                return Ok(true);
            }
            log.iter_mut().for_each(|log| log.refresh(subject));
            next_look = Instant::now() + INTERVAL;
        }
    }
}

/// The end of the input counts as Ctrl-D.
fn typed_keys() -> Vec<Key> {
    let mut bytes = [0; 256];
    match rustix::io::read(io::stdin(), &mut bytes) {
        Ok(length @ 1..) => bytes[..length].keys().flatten().collect(),
        _ => vec![Key::Ctrl('d')],
    }
}

/// Where a key that scrolls leads from `place`, which is at most `last`.
fn moved(key: Key, place: usize, page: usize, last: usize) -> Option<usize> {
    let place = match key {
        Key::Down | Key::Char('j') => place + 1,
        Key::Up | Key::Char('k') => place.saturating_sub(1),
        Key::PageDown | Key::Char(' ') => place + page,
        Key::PageUp | Key::Char('b') => place.saturating_sub(page),
        Key::Home | Key::Char('g') => 0,
        Key::End | Key::Char('G') => last,
        _ => return None,
    };
    Some(place.min(last))
}

/// Shows that a text has been cut.
fn fit(text: &str, width: usize) -> String {
    match text.char_indices().nth(width.saturating_sub(1)) {
        Some((end, _)) if text.chars().count() > width => format!("{}…", &text[..end]),
        _ => text.to_owned(),
    }
}
