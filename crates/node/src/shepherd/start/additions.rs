//! What muster adds to the environment of a world's ranks, and how each of its programs reaches the wire-up.

use crate::container;
use crate::program::{self, Executable, Library, Search};
use crate::shepherd::environment;
use crate::shepherd::prepare::{PreparedRank, WorldPart};
use crate::sys::spawn::PMI_FD;
use crate::tuning::{Assignments, Spread, Tuner, yielding};
use muster_message::StartRefusal;
use muster_model::{AppId, EnvChange, EnvOverlay, Environment, Offer, Protocol, printable, status};
use muster_wireup::{Family, PmiChannel, ServerConfig};
use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

/// A PMIx client spends about a kilobyte on each rank whose node it is told. In a larger world than this, programs that
/// have no use for that are spared it.
const LARGE_WORLD: u32 = 16_384;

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
    /// Its ranks outnumber their CPUs, and its library may have no switch for that.
    pub needs_yield_object: bool,
    /// An object in `LD_PRELOAD` can be loaded into it.
    pub can_preload: bool,
    /// Its variables say where the topology is to come from, or its container may see another machine.
    has_own_topology: bool,
    /// It is told the node of every rank.
    pub locates_ranks: bool,
}

/// The variables and the wire-up channel of each of a world's programs.
#[derive(Debug)]
pub struct Additions {
    programs: HashMap<ProgramKey, ForProgram>,
    /// Where the object lies, once it has been placed.
    pub yield_object: Option<PathBuf>,
}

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

    fn library(&self) -> Library {
        let variable = |name: &str| self.env.get(name.as_ref()).cloned();
        Library::loaded_by(self.program, &self.arguments, self.search(), &variable)
    }

    fn may_locate_ranks(&self) -> bool {
        program::may_locate_ranks(self.program, &|name| self.env.get(name.as_ref()).cloned())
    }

    fn has_own_topology(&self) -> bool {
        let is_for_hwloc = |name: &[u8]| name.starts_with(b"HWLOC_") || name == b"OMPI_MCA_hwloc_base_topo_file";
        self.env.iter().any(|(name, _)| is_for_hwloc(name.as_encoded_bytes()))
            || container::may_start(self.program, &self.arguments)
    }
}

/// Calls `visit` with the first rank of each program.
fn for_each_command<'a>(
    part: WorldPart,
    prepared_ranks: impl IntoIterator<Item = &'a PreparedRank>,
    mut visit: impl FnMut(ProgramKey, &RankCommand),
) {
    let mut seen = HashSet::new();
    for prepared_rank in prepared_ranks {
        let key = key_of(part, prepared_rank);
        if seen.insert(key.clone()) {
            let base = environment::inherited(&part.setup.environment, &part.world.programs[key.0.index()].inherit);
            visit(key, &RankCommand::new(part, prepared_rank, &base));
        }
    }
}

/// The quick start that suits all of this node's programs, since the ranks of a world must agree on their transports.
pub fn quick_start(part: WorldPart, prepared_ranks: &[PreparedRank], spread: Spread, tuner: &mut Tuner) -> Assignments {
    let mut common: Option<Assignments> = None;
    for_each_command(part, prepared_ranks, |_, command| {
        let RankCommand { program, arguments, env, .. } = command;
        let own = tuner.choose_for_command(&part.share.topology, spread, env, program, arguments, command.search());
        common.get_or_insert_with(|| own.clone()).retain(|variable| own.contains(variable));
    });
    common.unwrap_or_default()
}

