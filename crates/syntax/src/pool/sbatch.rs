//! Scripts that were written for sbatch, whose options the pool would pass over.

use crate::SyntaxError;
use muster_model::printable;

/// The number of the first `#SBATCH` line. As for sbatch, only those above the first command count.
pub fn sbatch_line(script: &[u8]) -> Option<usize> {
    let script = script.strip_prefix("\u{feff}".as_bytes()).unwrap_or(script);
    let lines = script.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    let mut comments = lines.take_while(|line| line.is_empty() || line.starts_with(b"#"));
    comments.position(|line| line.starts_with(b"#SBATCH")).map(|index| index + 1)
}

pub fn sbatch_refusal(name: impl AsRef<std::ffi::OsStr>, line: usize) -> SyntaxError {
    SyntaxError::new(format!("line {line} of '{}' is an #SBATCH line, which the pool does not read", printable(name)))
        .help("give its options to 'muster submit --script', and remove such lines or begin them with ##")
}

#[cfg(test)]
mod tests {
    use super::sbatch_line;

    #[test]
    fn only_lines_that_sbatch_would_read_count() {
        assert_eq!(sbatch_line(b"#!/bin/sh\r\n\r\n# M\xfcller\r\n#SBATCH -n 4\r\nsrun a\r\n"), Some(4));
        assert_eq!(sbatch_line("\u{feff}#SBATCH -n 4".as_bytes()), Some(1));
        assert_eq!(sbatch_line(b"#!/bin/sh\n##SBATCH -n 4\n# SBATCH -n 4\ncat >job <<E\n#SBATCH -n 4\nE\n"), None);
    }
}
