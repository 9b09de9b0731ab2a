//! `muster link DIR`.

use crate::error::{Error, answer, say};
use muster_model::printable;
use muster_syntax::mpi::OTHER_NAMES;
use std::path::{Path, PathBuf};
use std::{fs, io};

#[derive(clap::Args)]
pub struct Options {
    /// The folder for the links, which is made if it is missing
    dir: PathBuf,
    /// The launchers to stand in for (default: mpirun, mpiexec and srun)
    names: Vec<String>,
    /// Stand in for sbatch, salloc, squeue, sacct, sinfo, scancel and scontrol too
    #[arg(long)]
    batch: bool,
    /// Replace links of these names that lead elsewhere
    #[arg(long)]
    force: bool,
    /// Answer in JSON
    #[arg(long)]
    json: bool,
}

pub fn run(options: &Options) -> Result<u8, Error> {
    let usual: Vec<&str> = crate::dialects().map(|dialect| dialect.command).filter(|&name| name != "run").collect();
    let known: Vec<&str> = usual.iter().copied().chain(OTHER_NAMES.map(|(name, _)| name)).collect();
    if let Some(name) = options.names.iter().find(|name| !known.contains(&name.as_str())) {
        return Err(Error::refused(format!("muster stands in for {}, not '{}'", known.join(", "), printable(name))));
    }
    let is_chosen = |name: &&str| match &options.names[..] {
        [] => usual.contains(name),
        names => names.iter().any(|chosen| chosen == name),
    };
    let links: Vec<PathBuf> = known
        .into_iter()
        .filter(is_chosen)
        .chain(super::slurm::NAMES.into_iter().filter(|_| options.batch))
        .map(|name| options.dir.join(name))
        .collect();
    let muster =
        std::env::current_exe().map_err(|error| Error::internal(format!("cannot find muster's own file: {error}")))?;
    let missing: Vec<&PathBuf> =
        links.iter().filter(|link| fs::canonicalize(link).ok().as_ref() != Some(&muster)).collect();
    missing.iter().try_for_each(|link| check_free(link, options.force))?;

    let failed = |path: &Path, error: io::Error| Error::refused(format!("cannot make '{}': {error}", printable(path)));
    fs::create_dir_all(&options.dir).map_err(|error| failed(&options.dir, error))?;
    for link in missing {
        let cleared = if link.is_symlink() { fs::remove_file(link) } else { Ok(()) };
        cleared.and_then(|()| std::os::unix::fs::symlink(&muster, link)).map_err(|error| failed(link, error))?;
    }
    let folder = fs::canonicalize(&options.dir).ok();
    if !std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .any(|it| fs::canonicalize(it).ok() == folder)
    {
        say(format!("to use these links, put '{}' first on PATH", printable(&options.dir)));
    }
    if options.json {
        let links: Vec<_> = links.iter().map(|link| link.to_string_lossy()).collect();
        let value = serde_json::json!({"links": links, "target": muster.to_string_lossy()});
        return answer(|out| writeln!(out, "{value}"));
    }
    answer(|out| links.iter().try_for_each(|link| writeln!(out, "{} -> {}", printable(link), printable(&muster))))
}

/// Another launcher's own file is never replaced: there would be no way back.
fn check_free(link: &Path, force: bool) -> Result<(), Error> {
    let refuse = |fix: &str| Err(Error::refused(format!("'{}' exists already; {fix}", printable(link))));
    match fs::read_link(link) {
        Ok(target) if !force => refuse(&format!("it leads to '{}', and --force replaces it", printable(target))),
        Err(_) if link.exists() => refuse("choose another folder, and put that first on PATH"),
        _ => Ok(()),
    }
}
