use super::*;
use muster_message::{WireReport, World};
use muster_model::{AppId, NodeId, Offer, RankBinding};
use proptest::{collection::vec, prelude::*};

/// The server of one node in a job whose ranks lie on `nodes`, with a PMI descriptor for each of its ranks.
fn server(node: u32, nodes: &[u32], offer: Offer) -> Server {
    let config = ServerConfig {
        job: "job".into(),
        node: NodeId(node),
        hosts: vec!["a".into(), "b".into()],
        offer,
        ..ServerConfig::default()
    };
    let mut server = Server::new(config);
    let world = World { map: nodes.iter().map(|&node| (NodeId(node), AppId(0))).collect(), ..World::default() };
    let ranks: Vec<_> = world.map.ranks_on(NodeId(node)).collect();
    server.add_world(&world);
    server.add_ranks(
        &WorldShare { rank_bindings: vec![RankBinding::default(); ranks.len()], ..WorldShare::default() },
        false,
    );
    for rank in ranks.iter() {
        server.open(ConnectionId(rank.index()), WorldId(0), Some(Proc::new(0, rank.0)));
    }
    server
}

fn say(server: &mut Server, connection: usize, bytes: impl AsRef<[u8]>) -> Vec<Effect> {
    server.receive(ConnectionId(connection), bytes.as_ref(), Instant::now());
    server.effects()
}

fn sent(connection: usize, text: &str) -> Effect {
    Effect::Send(ConnectionId(connection), text.into())
}

fn greeting(namespace: &str, rank: u32, encoding: &str) -> Vec<u8> {
    let body = [
        b"native\0\0\0\0\0\0",
        namespace.as_bytes(),
        &[0],
        &rank.to_be_bytes(),
        b"5.0.8\0",
        encoding.as_bytes(),
        b"\0\x01hash\0",
    ];
    let body = body.concat();
    [&[0xff; 8], &(body.len() as u32).to_ne_bytes()[..], &[0; 4], &body].concat()
}

fn frame(body: &[u8]) -> Vec<u8> {
    [&[0; 8], &(body.len() as u32).to_be_bytes()[..], &[0; 4], body].concat()
}

#[test]
fn a_fence_on_one_node_needs_no_word_from_the_job() {
    let mut server = server(0, &[0, 0], Offer::Auto);
    assert_eq!(say(&mut server, 0, "cmd=barrier_in\ncmd=get_ap"), []);
    let released = "cmd=barrier_out rc=0 info=ok\n";
    assert_eq!(say(&mut server, 1, "cmd=barrier_in\n"), [sent(0, released), sent(1, released)]);
    assert_eq!(say(&mut server, 0, "pnum\n"), [sent(0, "cmd=appnum rc=0 appnum=0\n")]);
}

#[test]
fn a_fence_across_nodes_carries_the_puts() {
    let mut servers = [0, 1].map(|node| server(node, &[0, 1], Offer::Auto));
    let mut gather = muster_message::Gather::default();
    let mut merged = None;
    for (rank, server) in servers.iter_mut().enumerate() {
        let effects = say(server, rank, format!("cmd=put key=k{rank} value=v {rank}\ncmd=barrier_in\n"));
        let [_, _start_up, Effect::Report(WireReport::Arrived(arrival))] = &effects[..] else { panic!("{effects:?}") };
        merged = gather.add(arrival.clone(), &(0..2).into());
    }
    let merged = merged.unwrap();
    servers[0].obey(WireOrder::Release { fence: merged.fence, context: 1, puts: merged.puts });
    assert_eq!(servers[0].effects().len(), 1);
    assert_eq!(say(&mut servers[0], 0, "cmd=get key=k1\n"), [sent(0, "cmd=get_result rc=0 value=v 1\n")]);
}

