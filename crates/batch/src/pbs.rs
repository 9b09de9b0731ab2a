//! The list in which pbsdsh counts a job's slots.

use std::path::PathBuf;
use std::{env, fs};

/// The host of each slot, as the MOM has written them. A user may have pointed `PBS_NODEFILE` at an edited copy, which
/// means nothing to pbsdsh.
pub fn slots() -> Option<Vec<String>> {
    let job = env::var_os("PBS_JOBID")?;
    let homes = [env::var_os("PBS_MOM_HOME"), env::var_os("PBS_HOME")].into_iter().flatten().map(PathBuf::from);
    let mut homes = homes.chain(configured_homes()).chain(["/var/spool/pbs", "/var/spool/torque"].map(Into::into));
    let list = homes.find_map(|home| fs::read_to_string(home.join("aux").join(&job)).ok())?;
    Some(list.split_whitespace().map(Into::into).collect())
}

fn configured_homes() -> Vec<PathBuf> {
    let text = fs::read_to_string(env::var_os("PBS_CONF_FILE").unwrap_or("/etc/pbs.conf".into())).unwrap_or_default();
    let value = |key| text.lines().find_map(|line| Some(line.strip_prefix(key)?.trim().into()));
    ["PBS_MOM_HOME=", "PBS_HOME="].into_iter().filter_map(value).collect()
}
