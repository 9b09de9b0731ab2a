//! The rules by which a cluster hands out its resources.

use super::Memory;
use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr, time::Duration};

/// A cluster's rules for selecting, queueing and preempting.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    pub selector: SelectorKind,
    pub parameters: Parameters,
    /// For a job that names no memory, where memory is consumable.
    pub default_memory: Memory,
    /// How many jobs behind the first waiting one may be started out of turn; 0 turns backfill off.
    pub backfill_depth: u32,
    /// What happens to jobs that stand in the way of one with a higher priority.
    pub preemption: Option<Preemption>,
    pub gang: Option<Gang>,
}

/// By core, with memory only checked, and with backfill.
impl Default for Policy {
    fn default() -> Self {
        Self {
            selector: SelectorKind::ConsTres,
            parameters: Parameters { unit: Some(Unit::Core), ..Parameters::default() },
            default_memory: Memory::All,
            backfill_depth: 100,
            preemption: None,
            gang: None,
        }
    }
}

impl Policy {
    pub fn check(&self) -> Result<(), String> {
        let Parameters { unit, memory, .. } = self.parameters;
        match (self.selector, unit) {
            (SelectorKind::Linear, Some(unit)) => {
                Err(format!("select/linear gives whole nodes, so it cannot count by {}", unit.name()))
            }
            (SelectorKind::ConsTres, None) if !memory => Err("select/cons_tres needs something to count".into()),
            _ => Ok(()),
        }
    }
}

/// Whether jobs may share a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SelectorKind {
    /// Whole nodes.
    Linear,
    /// Parts of nodes.
    ConsTres,
}

impl fmt::Display for SelectorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["select/linear", "select/cons_tres"][*self as usize])
    }
}

/// What becomes of a job that must make room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Preemption {
    Suspend,
    Requeue,
    Cancel,
}

/// Jobs take turns on the same CPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gang {
    pub slice: Duration,
    /// The most jobs that take turns on one CPU.
    pub depth: u32,
}

impl Default for Gang {
    fn default() -> Self {
        Self { slice: Duration::from_secs(30), depth: 4 }
    }
}

/// The smallest part of a node that a job is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unit {
    Cpu,
    Core,
    Socket,
}

impl Unit {
    fn name(self) -> &'static str {
        ["CR_CPU", "CR_CORE", "CR_SOCKET"][self as usize]
    }
}

/// One of the switches in `SelectTypeParameters`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Tweak {
    OneTaskPerCore,
    BlockCoresByDefault,
    LeastLoadedNode,
    PackNodes,
    NoTopologyOrder,
    LeastLoadedDevice,
    SlicesSpanDevices,
    OneTaskPerDevice,
    EnforceBinding,
    /// Tasks of several CPUs take the sockets in turn, as a step's do, where a job's fill one first. It has no name.
    SocketsInTurn,
}

const TWEAKS: [(Tweak, &str); 9] = [
    (Tweak::OneTaskPerCore, "CR_ONE_TASK_PER_CORE"),
    (Tweak::BlockCoresByDefault, "CR_CORE_DEFAULT_DIST_BLOCK"),
    (Tweak::LeastLoadedNode, "CR_LLN"),
    (Tweak::PackNodes, "CR_PACK_NODES"),
    (Tweak::NoTopologyOrder, "CR_NO_DIST_TOPO_BLOCK"),
    (Tweak::LeastLoadedDevice, "LL_SHARED_GRES"),
    (Tweak::SlicesSpanDevices, "MULTIPLE_SHARING_GRES_PJ"),
    (Tweak::OneTaskPerDevice, "ONE_TASK_PER_SHARING_GRES"),
    (Tweak::EnforceBinding, "ENFORCE_BINDING_GRES"),
];

/// The value of `SelectTypeParameters`. It reads in any order and letter case, and prints in one spelling.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parameters {
    /// Without one, cons_tres lets jobs share CPUs.
    pub unit: Option<Unit>,
    /// Memory is consumable.
    pub memory: bool,
    tweaks: u16,
}

impl Parameters {
    pub fn has(self, tweak: Tweak) -> bool {
        self.tweaks >> tweak as u16 & 1 == 1
    }

    pub fn with(self, tweak: Tweak) -> Self {
        Self { tweaks: self.tweaks | 1 << tweak as u16, ..self }
    }
}

impl FromStr for Parameters {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parameters = Self::default();
        for word in text.split(',').map(str::trim).filter(|word| !word.is_empty()) {
            let name = word.to_ascii_uppercase();
            let stem = name.strip_suffix("_MEMORY").unwrap_or(&name);
            parameters.memory |= stem != name;
            if let Some(unit) = [Unit::Cpu, Unit::Core, Unit::Socket].into_iter().find(|unit| unit.name() == stem) {
                if let Some(other) = parameters.unit.replace(unit).filter(|&other| other != unit) {
                    return Err(format!("{} and {} exclude each other; keep one", other.name(), unit.name()));
                }
            } else if let Some(&(tweak, _)) = TWEAKS.iter().find(|(_, known)| *known == name) {
                parameters = parameters.with(tweak);
            } else if name != "CR_MEMORY" && name != "NONE" {
                let tweaks = TWEAKS.map(|(_, name)| name).join(", ");
                return Err(format!(
                    "unknown parameter '{word}'; use CR_CPU, CR_CORE or CR_SOCKET, each also with _MEMORY, CR_MEMORY, {tweaks}"
                ));
            }
        }
        Ok(parameters)
    }
}

impl fmt::Display for Parameters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counted = format!("{}{}", self.unit.map_or("CR", Unit::name), if self.memory { "_MEMORY" } else { "" });
        let tweaks = TWEAKS.iter().filter(|(tweak, _)| self.has(*tweak)).map(|(_, name)| *name);
        let words: Vec<&str> = (counted != "CR").then_some(&*counted).into_iter().chain(tweaks).collect();
        f.pad(&if words.is_empty() { "NONE".into() } else { words.join(",") })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_print_in_one_spelling() {
        let canonical = |text: &str| text.parse::<Parameters>().unwrap().to_string();
        assert_eq!(canonical("cr_pack_nodes, CR_LLN,CR_Core_Memory"), "CR_CORE_MEMORY,CR_LLN,CR_PACK_NODES");
        assert_eq!(canonical("CR_Memory,CR_Socket"), "CR_SOCKET_MEMORY");
        assert_eq!(canonical("cr_memory"), "CR_MEMORY");
        assert_eq!(canonical(""), "NONE");
    }

    #[test]
    fn every_set_of_parameters_reads_back() {
        for unit in [None, Some(Unit::Cpu), Some(Unit::Core), Some(Unit::Socket)] {
            for bits in 0..1 << (TWEAKS.len() + 1) {
                let parameters = Parameters { unit, memory: bits & 1 == 1, tweaks: bits >> 1 };
                assert_eq!(parameters.to_string().parse(), Ok(parameters));
            }
        }
    }

    #[test]
    fn clashes_and_unknown_names_are_refused() {
        assert!("CR_Core,CR_CPU".parse::<Parameters>().unwrap_err().contains("exclude each other"));
        assert!("CR_LLN_Memory".parse::<Parameters>().unwrap_err().contains("'CR_LLN_Memory'"));
    }
}
