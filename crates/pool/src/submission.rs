//! A job as format 1 of the journal has it.

use muster_model::JobSpec;
use muster_syntax::pool::{self, Reading};
use muster_syntax::{ProcessEnv, values};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::{io, rc::Rc};

type Text = Rc<[u8]>;

const SPEC: &[u8] = b"\0spec";

/// The fields are as [`crate::journal::format::Job`] describes them.
#[derive(Clone, Debug, PartialEq)]
pub struct Submission {
    pub words: Text,
    pub environment: Text,
    pub folder: Text,
    pub files: Vec<(Text, Text)>,
}

fn split(text: &[u8]) -> impl Iterator<Item = &OsStr> {
    text.split_inclusive(|&byte| byte == 0).map(|item| OsStr::from_bytes(&item[..item.len() - 1]))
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
    pub fn of(spec: &JobSpec) -> Self {
        let pairs =
            spec.environment.iter().map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes(), b"\0"].concat());
        let rest = JobSpec { environment: Default::default(), ..spec.clone() };
        Self {
            words: b"submit\0"[..].into(),
            environment: pairs.flatten().collect(),
            folder: spec.folder.as_os_str().as_bytes().into(),
            files: vec![(SPEC.into(), serde_json::to_vec(&rest).expect("a spec can be encoded").into())],
        }
    }

    fn kept(&self, name: &[u8]) -> Option<&Text> {
        self.files.iter().find(|(known, _)| **known == *name).map(|(_, text)| text)
    }

    /// For words that can no longer be read.
    pub fn may_name_output_files(&self) -> bool {
        let starts = [&b"-o"[..], b"--output", b"-e", b"--error"];
        split(&self.words).any(|word| starts.iter().any(|start| word.as_bytes().starts_with(start)))
    }

    pub fn spec(&self) -> Result<JobSpec, String> {
        let spec = match self.kept(SPEC) {
            Some(text) => serde_json::from_slice(text).map_err(|error| error.to_string())?,
            None => self.read_words()?,
        };
        let pairs = split(&self.environment).map(values::split_assignment);
        let environment = pairs.map(|(name, value)| (name.into(), value.unwrap_or_default().into())).collect();
        Ok(JobSpec { environment, folder: OsStr::from_bytes(&self.folder).into(), ..spec })
    }

    fn read_words(&self) -> Result<JobSpec, String> {
        let words: Vec<OsString> = split(&self.words).map(Into::into).collect();
        let (dialect, words) = words
            .split_first()
            .and_then(|(name, words)| Some((pool::dialect_named(name)?, words)))
            .ok_or("the job's command is unknown")?;
        match pool::read(dialect, words, self).map_err(|error| error.to_string())? {
            Reading::Job(queued) => Ok(queued.spec),
            Reading::Answer(_) => Err("the words describe no job".into()),
        }
    }
}
