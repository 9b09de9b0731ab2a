//! Starts a rank at a cost that does not grow with the shepherd's memory or with its open descriptors.
//!
//! The child borrows the shepherd's memory and descriptor table until it calls exec. Its descriptors are put in
//! place beforehand, at the low end of that table, and it takes a copy of that end alone.

use super::signals;
use muster_model::{CpuSet, MemoryPolicy};
use rustix::io::{DupFlags, dup3, fcntl_dupfd_cloexec};
use rustix::process::{Pid, Resource, Rlimit};
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::{os::unix::ffi::OsStrExt, rc::Rc};

/// The number of a rank's PMI socket: above those that shell scripts redirect.
pub const PMI_FD: RawFd = 10;

/// A list of C strings in one buffer.
#[derive(Debug, Default)]
pub struct Strings(Vec<u8>);

impl Strings {
    /// Adds the string that the parts make up. A zero byte ends it early, as it would for any C program.
    pub fn push(&mut self, parts: &[&std::ffi::OsStr]) {
        let start = self.0.len();
        for part in parts.iter() {
            self.0.extend_from_slice(part.as_bytes());
        }
        self.0.truncate(start + memchr::memchr(0, &self.0[start..]).unwrap_or(self.0.len() - start));
        self.0.push(0);
    }

    fn pointers(&self) -> Vec<*const c_char> {
        let starts = self.0.split_inclusive(|&byte| byte == 0).map(|string| string.as_ptr().cast());
        starts.chain([std::ptr::null()]).collect()
    }
}

/// All that is needed to start one process, made beforehand since the child may not allocate.
pub struct Recipe<'a> {
    pub path: &'a CStr,
    pub argv: &'a Strings,
    pub env: &'a Strings,
    pub folder: Option<CString>,
    pub cpus: Option<&'a CpuSet>,
    pub memory: Option<&'a MemoryPolicy>,
    pub stdio: [BorrowedFd<'a>; 3],
    pub pmi: Option<BorrowedFd<'a>>,
    /// Lead a session whose terminal is stdin, and not only a process group.
    pub owns_terminal: bool,
    /// Under Yama, let any debugger of the user's attach, and not only one that the shepherd starts.
    pub admits_any_tracer: bool,
    /// A variable that is to hold the process's own id. `env` must lack it.
    pub pid_variable: Option<&'a str>,
}

/// The step of starting a process that has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpawnStep {
    Create,
    Bind,
    BindMemory,
    EnterFolder,
    Exec,
}

struct ChildSetup<'a> {
    recipe: &'a Recipe<'a>,
    argv: Vec<*const c_char>,
    env: Vec<*const c_char>,
    /// Room for the entry of `pid_variable`, whose pointer goes into the first of the two nulls that end `env`.
    pid_entry: [u8; 64],
    parent: libc::pid_t,
    limits: &'a [(Resource, Rlimit)],
    no_signals: libc::sigset_t,
    failure: Option<(SpawnStep, io::Error)>,
}

/// Starts processes. It owns the low descriptors through which they get their streams.
pub struct Spawner {
    pub null: Rc<OwnedFd>,
    pmi_slot: OwnedFd,
    own_stderr: OwnedFd,
    /// Where ranks' limits differ from this process's.
    pub limits: Vec<(Resource, Rlimit)>,
    stack: Vec<u128>,
}

impl Spawner {
    /// Takes over the descriptors 0 to 2 and [`PMI_FD`], which must be free. All signals must be blocked, and have
    /// their default action.
    pub fn new(limits: Vec<(Resource, Rlimit)>) -> io::Result<Self> {
        let null = OwnedFd::from(std::fs::File::options().read(true).write(true).open("/dev/null")?);
        let pmi_slot = fcntl_dupfd_cloexec(&null, PMI_FD)?;
        assert_eq!(pmi_slot.as_raw_fd(), PMI_FD);
        let own_stderr = fcntl_dupfd_cloexec(rustix::stdio::stderr(), 3)?;
        let mut spawner = Self { null: Rc::new(null), pmi_slot, own_stderr, limits, stack: Vec::with_capacity(4096) };
        spawner.release()?;
        Ok(spawner)
    }

    /// Lets go of the last rank's descriptors, without which its pipes never end.
    pub fn release(&mut self) -> io::Result<()> {
        rustix::stdio::dup2_stdin(&self.null)?;
        rustix::stdio::dup2_stdout(&self.null)?;
        rustix::stdio::dup2_stderr(&self.own_stderr)?;
        Ok(dup3(&self.null, &mut self.pmi_slot, DupFlags::CLOEXEC)?)
    }

    fn lay_out(&mut self, recipe: &Recipe) -> rustix::io::Result<()> {
        rustix::stdio::dup2_stdin(recipe.stdio[0])?;
        rustix::stdio::dup2_stdout(recipe.stdio[1])?;
        rustix::stdio::dup2_stderr(recipe.stdio[2])?;
        match recipe.pmi {
            Some(socket) => dup3(socket, &mut self.pmi_slot, DupFlags::empty()),
            None => dup3(&self.null, &mut self.pmi_slot, DupFlags::CLOEXEC),
        }
    }

