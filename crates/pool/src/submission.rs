//! A job as it was typed, with all that reading it took from outside. Reading it again gives the same job anywhere.

use muster_model::{CallerLimits, Environment, Identity, Settings};
use muster_syntax::flags::Dialect;
use muster_syntax::pool::{self, Queued, Reading};
use muster_syntax::{ProcessEnv, SyntaxError, config, values};
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::{io, rc::Rc};

type Text = Rc<[u8]>;

const LIMITS: &[u8] = b"\0limits";

/// Starts the description of a job whose commands come from a file.
pub const COMMANDS_IN: &str = "the commands in";

/// The fields are as [`crate::journal::format::Job`] describes them. `files` also holds what else is kept of the
/// caller, under names that begin with a zero byte, as no path does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Submission {
    pub words: Text,
    pub environment: Text,
    pub folder: Text,
    pub files: Vec<(Text, Text)>,
}

#[derive(Clone, Debug)]
pub struct Work {
    pub queued: Queued,
    pub settings: Settings,
}

/// What a command line turns out to be.
pub enum Typed {
    Job(Submission, Box<Work>),
    /// Print this and end, as for `--help`.
    Answer(String),
}

fn join<'a>(items: impl Iterator<Item = impl IntoIterator<Item = &'a OsStr>>) -> Text {
    let ended = items.flat_map(|pieces| pieces.into_iter().map(OsStr::as_bytes).chain([&[0][..]]));
    ended.flatten().copied().collect()
}

fn split(text: &[u8]) -> impl Iterator<Item = &OsStr> {
    text.split_inclusive(|&byte| byte == 0).map(|item| OsStr::from_bytes(&item[..item.len() - 1]))
}

fn read(
    dialect: &'static Dialect,
    words: &[OsString],
    process_env: &dyn ProcessEnv,
) -> Result<Result<Work, String>, SyntaxError> {
    Ok(match pool::read(dialect, words, process_env)? {
        Reading::Answer(text) => Err(text),
        Reading::Job(queued) => {
            Ok(Work { settings: config::resolve(&queued.request.overrides, process_env)?.settings, queued: *queued })
        }
    })
}

/// Reads real files, and keeps them.
struct Recorder<'a> {
    submission: &'a Submission,
    process_env: &'a dyn ProcessEnv,
    files: RefCell<BTreeMap<Text, Text>>,
}

impl ProcessEnv for Recorder<'_> {
    fn read(&self, path: &OsStr) -> io::Result<Vec<u8>> {
        self.process_env
            .read(path)
            .inspect(|bytes| _ = self.files.borrow_mut().insert(path.as_bytes().into(), bytes[..].into()))
    }

    fn var(&self, name: &str) -> Option<OsString> {
        self.submission.var(name)
    }

    fn process_id(&self) -> u32 {
        self.process_env.process_id()
    }
}

impl ProcessEnv for Submission {
    fn read(&self, path: &OsStr) -> io::Result<Vec<u8>> {
        self.kept(path.as_bytes()).map(|content| content.to_vec()).ok_or(io::ErrorKind::NotFound.into())
    }

    fn var(&self, name: &str) -> Option<OsString> {
        let value = |item: &OsStr| {
            Some(OsStr::from_bytes(item.as_bytes().strip_prefix(name.as_bytes())?.strip_prefix(b"=")?).into())
        };
        split(&self.environment).find_map(value)
    }
}

