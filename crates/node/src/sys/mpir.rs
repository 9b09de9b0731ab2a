//! The MPIR process acquisition interface: the symbols through which a parallel debugger finds the ranks of a launch.
//!
//! The debugger reads and writes them from outside, so they are atomics, which the compiler cannot take for constants.
#![allow(non_upper_case_globals, non_snake_case)]

use std::collections::HashMap;
use std::ffi::{CString, OsStr, c_char, c_int};
use std::ptr;
use std::sync::atomic::{AtomicI32, AtomicPtr, Ordering::SeqCst};

/// `MPIR_PROCDESC`.
#[repr(C)]
#[derive(Clone)]
struct ProcessDescriptor {
    host_name: *const c_char,
    executable_name: *const c_char,
    pid: c_int,
}

macro_rules! symbols {
    ($($name:ident: $kind:ty = $value:expr;)*) => {$(
        // SAFETY: the interface reserves these names for the launcher, which links no MPI library.
        #[unsafe(no_mangle)]
        #[used]
        static $name: $kind = <$kind>::new($value);
    )*};
}

symbols! {
    MPIR_proctable: AtomicPtr<ProcessDescriptor> = ptr::null_mut();
    MPIR_proctable_size: AtomicI32 = 0;
    MPIR_being_debugged: AtomicI32 = 0;
    MPIR_debug_state: AtomicI32 = 0;
    // The debugger only looks whether these two exist: this process is no rank, and it releases the ranks itself.
    MPIR_i_am_starter: AtomicI32 = 0;
    MPIR_partial_attach_ok: AtomicI32 = 1;
}

// SAFETY: as for the variables.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn MPIR_Breakpoint() {
    // An empty function would be dropped, or merged with another.
    std::hint::black_box(MPIR_debug_state.load(SeqCst));
}

pub fn is_being_debugged() -> bool {
    MPIR_being_debugged.load(SeqCst) != 0
}

/// Fills the table, which lasts as long as the process. Each of `ranks` is its number, its host, its file and its id.
pub fn publish<'a>(size: u32, ranks: impl Iterator<Item = (u32, &'a str, &'a OsStr, u32)>) {
    let mut texts = HashMap::new();
    let mut text = |bytes: &'a [u8]| {
        *texts.entry(bytes).or_insert_with(|| CString::new(bytes).unwrap_or_default().into_raw().cast_const())
    };
    let mut table = vec![ProcessDescriptor { host_name: text(b""), executable_name: text(b""), pid: 0 }; size as usize];
    for (rank, host, program, pid) in ranks {
        let (host_name, executable_name) = (text(host.as_bytes()), text(program.as_encoded_bytes()));
        table[rank as usize] = ProcessDescriptor { host_name, executable_name, pid: pid as c_int };
    }
    MPIR_proctable.store(table.leak().as_mut_ptr(), SeqCst);
    MPIR_proctable_size.store(size as c_int, SeqCst);
    const SPAWNED: c_int = 1;
    MPIR_debug_state.store(SPAWNED, SeqCst);
}

/// Returns when the debugger has attached to the ranks that it wants, and lets this process go on.
pub fn tell_debugger() {
    MPIR_Breakpoint();
}
