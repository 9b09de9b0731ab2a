//! A world of one for a rank's subprocess that has come to the port, and is no part of the job.

use crate::exchange::{Effect, Exchange, ServerConfig};
use crate::server::ConnectionId;
use muster_message::{Proc, WireAnswer, WireOrder, WireQuestion, WireReport, World, WorldShare};
use muster_model::{AppId, NodeId, RankBinding};

/// Serves one subprocess from an exchange of its own, of which the job hears nothing.
#[derive(Debug)]
pub struct Alone {
    pub exchange: Exchange,
    /// The rank that has started the subprocess.
    parent: Proc,
}

impl Alone {
    pub fn new(config: &ServerConfig, connection: ConnectionId, parent: Proc) -> Self {
        // MPICH names its shared memory after the world.
        let job = format!("{}.{}.{}", config.job, config.node, connection.0);
        let mut exchange =
            Exchange::new(ServerConfig { job, universe: 1, offer: config.offer, ..ServerConfig::default() });
        exchange.add_world(&World { map: [(NodeId(0), AppId(0))].into_iter().collect(), ..World::default() });
        exchange.add_ranks(&WorldShare { rank_bindings: vec![RankBinding::default()], ..WorldShare::default() });
        Self { exchange, parent }
    }

    /// What has become due. Nothing that the subprocess asks reaches the job, not even an abort.
    pub fn effects(&mut self, connection: ConnectionId) -> Vec<Effect> {
        let mut effects = Vec::new();
        for effect in self.exchange.take_effects() {
            match effect {
                Effect::Report(WireReport::Ask { id, question, .. }) => {
                    if let WireQuestion::Spawn(_) = question {
                        let notice =
                            format!("cannot spawn: a subprocess of {} runs alone, outside the job", self.parent);
                        effects.push(Effect::Notice(notice));
                    }
                    self.exchange.obey(WireOrder::Answer { id, answer: WireAnswer::Failed });
                }
                Effect::Report(WireReport::Abort { .. }) => effects.push(Effect::Close(connection)),
                Effect::Report(_) => {}
                other => effects.push(other),
            }
        }
        effects.extend(self.exchange.take_effects());
        effects
    }
}
