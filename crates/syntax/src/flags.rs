//! The table-driven parser behind every launch command. One table feeds it, the help and the docs.
//!
//! - Every word is a flag of the table, a flag's value, a `:`, or part of a program. None is passed over.
//! - A program's words end only at a lone `:`, and are kept byte for byte.
//! - A flag's function only notes what was said. What depends on several flags is settled in the dialect's `finish`.
//! - Files and variables are read through [`ProcessEnv`] alone, so the crate itself does no I/O.

use crate::{ProcessEnv, SyntaxError, mpi, pool, signals, slurm, values};
use muster_model::{App, Request, hostlist::Mentions, placement::CommandLine};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

/// What a flag takes. The texts are the placeholders that the help shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Takes {
    Nothing,
    One(&'static str),
    Two(&'static str, &'static str),
    /// A value only if it is attached, as in `--flag=VALUE`.
    Optional(&'static str),
    /// `NAME VALUE`, or `NAME=VALUE` as one word. Either way the flag is handed two values.
    Pair,
}

/// Enters a flag's values in the request that is being read.
pub type Apply = fn(&mut Draft, &Values) -> Result<(), SyntaxError>;

/// What the parser does on meeting a flag.
#[derive(Clone, Copy)]
pub enum FlagEffect {
    Apply(Apply),
    /// Accepted so that scripts keep working; the flag's help says why nothing needs doing.
    None,
    /// Refused by name; the flag's help says why, and what to do instead.
    Refused,
}

/// One row of an option table.
#[derive(Clone, Copy)]
pub struct Flag {
    /// Spelled as the help shows them. Any name is accepted with one dash or two.
    pub names: &'static [&'static str],
    pub takes: Takes,
    pub help: &'static str,
    pub effect: FlagEffect,
}

impl Flag {
    pub const fn new(names: &'static [&'static str], takes: Takes, help: &'static str, apply: Apply) -> Self {
        Self { names, takes, help, effect: FlagEffect::Apply(apply) }
    }

    pub const fn no_effect(names: &'static [&'static str], takes: Takes, why: &'static str) -> Self {
        Self { names, takes, help: why, effect: FlagEffect::None }
    }

    pub const fn refused(names: &'static [&'static str], why: &'static str) -> Self {
        Self { names, takes: Takes::Optional(""), help: why, effect: FlagEffect::Refused }
    }
}

/// The flags that the help shows under one heading.
pub struct Section {
    pub title: &'static str,
    pub flags: &'static [Flag],
}

/// One launch command's way of speaking.
pub struct Dialect {
    /// The word after `muster`.
    pub command: &'static str,
    pub about: &'static str,
    /// Where two sections have a name, the earlier one wins.
    pub sections: &'static [&'static Section],
    /// Whether one-letter flags may be joined to each other and to a value, as in `-ln4`.
    pub joins_letters: bool,
    /// Sets the dialect's defaults and reads its variables, before the first word.
    pub begin: fn(&mut Draft) -> Result<(), SyntaxError>,
    /// Completes and checks the request, after the last word.
    pub finish: fn(&mut Draft) -> Result<(), SyntaxError>,
}

/// The words that followed a flag.
pub struct Values(Vec<OsString>);

impl Values {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn raw(&self, index: usize) -> &OsStr {
        &self.0[index]
    }

    /// The first value as text.
    pub fn text(&self) -> Result<&str, SyntaxError> {
        self.0[0].to_str().ok_or_else(|| "the value is not UTF-8 text".into())
    }
}

/// A request in the making.
pub struct Draft<'a> {
    pub request: Request,
    /// The segment whose flags are being read.
    pub app: App,
    /// Set by a flag that asks for a text in place of a launch.
    pub answer: Option<String>,
    pub dialect: &'static Dialect,
    pub process_env: &'a dyn ProcessEnv,
    pub mpi: mpi::MpiNotes,
    pub slurm: slurm::SlurmNotes,
    pub pool: pool::PoolNotes,
    mentions: Mentions,
}

