//! Which build of muster this is. Postcard has no versions, so only processes of one build may exchange it.

use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, ReadCache, elf::FileHeader64};
use std::fs::File;
use std::sync::OnceLock;

/// The linker's hash of the running binary, in hexadecimal. `None` if it was linked without one.
pub fn build_id() -> Option<&'static str> {
    static ID: OnceLock<Option<String>> = OnceLock::new();
    // This is still the running binary after its file has been replaced.
    ID.get_or_init(|| linkers_hash(&ReadCache::new(&File::open("/proc/self/exe").ok()?))).as_deref()
}

/// The version with the build, as in `0.1.0+4f2a…`. A binary without a build id is taken to be like no other.
pub fn release() -> &'static str {
    static RELEASE: OnceLock<String> = OnceLock::new();
    RELEASE.get_or_init(|| {
        let build = build_id().map_or_else(|| format!("process-{}", std::process::id()), Into::into);
        format!("{}+{build}", env!("CARGO_PKG_VERSION"))
    })
}

/// Reading the linker's hash spares every process from hashing its own file.
fn linkers_hash(data: &ReadCache<&File>) -> Option<String> {
    let header = FileHeader64::<Endianness>::parse(data).ok()?;
    let endian = header.endian().ok()?;
    let segments = header.program_headers(endian, data).ok()?.iter();
    let mut notes = segments.filter_map(|segment| segment.notes(endian, data).ok()?).flatten().map_while(Result::ok);
    let note = notes.find(|note| note.name() == b"GNU" && note.n_type(endian) == object::elf::NT_GNU_BUILD_ID)?;
    Some(note.desc().iter().map(|byte| format!("{byte:02x}")).collect())
}