    /// Gives the rank's id, which is also its process group's, and a pidfd.
    pub fn spawn(&mut self, recipe: &Recipe) -> Result<(Pid, OwnedFd), (SpawnStep, io::Error)> {
        self.lay_out(recipe).map_err(|error| (SpawnStep::Create, error.into()))?;
        let mut env = recipe.env.pointers();
        env.push(std::ptr::null());
        let mut child = ChildSetup {
            recipe,
            argv: recipe.argv.pointers(),
            env,
            pid_entry: [0; 64],
            parent: rustix::process::getpid().as_raw_pid(),
            limits: &self.limits,
            no_signals: signals::set_of(&[]),
            failure: None,
        };
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_FILES | libc::CLONE_PIDFD | libc::SIGCHLD;
        let stack_top = self.stack.spare_capacity_mut().as_mut_ptr_range().end;
        let mut pidfd = -1;
        // SAFETY: this thread, the only one, sleeps until the child has called exec or ended, so the child has the
        // stack and `child` to itself. No signal handler can run on that stack, since none is installed.
        let pid = unsafe { libc::clone(enter, stack_top.cast(), flags, (&raw mut child).cast(), &raw mut pidfd) };
        if pid < 0 {
            return Err((SpawnStep::Create, io::Error::last_os_error()));
        } else if pidfd < 0 {
            return Err((SpawnStep::Create, io::Error::other("muster needs Linux 5.3 or newer")));
        }
        // SAFETY: the kernel has just made this descriptor for us.
        let pidfd = unsafe { OwnedFd::from_raw_fd(pidfd) };
        child.failure.map_or(Ok((Pid::from_raw(pid).expect("clone gives a positive id"), pidfd)), Err)
    }
}

extern "C" fn enter(child: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes its `ChildSetup`, and does not touch it while this runs.
    let child = unsafe { &mut *child.cast::<ChildSetup>() };
    if let Some(name) = child.recipe.pid_variable
        && write!(&mut child.pid_entry[..], "{name}={}\0", rustix::process::getpid().as_raw_pid()).is_ok()
    {
        let place = child.env.len() - 2;
        child.env[place] = child.pid_entry.as_ptr().cast();
    }
    child.failure = Some((become_rank(child), io::Error::last_os_error()));
    127
}

/// Returns only on failure, with the step that failed and its cause in `errno`. It neither allocates nor locks.
fn become_rank(child: &ChildSetup) -> SpawnStep {
    let recipe = child.recipe;
    // SAFETY: these are plain system calls, and every pointer is to data that outlives them, with its true length.
    unsafe {
        if libc::syscall(libc::SYS_close_range, PMI_FD + 1, u32::MAX, libc::CLOSE_RANGE_UNSHARE) != 0 {
            // Kernels before 5.9 copy the whole table, and exec then closes it.
            libc::unshare(libc::CLONE_FILES);
        }
        let leads = if recipe.owns_terminal {
            libc::setsid() > 0 && libc::ioctl(0, libc::TIOCSCTTY, 0) == 0
        } else {
            libc::setpgid(0, 0) == 0
        };
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
        // Under Yama, this lets the debugger that the shepherd starts look at the rank. Without Yama it fails.
        let tracer = if recipe.admits_any_tracer { libc::PR_SET_PTRACER_ANY } else { child.parent as libc::c_ulong };
        libc::prctl(libc::PR_SET_PTRACER, tracer);
        if !leads || libc::getppid() != child.parent {
            return SpawnStep::Create;
        }
        if let Some(words) = recipe.cpus.map(CpuSet::words)
            && libc::syscall(libc::SYS_sched_setaffinity, 0, size_of_val(words), words.as_ptr()) != 0
        {
            return SpawnStep::Bind;
        }
        if let Some(policy) = recipe.memory {
            let (mode, nodes) = match policy {
                MemoryPolicy::Prefer(nodes) => (libc::MPOL_PREFERRED, nodes.words()),
                MemoryPolicy::Bind(nodes) => (libc::MPOL_BIND, nodes.words()),
                MemoryPolicy::Interleave(nodes) => (libc::MPOL_INTERLEAVE, nodes.words()),
            };
            // The kernel reads one bit fewer than it is told.
            if libc::syscall(libc::SYS_set_mempolicy, mode, nodes.as_ptr(), nodes.len() * 64 + 1) != 0 {
                return SpawnStep::BindMemory;
            }
        }
        if recipe.folder.as_ref().is_some_and(|folder| libc::chdir(folder.as_ptr()) != 0) {
            return SpawnStep::EnterFolder;
        }
        for &(resource, limit) in child.limits {
            // It is within the hard limit, so this cannot fail.
            let _ = rustix::process::setrlimit(resource, limit);
        }
        libc::sigprocmask(libc::SIG_SETMASK, &child.no_signals, std::ptr::null_mut());
        libc::execve(recipe.path.as_ptr(), child.argv.as_ptr(), child.env.as_ptr());
    }
    SpawnStep::Exec
}
