//! Showing users' text without letting it act on the terminal.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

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

/// The word as a shell would need it typed. The result holds no control character: a word that has any, or bytes that
/// are not UTF-8, is written as `$'...'`.
pub fn shell_word(word: impl AsRef<OsStr>) -> String {
    let word = word.as_ref();
    let Some(text) = word.to_str().filter(|text| !text.contains(char::is_control)) else {
        return with_escapes(word.as_bytes());
    };
    let is_plain = text.chars().all(|letter| letter.is_alphanumeric() || "-_./:=,+@%".contains(letter));
    // zsh expands a word that starts with `=`.
    if is_plain && !text.is_empty() && !text.starts_with('=') {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

fn with_escapes(word: &[u8]) -> String {
    // Octal, since shells disagree on where `\x` ends.
    let octal = |bytes: &[u8]| bytes.iter().map(|byte| format!("\\{byte:03o}")).collect::<String>();
    let mut text = String::from("$'");
    for chunk in word.utf8_chunks() {
        for letter in chunk.valid().chars() {
            match letter {
                '\n' | '\t' | '\r' | '\\' | '\'' => text.extend(letter.escape_default()),
                _ if letter.is_control() => text += &octal(letter.encode_utf8(&mut [0; 4]).as_bytes()),
                _ => text.push(letter),
            }
        }
        text += &octal(chunk.invalid());
    }
    text + "'"
}

/// The words as one line for a shell.
pub fn shell_line(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
    words.into_iter().map(shell_word).collect::<Vec<_>>().join(" ")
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
