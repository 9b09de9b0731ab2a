//! Files of node names: the value of `-w` or `-x` with a slash, and `SLURM_HOSTFILE`.

use super::values::host_list;
use crate::mpi::check_no_count;
use crate::{Comments, ProcessEnv, Source, SyntaxError, values};
use muster_model::hostlist::{self, MAX_HOSTS};
use std::ffi::OsStr;

pub(super) fn list_or_file(text: &str, process_env: &dyn ProcessEnv) -> Result<Vec<String>, SyntaxError> {
    if text.contains('/') {
        return read(text.as_ref(), process_env);
    }
    check_no_count(text, "list only names, and give the count with --ntasks-per-node")?;
    host_list(text)
}

/// The names in the order written, with `name*count` spelled out.
pub(super) fn read(path: &OsStr, process_env: &dyn ProcessEnv) -> Result<Vec<String>, SyntaxError> {
    let source = Source::read_with(path, process_env, Comments::Trailing)?;
    let mut names = Vec::new();
    for (line, text) in source.entries() {
        check_no_count(&text.replace(char::is_whitespace, ","), "write a node's tasks after a star, as in ash*4")
            .map_err(|error| line.blame(text, error))?;
        for item in text.split_whitespace().flat_map(hostlist::items) {
            let (list, times) = item.split_once('*').unwrap_or((item, "1"));
            let times = values::count(times).map_err(|error| line.blame(times, error))? as usize;
            for name in host_list(list).map_err(|error| line.blame(list, error))? {
                if names.len() + times > MAX_HOSTS {
                    return Err(
                        line.blame(item, format!("the file has more than {MAX_HOSTS} entries, which is the limit"))
                    );
                }
                names.extend(std::iter::repeat_n(name, times));
            }
        }
    }
    if names.is_empty() { Err(format!("'{}' names no node", source.name()).into()) } else { Ok(names) }
}
