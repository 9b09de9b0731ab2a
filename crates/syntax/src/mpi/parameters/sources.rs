//! Where parameters come from besides flags: the site's file, the user's files, and variables, from weakest to strongest.

use super::{Objection, export, hand_on, mca, obey, variables};
use crate::flags::Draft;
use crate::mpi::files::{self, words};
use crate::mpi::{MPIRUN, variable};
use crate::{Comments, ProcessEnv, Source, SyntaxError};
use muster_model::mca_parameter;
use std::path::{Path, PathBuf};

/// Below the user's home.
const USER_FILES: [&str; 2] = [".openmpi/mca-params.conf", ".prte/mca-params.conf"];
/// In the `etc` folder of an installation.
const SITE_FILES: [&str; 3] = ["openmpi-mca-params.conf", "prte-mca-params.conf", "openmpi-mca-params-override.conf"];
const PREFIXES: [&str; 2] = ["OMPI_MCA_", "PRTE_MCA_"];

/// What holds before the first flag.
pub fn read_defaults(draft: &mut Draft) -> Result<(), SyntaxError> {
    let listed =
        |names: &[&str]| names.iter().find_map(|name| variable(draft.process_env, &format!("OMPI_MCA_{name}")));
    let tune_files = listed(&["mca_base_envar_file_prefix", "mca_base_param_file_prefix"]);
    let paths: Vec<String> = match listed(&["mca_base_param_files", "mca_param_files"]) {
        // The first of these outranks the others.
        Some(list) => list.rsplit([',', ':']).map(Into::into).collect(),
        None => {
            read_site_files(draft)?;
            let home = variable(draft.process_env, "HOME");
            home.iter().flat_map(|home| USER_FILES.map(|file| format!("{home}/{file}"))).collect()
        }
    };
    for path in paths {
        read_parameter_file(draft, path.as_ref(), false)?;
    }
    for path in tune_files.iter().flat_map(|list| list.split(',')) {
        read_tune_file(draft, path)?;
    }
    draft.mpi.skips_empty_segments = true;
    read_variables(draft)
}

/// The `etc` folders of Open MPI's possible installations, that of the mpirun which a shell would find first.
fn site_folders(process_env: &dyn ProcessEnv) -> Vec<PathBuf> {
    let path = process_env.var("PATH").unwrap_or_default();
    let beside = |bin: PathBuf| match bin.parent()? {
        root if root == Path::new("/usr") || root == Path::new("/") => Some("/etc/openmpi".into()),
        prefix => (bin.is_absolute() && bin.ends_with("bin")).then(|| prefix.join("etc")),
    };
    let named =
        variable(process_env, "OPAL_SYSCONFDIR").or_else(|| Some(variable(process_env, "OPAL_PREFIX")? + "/etc"));
    named.into_iter().map(PathBuf::from).chain(std::env::split_paths(&path).filter_map(beside)).collect()
}

fn read_site_files(draft: &mut Draft) -> Result<(), SyntaxError> {
    for folder in site_folders(draft.process_env) {
        if read_parameter_file(draft, &folder.join(SITE_FILES[0]), true)? {
            SITE_FILES[1..]
                .iter()
                .try_for_each(|name| read_parameter_file(draft, &folder.join(name), true).map(drop))?;
            break;
        }
    }
    draft.mpi.parameters.site_agent = std::mem::take(&mut draft.request.placement.remote.launcher_command);
    // The program may be another library's, so only what waits for Open MPI's rules is kept.
    if draft.dialect.command != MPIRUN.command {
        let policy = std::mem::take(&mut draft.mpi.policy);
        let objections = std::mem::take(&mut draft.mpi.parameters.objections);
        (draft.request, draft.mpi) = Default::default();
        draft.mpi.policy = policy;
        draft.mpi.parameters.objections = objections;
        draft.mpi.policy.defaults.oversubscribe = None;
    }
    Ok(())
}

