//! The commands of PMI-1.2.

use super::text::PmiFields;
use super::{MAX_VALUE, PmiForm, PmiSession, ask, look_up, port_or_failure, publish, spawn, unpublish};
use crate::WireResult;
use crate::exchange::Resolution;
use crate::server::CallingClient;
use muster_message::WireQuestion;
use muster_model::Protocol;

pub fn serve(session: &mut PmiSession, request: &PmiFields, caller: &mut CallingClient) -> WireResult<()> {
    let world = caller.exchange.world(caller.world);
    let reply = match request.command() {
        "initack" => {
            let size = world.map.size();
            let rank = caller.identify_or_set_apart(request.number("pmiid")?)?.rank;
            format!("initack\ncmd=set size={size}\ncmd=set rank={rank}\ncmd=set debug=0")
        }
        "init" => init(session, request, caller)?,
        "get_maxes" => format!("maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max={MAX_VALUE}"),
        "get_appnum" => format!("appnum rc=0 appnum={}", world.map.app_of(caller.known()?.rank)),
        "get_universe_size" => {
            format!("universe_size rc=0 size={}", super::universe(caller.exchange, world).map_or(-1, i64::from))
        }
        "get_my_kvsname" => format!("my_kvsname rc=0 kvsname={}", world.name),
        "put" => {
            caller.exchange.put(caller.known()?.world, request.text("key")?, request.text("value")?)?;
            "put_result rc=0".into()
        }
        "get" => match session.get(caller, request.get("kvsname"), request.text("key")?) {
            Some(value) => format!("get_result rc=0 value={value}"),
            None => "get_result rc=-1 msg=key_not_found".into(),
        },
        "finalize" => {
            session.finalize(caller)?;
            "finalize_ack rc=0".into()
        }
        _ => return serve_later(session, request, caller),
    };
    caller.send(format!("cmd={reply}\n").into_bytes());
    Ok(())
}

fn init(session: &mut PmiSession, request: &PmiFields, caller: &mut CallingClient) -> WireResult<String> {
    let version = match request.number("pmi_version")? {
        1 => {
            caller.require(Protocol::Pmi1)?;
            caller.connect(Protocol::Pmi1)?;
            // Clients that know 1.2 ask for 1.1 all the same, and the others do not look at the answer.
            "rc=0 pmi_version=1 pmi_subversion=2"
        }
        2 => {
            caller.require(Protocol::Pmi2)?;
            session.speaks_v2 = true;
            "rc=0 pmi_version=2 pmi_subversion=0"
        }
        _ => "rc=-1 pmi_version=2 pmi_subversion=0",
    };
    Ok(format!("response_to_init {version}"))
}

/// The commands that get their reply later, or none.
fn serve_later(session: &mut PmiSession, request: &PmiFields, caller: &mut CallingClient) -> WireResult<()> {
    let proc = caller.known()?;
    let (question, reply) = match request.command() {
        "barrier_in" => {
            return match request.get("group") {
                Some(group) => session.enter_group_barrier(caller, group),
                None => session.enter_barrier(caller, Protocol::Pmi1, PmiForm::V1("barrier_out")),
            };
        }
        "abort" => {
            let message = request.get("message").unwrap_or_default().replace("\\ ", " ");
            caller.exchange.abort(proc, request.number("exitcode").unwrap_or(1), message);
            return Ok(());
        }
        "publish_name" => (publish(proc, request.text("service")?, request.text("port")?), "publish_result"),
        "lookup_name" => (look_up(request.text("service")?), "lookup_result"),
        "unpublish_name" => (unpublish(request.text("service")?), "unpublish_result"),
        "spawn" => {
            spawn::V1.read(request, &mut session.spawn)?;
            if session.spawn.apps.len() < request.number::<u16>("totspawns")?.into() {
                return Ok(());
            }
            (WireQuestion::Spawn(std::mem::take(&mut session.spawn)), "spawn_result")
        }
        other => {
            let command = super::text::shortened(other);
            caller.send(format!("cmd={command}_result rc=-1 info=failed msg=not_supported\n").into_bytes());
            return Ok(());
        }
    };
    ask(caller, question, PmiForm::V1(reply))
}

pub fn reply(command: &str, resolution: Resolution) -> Vec<u8> {
    let result = match resolution {
        Resolution::Answer(answer) => port_or_failure(&answer),
        _ => Ok(None),
    };
    // Clients up to MPICH 4.0 look at `info`, and later ones at `rc`.
    let fields = match result {
        Ok(None) => "rc=0 info=ok".into(),
        Ok(Some(port)) => format!("rc=0 info=ok port={port}"),
        Err(reason) => format!("rc=1 info=failed msg={reason}"),
    };
    format!("cmd={command} {fields}\n").into_bytes()
}
