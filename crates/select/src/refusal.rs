//! Why the answer is no.

use muster_model::{counted, printable};
use std::fmt;

/// Why the selector or the scheduler does not do what was asked.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// It names something that does not exist, contradicts itself, or does not suit the job's state.
    #[error("{0}")]
    Invalid(String),
    /// Not even the empty cluster could hold it.
    #[error("it can never run: {0}")]
    Never(Shortage),
    #[error("it cannot start now: {0}")]
    NotNow(Shortage),
}

impl Refusal {
    pub(crate) fn invalid(message: impl AsRef<str>) -> Self {
        Self::Invalid(printable(message.as_ref()))
    }
}

/// What a job lacks, with the amounts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Shortage {
    /// Of something that is needed on every node; `node` is a required one, or else the best is meant.
    OnNode { node: Option<String>, what: String, asked: u64, available: u64 },
    /// Of something that adds up over the nodes.
    InAll { what: String, asked: u64, available: u64, on_at_most: Option<u32> },
    /// A required node, or else every node, is ruled out.
    Unusable { node: Option<String>, because: &'static str },
    /// There is enough, but not in the form that was asked for.
    Arrangement(&'static str),
}

impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OnNode { node, what, asked, available } => {
                let node = node.as_ref().map_or("the best node".into(), printable);
                write!(f, "it needs {asked} {} on a node, and {node} has {available} to give", printable(what))
            }
            Self::InAll { what, asked, available, on_at_most } => {
                write!(f, "it needs {asked} {}", printable(what))?;
                on_at_most.iter().try_for_each(|&nodes| write!(f, " on at most {}", counted(nodes, "node")))?;
                write!(f, ", and {available} can be had")
            }
            Self::Unusable { node: Some(node), because } => write!(f, "{} {because}", printable(node)),
            Self::Unusable { node: None, because } => write!(f, "each node that is left {because}"),
            Self::Arrangement(problem) => f.write_str(problem),
        }
    }
}
