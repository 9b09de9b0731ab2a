//! Quick start: variables that spare an MPI library from probing for a fabric on a machine that has none.

pub mod crowding;
mod files;
pub mod yielding;

use crate::program::{self, Executable, Search};
use muster_model::{EnvOverlay, Environment, Topology};
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::time::{Duration, Instant};
use std::{fs, path::Path};

/// Open MPI's transports that need such a device.
const FABRIC_TRANSPORTS: [&str; 4] = ["ofi", "openib", "uct", "usnic"];
/// The parts of hwloc that look for devices. Reading each one's PCI registers takes a third of a short job's time.
const DEVICE_DISCOVERY: &str = "-linux:pci,-linux:io,-pci,-opencl,-gl";

/// The choice sees only the variables that start so.
const HEEDED: [&str; 11] =
    ["OMPI_MCA_", "OPAL_", "UCX_", "FI_", "I_MPI_", "HWLOC_", "PATH", "LD_LIBRARY_PATH", "CONDA_PREFIX", "HOME", "PWD"];
/// How long a choice stands without a new look at the files.
const FRESH: Duration = Duration::from_millis(100);

/// Names and values.
pub type Assignments = Vec<(String, String)>;

/// Where a job's first world lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spread {
    OneHost,
    /// Each host chooses, and the job keeps what all have chosen.
    AllHosts,
    /// A spawn could go to a host that has no say.
    SomeHosts,
}

impl Spread {
    pub fn of(hosts_with_ranks: usize, hosts: usize) -> Self {
        match hosts {
            1 => Self::OneHost,
            _ if hosts_with_ranks == hosts => Self::AllHosts,
            _ => Self::SomeHosts,
        }
    }
}

#[derive(Debug)]
struct Choice {
    spread: Spread,
    made: Instant,
    env: Environment,
    programs: Vec<Executable>,
    variables: Assignments,
}

/// Chooses the quick start.
#[derive(Debug, Default)]
pub struct Tuner {
    /// A pool's shepherd may start a thousand like jobs a second.
    last: Option<Choice>,
}

impl Tuner {
    /// The variables for ranks that would otherwise have `env`. A variable outranks every parameter file,
    /// so there are none for a command that may hide what the user has chosen.
    pub fn choose_for_command(
        &mut self,
        topology: &Topology,
        spread: Spread,
        env: &EnvOverlay,
        program: &Executable,
        arguments: &[OsString],
        search: Search,
    ) -> Assignments {
        let Some(programs) = program::see_through(program, arguments, search, &HEEDED) else { return Vec::new() };
        self.choose(topology, spread, env, &Vec::from_iter(&programs))
    }

    /// As [`choose_for_command`](Self::choose_for_command), for programs whose arguments hide nothing.
    pub fn choose(
        &mut self,
        topology: &Topology,
        spread: Spread,
        env: &EnvOverlay,
        programs: &[&Executable],
    ) -> Assignments {
        let is_heeded = |name: &OsStr| HEEDED.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()));
        let env = env.iter().filter(|(name, _)| is_heeded(name));
        let env: Environment = env.map(|(name, value)| (name.clone(), value.clone())).collect();
        self.last.take_if(|last| {
            last.made.elapsed() > FRESH
                || last.spread != spread
                || last.env != env
                || last.programs.iter().ne(programs.iter().copied())
        });
        let choice = self.last.get_or_insert_with(|| {
            let variables = choose(topology, spread, &env, programs);
            Choice {
                spread,
                made: Instant::now(),
                env,
                programs: programs.iter().copied().cloned().collect(),
                variables,
            }
        });
        choice.variables.clone()
    }
}

fn choose(topology: &Topology, spread: Spread, env: &Environment, programs: &[&Executable]) -> Assignments {
    let is_opaque = programs.iter().any(|program| program.is_opaque_script());
    if is_opaque || !topology.gpus().is_empty() || has_device(Path::new("/")) {
        return Vec::new();
    }
    decide(spread, env, &files::settings(env, programs), programs)
}

/// Whether the machine below `root` has the driver of a fabric or of a GPU at work.
pub(crate) fn has_device(root: &Path) -> bool {
    let has_members =
        |class| fs::read_dir(root.join("sys/class").join(class)).is_ok_and(|mut all| all.next().is_some());
    ["infiniband", "cxi", "bxi", "gni", "kfd"].into_iter().any(has_members)
        || ["dev/nvidiactl", "dev/nvidia0", "dev/dxg"].iter().any(|device| root.join(device).exists())
}

