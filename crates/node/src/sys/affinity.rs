//! Affinity masks of any length. The safe wrappers stop at 1,024 CPUs.

use muster_model::{CpuSet, MAX_CPUS};
use rustix::process::Pid;
use std::io;

/// The CPUs on which the process may run; `None` stands for this thread.
pub(crate) fn get(pid: Option<Pid>) -> io::Result<CpuSet> {
    // The kernel refuses a buffer that is shorter than its own mask.
    let mut words = vec![0u64; MAX_CPUS as usize / 64];
    // SAFETY: the kernel writes at most the given number of bytes, which the buffer has.
    let written = unsafe {
        libc::syscall(libc::SYS_sched_getaffinity, Pid::as_raw(pid), size_of_val(&*words), words.as_mut_ptr())
    };
    if written < 0 { Err(io::Error::last_os_error()) } else { Ok(CpuSet::from_words(words)) }
}

/// Keeps this thread, and what it starts, to these CPUs.
pub(crate) fn set(cpus: &CpuSet) -> io::Result<()> {
    let words = cpus.words();
    // SAFETY: the kernel reads at most the given number of bytes, which the slice has.
    match unsafe { libc::syscall(libc::SYS_sched_setaffinity, 0, size_of_val(words), words.as_ptr()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
