//! What one look at a launch or a pool has found.

use muster_model::resources::RunId;
use muster_model::{byte_size, printable};
use serde_json::{Value, json};
use std::cmp::Ordering;
use std::fmt::Display;

/// One frame of `top`.
#[derive(Debug)]
pub struct Picture {
    pub title: String,
    pub nodes: Vec<String>,
    pub columns: &'static [Column],
    pub rows: Vec<Row>,
}

/// A column of the table.
#[derive(Debug)]
pub struct Column {
    pub heading: &'static str,
    pub is_right_aligned: bool,
    /// Whoever sorts by it looks for the largest.
    pub sorts_falling: bool,
}

impl Column {
    pub const fn text(heading: &'static str) -> Self {
        Self { heading, is_right_aligned: false, sorts_falling: false }
    }

    pub const fn number(heading: &'static str) -> Self {
        Self { heading, is_right_aligned: true, sorts_falling: false }
    }

    pub const fn amount(heading: &'static str) -> Self {
        Self { heading, is_right_aligned: true, sorts_falling: true }
    }
}

/// A rank or a job.
#[derive(Debug)]
pub struct Row {
    /// The first tells the row from all others.
    pub cells: Vec<Cell>,
    pub job: Option<RunId>,
}

/// A text without control characters, and perhaps the number behind it.
#[derive(Debug, Default)]
pub struct Cell {
    pub text: String,
    value: Option<f64>,
}

impl Cell {
    pub fn text(text: impl Display) -> Self {
        Self { text: printable(text.to_string()), value: None }
    }

    pub fn number(text: impl Display, value: f64) -> Self {
        Self { value: Some(value), ..Self::text(text) }
    }

    /// 1 is one busy CPU.
    pub fn load(load: f64) -> Self {
        Self::number(format!("{:.0}%", 100.0 * load), load)
    }

    pub fn bytes(bytes: u64) -> Self {
        Self::number(byte_size(bytes), bytes as f64)
    }

    /// The numbers in a text count as numbers, so n2 comes before n10.
    pub fn compare(&self, other: &Self) -> Ordering {
        fn pieces(text: &str) -> impl Iterator<Item = (usize, &[u8])> {
            let runs = text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
            runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { usize::MAX }, run))
        }
        let by_value = self.value.partial_cmp(&other.value).unwrap_or(Ordering::Equal);
        by_value.then_with(|| pieces(&self.text).cmp(pieces(&other.text)))
    }
}

impl Picture {
    pub fn widths(&self) -> Vec<usize> {
        let width = |(index, column): (usize, &Column)| {
            let cells = self.rows.iter().map(|row| row.cells[index].text.chars().count());
            cells.fold(column.heading.len(), usize::max).min(u16::MAX.into())
        };
        self.columns.iter().enumerate().map(width).collect()
    }

    /// Each row by its columns' headings. An amount is the number behind its text.
    pub fn json(&self) -> Value {
        let field = |(column, cell): (&Column, &Cell)| {
            let value = match cell.value.filter(|_| column.sorts_falling) {
                Some(amount) if amount.fract() == 0.0 => json!(amount as u64),
                Some(amount) => json!(amount),
                None if cell.text.is_empty() => Value::Null,
                None => json!(cell.text),
            };
            (column.heading.to_lowercase().replace('-', "_"), value)
        };
        let row = |row: &Row| Value::Object(self.columns.iter().zip(&row.cells).map(field).collect());
        json!({"title": self.title, "rows": Vec::from_iter(self.rows.iter().map(row))})
    }

    /// The whole of it, for a file or a pipe.
    pub fn text(&self) -> String {
        let widths = self.widths();
        let line = |texts: Vec<&str>| {
            let cell = |((text, column), &width): ((&str, &Column), &usize)| {
                if column.is_right_aligned { format!("{text:>width$}") } else { format!("{text:width$}") }
            };
            let cells = Vec::from_iter(texts.into_iter().zip(self.columns).zip(&widths).map(cell));
            cells.join("  ").trim_end().to_owned() + "\n"
        };
        let heading = line(self.columns.iter().map(|column| column.heading).collect());
        let rows = String::from_iter(self.rows.iter().map(|row| line(row.cells.iter().map(|it| &*it.text).collect())));
        format!("{}\n\n{}\n\n{heading}{rows}", self.title, self.nodes.join("\n"))
    }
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
