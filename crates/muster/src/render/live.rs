//! Keeps a changing picture on the terminal until the user leaves.

use crate::error::{Error, answer};
use crate::front::terminal::{self, RawMode};
use muster_model::status;
use muster_node::sys::signals::{self, Signals};
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(1);
/// Between the first two looks, which a rate needs.
const FIRST_INTERVAL: Duration = Duration::from_millis(300);

/// One frame of `top`.
#[derive(Debug, Default)]
pub struct Picture {
    pub title: String,
    pub nodes: Vec<String>,
    /// The first line is the heading.
    pub table: Vec<String>,
}

/// What `top` looks at: a launch or a pool.
pub trait TopView {
    /// Takes a new look. False if there is nothing to look at any more.
    fn refresh(&mut self) -> Result<bool, Error>;
    fn picture(&self, columns: usize) -> Picture;
}

/// One character for each core, by how full it is, wrapped behind the node's name.
pub fn cores(name: &str, loads: &[f64], note: &str, columns: usize) -> Vec<String> {
    const LEVELS: [char; 9] = ['·', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let room = columns.saturating_sub(name.chars().count() + note.chars().count() + 4).max(8);
    let row = |(index, loads): (usize, &[f64])| {
        let marks: String = loads.iter().map(|load| LEVELS[(load.clamp(0.0, 1.0) * 8.0).round() as usize]).collect();
        if index == 0 {
            format!("{name}  {marks}  {note}")
        } else {
            format!("{}  {marks}", " ".repeat(name.chars().count()))
        }
    };
    loads.chunks(room).enumerate().map(row).collect()
}

pub fn show(subject: &mut dyn TopView, once: bool) -> Result<u8, Error> {
    subject.refresh()?;
    std::thread::sleep(FIRST_INTERVAL);
    let is_live = subject.refresh()?;
    if once || !is_live || !io::stdout().is_terminal() || !io::stdin().is_terminal() {
        let Picture { title, nodes, table } = subject.picture(terminal::size().map_or(100, |size| size.columns.into()));
        return answer(|out| writeln!(out, "{title}\n\n{}\n\n{}", nodes.join("\n"), table.join("\n")));
    }
    let signals = [signals::SIGWINCH, signals::SIGTERM, signals::SIGHUP, signals::SIGINT];
    let (signals, mut raw_mode) = (Signals::catch(&signals).map_err(Error::internal)?, RawMode::new(true));
    raw_mode.enter();
    write("\x1b[?1049h\x1b[?25l");
    let has_ended = watch(subject, &signals);
    write("\x1b[?25h\x1b[?1049l");
    raw_mode.leave();
    if has_ended? { answer(|out| writeln!(out, "It has ended.")) } else { Ok(status::SUCCESS) }
}

fn write(text: &str) {
    let _ = io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush());
}

/// True if the subject has ended, and false if the user has left.
fn watch(subject: &mut dyn TopView, signals: &Signals) -> Result<bool, Error> {
    let (mut next_look, mut scroll) = (Instant::now() + INTERVAL, 0);
    loop {
        let size = terminal::size().filter(|size| size.rows > 0 && size.columns > 0);
        let (rows, columns) = size.map_or((24, 80), |size| (size.rows.into(), size.columns.into()));
        let (frame, page) = compose(subject.picture(columns), rows, columns, &mut scroll);
        write(&frame);
        let [is_typed, _] = muster_io::wait_for([rustix::stdio::stdin(), signals.as_fd()], Some(next_look));
        if signals.take().is_some_and(|caught| caught.signal != signals::SIGWINCH) {
            return Ok(false);
        }
        let mut keys = [0; 16];
        let length = if is_typed { rustix::io::read(io::stdin(), &mut keys).unwrap_or(0) } else { 0 };
        match &keys[..length] {
            [] if !is_typed => {}
            [] | [b'q' | b'\x03' | b'\x04', ..] | b"\x1b" => return Ok(false),
            [b'j', ..] | [b'\x1b', _, b'B', ..] => scroll += 1,
            [b'k', ..] | [b'\x1b', _, b'A', ..] => scroll = scroll.saturating_sub(1),
            [b' ', ..] | b"\x1b[6~" => scroll += page,
            [b'b', ..] | b"\x1b[5~" => scroll = scroll.saturating_sub(page),
            _ => {}
        }
        if Instant::now() >= next_look {
            if !subject.refresh()? {
                return Ok(true);
            }
            next_look = Instant::now() + INTERVAL;
        }
    }
}

/// The frame, and how many of the table's rows it has room for. The nodes get a third of the screen at most.
fn compose(
    Picture { title, mut nodes, table }: Picture,
    rows: usize,
    columns: usize,
    scroll: &mut usize,
) -> (String, usize) {
    let most_nodes = (rows / 3).max(1);
    if nodes.len() > most_nodes {
        nodes.truncate(most_nodes - 1);
        nodes.push("… ('muster top --once' shows all nodes)".into());
    }
    let (page, entries) = (rows.saturating_sub(nodes.len() + 5).max(1), table.len().saturating_sub(1));
    *scroll = (*scroll).min(entries.saturating_sub(page));
    let fit = |line: &str| match line.char_indices().nth(columns - 1) {
        Some((end, _)) if line.chars().count() > columns => format!("{}…", &line[..end]),
        _ => line.to_owned(),
    };
    let mut lines: Vec<_> =
        [title, String::new()].iter().chain(&nodes).chain([&String::new()]).map(|line| fit(line)).collect();
    lines.extend(table.first().map(|heading| format!("\x1b[7m{:columns$}\x1b[m", fit(heading))));
    lines.extend(table.iter().skip(1 + *scroll).take(page).map(|line| fit(line)));
    lines.resize(rows.saturating_sub(1), String::new());
    let shown = format!("{}-{} of {entries}; arrows and space scroll; ", *scroll + 1, *scroll + page);
    lines.push(fit(&format!("{}q quits", if entries > page { &shown } else { "" })));
    (lines.iter().zip(1..).map(|(line, row)| format!("\x1b[{row}H\x1b[2K{line}")).collect(), page)
}
