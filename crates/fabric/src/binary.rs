//! The running muster binary, which every agent must share.

use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, ReadCache, elf::FileHeader64};
use std::os::unix::fs::MetadataExt;
use std::{fs::File, io, path::PathBuf};

/// Still the running binary after its file has been replaced.
const SELF: &str = "/proc/self/exe";

#[derive(Debug)]
pub struct Binary {
    pub path: PathBuf,
    pub file: File,
    pub size: u64,
    pub owner: u32,
    /// A hash of the content, in hexadecimal.
    pub build: String,
}

impl Binary {
    pub fn own() -> io::Result<Self> {
        let file = File::open(SELF)?;
        let found = file.metadata()?;
        let build = linkers_hash(&ReadCache::new(&file))
            .ok_or_else(|| io::Error::other("muster was linked without a build id"))?;
        Ok(Self { path: std::env::current_exe()?, file, size: found.len(), owner: found.uid(), build })
    }
}

/// Reading the linker's hash spares every agent from hashing its own file.
fn linkers_hash(data: &ReadCache<&File>) -> Option<String> {
    let header = FileHeader64::<Endianness>::parse(data).ok()?;
    let endian = header.endian().ok()?;
    let segments = header.program_headers(endian, data).ok()?.iter();
    let mut notes = segments.filter_map(|segment| segment.notes(endian, data).ok()?).flatten().map_while(Result::ok);
    let note = notes.find(|note| note.name() == b"GNU" && note.n_type(endian) == object::elf::NT_GNU_BUILD_ID)?;
    Some(note.desc().iter().map(|byte| format!("{byte:02x}")).collect())
}