#[test]
fn remote_data_is_fetched_once_and_repacked_for_an_older_client() {
    let [mut near, mut far] = [0, 1].map(|node| server(node, &[0, 0, 1], Offer::Auto));
    for rank in [0, 1] {
        say(&mut near, rank, greeting("job@1", rank as u32, "v3"));
    }
    say(&mut far, 2, greeting("job@1", 2, "v41"));
    let one = [0, 0, 0, 1];
    let get = frame(
        &[&one[..], &[4], &one, &[0, 0, 0, 6], b"job@1\0", &one, &[0, 0, 0, 2], &one, &[0, 15], &[0; 8]].concat(),
    );
    let proc = Proc::new(0, 2);
    assert_eq!(say(&mut near, 0, &get), [Effect::Report(WireReport::Fetch { proc, after: 0 })]);
    assert_eq!(say(&mut near, 1, &get), []);

    far.obey(WireOrder::Fetch { proc, after: 0, asker: NodeId(0) });
    assert_eq!(far.effects(), [], "the rank has not committed yet");
    // In the remote scope, the key "k" with the 32-bit value 300.
    let effects = say(&mut far, 2, frame(&[2, 2, 2, 2, 2, 1, 7, 2, 4, b'k', 0, 14, 0xac, 2]));
    let Effect::Report(WireReport::Fetched { data, .. }) = &effects[0] else { panic!("{effects:?}") };
    near.obey(WireOrder::Fetched { proc, after: 0, data: data.clone() });
    let replies: Vec<_> = near.effects().into_iter().chain(say(&mut near, 0, &get)).collect();
    let repacked = [0, 0, 0, 1, 0, 0, 0, 2, b'k', 0, 0, 14, 0, 0, 1, 44];
    assert!(replies.iter().all(|reply| matches!(reply, Effect::Send(_, bytes) if bytes.ends_with(&repacked))));
    assert_eq!(replies.len(), 3);
}

#[test]
fn an_unknown_pmix_command_is_told_so() {
    let mut server = server(0, &[0], Offer::Auto);
    say(&mut server, 0, greeting("job@1", 0, "v41"));
    assert_eq!(say(&mut server, 0, frame(&[2, 99])), [Effect::Send(ConnectionId(0), frame(&[2, 93]))]);
}

#[test]
fn a_pmix_abort_is_answered_once_the_job_is_stopping() {
    let mut server = server(0, &[0, 0], Offer::Auto);
    // Code 21, without a message.
    let abort = frame(&[2, 1, 2, 42, 2, 0]);
    let report =
        |rank| Effect::Report(WireReport::Abort { proc: Proc::new(0, rank), code: 21, message: String::new() });
    let reply = |connection| Effect::Send(ConnectionId(connection), frame(&[2, 0]));
    say(&mut server, 0, greeting("job@1", 0, "v41"));
    say(&mut server, 1, greeting("job@1", 1, "v41"));
    assert_eq!(say(&mut server, 0, &abort), [report(0)]);
    server.begin_stop();
    assert_eq!(server.effects(), [reply(0)]);
    assert_eq!(say(&mut server, 1, &abort), [report(1), reply(1)]);
}

#[test]
fn strangers_and_protocols_not_on_offer_cost_the_connection() {
    let cases = [
        (Offer::Auto, greeting("other@1", 0, "v41"), "not to this job"),
        (Offer::Auto, greeting("job@1", 7, "v41"), "rank 7, which is not on this node"),
        (Offer::Auto, b"GET / HTTP/1.1".into(), "not the start of a PMI or PMIx request"),
        (Offer::Only(Protocol::Pmi1), b"cmd=init pmi_version=2\n".into(), "it speaks pmi2, but --mpi=pmi1 was chosen"),
    ];
    for (offer, bytes, reason) in cases {
        let effects = say(&mut server(0, &[0], offer), 0, bytes);
        assert!(
            matches!(&effects[..], [Effect::Notice(notice), Effect::Close(_)] if notice.contains(reason)),
            "{effects:?}"
        );
    }
}

