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

/// A count with its noun: "1 rank", "2 ranks".
pub fn counted(count: impl Into<u64>, noun: &str) -> String {
    let count = count.into();
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    #[test]
    fn control_characters_are_escaped_and_accents_kept() {
        assert_eq!(super::printable("é\x1b[2J\n"), "é\\u{1b}[2J\\n");
    }
}