/// What a command line asks for.
#[derive(Debug, PartialEq)]
pub enum Parsed {
    Launch(Box<Request>),
    /// Print this and end, as for `--help`.
    Answer(String),
}

impl Dialect {
    pub fn parse(&'static self, words: &[OsString], process_env: &dyn ProcessEnv) -> Result<Parsed, SyntaxError> {
        self.parse_with_notes(words, process_env).map(|(parsed, _)| parsed)
    }

    pub(crate) fn parse_with_notes(
        &'static self,
        words: &[OsString],
        process_env: &dyn ProcessEnv,
    ) -> Result<(Parsed, pool::PoolNotes), SyntaxError> {
        let mut draft = self.draft(process_env)?;
        draft.read_segments(words)?;
        if draft.answer.is_none() {
            (self.finish)(&mut draft)?;
            slurm::apply_cluster(&mut draft)?;
            signals::check_warning(&draft)?;
            draft.check_preview()?;
        }
        match draft.answer {
            Some(text) => Ok((Parsed::Answer(text), draft.pool)),
            None if draft.request.apps.is_empty() => Err(self.no_program()),
            None => {
                draft.request.placement.typed = Some(CommandLine { command: self.command, words: words.into() });
                Ok((Parsed::Launch(Box::new(draft.request)), draft.pool))
            }
        }
    }

    /// An empty request with the dialect's defaults.
    pub fn draft<'a>(&'static self, process_env: &'a dyn ProcessEnv) -> Result<Draft<'a>, SyntaxError> {
        let mut draft = Draft {
            request: Request::default(),
            app: App::default(),
            answer: None,
            dialect: self,
            process_env,
            mpi: Default::default(),
            slurm: Default::default(),
            pool: Default::default(),
            mentions: Mentions::default(),
        };
        (self.begin)(&mut draft)?;
        Ok(draft)
    }

    pub fn flags(&self) -> impl Iterator<Item = &'static Flag> {
        self.sections.iter().flat_map(|section| section.flags)
    }

    /// The flag of this name, which comes without dashes.
    pub fn find(&self, name: &[u8]) -> Option<&'static Flag> {
        self.flags().find(|flag| flag.names.iter().any(|known| known.trim_start_matches('-').as_bytes() == name))
    }

    /// Slurm's commands take the start of a long name, if only one flag's names begin so.
    fn abbreviated(&self, start: &[u8]) -> Result<Option<&'static Flag>, SyntaxError> {
        if start.is_empty()
            || ![slurm::SRUN.command, pool::SBATCH.command, pool::SALLOC.command].contains(&self.command)
        {
            return Ok(None);
        }
        let begins_so = |name: &&&str| name.strip_prefix("--").is_some_and(|name| name.as_bytes().starts_with(start));
        let mut names: Vec<&str> = self.flags().filter_map(|flag| flag.names.iter().find(begins_so).copied()).collect();
        names.sort_unstable();
        names.dedup();
        match names[..] {
            [] => Ok(None),
            [name] => Ok(self.find(&name.as_bytes()[2..])),
            _ => Err(SyntaxError::new(format!("'--{}' is ambiguous", String::from_utf8_lossy(start)))
                .help(format!("write one of {}", names.join(", ")))),
        }
    }

    /// The words less the first program's flags that go by one of these names, with their values.
    pub fn without(&self, mut words: &[OsString], names: &[&str]) -> Vec<OsString> {
        let mut kept = Vec::new();
        while let [word, after @ ..] = words
            && let Some((flag, attached)) = self.leading_flag(word)
            && let mut rest = after
            && take_values(flag.takes, attached, &mut rest).is_ok()
        {
            if !flag.names.iter().any(|name| names.contains(name)) {
                kept.extend_from_slice(&words[..words.len() - rest.len()]);
            }
            words = rest;
        }
        [&kept, words].concat()
    }

    /// The flags of every segment with their values, up to the first that is unknown.
    pub(crate) fn flags_in(&self, words: &[OsString]) -> Vec<(&'static Flag, Values)> {
        let mut found = Vec::new();
        for mut words in words.split(|word| word == ":") {
            while let Some(word) = words.split_off_first().filter(|word| *word != "--")
                && let Some((flag, attached)) = self.leading_flag(word)
            {
                // The other letters of `-lv` are no value.
                let attached = attached.filter(|_| flag.takes != Takes::Nothing);
                found.extend(take_values(flag.takes, attached, &mut words).map(|values| (flag, values)));
            }
        }
        found
    }

    fn leading_flag<'w>(&self, word: &'w OsStr) -> Option<(&'static Flag, Option<&'w OsStr>)> {
        let (written, attached) = values::split_assignment(word);
        let name = written.as_bytes().strip_prefix(b"-")?;
        match self.find(name.strip_prefix(b"-").unwrap_or(name)) {
            Some(flag) => Some((flag, attached)),
            None => Some((self.find(name.get(..1)?)?, Some(OsStr::from_bytes(&word.as_bytes()[2..])))),
        }
    }

    fn no_program(&self) -> SyntaxError {
        SyntaxError::new("no program to run").help(format!("name one, as in: muster {} -n 4 ./app", self.command))
    }

    fn unknown(&self, word: &OsStr) -> SyntaxError {
        let written = values::split_assignment(word).0.to_string_lossy();
        let distance =
            |known: &str| strsim::osa_distance(known.trim_start_matches('-'), written.trim_start_matches('-'));
        let nearest = self.flags().flat_map(|flag| flag.names).min_by_key(|known| distance(known));
        let error = SyntaxError::new(format!("unknown option '{written}'"));
        match nearest.filter(|known| distance(known) * 3 < written.len()) {
            Some(known) => error.help(format!("did you mean '{known}'?")),
            None => error.help(format!("see 'muster {} --help'", self.command)),
        }
    }
}

