//! The road that every launch command takes: words, request, plan, job.

use crate::error::{Error, answer, say};
use crate::outside::Outside;
use crate::{planning, preview, slurm};
use muster_syntax::flags::{Dialect, Parsed};
use std::ffi::OsString;

/// Lets clap list a launch command, whose words its own dialect reads.
#[derive(clap::Args)]
pub struct Words {
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    pub words: Vec<OsString>,
}

pub fn launch(dialect: &'static Dialect, words: &[OsString]) -> Result<u8, Error> {
    let request = match dialect.parse(words, &Outside)? {
        Parsed::Answer(text) => return answer(|out| out.write_all(text.as_bytes())),
        Parsed::Launch(request) => request,
    };
    let probe: &mut planning::Probe = &mut |hosts| planning::like_this_machine(&request, hosts);
    let planned = match slurm::plan(&request, probe)? {
        Some(planned) => planned,
        None => planning::plan(&request, probe)?,
    };
    let plan = match &planned {
        planning::Planned::Answer(text) => return answer(|out| out.write_all(text.as_bytes())),
        planning::Planned::Job { plan, .. } => plan,
    };
    request.warnings.iter().chain(&plan.warnings).for_each(|warning| say(format!("warning: {warning}")));
    if request.preview.dry_run {
        let show = if request.preview.json { preview::json } else { preview::picture };
        return answer(|out| show(out, plan, &[], &std::io::stdout()));
    }
    Err(Error::refused("only --dry-run is available"))
}
