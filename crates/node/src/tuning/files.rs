//! The files in which the user or the site may have given settings to Open MPI or UCX.

use crate::program::{Executable, Library};
use muster_model::{Environment, mca_parameter};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{ffi::OsStr, fs};

/// The parameters that name further files, among them those behind `--tune` and `-am`.
const LISTS_OF_FILES: [&str; 5] = [
    "OMPI_MCA_mca_base_param_files",
    "OMPI_MCA_mca_param_files",
    "OMPI_MCA_mca_base_envar_file_prefix",
    "OMPI_MCA_mca_base_param_file_prefix",
    "OMPI_MCA_mca_base_override_param_file",
];

/// What any of the files sets, under the names of the variables that would do the same. Which installation an
/// interpreter will load cannot always be known, so all likely ones count.
pub fn settings(env: &Environment, programs: &[&Executable]) -> Vec<(String, String)> {
    let mut settings = Vec::new();
    for path in paths(env, programs).iter().filter(|path| path.is_file()) {
        let bytes = fs::read(path).unwrap_or_default();
        settings.extend(String::from_utf8_lossy(&bytes).lines().flat_map(settings_in_line));
    }
    settings
}

/// A line is `NAME = VALUE`, or a row of flags as `--tune` takes them.
pub fn settings_in_line(line: &str) -> Vec<(String, String)> {
    let line = line.trim_start_matches('\u{feff}').trim_start();
    if !line.starts_with('-') {
        let Some((name, value)) = mca_parameter(line) else { return Vec::new() };
        let prefix = if name.starts_with("UCX_") { "" } else { "OMPI_MCA_" };
        return vec![(format!("{prefix}{name}"), value.into())];
    }
    let mut settings = Vec::new();
    let mut words = line.split_whitespace().map(|word| word.trim_matches(['"', '\'']));
    while let Some(flag) = words.next() {
        if flag.starts_with('-') && flag.ends_with("mca") {
            settings
                .extend(words.next().zip(words.next()).map(|(name, value)| (format!("OMPI_MCA_{name}"), value.into())));
        } else if let Some((name, value)) = flag.split_once('=') {
            settings.push((name.into(), value.into()));
        }
    }
    settings
}

fn paths(env: &Environment, programs: &[&Executable]) -> BTreeSet<PathBuf> {
    const NAME: &str = "openmpi-mca-params.conf";
    let variable = |name: &str| env.get(OsStr::new(name));
    let listed = |name: &str| variable(name).into_iter().flat_map(std::env::split_paths);

    let mut own_folders = Vec::new();
    for program in programs {
        let libraries = Library::linked_by(program, &|name| variable(name).cloned()).files;
        own_folders.extend(libraries.iter().chain([&program.path]).filter_map(|file| file.parent()).map(PathBuf::from));
        own_folders.extend(program.run_path.iter().cloned());
    }
    let prefix_of = |folder: PathBuf| Some(folder.parent()?.to_owned());
    let of_libraries = own_folders.into_iter().chain(listed("LD_LIBRARY_PATH")).filter_map(prefix_of);

    let mut paths = BTreeSet::new();
    for prefix in of_libraries.chain(listed("CONDA_PREFIX")).chain(["/".into()]) {
        paths.extend([prefix.join("etc").join(NAME), prefix.join("etc/ucx/ucx.conf")]);
    }
    let of_open_mpi = listed("PATH").filter_map(prefix_of).chain(listed("OPAL_PREFIX"));
    paths.extend(of_open_mpi.map(|prefix| prefix.join("etc").join(NAME)));
    let of_the_system = ["/etc/openmpi".into(), format!("/etc/openmpi-{}", std::env::consts::ARCH).into()];
    paths.extend(listed("OPAL_SYSCONFDIR").chain(of_the_system).map(|folder| folder.join(NAME)));
    paths.extend(listed("HOME").map(|home| home.join(".openmpi/mca-params.conf")));
    paths.extend(["HOME", "PWD", "UCX_CONFIG_DIR"].into_iter().flat_map(listed).map(|folder| folder.join("ucx.conf")));
    let folder = variable("PWD").map_or(Path::new("."), Path::new);
    let lists = LISTS_OF_FILES.into_iter().filter_map(|name| variable(name)?.to_str());
    paths.extend(lists.flat_map(|list| list.split([',', ':'])).map(|path| folder.join(path)));
    paths
}