/// Whether the setting of Open MPI needs a `pml` other than `ob1`, or one that lies on top of it.
fn needs_other_pml(name: &str, value: &str) -> bool {
    const OF_OTHERS: [&str; 6] = ["monitoring", "vprotocol", "ucx", "yalla", "mtl_", "spml"];
    let is_of_other = name.starts_with("pml_") && !name.starts_with("pml_ob1_") && name != "pml_base_verbose";
    let lists_components = !value.starts_with('^');
    match name {
        "pml" => lists_components || value.contains("ob1"),
        "mtl" => lists_components,
        _ => is_of_other || OF_OTHERS.iter().any(|part| name.contains(part) || (lists_components && value == *part)),
    }
}

/// Whether the setting of Open MPI needs a `btl` that the quick start would exclude, or lists those to use.
fn needs_own_btls(name: &str, value: &str) -> bool {
    let transport = name.strip_prefix("btl_").and_then(|rest| rest.split('_').next());
    match name {
        "btl" => !value.starts_with('^'),
        _ if name.ends_with("_btls") => FABRIC_TRANSPORTS.iter().any(|transport| value.contains(transport)),
        _ => transport.is_some_and(|transport| FABRIC_TRANSPORTS.contains(&transport)),
    }
}

/// Whether the setting of UCX concerns its registration cache, which cannot work without memory events.
fn needs_memory_events(name: &str) -> bool {
    let is_of_cache = name.contains("RCACHE") && !name.ends_with("_OVERHEAD");
    name.starts_with("UCX_") && (is_of_cache || name.starts_with("UCX_MEM_") || name == "UCX_MEMTYPE_CACHE")
}

