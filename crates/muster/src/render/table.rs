//! Rows of text in aligned columns, and the amounts that stand in them.

use muster_model::printable;
use std::io::{self, Write};
use std::time::Duration;

/// Control characters are escaped. The columns in `numbers` are aligned on the right.
pub fn lines<const N: usize>(rows: impl IntoIterator<Item = [String; N]>, numbers: &[usize]) -> Vec<String> {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(printable)).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let cell = |(column, text): (usize, &String)| match widths[column].min(u16::MAX.into()) {
        width if numbers.contains(&column) => format!("{text:>width$}"),
        width => format!("{text:width$}"),
    };
    rows.iter().map(|row| row.iter().enumerate().map(cell).collect::<Vec<_>>().join("  ").trim_end().into()).collect()
}

/// Writes the rows below their heading.
pub fn write<const N: usize>(
    out: &mut dyn Write,
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> io::Result<()> {
    lines([heading.map(String::from)].into_iter().chain(rows), &[]).iter().try_for_each(|line| writeln!(out, "{line}"))
}

/// As in `1:02:03` or `2:03`.
pub fn clock(span: Duration) -> String {
    let (minutes, seconds) = (span.as_secs() / 60, span.as_secs() % 60);
    if minutes < 60 {
        format!("{minutes}:{seconds:02}")
    } else {
        format!("{}:{:02}:{seconds:02}", minutes / 60, minutes % 60)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_align_and_control_characters_show() {
        let rows = [["a\x1b", "1", "x"], ["b", "20", ""]].map(|row| row.map(String::from));
        assert_eq!(lines(rows, &[1]), ["a\\u{1b}   1  x", "b        20"]);
        assert_eq!([59, 3723].map(Duration::from_secs).map(clock), ["0:59", "1:02:03"]);
    }
}
