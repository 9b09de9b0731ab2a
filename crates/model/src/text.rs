//! Showing users' text without letting it act on the terminal.

use std::ffi::OsStr;

/// The text with control characters escaped, and bytes that are not UTF-8 replaced.
pub fn printable(text: impl AsRef<OsStr>) -> String {
    let mut shown = String::new();
    for letter in text.as_ref().to_string_lossy().chars() {
        if letter.is_control() { shown.extend(letter.escape_default()) } else { shown.push(letter) }
    }
    shown
}

/// The same for text whose line breaks are muster's own.
pub fn printable_lines(text: &str) -> String {
    text.split('\n').map(printable).collect::<Vec<_>>().join("\n")
}

/// A count with its noun: "1 rank", "2 ranks".
pub fn counted(count: impl Into<u64>, noun: &str) -> String {
    let count = count.into();
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The name and the value in a line of one of Open MPI's parameter files.
pub fn mca_parameter(line: &str) -> Option<(&str, &str)> {
    let (name, value) = line.split('#').next()?.split_once('=')?;
    Some((name.trim(), value.trim().trim_matches('"')))
}

/// As in `1.5 KiB`.
pub fn byte_size(count: u64) -> String {
    let step = (count.max(1).ilog2() / 10).min(4);
    let amount = count as f64 / (1u64 << (10 * step)) as f64;
    let decimals = usize::from(amount < 10.0 && step > 0);
    format!("{amount:.decimals$} {}", ["B", "KiB", "MiB", "GiB", "TiB"][step as usize])
}

#[cfg(test)]
mod tests {
    #[test]
    fn sizes_take_the_largest_unit() {
        assert_eq!([0, 1536, 64 << 20].map(super::byte_size), ["0 B", "1.5 KiB", "64 MiB"]);
    }

    #[test]
    fn control_characters_are_escaped_and_accents_kept() {
        assert_eq!(super::printable("é\x1b[2J\n"), "é\\u{1b}[2J\\n");
    }
}