#[test]
fn a_client_that_asks_for_its_peers_starts_up_without_a_barrier() {
    let mut server = server(0, &[0, 0], Offer::Auto);
    let start = "cmd=init pmi_version=1\ncmd=get key=PMI_process_mapping\n";
    say(&mut server, 0, start);
    server.tick(server.deadline().unwrap());
    let effects = server.effects();
    let [Effect::Report(WireReport::Stalled { fence, waiting, .. })] = &effects[..] else { panic!("{effects:?}") };
    assert_eq!((&*fence.key.purpose, &*waiting.to_string()), (muster_message::FenceKey::START_UP, "rank 0"));
}

#[test]
fn a_second_program_of_a_rank_is_alone_until_the_first_has_finalized() {
    let mut server = server(0, &[0, 0], Offer::Auto);
    let greet = |server: &mut Server, id| {
        server.open(ConnectionId(id), WorldId(0), None);
        say(server, id, "cmd=initack pmiid=1\n")
    };
    let told =
        |id, size, rank| sent(id, &format!("cmd=initack\ncmd=set size={size}\ncmd=set rank={rank}\ncmd=set debug=0\n"));
    say(&mut server, 1, greeting("job@1", 1, "v41"));
    assert_eq!(greet(&mut server, 7), [told(7, 1, 0)]);
    let effects = say(&mut server, 7, "cmd=barrier_in\ncmd=abort exitcode=3\n");
    assert!(
        effects.contains(&Effect::Close(ConnectionId(7))) && !effects.iter().any(|it| matches!(it, Effect::Report(_)))
    );
    say(&mut server, 1, frame(&[2, 5]));
    assert_eq!(greet(&mut server, 8), [told(8, 2, 1)]);
}

fn hostile_stream() -> impl Strategy<Value = Vec<u8>> {
    let command =
        "(init|initack|fullinit|put|get|spawn|abort|barrier_in|kvs-get|kvs-fence|ring|get_appnum|name-lookup)";
    let fields =
        || vec("(key|value|pmiid|pmirank|pmi_version|subcmd|maxprocs|totspawns|ring-left)=[0-2a;-]{0,3}", 0..5);
    let v1 =
        vec((command, fields()).prop_map(|(command, fields)| format!("cmd={command} {}\n", fields.join(" "))), 0..5);
    let v2 =
        vec((command, fields()).prop_map(|(command, fields)| format!("cmd={command};{};", fields.join(";"))), 0..5);
    let v2 = v2.prop_map(|bodies| bodies.iter().map(|body| format!("{:<6}{body}", body.len())).collect::<String>());
    let pmix = vec((0..30u8, vec(prop_oneof![Just(2), 0..50u8, any::<u8>()], 0..30)), 0..5);
    prop_oneof![
        v1.prop_map(|lines| lines.concat().into_bytes()),
        v2.prop_map(|frames| format!("cmd=init pmi_version=2\n{frames}").into_bytes()),
        pmix.prop_map(|requests| {
            let frames =
                requests.into_iter().flat_map(|(command, fields)| frame(&[&[2, command], &fields[..]].concat()));
            greeting("job@1", 0, "v41").into_iter().chain(frames).collect()
        }),
        vec(any::<u8>(), 0..50),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(1500))]

    #[test]
    fn bad_bytes_cost_only_their_own_connection(bytes in hostile_stream(), piece in 1..200usize) {
        let mut server = server(0, &[0, 0], Offer::Auto);
        server.open(ConnectionId(9), WorldId(0), None);
        for (connection, piece) in [9, 0].into_iter().flat_map(|id| bytes.chunks(piece).map(move |piece| (id, piece))) {
            prop_assert!(!say(&mut server, connection, piece).contains(&Effect::Close(ConnectionId(1))));
        }
        prop_assert_eq!(say(&mut server, 1, "cmd=get_appnum\n"), [sent(1, "cmd=appnum rc=0 appnum=0\n")]);
    }
}
