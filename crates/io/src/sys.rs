//! The system calls of this crate that have no safe wrapper.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};

/// Runs `work` with every signal blocked. A thread that it starts keeps them so, and never takes one that a loop
/// expects on a descriptor.
pub fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    let mut all = MaybeUninit::uninit();
    let mut before = MaybeUninit::uninit();
    // SAFETY: sigfillset initialises the one set, and pthread_sigmask the other.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let result = work();
    // SAFETY: the set was initialised above, and the old mask is not asked for.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    result
}

/// Gives this thread a table of descriptors of its own, with only the standard three and `kept` in it. Kernels before 5.9
/// lack the call, and there the thread goes on sharing the process's table.
///
/// From then on the thread must use no other descriptor of the process, and must pass on none of its own.
pub fn leave_descriptor_table(kept: BorrowedFd) {
    let kept = kept.as_raw_fd() as u32;
    // SAFETY: only this thread's copies are closed, and it holds no owner of any of them.
    unsafe {
        let has_left = libc::syscall(libc::SYS_close_range, kept.max(2) + 1, u32::MAX, libc::CLOSE_RANGE_UNSHARE) == 0;
        if has_left && kept > 3 {
            libc::syscall(libc::SYS_close_range, 3, kept - 1, 0);
        }
    }
}
