//! PMIx's job control: signals for ranks, and files to remove after the job.

use super::reply::Expects;
use super::request::{PmixRequest, resolve};
use super::status;
use super::value::{Info, ProcName};
use crate::WireResult;
use crate::exchange::Effect;
use muster_message::WireQuestion;
use muster_model::signal;

/// Each directive with its signal, and whether it is meant to end the ranks.
const ACTIONS: [(&str, i32, bool); 4] = [
    ("pmix.jctrl.kill", signal::KILL, true),
    ("pmix.jctrl.term", signal::TERM, true),
    ("pmix.jctrl.pause", signal::STOP, false),
    ("pmix.jctrl.resume", signal::CONT, false),
];

pub(super) fn serve(request: &mut PmixRequest) -> WireResult<()> {
    let targets = request.fields.list(ProcName::read)?;
    let directives = request.infos()?;
    let (signal, dismisses) = if let Some(number) = Info::find(&directives, "pmix.jctrl.sig") {
        match number.as_number() {
            Some(number @ 1..=31) => (number as i32, false),
            _ => return request.status(status::BAD_PARAM),
        }
    } else if let Some(&(_, signal, dismisses)) = ACTIONS.iter().find(|(key, ..)| Info::is_set(&directives, key)) {
        (signal, dismisses)
    } else {
        return register_cleanup(request, &directives);
    };
    let exchange = &*request.caller.exchange;
    let own_world = exchange.world(request.client.proc.world);
    let procs = if targets.is_empty() { Some(own_world.everyone()) } else { resolve(exchange, &targets) };
    match procs.filter(|procs| procs.worlds().all(|(world, _)| !exchange.world(world).is_guest())) {
        Some(procs) => {
            request.detail = format!(" {} for {procs}", signal::name(signal));
            request.ask(WireQuestion::Signal { procs, signal, dismisses }, Expects::Status)
        }
        None => request.status(status::BAD_PARAM),
    }
}

/// Takes note of the files that a client wants removed after it, such as its shared memory.
fn register_cleanup(request: &mut PmixRequest, directives: &[Info]) -> WireResult<()> {
    // muster cannot spare parts of a folder, so one with such parts is left alone.
    let takes_folders =
        Info::is_set(directives, "pmix.clnup.recurse") && Info::find(directives, "pmix.clnup.ignore").is_none();
    let is_cleanup =
        |info: &&Info| info.key == "pmix.reg.cleanup" || (info.key == "pmix.reg.cleanupdir" && takes_folders);
    let paths =
        directives.iter().filter(is_cleanup).filter_map(|info| info.value.as_text()).flat_map(|paths| paths.split(','));
    let removals: Vec<_> =
        paths.filter(|path| path.starts_with('/')).map(|path| Effect::RemoveAtEnd(path.into())).collect();
    let status = if removals.is_empty() { status::NOT_SUPPORTED } else { status::SUCCESS };
    request.caller.exchange.effects.extend(removals);
    request.status(status)
}