/// `in_files` holds what the libraries' files set, under the names of the variables that would do the same.
fn decide(spread: Spread, env: &Environment, in_files: &[(String, String)], programs: &[&Executable]) -> Assignments {
    let keeps_to_its_world = programs.iter().all(|program| program.keeps_to_its_world && program.links_nothing_else());
    if spread == Spread::SomeHosts && !keeps_to_its_world {
        return Vec::new();
    }
    let is_set = |name: &str| env.contains_key(OsStr::new(name));
    let in_env = env.iter().filter_map(|(name, value)| Some((name.to_str()?, value.to_str()?)));
    let settings: Vec<_> = in_env.chain(in_files.iter().map(|(name, value)| (name.as_str(), value.as_str()))).collect();
    let has = |wanted: &str| settings.iter().any(|&(name, _)| name == wanted);
    let parameters = || settings.iter().filter_map(|&(name, value)| Some((name.strip_prefix("OMPI_MCA_")?, value)));
    let wants_libfabric = has("FI_PROVIDER") || has("I_MPI_OFI_PROVIDER");

    let mut chosen = Vec::new();
    if !settings.iter().any(|(name, _)| needs_memory_events(name)) {
        chosen.push(("UCX_MEM_EVENTS", "no".to_owned()));
    }
    if !wants_libfabric && !has("UCX_TLS") && !parameters().any(|(name, value)| needs_other_pml(name, value)) {
        chosen.push(("OMPI_MCA_pml", "ob1".into()));
    }
    if !wants_libfabric && !parameters().any(|(name, value)| needs_own_btls(name, value)) {
        let lists = parameters().filter(|&(name, _)| name == "btl").map(|(_, list)| list.trim_start_matches('^'));
        let excluded: BTreeSet<_> =
            lists.flat_map(|list| list.split(',')).map(str::trim).chain(FABRIC_TRANSPORTS).collect();
        chosen.push(("OMPI_MCA_btl", format!("^{}", Vec::from_iter(excluded).join(","))));
    }
    // Intel MPI reaches another world only through libfabric, and crashes when it tries without.
    let is_for_libfabric = |name: &str| name == "I_MPI_SPAWN" || name.starts_with("I_MPI_OFI") || name == "I_MPI_SHM";
    if !wants_libfabric
        && !settings.iter().any(|(name, _)| is_for_libfabric(name))
        && keeps_to_its_world
        && spread == Spread::OneHost
    {
        chosen.push(("I_MPI_FABRICS", "shm".into()));
    }
    // Any other program may want the devices for itself, as lstopo does.
    let leaves_hwloc_to_mpi =
        |program: &&Executable| program.links_mpi() && !program.needed.iter().any(|name| name.starts_with("libhwloc"));
    if programs.iter().all(leaves_hwloc_to_mpi) {
        chosen.push(("HWLOC_COMPONENTS", DEVICE_DISCOVERY.into()));
    }
    chosen.into_iter().filter(|(name, _)| !is_set(name)).map(|(name, value)| (name.into(), value)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(env: &[&str], parameters: &str, name: &str) -> Option<String> {
        let env = env.iter().map(|name| (name.into(), "x".into())).collect();
        let in_files: Vec<_> = parameters.lines().flat_map(files::settings_in_line).collect();
        decide(Spread::OneHost, &env, &in_files, &[]).into_iter().find(|(set, _)| set == name).map(|(_, value)| value)
    }

    #[test]
    fn a_parameter_that_the_quick_start_would_void_keeps_it_off() {
        assert_eq!(chosen(&["OMPI_MCA_pml_monitoring_enable"], "", "OMPI_MCA_pml"), None);
        assert_eq!(chosen(&[], "pml_monitoring_enable = 2", "OMPI_MCA_pml"), None);
        assert_eq!(chosen(&[], "--mca coll ^han -mca vprotocol pessimist", "OMPI_MCA_pml"), None);
        assert_eq!(chosen(&[], "osc = ucx", "OMPI_MCA_pml"), None);
        assert_eq!(chosen(&["OMPI_MCA_btl_ofi_mode"], "", "OMPI_MCA_btl"), None);
        assert_eq!(chosen(&["UCX_RCACHE_ENABLE"], "", "UCX_MEM_EVENTS"), None);
        assert_eq!(chosen(&[], "-x UCX_RCACHE_ENABLE=yes", "UCX_MEM_EVENTS"), None);
        assert_eq!(chosen(&["I_MPI_SPAWN"], "", "I_MPI_FABRICS"), None);
        let usual = "osc = ^ucx\nmtl = ^ofi\npml_ob1_eager_limit = 9\nUCX_RCACHE_OVERHEAD=360ns";
        assert_eq!(
            chosen(&[], usual, "OMPI_MCA_pml").zip(chosen(&[], usual, "UCX_MEM_EVENTS")),
            Some(("ob1".into(), "no".into()))
        );
    }

    #[test]
    fn what_the_site_excluded_stays_excluded() {
        let site = "# btl = ^self\nbtl = ^tcp, uct # slow\r\npml=^ucx";
        assert_eq!(chosen(&[], site, "OMPI_MCA_btl").unwrap(), "^ofi,openib,tcp,uct,usnic");
        assert_eq!(chosen(&[], site, "OMPI_MCA_pml").unwrap(), "ob1");
        assert_eq!(chosen(&[], "pml = ^ob1", "OMPI_MCA_pml"), None);
    }

    #[test]
    fn devices_are_hidden_only_from_an_mpi_library() {
        let hides = |needed: &[&str]| {
            let mut program = Executable::default();
            program.needed = needed.iter().map(|name| name.to_string()).collect();
            decide(Spread::OneHost, &Environment::new(), &[], &[&program])
                .iter()
                .any(|(name, _)| name == "HWLOC_COMPONENTS")
        };
        assert!(hides(&["libmpi.so.40", "libc.so.6"]));
        assert!(!hides(&["libmpi.so.40", "libhwloc.so.15"]) && !hides(&["libc.so.6"]));
    }

    #[test]
    fn other_hosts_keep_their_network_and_their_say() {
        let names = |spread, keeps_to_its_world| {
            let mut program = Executable::default();
            program.keeps_to_its_world = keeps_to_its_world;
            let chosen = decide(spread, &Environment::new(), &[], &[&program]);
            Vec::from_iter(chosen.into_iter().map(|(name, _)| name)).join(" ")
        };
        let common = "UCX_MEM_EVENTS OMPI_MCA_pml OMPI_MCA_btl";
        assert_eq!(names(Spread::OneHost, true), format!("{common} I_MPI_FABRICS"));
        assert_eq!([names(Spread::AllHosts, true), names(Spread::AllHosts, false)], [common; 2]);
        assert_eq!([names(Spread::SomeHosts, true), names(Spread::SomeHosts, false)], [common, ""]);
    }

    #[test]
    fn a_choice_of_the_user_or_the_site_is_left_alone() {
        assert_eq!(chosen(&[], "btl = self,tcp", "OMPI_MCA_btl"), None);
        assert_eq!(chosen(&[], "pml = ucx", "OMPI_MCA_pml"), None);
        assert_eq!(chosen(&["OMPI_MCA_mtl"], "", "OMPI_MCA_pml"), None);
        assert_eq!(chosen(&["OMPI_MCA_btl"], "", "OMPI_MCA_btl"), None);
        assert_eq!(chosen(&["FI_PROVIDER"], "", "I_MPI_FABRICS"), None);
    }
}
