//! Quick start: variables that spare an MPI library from probing for a fabric on a machine that has none.

use crate::program::Executable;
use muster_model::{EnvOverlay, Environment, Topology, mca_parameter};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{ffi::OsStr, fs};

/// Open MPI's transports that need such a device.
const FABRIC_TRANSPORTS: [&str; 4] = ["ofi", "openib", "uct", "usnic"];
/// The parts of hwloc that look for devices. Reading each one's PCI registers takes a third of a short job's time.
const DEVICE_DISCOVERY: &str = "-linux:pci,-linux:io,-pci,-opencl,-gl";

/// The choice sees only the variables that start so.
const HEEDED: [&str; 10] =
    ["OMPI_MCA_", "OPAL_", "UCX_", "FI_", "I_MPI_", "HWLOC_", "PATH", "LD_LIBRARY_PATH", "CONDA_PREFIX", "HOME"];
/// How long a choice stands without a new look at the files.
const FRESH: Duration = Duration::from_millis(100);

type Variables = Vec<(String, String)>;

/// Keeps its last choice, since a pool's shepherd may start a thousand like jobs a second.
#[derive(Debug, Default)]
pub struct Tuner(Option<(Instant, Environment, Vec<Executable>, Variables)>);

impl Tuner {
    /// The variables for ranks that would otherwise have `env`. The job must lie on this one machine.
    pub fn choose(&mut self, topology: &Topology, env: &EnvOverlay, programs: &[&Executable]) -> Variables {
        let is_heeded = |name: &OsStr| HEEDED.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()));
        let env = env.iter().filter(|(name, _)| is_heeded(name));
        let env: Environment = env.map(|(name, value)| (name.clone(), value.clone())).collect();
        self.0.take_if(|(made, its_env, its_programs, _)| {
            made.elapsed() > FRESH || *its_env != env || its_programs.iter().ne(programs.iter().copied())
        });
        let (.., chosen) = self.0.get_or_insert_with(|| {
            let chosen = choose(topology, &env, programs);
            (Instant::now(), env, programs.iter().copied().cloned().collect(), chosen)
        });
        chosen.clone()
    }
}

fn choose(topology: &Topology, env: &Environment, programs: &[&Executable]) -> Variables {
    if has_device(topology) {
        return Vec::new();
    }
    let texts = parameter_files(env, programs).into_iter().filter_map(|path| fs::read(path).ok());
    let parameters = texts.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).collect::<Vec<_>>().join("\n");
    decide(env, &parameters, programs)
}

fn has_device(topology: &Topology) -> bool {
    let has_members =
        |class: &str| fs::read_dir(Path::new("/sys/class").join(class)).is_ok_and(|mut all| all.next().is_some());
    !topology.gpus().is_empty()
        || ["infiniband", "cxi", "kfd"].into_iter().any(has_members)
        || ["/dev/nvidiactl", "/dev/dxg"].iter().any(|device| Path::new(device).exists())
}

/// Every file in which the user or the site may have set Open MPI's parameters. A variable outranks them all, and
/// which installation a wrapper or an interpreter will load cannot be known, so all likely ones count.
fn parameter_files(env: &Environment, programs: &[&Executable]) -> BTreeSet<PathBuf> {
    const NAME: &str = "openmpi-mca-params.conf";
    let listed = |name: &str| env.get(OsStr::new(name)).into_iter().flat_map(std::env::split_paths);
    let own_folders = programs
        .iter()
        .flat_map(|program| program.run_path.iter().cloned().chain(program.path.parent().map(Into::into)));
    let below_prefixes = listed("PATH").chain(listed("LD_LIBRARY_PATH")).chain(own_folders);
    let prefixes = below_prefixes.filter_map(|folder| Some(folder.parent()?.to_owned()));
    let folders = prefixes.chain(listed("OPAL_PREFIX")).chain(listed("CONDA_PREFIX")).map(|prefix| prefix.join("etc"));
    let folders =
        folders.chain(listed("OPAL_SYSCONFDIR")).chain([format!("/etc/openmpi-{}", std::env::consts::ARCH).into()]);
    let named = ["OMPI_MCA_mca_base_param_files", "OMPI_MCA_mca_param_files", "OMPI_MCA_mca_base_envar_file_prefix"];
    let named =
        named.iter().filter_map(|name| env.get(OsStr::new(name))?.to_str()).flat_map(|list| list.split([',', ':']));
    let own = listed("HOME").map(|home| home.join(".openmpi/mca-params.conf"));
    folders
        .chain(["/etc/openmpi".into()])
        .map(|folder| folder.join(NAME))
        .chain(named.map(Into::into))
        .chain(own)
        .collect()
}

/// `parameters` is the text of Open MPI's parameter files.
fn decide(env: &Environment, parameters: &str, programs: &[&Executable]) -> Variables {
    let is_set = |name: &str| env.contains_key(OsStr::new(name));
    let values = |wanted: &str| -> Vec<&str> {
        parameters
            .lines()
            .filter_map(mca_parameter)
            .filter(|&(name, _)| name == wanted)
            .map(|(_, value)| value)
            .collect()
    };
    // `None` if some file lists what to use, which leaves nothing to choose.
    let excluded = |framework: &str| -> Option<BTreeSet<&str>> {
        let lists: Option<Vec<_>> = values(framework).into_iter().map(|value| value.strip_prefix('^')).collect();
        Some(lists?.into_iter().flat_map(|list| list.split(',')).map(str::trim).collect())
    };
    let wants_libfabric = is_set("FI_PROVIDER") || is_set("I_MPI_OFI_PROVIDER");
    let wants_transport = wants_libfabric || is_set("OMPI_MCA_mtl") || is_set("UCX_TLS") || excluded("mtl").is_none();

    let mut chosen = vec![("UCX_MEM_EVENTS", "no".to_owned())];
    if !wants_transport && excluded("pml").is_some_and(|excluded| !excluded.contains("ob1")) {
        chosen.push(("OMPI_MCA_pml", "ob1".into()));
    }
    if let Some(mut excluded) = excluded("btl").filter(|_| !wants_libfabric) {
        excluded.extend(FABRIC_TRANSPORTS);
        chosen.push(("OMPI_MCA_btl", format!("^{}", Vec::from_iter(excluded).join(","))));
    }
    if !wants_libfabric {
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
        decide(&env, parameters, &[]).into_iter().find(|(set, _)| set == name).map(|(_, value)| value)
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
            decide(&Environment::new(), "", &[&program]).iter().any(|(name, _)| name == "HWLOC_COMPONENTS")
        };
        assert!(hides(&["libmpi.so.40", "libc.so.6"]));
        assert!(!hides(&["libmpi.so.40", "libhwloc.so.15"]) && !hides(&["libc.so.6"]));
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
