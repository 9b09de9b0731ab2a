//! Serves a program of MPICH's family that was started with no launcher, and now wants to spawn.
//!
//! Its library runs `mpiexec -pmi_args PORT INTERFACE KEY PID`, and waits at that port. That becomes a launch whose one
//! rank is `muster singleton`, which passes the program's PMI requests on as its own.

use crate::error::Error;
use crate::launch;
use crate::this_process::ThisProcess;
use muster_model::status;
use muster_syntax::flags::Parsed;
use muster_syntax::run::RUN;
use rustix::process::{PidfdFlags, Signal};
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};
use std::{env, process, thread};

/// The time in which a program that has aborted ends by itself, with its own status.
const OWN_END: Duration = Duration::from_secs(1);

/// The port, if these words of an `mpiexec` are those of such a program.
pub fn port_in(words: &[OsString]) -> Option<u16> {
    match words.strip_prefix(&["-v".into()]).unwrap_or(words) {
        [flag, port, _interface, _key, _pid] if flag == "-pmi_args" => port.to_str()?.parse().ok(),
        _ => None,
    }
}

pub fn launch(port: u16) -> Result<u8, Error> {
    let program = rustix::process::getppid().and_then(|pid| rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok());
    let status = run_stand_in(port).unwrap_or_else(Error::report);
    // It would wait for ever for the ranks that it has spawned, or for its launcher.
    if let Some(program) = program.filter(|_| status != status::SUCCESS)
        && muster_io::wait_for([program.as_fd()], Some(Instant::now() + OWN_END)) == [false]
    {
        let _ = rustix::process::pidfd_send_signal(program, Signal::TERM);
    }
    Ok(status)
}

fn run_stand_in(port: u16) -> Result<u8, Error> {
    let flags = "-n 1 --host localhost --launcher fork --bind-to none --stdin none --mpi auto";
    let mut words: Vec<OsString> = flags.split(' ').map(Into::into).collect();
    words.extend([env::current_exe().map_err(Error::internal)?.into(), "singleton".into(), port.to_string().into()]);
    match RUN.parse(&words, &ThisProcess)? {
        Parsed::Launch(request) => launch::run_here(*request),
        Parsed::Answer(_) => unreachable!("no flag asks for an answer"),
    }
}

#[derive(clap::Args)]
pub struct StandIn {
    port: u16,
}

impl StandIn {
    pub fn run(self) -> Result<u8, Error> {
        self.relay().map_err(|error| Error::internal(format!("cannot serve the program that wants to spawn: {error}")))
    }

    fn relay(&self) -> io::Result<u8> {
        let mut server = TcpStream::connect(env::var("PMI_PORT").map_err(io::Error::other)?)?;
        let mut program = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port))?;
        let mut from_server = BufReader::new(server.try_clone()?);
        let mut from_program = BufReader::new(program.try_clone()?);
        server.set_nodelay(true)?;
        program.set_nodelay(true)?;

        server.write_all(b"cmd=initack pmiid=0\ncmd=get_my_kvsname\n")?;
        let mut names = from_server.by_ref().lines().map_while(Result::ok);
        let name = names.find_map(|line| Some(line.split_once("kvsname=")?.1.to_owned()));
        let name = name.ok_or(io::ErrorKind::UnexpectedEof)?;
        program.write_all(b"cmd=singinit authtype=none\n")?;
        from_program.read_line(&mut String::new())?;
        program.write_all(format!("cmd=singinit_info versionok=yes stdio=no kvsname={name}\n").as_bytes())?;

        thread::Builder::new().spawn(move || {
            let _ = io::copy(&mut from_server, &mut program);
            process::exit(status::INTERNAL.into());
        })?;
        // How the program has ended is its parent's business. The job sees whether it has finalized.
        let _ = io::copy(&mut from_program, &mut server);
        Ok(status::SUCCESS)
    }
}
