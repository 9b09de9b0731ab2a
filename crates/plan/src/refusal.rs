//! Why a request has no plan.

use muster_model::printable;
use muster_place::slurm;

/// Why a request has no plan. The mapper's refusals keep their type, so that a command can add advice.
#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    #[error(transparent)]
    Mapper(#[from] muster_place::Refusal),
    #[error(transparent)]
    Layout(#[from] slurm::Refusal),
    #[error("the job does not fit: {0}")]
    TooLarge(muster_select::Shortage),
    #[error("the job cannot run: {0}")]
    Invalid(String),
    #[error("there is no node '{}'; the nodes are {}", printable(.name), printable(.known))]
    UnknownNode { name: String, known: String },
    #[error("{} is not among the nodes of the job around this launch", printable(.0))]
    OutsideJob(String),
    #[error(
        "the job asks for several nodes, and only one is known; name them with -w, or describe them with --cluster"
    )]
    OnlyOneNode,
}

impl From<muster_select::Refusal> for PlanError {
    fn from(refusal: muster_select::Refusal) -> Self {
        use muster_select::Refusal::{Invalid, Never, NotNow};
        match refusal {
            Never(shortage) | NotNow(shortage) => Self::TooLarge(shortage),
            Invalid(problem) => Self::Invalid(problem),
        }
    }
}