impl Draft<'_> {
    /// Whoever writes these flags expects no launch.
    fn check_preview(&self) -> Result<(), SyntaxError> {
        let preview = &self.request.preview;
        let asks_for_json = preview.json && self.dialect.command != pool::SUBMIT.command;
        if (preview.probe || asks_for_json) && !preview.dry_run && !self.request.resources.test_only {
            let flag = if preview.probe { "--probe" } else { "--json" };
            return Err(SyntaxError::new(format!("{flag} is for a dry run")).help("add --dry-run"));
        }
        Ok(())
    }

    /// Counts a flag's hosts against the limit for the whole command.
    pub(crate) fn mention<T>(&mut self, hosts: Vec<T>) -> Result<Vec<T>, SyntaxError> {
        self.mentions.add(hosts.len()).map(|()| hosts).map_err(SyntaxError::new)
    }

    /// Reads `FLAGS PROGRAM ARGS [: FLAGS PROGRAM ARGS]...`. Only a lone segment may lack its program; its flags
    /// then stay in `self.app`, for a dialect whose programs come from a file.
    pub fn read_segments(&mut self, words: &[OsString]) -> Result<(), SyntaxError> {
        let mut rest = words;
        loop {
            while self.mpi.skips_empty_segments && !self.request.apps.is_empty() {
                match rest {
                    [] => return Ok(()),
                    [colon, after @ ..] if colon == ":" => rest = after,
                    _ => break,
                }
            }
            let command = self.read_flags(rest)?;
            if self.answer.is_some() || (command.is_empty() && !words.iter().any(|word| word == ":")) {
                return Ok(());
            }
            let length = command.iter().position(|word| word == ":").unwrap_or(command.len());
            if length == 0 {
                return Err(SyntaxError::new("a ':' needs a program on each side").help("write: -n 1 ./a : -n 3 ./b"));
            }
            self.app.program.argv = command[..length].iter().map(Into::into).collect();
            self.request.apps.push(std::mem::take(&mut self.app));
            match command.get(length + 1..) {
                Some(after) => rest = after,
                None => return Ok(()),
            }
        }
    }

    /// Applies the leading flags and returns the words after them.
    pub fn read_flags<'w>(&mut self, mut words: &'w [OsString]) -> Result<&'w [OsString], SyntaxError> {
        while let [word, rest @ ..] = words
            && word.len() > 1
            && word.as_bytes().starts_with(b"-")
            && self.answer.is_none()
        {
            if word == "--" {
                return Ok(rest);
            }
            words = rest;
            self.read_flag(word, &mut words)?;
        }
        Ok(words)
    }

    pub(crate) fn read_flag(&mut self, word: &OsStr, rest: &mut &[OsString]) -> Result<(), SyntaxError> {
        let (written, attached) = values::split_assignment(word);
        let long_name = written.as_bytes().strip_prefix(b"--");
        if let Some(flag) = self.dialect.find(long_name.unwrap_or(&written.as_bytes()[1..])) {
            return self.apply(flag, &written.to_string_lossy(), attached, rest);
        }
        if let Some(start) = long_name {
            let flag = self.dialect.abbreviated(start)?.ok_or_else(|| self.dialect.unknown(word))?;
            return self.apply(flag, &written.to_string_lossy(), attached, rest);
        }
        // A count may touch its flag in every dialect, as in `-np4`.
        let digits = word.as_bytes().iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
        let (name, count) = word.as_bytes().split_at(word.len() - digits);
        if let Some(flag) = self.dialect.find(&name[1..]).filter(|flag| flag.takes == Takes::One("N")) {
            return self.apply(flag, &String::from_utf8_lossy(name), Some(OsStr::from_bytes(count)), rest);
        }
        // Any name will do for a partition, so mpirun's -pernode would pass for one.
        let is_mpiruns = word.as_bytes().starts_with(b"-p") && mpi::MPIRUN.find(&written.as_bytes()[1..]).is_some();
        if !self.dialect.joins_letters || is_mpiruns {
            return Err(self.dialect.unknown(word));
        }
        let mut letters = &word.as_bytes()[1..];
        while let [letter, after @ ..] = letters {
            let flag = self.dialect.find(&[*letter]).ok_or_else(|| self.dialect.unknown(word))?;
            let attached = (flag.takes != Takes::Nothing && !after.is_empty()).then(|| OsStr::from_bytes(after));
            self.apply(flag, &format!("-{}", char::from(*letter)), attached, rest)?;
            letters = if attached.is_some() { &[] } else { after };
        }
        Ok(())
    }

    /// Takes the flag's values from `attached` and `rest`, and lets it act.
    pub fn apply(
        &mut self,
        flag: &Flag,
        written: &str,
        attached: Option<&OsStr>,
        rest: &mut &[OsString],
    ) -> Result<(), SyntaxError> {
        let values = take_values(flag.takes, attached, rest).map_err(|problem| format!("{written} {problem}"))?;
        self.mpi.written_flags.push(written.into());
        match flag.effect {
            FlagEffect::None => Ok(()),
            FlagEffect::Refused => Err(format!("{written} is not supported: {}", flag.help).into()),
            FlagEffect::Apply(apply) => apply(self, &values).map_err(|error| {
                let quoted: String = values.0.iter().map(|value| format!(" '{}'", value.to_string_lossy())).collect();
                error.within(format!("{written}{quoted}"))
            }),
        }
    }
}

fn take_values(takes: Takes, attached: Option<&OsStr>, rest: &mut &[OsString]) -> Result<Values, String> {
    let mut values: Vec<OsString> = attached.into_iter().map(Into::into).collect();
    let mut fill = |values: &mut Vec<OsString>, count: usize| {
        while values.len() < count {
            let missing = || format!("needs {}", crate::help::placeholder(takes).trim_start());
            values.push(rest.split_off_first().ok_or_else(missing)?.clone());
        }
        Ok::<_, String>(())
    };
    match takes {
        Takes::Nothing if attached.is_some() => return Err("takes no value".into()),
        Takes::Nothing | Takes::Optional(_) => {}
        Takes::One(_) => fill(&mut values, 1)?,
        Takes::Two(..) => fill(&mut values, 2)?,
        Takes::Pair => {
            fill(&mut values, 1)?;
            if let (name, Some(value)) = values::split_assignment(&values[0]) {
                values = vec![name.into(), value.into()];
            }
            fill(&mut values, 2)?;
        }
    }
    Ok(Values(values))
}