impl Additions {
    /// `further` holds changes for all the ranks.
    pub fn new<'a>(
        config: &ServerConfig,
        part: WorldPart,
        prepared_ranks: impl Iterator<Item = &'a PreparedRank> + Clone,
        port: u16,
        further: &[EnvChange],
        quick_start: &Assignments,
    ) -> Self {
        // Intel MPI cannot resolve even the loopback address on a machine that has no other.
        let is_outward = |found: &if_addrs::Interface| found.ip().is_ipv4() && found.ip() != Ipv4Addr::LOCALHOST;
        let port_is_useless =
            config.has_intel_mpi && !if_addrs::get_if_addrs().is_ok_and(|all| all.iter().any(is_outward));
        let yields = config.crowded && part.setup.settings.tune;
        let tunes_containers = part.setup.settings.tune
            && prepared_ranks.clone().any(|prepared_rank| container::is_runtime(&prepared_rank.executable));

        let mut programs = HashMap::new();
        for_each_command(part, prepared_ranks, |key, command| {
            let RankCommand { program, arguments, .. } = command;
            let library = if config.offer == Offer::Auto || yields { command.library() } else { Library::default() };
            let family = library.family.filter(|_| config.offer == Offer::Auto);
            let channel = channel(config.offer, program, family, port_is_useless);
            let mut changes = muster_wireup::rank_variables(config, part.world, port, channel, family);
            if family == Some(Family::Mpich) && program.links_mpi() {
                // A subprocess on Open MPI 4 would take itself for a task of srun, and insist on a PMIx server.
                changes.push(EnvChange::Unset("SLURM_STEP_ID".into()));
            }
            if yields {
                changes.extend(yielding::VARIABLES.map(|(name, value)| EnvChange::default(name, value)));
            }
            let locates_ranks =
                part.world.map.size() <= LARGE_WORLD || family != Some(Family::OpenMpi) || command.may_locate_ranks();
            if !locates_ranks {
                // Should a plug-in ask for a reordering after all, it is optional, and this part of Open MPI would fail.
                changes.push(EnvChange::default("OMPI_MCA_topo", "^treematch"));
            }
            if tunes_containers {
                let variables = container::variables(&command.env);
                changes.extend(variables.into_iter().map(|(name, value)| EnvChange::default(name, value)));
            }
            changes.extend_from_slice(further);
            changes.extend(container::past_cleaning(program, arguments, &changes));
            changes.extend(quick_start.iter().map(|(name, value)| EnvChange::default(name, value)));
            let needs_yield_object = yields && yielding::needs_object(program, arguments, &library);
            let can_preload =
                part.setup.traces_crashes && !program.is_foreign && !container::may_start(program, arguments);
            let has_own_topology = command.has_own_topology();
            programs.insert(
                key,
                ForProgram {
                    family,
                    channel,
                    changes,
                    needs_yield_object,
                    can_preload,
                    has_own_topology,
                    locates_ranks,
                },
            );
        });
        Self { programs, yield_object: None }
    }

    pub fn of(&self, part: WorldPart, prepared_rank: &PreparedRank) -> &ForProgram {
        &self.programs[&key_of(part, prepared_rank)]
    }

    pub fn needs_yield_object(&self) -> bool {
        self.programs.values().any(|program| program.needs_yield_object)
    }

    pub fn has_own_topology(&self) -> bool {
        self.programs.values().any(|program| program.has_own_topology)
    }
}

/// Refuses a program whose library speaks another protocol than the chosen one, since each rank would run alone.
pub fn check_protocol(part: WorldPart, prepared_ranks: &[PreparedRank]) -> Result<(), StartRefusal> {
    let Offer::Only(protocol) = part.setup.settings.mpi else { return Ok(()) };
    let mut checked = HashSet::new();
    for prepared_rank in prepared_ranks
        .iter()
        .filter(|&prepared_rank| part.world.map.size() > 1 && checked.insert(key_of(part, prepared_rank)))
    {
        let inherit = &part.world.programs[part.world.map.app_of(prepared_rank.rank).index()].inherit;
        let base = environment::inherited(&part.setup.environment, inherit);
        if let Some(family) =
            RankCommand::new(part, prepared_rank, &base).library().family.filter(|&own| own != protocol.into())
        {
            let message = format!(
                "'{}' uses {family}, but only {protocol} is offered, so each rank would run alone; use --mpi=auto \
                 for one world, or --mpi=none for lone ranks",
                printable(&prepared_rank.executable.path)
            );
            return Err(StartRefusal { status: status::REFUSED, message });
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
