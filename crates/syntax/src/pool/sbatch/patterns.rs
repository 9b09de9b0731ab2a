//! sbatch's names of files, whose letters differ from those of `muster submit`.

use crate::{ProcessEnv, SyntaxError};
use muster_model::FilePattern;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

fn escaped(text: &[u8]) -> impl Iterator<Item = u8> {
    text.iter().flat_map(|&byte| std::iter::repeat_n(byte, if byte == b'%' { 2 } else { 1 }))
}

/// As under Slurm, a letter without a meaning stays as it is, and a backslash makes them all stay.
pub(super) fn pattern(text: &OsStr, process_env: &dyn ProcessEnv) -> Result<FilePattern, SyntaxError> {
    let mut rest = text.as_bytes();
    let mut pattern = Vec::new();
    if rest.is_empty() {
        return Err("expected a file's name".into());
    } else if text.eq_ignore_ascii_case("none") {
        return Ok(FilePattern("/dev/null".into()));
    } else if rest.contains(&b'\\') {
        return Ok(FilePattern(OsString::from_vec(escaped(rest).filter(|&byte| byte != b'\\').collect())));
    }
    while let Some(percent) = rest.iter().position(|&byte| byte == b'%') {
        let letter_at = percent + 1 + rest[percent + 1..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        let (field, after) = rest[percent..].split_at((letter_at + 1).min(rest.len()) - percent);
        pattern.extend(&rest[..percent]);
        match rest.get(letter_at) {
            Some(b'j' | b'J') => pattern.extend(rest[percent..letter_at].iter().chain(b"i")),
            Some(b'A' | b'a' | b'x' | b'N' | b'n' | b't' | b'%') => pattern.extend(field),
            Some(b's') => pattern.extend(b"batch"),
            Some(b'u') => {
                let user = process_env.user_name().ok_or("%u needs the variable USER")?;
                pattern.extend(escaped(user.as_bytes()));
            }
            _ => pattern.extend(escaped(field)),
        }
        rest = after;
    }
    pattern.extend(rest);
    Ok(FilePattern(OsString::from_vec(pattern)))
}
