//! The flags that set ranks' variables.

use crate::flags::Takes::{Nothing, One, Pair, Two};
use crate::flags::{Draft, Flag, Section, Values};
use crate::mpi::parameters::{self, change_env};
use crate::{SyntaxError, values};
use muster_model::{EnvChange, Inherit};
use std::ffi::{OsStr, OsString};
use std::path::Path;

pub const ENVIRONMENT: Section = Section {
    title: "Environment",
    flags: &[
        Flag::new(
            &["-x", "--set-env"],
            One("NAME[=VALUE]"),
            "Set a variable; ahead of the first program, for all",
            |d, v| parameters::export(d, v.raw(0)),
        ),
        Flag::new(&["--unset-env"], One("NAME"), "Remove a variable; ahead of the first program, for all", |d, v| {
            name(v.raw(0)).map(|name| change_env(d, EnvChange::Unset(name.into())))
        }),
        Flag::new(
            &["--prepend-env", "--prepend-envar"],
            Two("NAME", "VALUE"),
            "Put VALUE and a colon ahead of a variable's value",
            |d, v| extend(d, v.text()?, v.raw(1), true),
        ),
        Flag::new(
            &["--append-env", "--append-envar"],
            Two("NAME", "VALUE"),
            "Put a colon and VALUE after a variable's value",
            |d, v| extend(d, v.text()?, v.raw(1), false),
        ),
        Flag::new(&["-genv"], Pair, "Set a variable for all programs; NAME=VALUE works too", |d, v| {
            pair(v).map(|change| d.request.env.push(change))
        }),
        Flag::new(&["-env"], Pair, "Set a variable for the program that follows", |d, v| {
            pair(v).map(|change| d.app.program.env.push(change))
        }),
        Flag::new(&["-genvlist"], One("NAMES"), "All programs inherit only these variables", |d, v| {
            only(&mut d.mpi.inherit, v.text()?)
        }),
        Flag::new(&["-envlist"], One("NAMES"), "The program inherits only these variables", |d, v| {
            only(&mut d.app.program.inherit, v.text()?)
        }),
        Flag::new(&["-genvnone"], Nothing, "No program inherits variables", |d, _| only(&mut d.mpi.inherit, "")),
        Flag::new(&["-envnone"], Nothing, "The program inherits no variables", |d, _| {
            only(&mut d.app.program.inherit, "")
        }),
        Flag::new(&["-genvall"], Nothing, "All programs inherit all variables (the default)", |d, _| {
            d.mpi.inherit = Inherit::All;
            Ok(())
        }),
        Flag::new(&["-envall"], Nothing, "The program inherits all variables, whatever -genvlist says", |d, _| {
            d.mpi.inheriting_all.push(d.request.apps.len());
            Ok(())
        }),
        Flag::new(&["-genvexcl"], One("NAMES"), "Remove these variables for all programs", |d, v| {
            d.request.env.extend(names(v.text()?).map(EnvChange::Unset));
            Ok(())
        }),
        Flag::new(&["-envexcl"], One("NAMES"), "Remove these variables for the program that follows", |d, v| {
            d.app.program.env.extend(names(v.text()?).map(EnvChange::Unset));
            Ok(())
        }),
        Flag::new(
            &["--mca", "--gmca", "--omca", "--gomca"],
            Two("NAME", "VALUE"),
            "Set OMPI_MCA_NAME for all programs; muster obeys the launcher's own parameters",
            |d, v| parameters::parameter(d, "OMPI_MCA_", v.raw(0), v.raw(1)),
        ),
        Flag::new(&["--prtemca", "--gprtemca"], Two("NAME", "VALUE"), "Likewise, with PRTE_MCA_NAME", |d, v| {
            parameters::parameter(d, "PRTE_MCA_", v.raw(0), v.raw(1))
        }),
        Flag::new(&["--pmixmca", "--gpmixmca"], Two("NAME", "VALUE"), "Likewise, with PMIX_MCA_NAME", |d, v| {
            parameters::parameter(d, "PMIX_MCA_", v.raw(0), v.raw(1))
        }),
        Flag::new(
            &["--tune", "-am"],
            One("FILES"),
            "Read --mca and -x flags, or NAME = VALUE lines, from files",
            |d, v| v.text()?.split(',').try_for_each(|path| parameters::read_tune_file(d, path)),
        ),
        Flag::new(&["--prefix"], One("DIR"), "Put DIR/bin on PATH and DIR/lib on LD_LIBRARY_PATH", |d, v| {
            extend(d, "PATH", Path::new(v.raw(0)).join("bin").as_ref(), true)?;
            extend(d, "LD_LIBRARY_PATH", Path::new(v.raw(0)).join("lib").as_ref(), true)
        }),
        Flag::new(&["--app-pmix-prefix"], One("DIR"), "Set PMIX_PREFIX, and put DIR/lib on LD_LIBRARY_PATH", |d, v| {
            change_env(d, EnvChange::set("PMIX_PREFIX", v.raw(0)));
            extend(d, "LD_LIBRARY_PATH", Path::new(v.raw(0)).join("lib").as_ref(), true)
        }),
        Flag::new(&["-ilp64"], Nothing, "Preload Intel MPI's library for Fortran's 64-bit integers", |d, _| {
            extend(d, "LD_PRELOAD", "libmpi_ilp64.so".as_ref(), true)
        }),
        Flag::new(&["--tmpdir"], One("DIR"), "Make the job's own folder here, and not in TMPDIR", |d, v| {
            parameters::tmpdir(d, v.text()?)
        }),
        Flag::new(&["--gpu-support"], One("BOOL"), "false switches the library's support of GPUs off", |d, v| {
            if !values::switch(v.text()?)? {
                let off = [
                    ("OMPI_MCA_accelerator", "null"),
                    ("OMPI_MCA_opal_cuda_support", "0"),
                    ("MPIR_CVAR_ENABLE_GPU", "0"),
                ];
                d.request.env.extend(off.map(|(name, value)| EnvChange::set(name, value)));
            }
            Ok(())
        }),
    ],
};

fn name(text: &OsStr) -> Result<&OsStr, SyntaxError> {
    match values::split_assignment(text) {
        (name, None) if !name.is_empty() => Ok(name),
        _ => Err("expected a variable's name".into()),
    }
}

fn pair(values: &Values) -> Result<EnvChange, SyntaxError> {
    Ok(EnvChange::set(name(values.raw(0))?, values.raw(1)))
}

fn names(list: &str) -> impl Iterator<Item = OsString> {
    list.split(',').map(str::trim).filter(|name| !name.is_empty()).map(Into::into)
}

fn only(inherit: &mut Inherit, list: &str) -> Result<(), SyntaxError> {
    match inherit {
        Inherit::All => *inherit = Inherit::Only(names(list).collect()),
        Inherit::Only(earlier) => earlier.extend(names(list)),
    }
    Ok(())
}

/// The name may carry its separator, as in `NAME[;]`.
fn extend(draft: &mut Draft, written: &str, addition: &OsStr, is_first: bool) -> Result<(), SyntaxError> {
    let (variable, separator) =
        written.strip_suffix(']').and_then(|rest| rest.split_once('[')).unwrap_or((written, ":"));
    let old = crate::mpi::finish::value_for(draft, &draft.app, variable).filter(|old| !old.is_empty());
    let mut parts: Vec<&OsStr> = old.as_deref().into_iter().collect();
    parts.insert(if is_first { 0 } else { parts.len() }, addition);
    change_env(draft, EnvChange::set(name(variable.as_ref())?, parts.join(OsStr::new(separator))));
    Ok(())
}
