//! A batch script's srun and sbatch must be muster's, also for a user who has made no links.

use super::NAMES;
use crate::error::Error;
use muster_batch::programs;
use muster_model::JobSpec;
use muster_pool::folder::Folder;
use std::ffi::OsStr;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

const LAUNCHERS: [&str; 3] = ["srun", "mpirun", "mpiexec"];

/// Puts links in the pool's folder first on the job's `PATH`, for those commands that it would not find in muster.
/// An mpirun is left to the user who has linked srun without it.
pub fn lend_links(spec: &mut JobSpec, folder: &Folder) -> Result<(), Error> {
    folder.check_owner().or_else(|_| folder.prepare()).map_err(Error::refused)?;
    let muster = std::env::current_exe().map_err(Error::internal)?;
    let path = spec.environment.get(OsStr::new("PATH")).cloned().unwrap_or("/usr/bin:/bin".into());
    let identity = |file: &Path| file.metadata().ok().map(|found| (found.dev(), found.ino()));
    let is_linked = |name: &str| {
        programs::on_path(name.as_ref(), &path).next().is_some_and(|it| identity(&it) == identity(&muster))
    };
    let mut folders = Vec::new();
    for (kind, names) in [("launchers", &LAUNCHERS[..]), ("batch", &NAMES[..])] {
        if !is_linked(names[0]) {
            let links = folder.state().join("links").join(kind);
            make_links(&links, names, &muster).map_err(|error| Error::refused(folder.problem("write to", error)))?;
            folders.push(links);
        }
    }
    let path = std::env::join_paths(folders.into_iter().chain(std::env::split_paths(&path)));
    let path =
        path.map_err(|_| Error::refused(folder.problem("put on PATH", "its name has a colon; use 'muster link'")))?;
    spec.environment.insert("PATH".into(), path);
    Ok(())
}

/// A link is replaced in one step, since running jobs use it.
fn make_links(folder: &Path, names: &[&str], muster: &Path) -> io::Result<()> {
    std::fs::create_dir_all(folder)?;
    for name in names.iter().filter(|name| !std::fs::read_link(folder.join(name)).is_ok_and(|target| target == muster))
    {
        let fresh = folder.join(format!(".{:016x}", muster_node::random()));
        std::os::unix::fs::symlink(muster, &fresh)?;
        std::fs::rename(fresh, folder.join(name))?;
    }
    Ok(())
}
