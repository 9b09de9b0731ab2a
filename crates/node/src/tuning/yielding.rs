//! Makes the ranks of MPICH's family give up their CPU while they wait: by the library's own switch, or else by the
//! object that `sys/yield.c` builds.

use crate::container;
use crate::preload::Object;
use crate::program::{Executable, Library};
use muster_model::YIELD_OBJECT;
use muster_wireup::Family;
use std::ffi::OsString;
use std::path::Path;

pub const OBJECT: Object =
    Object { name: YIELD_OBJECT, file: "yield.so", bytes: include_bytes!(concat!(env!("OUT_DIR"), "/yield.so")) };

/// MPICH 5's switch. The other libraries pass over it.
pub const VARIABLES: [(&str, &str); 2] =
    [("MPIR_CVAR_CH4_PROGRESS_THROTTLE", "1"), ("MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT", "8")];

/// With those of Open MPI and Intel MPI, which the wire-up sets.
pub fn all_switches() -> impl Iterator<Item = (&'static str, &'static str)> {
    muster_wireup::YIELDING.into_iter().chain(VARIABLES)
}

/// Whether the command may come to a library that has no switch, in a process that can load the object.
pub fn needs_object(program: &Executable, arguments: &[OsString], library: &Library) -> bool {
    let has_switch = match library.family {
        Some(Family::OpenMpi) => true,
        _ => !library.files.is_empty() && library.files.iter().all(|file| is_mpich_5(file)),
    };
    program.may_lead_to_mpi() && !program.is_foreign && !has_switch && !container::may_start(program, arguments)
}

/// Its library's file is `libmpi.so.12.6.0` or later.
fn is_mpich_5(library: &Path) -> bool {
    let path = library.canonicalize().unwrap_or_default();
    let version = path.to_str().and_then(|path| path.rsplit_once(".so.12.")?.1.split('.').next()?.parse::<u32>().ok());
    version.is_some_and(|version| version >= 6)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::preload::PlacedObject;
    use std::fs;

    #[test]
    fn the_object_needs_no_library_and_knows_the_names_that_muster_does() {
        let parent = tempfile::tempdir().unwrap();
        let odd = parent.path().join("with space");
        fs::create_dir(&odd).unwrap();
        let placed = PlacedObject::place(&OBJECT, &["/no/such".as_ref(), &odd, parent.path()], "own").unwrap();
        assert_eq!(placed.folder, parent.path().join("own"));
        assert_eq!(fs::read(placed.path()).unwrap(), OBJECT.bytes);
        assert_eq!(Executable::inspect(placed.path()).needed, [""; 0]);
        for name in container::OWN_FILE_TREES.into_iter().chain([YIELD_OBJECT]) {
            assert!(include_str!("../sys/yield.c").contains(&format!("\"{name}\"")), "{name}");
        }
    }
}
