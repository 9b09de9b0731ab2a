//! What muster adds to the environment of a world's ranks, and how each of its programs reaches the wire-up.

use crate::container;
use crate::program::{Executable, Library, Search};
use crate::shepherd::environment;
use crate::shepherd::prepare::{PreparedRank, WorldPart};
use crate::sys::spawn::PMI_FD;
use crate::tuning::{Assignments, Tuner};
use muster_message::Refusal;
use muster_model::{AppId, EnvChange, EnvOverlay, Environment, Offer, Protocol, printable, status};
use muster_wireup::{Family, PmiChannel, ServerConfig};
use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

/// Tells a world's programs apart. One that is written with a rank's number is several files.
type ProgramKey = (AppId, PathBuf);

fn key_of(part: WorldPart, prepared_rank: &PreparedRank) -> ProgramKey {
    (part.world.map.app_of(prepared_rank.rank), prepared_rank.executable.path.clone())
}

/// What the ranks of one program get.
#[derive(Debug)]
pub struct ForProgram {
    pub family: Option<Family>,
    pub channel: PmiChannel,
    pub changes: Vec<EnvChange>,
}

/// The variables and the wire-up channel of each of a world's programs.
#[derive(Debug)]
pub struct Additions(HashMap<ProgramKey, ForProgram>);

/// One program, as the first of its ranks on this node will run it.
struct RankCommand<'a> {
    program: &'a Executable,
    arguments: Vec<OsString>,
    folder: &'a Path,
    env: EnvOverlay<'a>,
}

impl<'a> RankCommand<'a> {
    fn new(part: WorldPart<'a>, prepared_rank: &'a PreparedRank, base: &'a Environment) -> Self {
        let who = part.identity(prepared_rank.rank, prepared_rank.local_rank);
        let folder = prepared_rank.folder.as_deref().unwrap_or(".".as_ref());
        let mut env = part.overlay(base, &who);
        env.apply([&EnvChange::set("PWD", folder)], &who);
        let arguments = part.world.programs[who.app.index()].argv_for(&who).split_off(1);
        Self { program: &prepared_rank.executable, arguments, folder, env }
    }

    fn search(&self) -> Search<'_> {
        Search { first: &[], path: self.env.get("PATH".as_ref()).map(OsString::as_os_str), folders: [self.folder; 2] }
    }

    fn family(&self) -> Option<Family> {
        let variable = |name: &str| self.env.get(name.as_ref()).cloned();
        Library::loaded_by(self.program, &self.arguments, self.search(), &variable).family
    }
}

impl Additions {
    /// `further` holds changes for all the ranks.
    pub fn new<'a>(
        config: &ServerConfig,
        part: WorldPart,
        prepared_ranks: impl Iterator<Item = &'a PreparedRank>,
        port: u16,
        further: &[EnvChange],
        tuner: &mut Tuner,
    ) -> Self {
        // Intel MPI cannot resolve even the loopback address on a machine that has no other.
        let is_outward = |found: &if_addrs::Interface| found.ip().is_ipv4() && found.ip() != Ipv4Addr::LOCALHOST;
        let port_is_useless =
            config.has_intel_mpi && !if_addrs::get_if_addrs().is_ok_and(|all| all.iter().any(is_outward));
        let is_first_world = part.world.parent.is_none();
        let tunes = is_first_world && part.setup.settings.tune && config.hosts.len() == 1;

        let mut programs = HashMap::new();
        let mut tuning: Option<Assignments> = None;
        for prepared_rank in prepared_ranks {
            let key = key_of(part, prepared_rank);
            if programs.contains_key(&key) {
                continue;
            }
            let base = environment::inherited(&part.setup.environment, &part.world.programs[key.0.index()].inherit);
            let command = RankCommand::new(part, prepared_rank, &base);
            let family = if config.offer == Offer::Auto { command.family() } else { None };
            let channel = channel(config.offer, command.program, family, port_is_useless);
            let mut changes = muster_wireup::rank_variables(config, part.world, port, channel, family);
            if family == Some(Family::Mpich) && command.program.links_mpi() {
                // A subprocess on Open MPI 4 would take itself for a task of srun, and insist on a PMIx server.
                changes.push(EnvChange::Unset("SLURM_STEP_ID".into()));
            }
            changes.extend_from_slice(further);
            changes.extend(container::past_cleaning(command.program, &command.arguments, &changes));
            programs.insert(key, ForProgram { family, channel, changes });
            if tunes {
                let RankCommand { program, arguments, env, .. } = &command;
                let own = tuner.choose_for_command(&part.share.topology, env, program, arguments, command.search());
                // The ranks of one world must agree on their transports.
                tuning.get_or_insert_with(|| own.clone()).retain(|variable| own.contains(variable));
            }
        }
        if is_first_world {
            tuner.of_first_world = tuning.unwrap_or_default();
        }
        for program in programs.values_mut() {
            program.changes.extend(tuner.of_first_world.iter().map(|(name, value)| EnvChange::default(name, value)));
        }
        Self(programs)
    }

    pub fn of(&self, part: WorldPart, prepared_rank: &PreparedRank) -> &ForProgram {
        &self.0[&key_of(part, prepared_rank)]
    }
}

/// Refuses a program whose library speaks another protocol than the chosen one, since each rank would run alone.
pub fn check_protocol(part: WorldPart, prepared_ranks: &[PreparedRank]) -> Result<(), Refusal> {
    let Offer::Only(protocol) = part.setup.settings.mpi else { return Ok(()) };
    let mut checked = HashSet::new();
    for prepared_rank in prepared_ranks
        .iter()
        .filter(|&prepared_rank| part.world.map.size() > 1 && checked.insert(key_of(part, prepared_rank)))
    {
        let inherit = &part.world.programs[part.world.map.app_of(prepared_rank.rank).index()].inherit;
        let base = environment::inherited(&part.setup.environment, inherit);
        if let Some(family) =
            RankCommand::new(part, prepared_rank, &base).family().filter(|&own| own != protocol.into())
        {
            let message = format!(
                "'{}' uses {family}, but only {protocol} is offered, so each rank would run alone; use --mpi=auto \
                 for one world, or --mpi=none for lone ranks",
                printable(&prepared_rank.executable.path)
            );
            return Err(Refusal { status: status::REFUSED, message });
        }
    }
    Ok(())
}

fn channel(offer: Offer, program: &Executable, family: Option<Family>, port_is_useless: bool) -> PmiChannel {
    let descriptor = PmiChannel::Descriptor(PMI_FD);
    match offer {
        Offer::Only(Protocol::Pmi1 | Protocol::Pmi2) => descriptor,
        Offer::None | Offer::Only(Protocol::Pmix) => PmiChannel::Closed,
        // Only a subprocess can come, and only at the port can it be told that it is alone.
        Offer::Auto if family == Some(Family::OpenMpi) => {
            if port_is_useless {
                PmiChannel::Closed
            } else {
                PmiChannel::Port
            }
        }
        // Wrappers may close a descriptor or run several programs in turn, which only the port survives.
        Offer::Auto if program.is_client() || port_is_useless => descriptor,
        Offer::Auto => PmiChannel::Port,
    }
}
