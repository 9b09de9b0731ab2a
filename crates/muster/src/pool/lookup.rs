//! Which folder holds the pool.

use crate::error::Error;
use muster_model::printable;
use muster_pool::folder::Folder;
use std::num::NonZero;
use std::path::{Path, PathBuf};

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(Into::into)
}

pub fn folder_in_variable() -> Option<PathBuf> {
    variable(muster_model::job_env::FOLDER)
}

/// Where pools lie whose folder nobody has named.
pub fn usual_place() -> Result<PathBuf, Error> {
    let state = variable("XDG_STATE_HOME").or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    Ok(state
        .ok_or_else(|| Error::refused("there is no home folder for the pool; set MUSTER_POOL to a folder"))?
        .join("muster"))
}

/// Each batch job has a pool of its own, and so has each element of an array. Slurm and PBS give those ids of their
/// own, which LSF and Grid Engine do not.
fn default_name(var: impl Fn(&str) -> Option<String>) -> String {
    let with_element = |job: String, name| match var(name).and_then(|index| index.parse::<NonZero<u64>>().ok()) {
        Some(index) => format!("{job}_{index}"),
        None => job,
    };
    // Others use the name JOB_ID too.
    let is_grid_engine = ["SGE_ROOT", "SGE_TASK_ID", "SGE_O_WORKDIR", "PE_HOSTFILE"].iter().any(|it| var(it).is_some());
    let id = var("SLURM_JOB_ID")
        .or_else(|| var("PBS_JOBID"))
        .or_else(|| Some(with_element(var("LSB_JOBID")?, "LSB_JOBINDEX")))
        .or_else(|| Some(with_element(var("JOB_ID").filter(|_| is_grid_engine)?, "SGE_TASK_ID")));
    id.map_or("pool".into(), |id| format!("pool-{}", id.replace('/', "_")))
}

pub fn folder(named: Option<&Path>) -> Result<Folder, Error> {
    let name = || default_name(|name| Some(variable(name)?.to_string_lossy().into()));
    let path = match named.map(Into::into).or_else(folder_in_variable) {
        Some(path) => path,
        None => usual_place()?.join(name()),
    };
    let mut folder = Folder::new(&path)
        .map_err(|error| Error::refused(format!("cannot use '{}' for the pool: {error}", printable(&path))))?;
    folder.needs_flag = named.is_some();
    Ok(folder)
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_batch_job_and_element_has_a_pool_of_its_own() {
        let name = |variables: &str| {
            let value = |name: &str| variables.split(' ').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
            super::default_name(|name| value(name).map(Into::into))
        };
        assert_eq!(name("SLURM_JOB_ID=7 SLURM_ARRAY_TASK_ID=2"), "pool-7");
        assert_eq!(name("PBS_JOBID=7[2].head"), "pool-7[2].head");
        assert_eq!(name("LSB_JOBID=7 LSB_JOBINDEX=0"), "pool-7");
        assert_eq!(name("LSB_JOBID=7 LSB_JOBINDEX=2"), "pool-7_2");
        assert_eq!(name("JOB_ID=7 SGE_TASK_ID=undefined"), "pool-7");
        assert_eq!(name("JOB_ID=7 SGE_TASK_ID=2"), "pool-7_2");
        assert_eq!(name("JOB_ID=7"), "pool");
    }
}
