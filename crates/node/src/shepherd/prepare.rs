//! Checks a node's part of a world and opens its files, so that a mistake shows before any rank starts.

use super::environment;
use super::output::Sink;
use crate::cache;
use crate::program::{Executable, Search};
use muster_message::{Setup, StartRefusal, World, WorldShare};
use muster_model::{
    EnvChange, EnvOverlay, Environment, Identity, Input, LocalRank, Rank, Stream, counted, printable, status,
};
use rustix::fs::{Access, OFlags};
use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::{fs, fs::File, io, rc::Rc};

/// One rank that is ready to start.
#[derive(Debug)]
pub struct PreparedRank {
    pub rank: Rank,
    pub local_rank: LocalRank,
    pub executable: Rc<Executable>,
    pub folder: Option<Rc<Path>>,
    pub input: Option<File>,
    /// The command that runs the rank under a debugger, on a terminal of its own.
    pub debugger: Option<Vec<OsString>>,
    /// For stdout and stderr.
    pub sinks: [Option<Rc<Sink>>; 2],
}

/// A world as far as this node is concerned.
#[derive(Clone, Copy)]
pub struct WorldPart<'a> {
    pub setup: &'a Setup,
    pub host: &'a str,
    pub world: &'a World,
    pub share: &'a WorldShare,
}

fn refusal(message: String) -> StartRefusal {
    StartRefusal { status: status::REFUSED, message }
}

fn enter(folder: &Path, fix: &str) -> Result<(), StartRefusal> {
    rustix::fs::access(folder.join("."), Access::EXEC_OK).map_err(|error| {
        refusal(format!("cannot enter the working folder '{}': {}; {fix}", printable(folder), io::Error::from(error)))
    })
}

