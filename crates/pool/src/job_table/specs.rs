//! How a [`JobSpec`] is taken apart into records, and put together again.
//!
//! Every value is stored in one place, and every value is stored, so that no later default fills one in. The parts are
//! cut so that a million jobs are cheap: what they share is one text, and the scheduler needs none of the texts that
//! differ from job to job. Nothing is decoded before somebody asks for it.

use super::documents::{Documents, from_json, to_json};
use super::keys::{self, StoredKey};
use super::{JobEntry, JobTable};
use crate::journal::format::{Flags, JobRecord, Micros, Record, SpecTexts, StoredSpec, TextId};
use muster_model::resources::{Dependencies, JobId, RunId, Span};
use muster_model::{
    Commands, EnvChange, Environment, FilePattern, Identity, JobSpec, Template, describe_programs, put_value_into,
};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::mem::take;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

/// Why a stored job's spec cannot be had.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unreadable {
    pub reason: String,
    /// Its output may have gone elsewhere than to the pool's log.
    pub may_name_files: bool,
}

impl Unreadable {
    fn malformed(problem: String) -> Self {
        Self { reason: format!("its record cannot be read: {problem}"), may_name_files: true }
    }
}

/// The parts of a spec that are seldom the same for two jobs. What is left out here is empty, whatever the defaults.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct OwnPart {
    /// It must come first.
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<StoredKey>,
    /// For each program.
    argv: Vec<Vec<Template>>,
    /// Of the first program.
    #[serde(with = "muster_model::plain", skip_serializing_if = "Option::is_none")]
    chdir: Option<OsString>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    env: Vec<EnvChange>,
    #[serde(skip_serializing_if = "Option::is_none")]
    input: Option<FilePattern>,
    #[serde(skip_serializing_if = "Option::is_none")]
    output: Option<FilePattern>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<FilePattern>,
    #[serde(with = "muster_model::plain", skip_serializing_if = "Option::is_none")]
    report: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    commands_file: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    lines_are_values: bool,
}

impl OwnPart {
    /// `digest` is that of the job's first spec, if this one replaces it.
    fn take_from(spec: &mut JobSpec, digest: Option<String>) -> Self {
        let key = spec.key.clone().map(|name| StoredKey { name, digest: digest.unwrap_or_else(|| keys::digest(spec)) });
        spec.key = None;
        let request = &mut spec.request;
        Self {
            key,
            input: spec.input.take(),
            lines_are_values: spec.commands.as_ref().is_some_and(|commands| commands.are_values),
            argv: request.apps.iter_mut().map(|app| take(&mut app.program.argv)).collect(),
            chdir: request.apps.first_mut().and_then(|app| app.program.chdir.take()),
            env: take(&mut request.env),
            output: spec.output.take(),
            error: spec.error.take(),
            report: request.supervision.report.take(),
            commands_file: spec.commands.as_mut().map(|commands| take(&mut commands.file)),
        }
    }

    fn put_into(self, spec: &mut JobSpec, lines: Option<Arc<[Box<str>]>>) {
        let request = &mut spec.request;
        for (app, argv) in request.apps.iter_mut().zip(self.argv) {
            app.program.argv = argv;
        }
        if let Some(app) = request.apps.first_mut() {
            app.program.chdir = self.chdir;
        }
        request.env = self.env;
        request.supervision.report = self.report;
        spec.output = self.output;
        spec.error = self.error;
        spec.key = self.key.map(|key| key.name);
        spec.input = self.input;
        let file = self.commands_file.unwrap_or_default();
        spec.commands = lines.map(|lines| Commands { file, lines, are_values: self.lines_are_values });
    }
}

