//! Forking, and collecting children that have ended.

use muster_message::{Exit, Usage};
use rustix::process::Pid;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::time::Duration;

/// Runs `child` in a copy of this process, whose other threads must all be a [`muster_io::Background`]'s. The copy holds
/// only the descriptors 0 to 2 and those in `keep`, and ends without unwinding into its parent's frames, so nothing is
/// closed twice.
pub(crate) fn fork(keep: &[RawFd], child: impl FnOnce()) -> io::Result<Pid> {
    // SAFETY: the copy needs no lock that those threads take, but for the allocator's, which the C library resets.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => {
            close_all_but(keep);
            let has_panicked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(child)).is_err();
            // SAFETY: ending at once runs nothing that could touch the closed descriptors.
            unsafe { libc::_exit(has_panicked.into()) }
        }
        pid => Ok(Pid::from_raw(pid).expect("fork gives a positive id")),
    }
}

/// Makes the command start in a session of its own, where no terminal's keys or prompts reach it, with no signal
/// blocked. It gets the limit on open files that muster was started with, which srun passes on to its tasks.
pub fn detach(command: &mut std::process::Command, dies_with_parent: bool) {
    let open_files = crate::limits::raise_open_files();
    let prepare = move || {
        rustix::process::setsid()?;
        rustix::process::set_parent_process_death_signal(dies_with_parent.then_some(rustix::process::Signal::KILL))?;
        rustix::process::setrlimit(rustix::process::Resource::Nofile, open_files)?;
        super::signals::mask(libc::SIG_SETMASK, &[]);
        Ok(())
    };
    // SAFETY: the hook makes four system calls, and neither allocates nor locks.
    unsafe { std::os::unix::process::CommandExt::pre_exec(command, prepare) };
}

/// Makes the command start with no signal blocked.
pub fn unblock_signals(command: &mut std::process::Command) {
    let prepare = || {
        super::signals::mask(libc::SIG_SETMASK, &[]);
        Ok(())
    };
    // SAFETY: the hook makes one system call, and neither allocates nor locks.
    unsafe { std::os::unix::process::CommandExt::pre_exec(command, prepare) };
}

/// Makes glibc keep the memory of output that has been passed on, which it would fault in anew for every chunk.
pub fn keep_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these calls take no pointer, and only set two of the allocator's thresholds.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 2 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 4 << 20);
    }
}

fn close_all_but(keep: &[RawFd]) {
    let mut keep = keep.to_vec();
    let mut first = 3;
    keep.sort_unstable();
    for kept in keep.into_iter().chain([RawFd::MAX]) {
        // SAFETY: the owners of these descriptors lie in frames that the forked copy never returns to.
        if first < kept && unsafe { libc::syscall(libc::SYS_close_range, first, kept - 1, 0) } != 0 {
            // Kernels before 5.9 lack the call.
            let open = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
            let open: Vec<RawFd> = open.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
            for fd in open.into_iter().filter(|fd| (first..kept).contains(fd)) {
                // SAFETY: as above.
                let _ = unsafe { libc::close(fd) };
            }
        }
        first = first.max(kept.saturating_add(1));
    }
}

/// Collects the child if it has ended. The usage lacks the wall time.
pub(crate) fn reap(pid: Pid) -> Option<(Exit, Usage)> {
    let mut status = 0;
    let mut usage = MaybeUninit::<libc::rusage>::zeroed();
    // SAFETY: both pointers are to live values of the right type, and zeros are a valid `rusage`.
    let (reaped, usage) =
        unsafe { (libc::wait4(pid.as_raw_pid(), &mut status, libc::WNOHANG, usage.as_mut_ptr()), usage.assume_init()) };
    let exit = if libc::WIFSIGNALED(status) {
        Exit::Signal(libc::WTERMSIG(status))
    } else {
        Exit::Code(libc::WEXITSTATUS(status) as u8)
    };
    let span = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    let cpu = span(usage.ru_utime) + span(usage.ru_stime);
    let peak_bytes = usage.ru_maxrss as u64 * 1024;
    (reaped > 0).then_some((exit, Usage { wall: Duration::ZERO, cpu, peak_bytes }))
}

/// What a look at this process's children has found, without collecting any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Children {
    None,
    AllRunning,
    /// This one has ended and waits to be collected.
    Ended(Pid),
}

pub(crate) fn children() -> Children {
    let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
    // SAFETY: the pointer is to a live `siginfo_t`, whose pid stays zero if no child has ended.
    unsafe {
        match libc::waitid(libc::P_ALL, 0, info.as_mut_ptr(), libc::WEXITED | libc::WNOHANG | libc::WNOWAIT) {
            0 => Pid::from_raw(info.assume_init().si_pid()).map_or(Children::AllRunning, Children::Ended),
            _ => Children::None,
        }
    }
}

/// The process id and the user at the other end. The id is 0 for a process in another PID namespace, which the safe
/// wrapper cannot hold.
pub fn peer(socket: &std::os::unix::net::UnixStream) -> io::Result<(u32, u32)> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut length = size_of::<libc::ucred>() as libc::socklen_t;
    let fd = std::os::fd::AsRawFd::as_raw_fd(socket);
    // SAFETY: the pointers are to a live `ucred` and to its length.
    match unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut length) } {
        0 => Ok((peer.pid as u32, peer.uid)),
        _ => Err(io::Error::last_os_error()),
    }
}