/// Says whether there is such a file. The library reads it too, so all other lines are its business.
fn read_parameter_file(draft: &mut Draft, path: &Path, is_sites: bool) -> Result<bool, SyntaxError> {
    let Ok(bytes) = draft.process_env.read(path.as_ref()) else { return Ok(false) };
    // A stray byte is no harm in a line that is the library's, so each line is checked by itself.
    let source = Source::new_with(&path.to_string_lossy(), &bytes, Comments::Anywhere)?;
    for (line, text) in source.entries() {
        let Some((name, value)) = mca_parameter(text).filter(|(_, value)| !value.is_empty()) else { continue };
        let Some(key) = super::key_of(name) else { continue };
        let value = value.trim_matches('\'');
        if let Err(error) = source.check(source.span_of(value)).and_then(|()| obey(draft, name, value)) {
            draft.mpi.parameters.objections.insert(key, Objection { error: line.blame(value, error), is_sites });
        }
    }
    Ok(true)
}

fn read_variables(draft: &mut Draft) -> Result<(), SyntaxError> {
    let within = |error: SyntaxError, name: &str, value: &str| error.within(format!("{name}='{value}'"));
    for (names, apply) in variables::OBEYED {
        for (name, value) in names.iter().filter_map(|name| Some((name, variable(draft.process_env, name)?))) {
            apply(draft, &value).map_err(|error| within(error, name, &value))?;
        }
    }
    for refusal in variables::REFUSED {
        for (name, value) in refusal.names.iter().filter_map(|name| Some((name, variable(draft.process_env, name)?))) {
            refusal.check(&value).map_err(|error| within(error, name, &value))?;
        }
    }
    // Slurm puts arguments for srun into these, for Hydra's own daemons.
    draft.request.placement.remote.launcher_args.retain(|word| word != "--external-launcher");

    let obeyed = mca::PLACEMENT.iter().chain(mca::OTHERS).map(|(names, _)| *names);
    for names in obeyed.chain(mca::REFUSED.iter().map(|refusal| refusal.names)) {
        for (prefix, name) in PREFIXES.iter().flat_map(|prefix| names.iter().map(move |name| (prefix, name))) {
            let whole = format!("{prefix}{name}");
            let Some(value) = variable(draft.process_env, &whole) else { continue };
            draft.mpi.parameters.variables_place |= super::asks_for_placement(name, &value);
            if let Err(error) = obey(draft, name, &value) {
                let objection = Objection { error: within(error, &whole, &value), is_sites: false };
                draft.mpi.parameters.objections.insert(names[0], objection);
            }
        }
    }
    draft.mpi.parameters.srun_args.retain(|word| word != "--external-launcher");
    Ok(())
}

/// Open MPI's `--tune`: lines of `NAME = VALUE`, or of `--mca` and `-x` flags.
pub fn read_tune_file(draft: &mut Draft, path: &str) -> Result<(), SyntaxError> {
    let source = files::read(path.as_ref(), draft.process_env)?;
    for line in words::lines(&source)? {
        let span = line[0].span.start..line[line.len() - 1].span.end;
        let words: Vec<&str> = line.iter().map(|word| &*word.text).collect();
        tune_line(draft, &words).map_err(|error| source.blame(span, error))?;
    }
    Ok(())
}

fn tune_line(draft: &mut Draft, mut words: &[&str]) -> Result<(), SyntaxError> {
    if let Some((name, value)) = words.join(" ").split_once('=').filter(|(name, _)| !name.starts_with('-')) {
        return hand_on(draft, "OMPI_MCA_", name.trim().as_ref(), value.trim().as_ref());
    }
    loop {
        words = match words {
            [] => return Ok(()),
            ["-mca" | "--mca", name, value, rest @ ..] => {
                hand_on(draft, "OMPI_MCA_", name.as_ref(), value.as_ref()).map(|()| rest)?
            }
            ["-x" | "--x", item, rest @ ..] => export(draft, item.as_ref()).map(|()| rest)?,
            _ => return Err("expected NAME = VALUE, --mca NAME VALUE or -x NAME=VALUE".into()),
        };
    }
}

/// A flag may name further files of parameters.
pub(super) fn read_named_files(draft: &mut Draft, name: &str, list: &str) -> Result<(), SyntaxError> {
    match name {
        "mca_base_param_files" | "mca_param_files" => {
            list.rsplit([',', ':']).try_for_each(|path| read_parameter_file(draft, path.as_ref(), false).map(drop))
        }
        "mca_base_envar_file_prefix" | "mca_base_param_file_prefix" => {
            list.split(',').try_for_each(|path| read_tune_file(draft, path))
        }
        _ => Ok(()),
    }
}
