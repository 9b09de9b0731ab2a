use super::*;
use crate::{mpi, pool, run, slurm};
use std::collections::BTreeMap;
use std::ffi::OsString;

static DIALECTS: [&Dialect; 9] = [
    &run::RUN,
    &run::DEBUG,
    &mpi::MPIRUN,
    &mpi::MPIEXEC,
    &slurm::SRUN,
    &pool::SUBMIT,
    &pool::ATTACHED,
    &pool::SBATCH,
    &pool::SALLOC,
];

fn read_flags(dialect: &'static Dialect, words: impl IntoIterator<Item = impl Into<OsString>>) -> Result<(), String> {
    let (process_env, words) =
        (BTreeMap::from([("inputs.txt", "a.in")]), Vec::from_iter(words.into_iter().map(Into::into)));
    dialect.draft(&process_env).and_then(|mut draft| draft.read_flags(&words).map(drop)).map_err(|it| it.to_string())
}

#[test]
fn no_line_is_wider_than_the_terminal_but_an_example() {
    for (dialect, columns) in DIALECTS.iter().flat_map(|dialect| [40, 59, 60, 80, 100].map(|it| (dialect, it))) {
        for line in (text(dialect, columns) + &short(dialect, columns)).lines() {
            let most = if line.starts_with("  muster ") { 80 } else { columns };
            assert!(line.chars().count() <= most, "{} in {columns} columns: {line}", dialect.command);
        }
    }
}

#[test]
fn the_guides_name_real_flags_and_their_examples_can_be_read() {
    for dialect in DIALECTS {
        let Guide { common, examples, meanings, .. } = guide(dialect);
        for name in common.iter().chain(meanings.iter().map(|(name, _)| name)) {
            assert!(named(dialect, name).is_some(), "{} has no {name}", dialect.command);
        }
        for Example { line, .. } in *examples {
            let flags = line.strip_prefix(dialect.command).unwrap_or_else(|| panic!("{line}"));
            assert_eq!(read_flags(dialect, flags.split_whitespace()), Ok(()), "{line}");
        }
    }
}

#[test]
fn every_value_that_is_offered_is_taken() {
    let mut refused = Vec::new();
    for dialect in DIALECTS {
        for flag in dialect.flags().filter(|flag| named(dialect, flag.names[0]).is_some_and(|it| it.help == flag.help))
        {
            for value in choices(dialect, flag).iter().filter(|_| matches!(flag.effect, FlagEffect::Apply(_))) {
                refused.extend(read_flags(dialect, [flag.names[0], value]).err().map(|why| (dialect.command, why)));
            }
        }
    }
    assert_eq!(refused, []);
}