impl Submission {
    /// Reads a command line in this process's environment, less what describes an enclosing allocation or job.
    pub fn capture(
        dialect: &'static Dialect,
        words: &[OsString],
        process_env: &dyn ProcessEnv,
    ) -> Result<Typed, SyntaxError> {
        let mut variables: Environment =
            std::env::vars_os().filter(|(name, _)| !pool::describes_allocation(name)).collect();
        muster_model::drop_inherited_defaults(&mut variables);
        let all_words = [dialect.command.as_ref()].into_iter().chain(words.iter().map(OsString::as_os_str));
        let mut submission = Self {
            words: join(all_words.map(|word| [word])),
            environment: join(variables.iter().map(|(name, value)| [name.as_os_str(), "=".as_ref(), value])),
            folder: std::env::current_dir().unwrap_or_default().as_os_str().as_bytes().into(),
            files: Vec::new(),
        };
        let recorder = Recorder { submission: &submission, process_env, files: RefCell::default() };
        let work = read(dialect, words, &recorder)?;
        submission.files = recorder.files.into_inner().into_iter().collect();
        let work = match work {
            Ok(work) => work,
            Err(text) => return Ok(Typed::Answer(text)),
        };
        if submission.folder.is_empty() {
            let is_absolute = |folder: &OsString| std::path::Path::new(folder).is_absolute();
            let request = &work.queued.request;
            let named = request.apps.iter().map(|app| app.program.chdir.as_ref().filter(|it| is_absolute(it)));
            let folder = named.collect::<Option<Vec<_>>>().and_then(|all| all.into_iter().next()).ok_or_else(|| {
                SyntaxError::new("the working folder has been removed")
                    .help("change to another, or name one with --chdir")
            })?;
            submission.folder = folder.as_bytes().into();
        }
        let CallerLimits { umask, stack_bytes, core_bytes, open_files } = muster_node::limits::of_caller();
        let limits = serde_json::to_vec(&(umask, stack_bytes, core_bytes, open_files)).expect("numbers can be encoded");
        submission.files.push((LIMITS.into(), limits.into()));
        Ok(Typed::Job(submission, Box::new(work)))
    }

    /// `None` for a job of the first release, which kept none.
    pub fn limits(&self) -> Option<CallerLimits> {
        let (umask, stack_bytes, core_bytes, open_files) = serde_json::from_slice(self.kept(LIMITS)?).ok()?;
        Some(CallerLimits { umask, stack_bytes, core_bytes, open_files })
    }

    pub(crate) fn kept(&self, name: &[u8]) -> Option<&Text> {
        self.files.iter().find(|(known, _)| **known == *name).map(|(_, text)| text)
    }

    /// Whether no command stays to drive the job.
    pub fn is_detached(&self) -> bool {
        split(&self.words).next().is_none_or(|command| command == pool::SUBMIT.command)
    }

    /// For words that can no longer be read.
    pub fn may_name_output_files(&self) -> bool {
        let starts = [&b"-o"[..], b"--output", b"-e", b"--error"];
        split(&self.words).any(|word| starts.iter().any(|start| word.as_bytes().starts_with(start)))
    }

    pub fn work(&self) -> Result<Work, String> {
        let words: Vec<OsString> = split(&self.words).map(Into::into).collect();
        let (dialect, words) = words
            .split_first()
            .and_then(|(name, words)| Some((pool::dialect_named(name)?, words)))
            .ok_or("the job's command is unknown")?;
        read(dialect, words, self).map_err(|error| error.to_string())?.map_err(|_| "the words describe no job".into())
    }

    pub fn variables(&self) -> Environment {
        let pairs = split(&self.environment).map(values::split_assignment);
        pairs.map(|(name, value)| (name.into(), value.unwrap_or_default().into())).collect()
    }

    pub fn folder(&self) -> &OsStr {
        OsStr::from_bytes(&self.folder)
    }
}

impl Work {
    /// The programs and their arguments, as a shell would need them typed.
    pub fn command(&self) -> String {
        if let Some(file) = &self.queued.notes.commands {
            return format!("{COMMANDS_IN} {}", values::shell_word(&file.name));
        }
        let program = |app: &muster_model::App| {
            let words = app.program.argv_for(&Identity::default());
            words.iter().map(values::shell_word).collect::<Vec<_>>().join(" ")
        };
        self.queued.request.apps.iter().map(program).collect::<Vec<_>>().join(" : ")
    }

    /// Refuses what a pool cannot do.
    pub fn check(&self) -> Result<(), &'static str> {
        let (request, remote) = (&self.queued.request, &self.queued.request.placement.remote);
        match () {
            () if request.resources.cluster.is_some() || request.preview.topology.is_some() => {
                Err("a pool knows its own nodes; leave out --cluster and --topology")
            }
            () if remote.preload_binary || !remote.preload_files.is_empty() => Err(
                "a pool sends no files to its nodes; put them where all nodes see them, and leave out --bcast, --send-libs and --preload-files",
            ),
            () => Ok(()),
        }
    }
}
