//! Values that flags and files of every dialect share.

use crate::SyntaxError;
use muster_model::{EnvChange, Field, Input, MAX_RANKS, Rank, Template};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

pub use muster_model::{shell_line, shell_word};

/// A whole number from `least` to `most`.
pub fn number(text: &str, least: u32, most: u32) -> Result<u32, SyntaxError> {
    let number = text.trim().parse().ok().filter(|number| (least..=most).contains(number));
    number.ok_or_else(|| format!("expected a whole number from {least} to {most}").into())
}

/// A number of ranks, or of anything that a job cannot have more of than ranks.
pub fn count(text: &str) -> Result<u32, SyntaxError> {
    number(text, 1, MAX_RANKS)
}

pub fn switch(text: &str) -> Result<bool, SyntaxError> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" | "t" | "y" | "enable" | "enabled" => Ok(true),
        "0" | "false" | "no" | "off" | "f" | "n" | "disable" | "disabled" => Ok(false),
        _ => Err("expected true or false".into()),
    }
}

/// Spans are capped so that adding one to a clock cannot overflow.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// Seconds, or a span with units such as `90s`, `5m` or `1h30m`.
pub fn seconds(text: &str) -> Result<Duration, SyntaxError> {
    let bare = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let span = bare.or_else(|| humantime::parse_duration(text).ok()).map(|span| span.min(LONGEST));
    span.ok_or_else(|| "expected seconds, or a time with a unit such as 500ms, 90s or 5m".into())
}

/// A time limit as Slurm spells it (`M`, `M:S`, `H:M:S`, `D-H`, `D-H:M`, `D-H:M:S`) or with units. Zero means none.
pub fn time_limit(text: &str) -> Result<Option<Duration>, SyntaxError> {
    if ["unlimited", "infinite", "-1"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
        return Ok(None);
    }
    let span = clock_seconds(text).map(Duration::from_secs).or_else(|| humantime::parse_duration(text).ok());
    let span = span.ok_or("expected minutes, [DAYS-]HOURS:MINUTES:SECONDS, or a time with a unit such as 90s or 2h")?;
    Ok((!span.is_zero()).then_some(span.min(LONGEST)))
}

fn clock_seconds(text: &str) -> Option<u64> {
    let part = |digits: &str| digits.parse::<u32>().ok().map(u64::from);
    let (days, clock) = match text.split_once('-') {
        Some((days, clock)) => (Some(part(days)?), clock),
        None => (None, text),
    };
    let parts: Vec<u64> = clock.split(':').map(part).collect::<Option<_>>()?;
    let units: &[u64] = if days.is_some() || parts.len() == 3 { &[3600, 60, 1] } else { &[60, 1] };
    let clock: u64 = parts.iter().zip(units).map(|(part, unit)| part * unit).sum();
    (parts.len() <= 3).then_some(days.unwrap_or(0) * 86_400 + clock)
}

/// `all`, `none` or a rank.
pub fn input(text: &str) -> Result<Input, SyntaxError> {
    match text.to_ascii_lowercase().as_str() {
        "all" => Ok(Input::All),
        "none" => Ok(Input::None),
        rank => rank.parse().map(|rank| Input::Rank(Rank(rank))).map_err(|_| "expected a rank, all or none".into()),
    }
}

/// Splits at the first `=`.
pub fn split_assignment(text: &OsStr) -> (&OsStr, Option<&OsStr>) {
    let mut parts = text.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    (parts.next().unwrap_or_default(), parts.next())
}

/// Whether the name of a file to write stands for the command's own output.
pub fn is_terminal(name: &OsStr) -> bool {
    name == "-"
}

/// `NAME=VALUE`.
pub fn assignment(text: &OsStr) -> Result<EnvChange, SyntaxError> {
    match split_assignment(text) {
        (name, Some(value)) if !name.is_empty() => Ok(EnvChange::set(name, value)),
        _ => Err("expected NAME=VALUE".into()),
    }
}

/// Text in which `%` and a letter stands for what `meaning` says, `%3r` pads a number, and `%%` is a percent sign.
pub fn pattern(text: &OsStr, meaning: &[(char, Field)]) -> Result<Template, SyntaxError> {
    let mut template = Template::default();
    let mut rest = text.as_bytes();
    while let Some(percent) = rest.iter().position(|&byte| byte == b'%') {
        template = template.text(OsStr::from_bytes(&rest[..percent]));
        let after = &rest[percent + 1..];
        let (digits, after) = after.split_at(after.iter().take_while(|byte| byte.is_ascii_digit()).count());
        let digits = digits.iter().fold(0, |width: u8, digit| (width * 10 + (digit - b'0')).min(10));
        let letter = after.first().map(|&byte| char::from(byte));
        template = match meaning.iter().find(|(known, _)| Some(*known) == letter) {
            Some(&(_, field)) => template.padded(field, digits),
            None if letter == Some('%') => template.text("%"),
            None => {
                let known: Vec<_> = meaning.iter().map(|(letter, _)| format!("%{letter}")).collect();
                let unknown = SyntaxError::new(format!("'%{}' has no meaning", String::from_iter(letter)));
                return Err(unknown.help(format!("use {}, or %% for a percent sign", known.join(", "))));
            }
        };
        rest = &after[1..];
    }
    Ok(template.text(OsStr::from_bytes(rest)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use muster_model::Identity;

    #[test]
    fn time_limits_read_as_slurm_reads_them() {
        let cases = [("5", 300), ("1:30", 90), ("1:00:05", 3605), ("1-2", 93_600), ("1-0:1", 86_460), ("90s", 90)];
        for (text, seconds) in cases {
            assert_eq!(time_limit(text), Ok(Some(Duration::from_secs(seconds))), "{text}");
        }
        assert_eq!((time_limit("0"), time_limit("UNLIMITED")), (Ok(None), Ok(None)));
        assert!(["", "1:2:3:4", "soon", "1-"].iter().all(|text| time_limit(text).is_err()));
    }

    #[test]
    fn a_shell_reads_quoted_words_as_they_were() {
        let mut words: Vec<Vec<u8>> = (1..=255).map(|byte| vec![b'\'', byte, b'7', b'\\']).collect();
        words.extend(["", "=a", "é\u{9b}\n", "a b", "~", "{a,b}", "!x"].map(Vec::from));
        let line = shell_line(words.iter().map(|word| OsStr::from_bytes(word)));
        assert!(!line.contains(char::is_control));
        let script = format!("printf '%s\\0' {line}");
        let printed = std::process::Command::new("bash").args(["-c", &script]).output().unwrap().stdout;
        assert_eq!(printed, [words.join(&0), vec![0]].concat());
    }

    #[test]
    fn bare_seconds_may_have_a_fraction() {
        assert_eq!(seconds("0.5"), Ok(Duration::from_millis(500)));
        assert_eq!(seconds("1m"), Ok(Duration::from_secs(60)));
        assert!(seconds("-1").is_err() && seconds("nan").is_err());
    }

    #[test]
    fn patterns_fill_in_pad_and_refuse_unknown_letters() {
        let read = |text: &str| pattern(text.as_ref(), &[('r', Field::Rank), ('h', Field::Host)]);
        let who = Identity { rank: Rank(7), host: "ash", ..Identity::default() };
        assert_eq!(read("%h/%3r.100%%").unwrap().render(&who), "ash/007.100%");
        assert_eq!(read("a%q").unwrap_err().to_string(), "'%q' has no meaning; use %r, %h, or %% for a percent sign");
        assert!(read("a%").is_err());
    }
}
