//! Signals as events on a descriptor.

use libc::signalfd_siginfo;
use std::io;
use std::mem::{MaybeUninit, offset_of};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};

pub use libc::{SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU};
pub use libc::{SIGUSR1, SIGUSR2, SIGWINCH, SIGXFSZ};

/// What a batch system may send to a job to warn it or to end it. Each kills a process that does not catch it, but for
/// SIGURG, which Slurm's `--signal` also takes.
pub const OF_BATCH_SYSTEMS: [i32; 14] = {
    use libc::{SIGABRT, SIGALRM, SIGIO, SIGPROF, SIGPWR, SIGURG, SIGVTALRM, SIGXCPU};
    [
        SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGABRT, SIGALRM, SIGURG, SIGXCPU, SIGVTALRM, SIGPROF,
        SIGIO, SIGPWR,
    ]
};

/// A signal that has arrived, and who has sent it.
#[derive(Clone, Copy, Debug)]
pub struct Caught {
    pub signal: i32,
    /// The kernel sent it, as for a key typed on a terminal.
    pub from_terminal: bool,
    /// A batch system's daemon sent it, and so may have sent it to other processes of the job too.
    pub from_batch_system: bool,
}

/// A descriptor that is readable while one of the caught signals is pending.
#[derive(Debug)]
pub struct Signals(OwnedFd);

pub(super) fn set_of(signals: &[i32]) -> libc::sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: sigemptyset initialises the set, and sigaddset refuses numbers that are not signals.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for &signal in signals.iter() {
            let _ = libc::sigaddset(set.as_mut_ptr(), signal);
        }
        set.assume_init()
    }
}

pub(super) fn mask(how: i32, signals: &[i32]) {
    // SAFETY: the set is initialised, and the old mask is not asked for.
    unsafe { libc::pthread_sigmask(how, &set_of(signals), std::ptr::null_mut()) };
}

/// Keeps the signals from acting on this thread, and on those that it starts later.
pub fn block(signals: &[i32]) {
    mask(libc::SIG_BLOCK, signals);
}

pub fn unblock(signals: &[i32]) {
    mask(libc::SIG_UNBLOCK, signals);
}

impl Signals {
    /// From now on the signals come through this descriptor. Call it before starting any thread.
    pub fn catch(signals: &[i32]) -> io::Result<Self> {
        block(signals);
        // SAFETY: the set is initialised.
        match unsafe { libc::signalfd(-1, &set_of(signals), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) } {
            -1 => Err(io::Error::last_os_error()),
            // SAFETY: the descriptor is new, so nothing else owns it.
            fd => Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) })),
        }
    }

    pub fn take(&self) -> Option<Caught> {
        let mut info = [0; size_of::<signalfd_siginfo>()];
        rustix::io::read(&self.0, &mut info).ok()?;
        let field = |at: usize| i32::from_ne_bytes([info[at], info[at + 1], info[at + 2], info[at + 3]]);
        let code = field(offset_of!(signalfd_siginfo, ssi_code));
        let pid = field(offset_of!(signalfd_siginfo, ssi_pid));
        let uid = field(offset_of!(signalfd_siginfo, ssi_uid));
        Some(Caught {
            signal: field(0),
            from_terminal: code == libc::SI_KERNEL,
            from_batch_system: code == libc::SI_USER && muster_batch::is_daemon(pid, uid as u32),
        })
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Whether the caller has asked for the signal to be ignored, as `nohup` does.
pub fn is_ignored(signal: i32) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: no new action is given, and zeros are a valid `sigaction` should the call fail.
    unsafe {
        libc::sigaction(signal, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// Makes this process, and those that it starts from now on, ignore the signal.
pub fn ignore(signal: i32) {
    // SAFETY: ignoring runs no code of this process.
    unsafe { libc::signal(signal, libc::SIG_IGN) };
}

pub fn restore_default(signal: i32) {
    // SAFETY: the default action runs no code of this process.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}

/// Lets a caught signal do to this process what it would have done anyway. Returns if that was to stop it.
pub fn suffer(signal: i32) {
    restore_default(signal);
    // SAFETY: the signal has its default action, and goes to this thread alone.
    unsafe { libc::raise(signal) };
    mask(libc::SIG_UNBLOCK, &[signal]);
    block(&[signal]);
}
