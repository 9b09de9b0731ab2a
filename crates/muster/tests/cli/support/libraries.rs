//! The real MPI libraries: Debian's, and conda-forge's as `scripts/install-conda-mpis` lays them out.

use super::{Run, Scratch};
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    DebianMpich4,
    DebianOpenMpi4,
    Mpich5,
    OpenMpi4,
    OpenMpi5,
    Mvapich,
    Intel,
}

/// A folder below the one that holds the tools which Debian does not package.
pub fn tools(name: &str) -> PathBuf {
    Path::new(&std::env::var_os("MUSTER_TEST_TOOLS").unwrap_or("/opt/muster-test-tools".into())).join(name)
}

impl Library {
    pub fn prefix(self) -> PathBuf {
        match self {
            Self::DebianMpich4 | Self::DebianOpenMpi4 => "/usr".into(),
            Self::Mpich5 => tools("mpich5"),
            Self::OpenMpi4 => tools("openmpi4"),
            Self::OpenMpi5 => tools("openmpi5"),
            Self::Mvapich => tools("mvapich"),
            Self::Intel => tools("impi"),
        }
    }

    /// What a user of the library would have set, with any launcher.
    pub fn env(self) -> Vec<(&'static str, PathBuf)> {
        match self {
            Self::Intel => vec![("I_MPI_ROOT", self.prefix()), ("FI_PROVIDER_PATH", self.prefix().join("lib"))],
            _ => Vec::new(),
        }
    }

    /// Builds `tests/programs/NAME.c` as `NAME` in the scratch folder.
    pub fn compile(self, scratch: &Scratch, name: &str) -> PathBuf {
        let lib = self.prefix().join("lib");
        let mut compiler = scratch.command(match self {
            Self::DebianMpich4 => "mpicc.mpich".into(),
            Self::DebianOpenMpi4 => "mpicc.openmpi".into(),
            Self::Intel => "gcc".into(),
            _ => self.prefix().join("bin/mpicc"),
        });
        compiler.env("MPICH_CC", "gcc").env("OMPI_CC", "gcc").arg(program_source(&format!("{name}.c")));
        compiler.args(["-g", "-o", name]).arg(format!("-Wl,-rpath,{}", lib.display()));
        if self == Self::Intel {
            // Its runtime package has no headers, but shares MPICH 4's binary interface.
            compiler
                .arg(format!("-I/usr/include/{}-linux-gnu/mpich", std::env::consts::ARCH))
                .arg(lib.join("libmpi.so.12"));
        }
        compiler.ran().succeeded();
        scratch.path(name)
    }
}

pub fn program_source(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(file)
}
