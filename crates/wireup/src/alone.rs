//! A world of one for a rank's subprocess that has come to the port, and is no part of the job.

use crate::exchange::{Effect, Exchange, Site};
use crate::server::ConnectionId;
use muster_message::{Answer, Proc, Question, Share, WireOrder, WireReport, World};
use muster_model::{AppId, NodeId, RankBinding};

/// Serves one subprocess from an exchange of its own, of which the job hears nothing.
#[derive(Debug)]
pub struct Alone {
    pub exchange: Exchange,
    /// The rank that has started the subprocess.
    parent: Proc,
}

impl Alone {
    pub fn new(site: &Site, connection: ConnectionId, parent: Proc) -> Self {
        // MPICH names its shared memory after the world.
        let job = format!("{}.{}.{}", site.job, site.node, connection.0);
        let mut exchange = Exchange::new(Site { job, universe: 1, offer: site.offer, ..Site::default() });
        exchange.add_world(&World { map: [(NodeId(0), AppId(0))].into_iter().collect(), ..World::default() });
        exchange.rank_binding(&Share { rank_bindings: vec![RankBinding::default()], ..Share::default() });
        Self { exchange, parent }
    }

    /// What has become due. Nothing that the subprocess asks reaches the job, not even an abort.
    pub fn effects(&mut self, connection: ConnectionId) -> Vec<Effect> {
        let mut effects = Vec::new();
        for effect in self.exchange.take_effects() {
            match effect {
                Effect::Report(WireReport::Ask { id, question, .. }) => {
                    if let Question::Spawn(_) = question {
                        let notice =
                            format!("cannot spawn: a subprocess of {} runs alone, outside the job", self.parent);
                        effects.push(Effect::Notice(notice));
                    }
                    self.exchange.obey(WireOrder::Answer { id, answer: Answer::Failed });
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
