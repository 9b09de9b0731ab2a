//! Choices that a flag, a variable or the config file can make. The front resolves them once for the whole job.

use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr, time::Duration};

/// A way for an MPI library to find its peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    Pmi1,
    Pmi2,
    Pmix,
}

impl Protocol {
    pub const ALL: [Self; 3] = [Self::Pmi1, Self::Pmi2, Self::Pmix];
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["pmi1", "pmi2", "pmix"][*self as usize])
    }
}

/// The protocols that ranks are offered: the value of `--mpi`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Offer {
    #[default]
    Auto,
    None,
    Only(Protocol),
}

impl Offer {
    /// As under Slurm, `pmi2` serves PMI-1 too: job scripts name it for libraries that speak only that.
    pub fn includes(self, protocol: Protocol) -> bool {
        self == Self::Auto
            || self == Self::Only(protocol)
            || (self, protocol) == (Self::Only(Protocol::Pmi2), Protocol::Pmi1)
    }
}

impl FromStr for Offer {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_version = |digits: &str| digits.parse::<u8>().is_ok();
        match text.to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "none" | "openmpi" => Ok(Self::None),
            "pmi1" => Ok(Self::Only(Protocol::Pmi1)),
            "pmi2" => Ok(Self::Only(Protocol::Pmi2)),
            name if name == "pmix" || name.strip_prefix("pmix_v").is_some_and(is_version) => {
                Ok(Self::Only(Protocol::Pmix))
            }
            _ => Err("expected auto, none, pmi1, pmi2 or pmix".into()),
        }
    }
}

impl fmt::Display for Offer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.pad("auto"),
            Self::None => f.pad("none"),
            Self::Only(protocol) => protocol.fmt(f),
        }
    }
}

/// The settings for one protocol of the wire-up.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProtocolOptions {
    /// How long ranks may wait in a fence for the others.
    #[serde(with = "crate::plain")]
    pub fence_timeout: Option<Duration>,
    /// Where the job's private folder is made, if not in the node's usual temporary folder.
    pub tmpdir: Option<String>,
    /// Variables for every rank that is offered the protocol.
    pub env: Vec<(String, String)>,
}

/// Every setting, once flags, variables and config files have had their say.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub mpi: Offer,
    pub grace: Grace,
    /// Spare the MPI library from probing for a fabric that is not there.
    pub tune: bool,
    /// In the order of [`Protocol::ALL`].
    pub protocols: [ProtocolOptions; 3],
    pub hosts: HostSettings,
}

/// The time between the signal that ends a job and SIGKILL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Grace {
    #[serde(with = "crate::plain")]
    pub short: Duration,
    /// For a rank that handles the signal, and so may be writing a checkpoint.
    #[serde(with = "crate::plain")]
    pub long: Duration,
}

impl Grace {
    /// The most that ranks get when their job has lost its driver. With nobody left to wait for, a long grace would
    /// only leave processes about.
    pub const ORPHANED: Duration = Duration::from_secs(2);

    /// The same for every rank.
    pub const fn fixed(span: Duration) -> Self {
        Self { short: span, long: span }
    }
}

impl Default for Grace {
    fn default() -> Self {
        Self { short: Duration::from_secs(2), long: Duration::from_secs(30) }
    }
}

/// For launches that span hosts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HostSettings {
    /// As `--launcher` takes it, in words. Empty leaves the choice to muster.
    pub launcher: Vec<String>,
    pub iface: Option<String>,
    /// A host that is silent for this long is lost.
    #[serde(with = "crate::plain")]
    pub host_timeout: Duration,
    /// All hosts must have been reached within this time.
    #[serde(with = "crate::plain")]
    pub start_timeout: Duration,
    /// The most agents that one agent serves directly.
    pub fanout: u32,
    /// The node-local folder below which each host keeps the files that it has been sent.
    pub cache: String,
}

impl Default for HostSettings {
    fn default() -> Self {
        Self {
            launcher: Vec::new(),
            iface: None,
            host_timeout: Duration::from_secs(300),
            start_timeout: Duration::from_secs(60),
            fanout: 32,
            cache: "/var/tmp".into(),
        }
    }
}

impl Settings {
    pub fn options(&self, protocol: Protocol) -> &ProtocolOptions {
        &self.protocols[protocol as usize]
    }
}

impl Default for Settings {
    fn default() -> Self {
        let (protocols, hosts) = Default::default();
        Self { mpi: Offer::Auto, grace: Grace::default(), tune: true, protocols, hosts }
    }
}

/// The settings that one source, such as the command line, has an opinion on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Overrides {
    pub mpi: Option<Offer>,
    #[serde(with = "crate::plain")]
    pub grace: Option<Duration>,
    pub tune: Option<bool>,
    #[serde(with = "crate::plain")]
    pub host_timeout: Option<Duration>,
    #[serde(with = "crate::plain")]
    pub start_timeout: Option<Duration>,
    /// For every protocol.
    pub tmpdir: Option<String>,
}