impl<'a> WorldPart<'a> {
    pub fn identity(self, rank: Rank, local_rank: LocalRank) -> Identity<'a> {
        let app = self.world.map.app_of(rank);
        let size = self.world.map.size();
        let local_size = self.share.rank_bindings.len() as u32;
        let offset = self.world.programs[app.index()].offset_of(rank);
        Identity { rank, size, local_rank, local_size, node: self.setup.node, host: self.host, app, offset }
    }

    /// Applies the job's own changes, from the widest to the narrowest.
    pub fn overlay<'b>(self, base: &'b Environment, who: &Identity) -> EnvOverlay<'b> {
        let mut env = EnvOverlay::new(base);
        let program = &self.world.programs[who.app.index()];
        let rank_binding = &self.share.rank_bindings[who.local_rank.index()];
        let changes =
            [&environment::configured(self.setup), &self.world.env, &program.env, &rank_binding.env, &self.share.env];
        env.apply(changes.into_iter().flatten(), who);
        if !self.setup.staged.libraries.is_empty() {
            let cache = cache::path(&self.setup.settings.hosts.cache);
            let folders = self.setup.staged.libraries.iter().map(|copy| cache.join(copy).with_file_name("").into());
            let folders: Vec<OsString> = folders.chain(env.get("LD_LIBRARY_PATH".as_ref()).cloned()).collect();
            env.apply([&EnvChange::set("LD_LIBRARY_PATH", folders.join(":".as_ref()))], who);
        }
        env
    }

    /// A path as the caller means it. A relative one needs the caller's folder, since anywhere else it would be another
    /// file.
    fn resolve(self, path: &Path, fix: &str) -> Result<PathBuf, StartRefusal> {
        if path.is_absolute() {
            return Ok(path.into());
        }
        let folder = Path::new(&self.setup.folder);
        if folder.as_os_str().is_empty() {
            return Err(refusal(format!("the working folder has been removed; {fix}")));
        }
        enter(folder, fix).map(|()| if path.as_os_str().is_empty() { folder.into() } else { folder.join(path) })
    }

    /// Checks every rank's folder and program, and touches nothing.
    pub fn check(self) -> Result<Vec<PreparedRank>, StartRefusal> {
        let mut found: HashMap<_, (Rc<Executable>, Option<Rc<Path>>)> = HashMap::new();
        let mut prepared_ranks = Vec::new();
        for (rank, local_rank) in self.world.map.ranks_on(self.setup.node).zip((0..).map(LocalRank)) {
            let who = self.identity(rank, local_rank);
            let name = self.world.programs[who.app.index()].argv.first().map(|word| word.render(&who));
            let key = (who.app, name.unwrap_or_default());
            if !found.contains_key(&key) {
                found.insert(key.clone(), self.find(&key.1, &who)?);
            }
            let (executable, folder) = found[&key].clone();
            let debugger = self.debugger(&executable, folder.as_deref(), &who)?;
            prepared_ranks.push(PreparedRank {
                rank,
                local_rank,
                executable,
                folder,
                input: None,
                debugger,
                sinks: [None, None],
            });
        }
        Ok(prepared_ranks)
    }

    fn debugger(
        self,
        executable: &Executable,
        folder: Option<&Path>,
        who: &Identity,
    ) -> Result<Option<Vec<OsString>>, StartRefusal> {
        let debugging = self.setup.debugging.as_ref().filter(|it| self.world.parent.is_none() && it.includes(who.rank));
        let Some(debugging) = debugging else { return Ok(None) };
        let path = self.setup.environment.get(std::ffi::OsStr::new("PATH")).map(OsString::as_os_str);
        let search = Search { first: &[], path, folders: [folder.unwrap_or(".".as_ref()); 2] };
        let words = self.world.programs[who.app.index()].argv_for(who);
        super::debugger::command(debugging.debugger, executable, &words[1..], search).map(Some)
    }

    fn find(self, name: &OsString, who: &Identity) -> Result<(Rc<Executable>, Option<Rc<Path>>), StartRefusal> {
        const FIX: &str = "--chdir with a full path chooses another";
        let program = &self.world.programs[who.app.index()];
        let folder = self.resolve(program.chdir.as_deref().unwrap_or_default().as_ref(), FIX)?;
        if program.chdir.is_some() {
            enter(&folder, FIX)?;
        }
        let callers = Some(Path::new(&self.setup.folder)).filter(|callers| !callers.as_os_str().is_empty());
        let env = self.overlay(&self.setup.environment, who);
        let path = env.get("PATH".as_ref()).map(OsString::as_os_str);
        let search = Search { first: &program.search_path, path, folders: [&folder, callers.unwrap_or(&folder)] };
        let staged = self.setup.staged.programs.iter().find(|(written, _)| written == name);
        let name =
            staged.map_or_else(|| name.into(), |(_, copy)| cache::path(&self.setup.settings.hosts.cache).join(copy));
        Ok((Rc::new(Executable::find(name.as_os_str(), search)?), Some(folder.into())))
    }

    pub fn check_open_files(self, already_running: usize) -> Result<(), StartRefusal> {
        let ranks = (already_running + self.share.rank_bindings.len()) as u64;
        let stdio = &self.setup.stdio;
        let own_files = [&stdio.stdout.file, &stdio.stderr.file].into_iter().flatten().filter(|name| !name.is_fixed());
        let further = own_files.count() as u64 + u64::from(matches!(stdio.input, Input::All | Input::File(_)));
        let needed = crate::limits::Limits::open_files_for(ranks) + ranks * further;
        match rustix::process::getrlimit(rustix::process::Resource::Nofile).current {
            Some(limit) if limit < needed => Err(refusal(format!(
                "{} on one host need up to {needed} open files, but the hard limit is {limit}; raise 'ulimit -Hn' or use more hosts",
                counted(ranks, "rank")
            ))),
            _ => Ok(()),
        }
    }

    /// Puts the files that were sent for the ranks into their working folders.
    pub fn deliver_files(self, prepared_ranks: &[PreparedRank]) -> Result<(), StartRefusal> {
        let folders: BTreeSet<_> = prepared_ranks
            .iter()
            .map(|prepared_rank| prepared_rank.folder.as_deref().unwrap_or(".".as_ref()))
            .collect();
        let mut missing = Vec::new();
        for file in self.setup.staged.files.iter().filter(|_| self.world.parent.is_none()) {
            let copy = cache::path(&self.setup.settings.hosts.cache).join(file);
            for target in folders.iter().map(|folder| folder.join(copy.file_name().unwrap_or_default())) {
                if !cache::is_delivered(&copy, &target).map_err(|error| cannot_preload(&target, &error))? {
                    missing.push((copy.clone(), target));
                }
            }
        }
        let mark = format!("{}.{}", self.setup.name, self.setup.node);
        for (copy, target) in missing {
            cache::deliver(&copy, &target, &mark).map_err(|error| cannot_preload(&target, &error))?;
        }
        Ok(())
    }

    /// Inputs come first, so that a missing one does not cost the user an old output file.
    pub fn open_files(self, prepared_ranks: &mut [PreparedRank]) -> Result<(), StartRefusal> {
        const FIX: &str =
            "give the files of the input and the output by their full paths, which --chdir does not change";
        let stdio = &self.setup.stdio;
        let cannot = |verb, path: &Path, error| refusal(format!("cannot {verb} '{}': {error}", printable(path)));
        if let (Input::File(pattern), None) = (&stdio.input, self.world.parent) {
            for prepared_rank in prepared_ranks.iter_mut() {
                let name = pattern.render(&self.identity(prepared_rank.rank, prepared_rank.local_rank));
                let path = self.resolve(name.as_ref(), FIX)?;
                prepared_rank.input = Some(File::open(&path).map_err(|error| cannot("read", &path, error))?);
            }
        }
        let mut opened: HashMap<PathBuf, Rc<Sink>> = HashMap::new();
        for prepared_rank in prepared_ranks {
            let who = self.identity(prepared_rank.rank, prepared_rank.local_rank);
            for (sink, stream) in prepared_rank.sinks.iter_mut().zip([Stream::Stdout, Stream::Stderr]) {
                let pattern = stdio.output(stream).file.as_ref().filter(|_| stream == Stream::Stdout || !stdio.merge);
                let Some(name) = pattern.map(|pattern| pattern.render(&who)) else { continue };
                let path = self.resolve(name.as_ref(), FIX)?;
                if !opened.contains_key(&path) {
                    let file = open_output(&path).map_err(|error| cannot("write to", &path, error))?;
                    opened.insert(path.clone(), Rc::new(Sink { file, path: path.clone() }));
                }
                *sink = Some(opened[&path].clone());
            }
        }
        if !stdio.append && self.world.parent.is_none() {
            let is_kept = |path: &Path| stdio.kept.iter().any(|name| Path::new(&self.setup.folder).join(name) == path);
            // This fails for a device or a pipe, which has nothing to empty.
            for sink in opened.values().filter(|sink| !is_kept(&sink.path)) {
                let _ = sink.file.set_len(0);
            }
        }
        Ok(())
    }
}

fn cannot_preload(target: &Path, error: &io::Error) -> StartRefusal {
    refusal(match error.kind() {
        io::ErrorKind::AlreadyExists => format!(
            "--preload-files: a different '{}' is there already; remove it, or choose another folder with --chdir",
            printable(target)
        ),
        _ => format!("cannot write the preloaded '{}': {error}", printable(target)),
    })
}

/// Appending lets several nodes share one file.
fn open_output(path: &Path) -> io::Result<File> {
    // Opening a named pipe that nobody reads would otherwise hold up the shepherd.
    let open = || File::options().append(true).create(true).custom_flags(libc::O_NONBLOCK).open(path);
    let file = match (open(), path.parent()) {
        (Err(error), Some(folder)) if error.kind() == io::ErrorKind::NotFound => {
            fs::create_dir_all(folder).and_then(|()| open())
        }
        (result, _) => result,
    }?;
    rustix::fs::fcntl_setfl(&file, OFlags::APPEND)?;
    Ok(file)
}