/// The place of each opening quote in a JSON list of strings.
fn string_starts(list: &[u8]) -> Box<[u32]> {
    let mut starts = Vec::new();
    let mut is_inside = false;
    let mut bytes = list.iter().zip(0..);
    while let Some((byte, at)) = bytes.next() {
        match byte {
            b'"' if is_inside => is_inside = false,
            b'"' => {
                is_inside = true;
                starts.push(at);
            }
            b'\\' => _ = bytes.next(),
            _ => {}
        }
    }
    starts.into()
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
struct Variables(#[serde(with = "muster_model::plain")] Environment);

/// What spares the table from encoding and decoding the same texts again.
#[derive(Debug, Default)]
pub(super) struct Caches {
    common: Documents<JobSpec>,
    environments: Documents<Variables>,
    /// For each file of commands, where its lines begin in its text.
    line_starts: RefCell<HashMap<TextId, Box<[u32]>>>,
}

/// They are no part of the table's state.
impl PartialEq for Caches {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl JobTable {
    /// Adds a job whose spec has passed its check, and appends the records that say so to `records`.
    pub fn add_spec(
        &mut self,
        spec: JobSpec,
        submitted: Micros,
        attach_token: Option<u64>,
        records: &mut Vec<Record>,
    ) -> JobId {
        let is_held = spec.request.resources.queueing.held;
        let (own, job) = self.take_apart(spec, attach_token, None, records);
        let id = self.next_id();
        self.add_own(Record::Job { submitted, own, job }, records);
        if is_held {
            self.add_own(Record::Flags { job: id.0, flags: Flags { is_held, dropped: None } }, records);
        }
        id
    }

    /// As [`Self::add_spec`], for a job that is there already. It stays held, or not.
    pub fn replace_spec(&mut self, id: JobId, spec: JobSpec, records: &mut Vec<Record>) {
        let attach_token = self.entry(id).ok().and_then(|entry| entry.job.attach_token);
        let digest = self.entry(id).ok().and_then(|entry| self.stored_key(entry)).map(|key| key.digest);
        let (own, job) = self.take_apart(spec, attach_token, digest, records);
        self.add_own(Record::Update { id: id.0, own, job }, records);
    }

    /// Adds the spec's texts, and gives the job's own one with the record that names the others.
    fn take_apart(
        &mut self,
        mut spec: JobSpec,
        attach_token: Option<u64>,
        digest: Option<String>,
        records: &mut Vec<Record>,
    ) -> (TextId, JobRecord) {
        let own = self.intern(&to_json(&OwnPart::take_from(&mut spec, digest)), records);
        let queueing = &mut spec.request.resources.queueing;
        queueing.held = false;
        let mut spans = Vec::new();
        if let Some(array) = &mut queueing.array {
            spans = take(&mut array.spans);
            array.first_id = 0;
        }
        let job = JobRecord {
            folder: self.intern(take(&mut spec.folder).as_os_str().as_bytes(), records),
            name: spec.name.take().map(|name| self.intern(name.as_bytes(), records)),
            array: spans.into_iter().map(|Span { first, last, step }| (first, last, step)).collect(),
            priority: take(&mut queueing.priority),
            time_limit: spec.request.supervision.time_limit.take().map(crate::micros),
            retries: take(&mut spec.retries),
            may_requeue: !take(&mut queueing.no_requeue) && attach_token.is_none(),
            attach_token,
            spec: StoredSpec::Whole(self.add_shared_texts(spec, records)),
        };
        (own, job)
    }

    fn add_shared_texts(&mut self, mut spec: JobSpec, records: &mut Vec<Record>) -> SpecTexts {
        let dependencies = take(&mut spec.request.resources.queueing.dependencies);
        let dependencies = Some(dependencies).filter(|it| *it != Dependencies::default());
        let dependencies = dependencies.map(|it| self.intern(&to_json(&it), records));
        let commands = spec.commands.take().map(|it| self.intern(&to_json(&it.lines), records));
        let script = spec.script.take().map(|it| self.intern(&to_json(&it), records));
        let variables = Variables(take(&mut spec.environment));
        // These are not stored, and would only make equal specs differ.
        spec.request.placement.typed = None;
        spec.request.warnings.clear();
        let mut caches = take(&mut self.caches);
        let environment = caches.environments.write(variables, |text| self.intern(text, records));
        let common = caches.common.write(spec, |text| self.intern(text, records));
        self.caches = caches;
        SpecTexts { common, environment, dependencies, commands, script }
    }

    /// The id of a text. If it is new, it is added, and so is its record to `records`.
    pub fn intern(&mut self, text: &[u8], records: &mut Vec<Record>) -> TextId {
        let latest = self.entries.last().into_iter().flatten().flat_map(|last| last.job.texts().chain([last.own]));
        self.texts.find(text, latest).unwrap_or_else(|| {
            let id = self.texts.next_id();
            self.add_own(Record::Text(text.into()), records);
            id
        })
    }

    fn add_own(&mut self, record: Record, records: &mut Vec<Record>) {
        records.push(record.clone());
        self.apply(record).expect("the records of a checked spec are sound");
    }

    fn spec_texts<'a>(&self, job: &'a JobRecord) -> Result<&'a SpecTexts, Unreadable> {
        match job.spec {
            StoredSpec::Whole(ref texts) => Ok(texts),
            StoredSpec::Refused { reason, may_name_files } => {
                Err(Unreadable { reason: self.text(reason).into(), may_name_files })
            }
            StoredSpec::Lost => Err(Unreadable { reason: "its record has been lost".into(), may_name_files: false }),
        }
    }

    /// As much of the spec as scheduling needs: it has no arguments, variables, files or commands.
    pub fn outline(&self, id: JobId, entry: &JobEntry) -> Result<JobSpec, Unreadable> {
        let job = &*entry.job;
        let texts = self.spec_texts(job)?;
        let common = self.caches.common.read(texts.common, &self.texts).map_err(Unreadable::malformed)?;
        let mut spec = JobSpec::clone(&common);
        spec.retries = job.retries;
        spec.request.supervision.time_limit = job.time_limit.map(Duration::from_micros);
        let queueing = &mut spec.request.resources.queueing;
        queueing.priority = job.priority;
        queueing.no_requeue = !job.may_requeue;
        queueing.held = entry.flags.is_held;
        match (&mut queueing.array, entry.is_array()) {
            (Some(array), true) => {
                array.spans = entry.spans().collect();
                array.first_id = self.element_ids.first_of(id);
            }
            (None, false) => {}
            _ => return Err(Unreadable::malformed("its parts differ on whether it is an array".into())),
        }
        if let Some(text) = texts.dependencies {
            queueing.dependencies = from_json(self.texts.get(text)).map_err(Unreadable::malformed)?;
        }
        Ok(spec)
    }

    /// The whole job, as it would run now.
    pub fn spec(&self, id: JobId, entry: &JobEntry) -> Result<JobSpec, Unreadable> {
        let mut spec = self.outline(id, entry)?;
        self.complete(&mut spec, entry, self.spec_texts(&entry.job)?).map_err(Unreadable::malformed)?;
        Ok(spec)
    }

    fn complete(&self, spec: &mut JobSpec, entry: &JobEntry, texts: &SpecTexts) -> Result<(), String> {
        spec.folder = self.folder(entry).into();
        spec.name = self.name(entry).map(Into::into);
        spec.environment = self.caches.environments.read(texts.environment, &self.texts)?.0.clone();
        spec.script = texts.script.map(|text| from_json(self.texts.get(text))).transpose()?;
        let lines = texts.commands.map(|text| from_json(self.texts.get(text))).transpose()?;
        from_json::<OwnPart>(self.texts.get(entry.own))?.put_into(spec, lines);
        Ok(())
    }

    /// One command of a file, without decoding the others. Every event of an element shows it.
    fn line(&self, id: TextId, element: u32) -> Option<String> {
        let text = self.texts.get(id);
        let mut indexes = self.caches.line_starts.borrow_mut();
        let starts = indexes.entry(id).or_insert_with(|| string_starts(text));
        let start = *starts.get((element as usize).checked_sub(1)?)?;
        String::deserialize(&mut serde_json::Deserializer::from_slice(&text[start as usize..])).ok()
    }

    fn text(&self, id: TextId) -> Cow<'_, str> {
        String::from_utf8_lossy(self.texts.get(id))
    }

    pub fn name(&self, entry: &JobEntry) -> Option<Cow<'_, str>> {
        entry.job.name.map(|name| self.text(name))
    }

    pub fn folder(&self, entry: &JobEntry) -> &Path {
        Path::new(OsStr::from_bytes(self.texts.get(entry.job.folder)))
    }

    /// An element of a file of commands has its own line.
    pub(super) fn summary(&self, id: RunId, entry: &JobEntry) -> SpecSummary {
        let StoredSpec::Whole(texts) = &entry.job.spec else {
            return SpecSummary { key: None, command: self.text(entry.own).into(), output: None, error: None };
        };
        let mut own: OwnPart = from_json(self.texts.get(entry.own)).unwrap_or_default();
        let mut line = texts.commands.zip(id.element).and_then(|(text, element)| self.line(text, element));
        if let Some(value) = line.take_if(|_| own.lines_are_values) {
            for argv in &mut own.argv {
                put_value_into(argv, &value);
            }
            for pattern in own.output.iter_mut().chain(&mut own.error) {
                *pattern = pattern.with_value(&value);
            }
        }
        let command = line.unwrap_or_else(|| match &own.commands_file {
            Some(file) if !own.lines_are_values => Commands::describe(file),
            _ => describe_programs(own.argv.iter().map(Vec::as_slice)),
        });
        let path = |pattern: FilePattern| self.file_of(id, entry, pattern);
        let key = own.key.map(|key| key.name);
        SpecSummary { key, command, output: own.output.map(path), error: own.error.map(path) }
    }

    /// The full path, which stays a pattern if it stands for several files.
    fn file_of(&self, id: RunId, entry: &JobEntry, pattern: FilePattern) -> String {
        let fill = |id| {
            pattern.fill(id, self.slurm_id(id, entry), self.name(entry).as_deref()).ok().filter(Template::is_fixed)
        };
        let is_whole_array = entry.is_array() && id.element.is_none();
        let first = entry.spans().next().map(|span| span.first);
        let is_common = |path: &Template| {
            [Some(1), first].iter().all(|&element| fill(RunId { element, ..id }).as_ref() == Some(path))
        };
        let filled = fill(id).filter(|path| !is_whole_array || is_common(path));
        let name = filled.map(|path| path.render(&Identity::default())).unwrap_or(pattern.0);
        self.folder(entry).join(name).to_string_lossy().into()
    }
}

/// What a listing shows of a spec's own part.
pub(super) struct SpecSummary {
    pub key: Option<String>,
    pub command: String,
    pub output: Option<String>,
    pub error: Option<String>,
}
