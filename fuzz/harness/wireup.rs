//! PMI-1, PMI-2 and PMIx: three clients talk to one node's server, and a stand-in for the job answers it.
//!
//! The input is a row of steps with `\n--` between them. A step is a letter, a client's digit, and a body.

use super::split;
use muster_message::{
    Committed, Departure, Encoding, Exit, GuestWorld, Name, Proc, RankProcess, WireAnswer, WireOrder, WireQuestion,
    WireReport, World, WorldId, WorldShare,
};
use muster_model::{AppId, NodeId, Program, RankBinding};
use muster_wireup::{ConnectionId, Effect, Server, ServerConfig};
use std::time::{Duration, Instant};

/// It sends nothing until the end, and must then still be served.
const BYSTANDER: ConnectionId = ConnectionId(3);

pub fn feed(input: &[u8]) -> bool {
    let (mut server, mut now, mut is_accepted) = (server(), Instant::now(), true);
    for step in split(input, b"\n--") {
        let [letter, digit, body @ ..] = step else { continue };
        let rank = u32::from(digit % 3);
        let client = ConnectionId(rank as usize);
        match letter {
            b'r' => server.receive(client, body, now),
            b'2' => server.receive(client, &[format!("{:<6}", body.len()).as_bytes(), body].concat(), now),
            b'g' => server.receive(client, &greeting(rank, body), now),
            b'x' => {
                let header = [[0; 4], [0; 4], (body.len() as u32).to_be_bytes(), [0; 4]];
                server.receive(client, &[header.as_flattened(), body].concat(), now);
            }
            b'e' => _ = server.rank_ended(Proc::new(0, rank)),
            b'd' => {
                let departure = if digit % 2 == 0 { Departure::Lost } else { Departure::Failed(Exit::Signal(9)) };
                server.obey(WireOrder::Gone([Proc::new(0, rank * 2)].into_iter().collect(), departure));
            }
            b'c' => server.closed(client),
            _ => {
                now += Duration::from_secs(1);
                server.tick(now);
            }
        }
        while let effects = server.effects()
            && !effects.is_empty()
        {
            for effect in effects {
                match effect {
                    Effect::Report(report) => order_for(report, body).into_iter().for_each(|it| server.obey(it)),
                    Effect::Close(_) => is_accepted = false,
                    _ => {}
                }
            }
        }
    }
    server.receive(BYSTANDER, b"cmd=get_appnum\n", now);
    assert_eq!(server.effects().pop(), Some(Effect::Send(BYSTANDER, "cmd=appnum rc=0 appnum=0\n".into())));
    is_accepted
}

/// Ranks 0 to 3 are here and rank 4 is elsewhere. Client 2 has come to the port. `other@1` is another launch's world.
fn server() -> Server {
    let hosts = vec!["a".into(), "b".into()];
    let mut server = Server::new(ServerConfig { job: "job".into(), hosts, trace: true, ..ServerConfig::default() });
    let map = [0, 0, 0, 0, 1].into_iter().map(|node| (NodeId(node), AppId(0))).collect();
    let programs = vec![Program { process_set: Some("set".into()), ..Program::default() }];
    let world = World { map, programs, ..World::default() };
    server.add_world(&world);
    let guest = Some(GuestWorld { job: "other".into(), id: WorldId(0), hosts: vec!["b".into(), "a".into()] });
    server.add_world(&World { id: WorldId(1), map: world.map, guest, ..World::default() });
    server.add_ranks(&WorldShare { rank_bindings: vec![RankBinding::default(); 4], ..WorldShare::default() }, false);
    for rank in 0..4 {
        server.open(ConnectionId(rank as usize), WorldId(0), (rank != 2).then(|| Proc::new(0, rank)));
    }
    server
}

fn greeting(rank: u32, encoding: &[u8]) -> Vec<u8> {
    let body = [&b"native\0\0\0\0\0\0job@1\0"[..], &rank.to_be_bytes(), b"5.0.8\0", encoding, b"\0\x01hash\0"].concat();
    [&[0xff; 8], &(body.len() as u32).to_ne_bytes()[..], &[0; 4], &body].concat()
}

/// What other nodes' clients have stored is as untrusted as the request, so it is the request's own bytes.
fn order_for(report: WireReport, body: &[u8]) -> Option<WireOrder> {
    let bytes = || body.rsplit(|&byte| byte == b'~').next().unwrap_or_default().to_vec().into();
    Some(match report {
        // This leaves some fences open until their time is up.
        WireReport::Arrived(_) if body.len() % 4 == 3 => return None,
        WireReport::Arrived(arrival) => WireOrder::Release { fence: arrival.fence, context: 1, puts: arrival.puts },
        WireReport::Withdraw { fence, proc } => WireOrder::Withdrawn { fence, proc },
        WireReport::Event(event) => WireOrder::Event(event),
        WireReport::Fetch { proc, after } => {
            let encoding = [Encoding::V3, Encoding::V41][body.len() % 2];
            let data = (after < 2).then(|| Committed { encoding, count: after + 1, bytes: bytes() });
            WireOrder::Fetched { proc, after, data }
        }
        WireReport::Ask { id, proc, question } => {
            let answer = match question {
                WireQuestion::Lookup { keys, .. } => WireAnswer::Found(
                    keys.into_iter()
                        .map(|key| Name {
                            key,
                            owner: proc,
                            launch: None,
                            value: bytes(),
                            persistence: Default::default(),
                        })
                        .collect(),
                ),
                WireQuestion::Spawn(_) => WireAnswer::Failed,
                WireQuestion::Processes(world) => WireAnswer::Processes(world, vec![RankProcess::default(); 5]),
                _ => WireAnswer::Done,
            };
            WireOrder::Answer { id, answer }
        }
        _ => return None,
    })
}
