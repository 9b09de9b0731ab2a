//! Wording the reply to a PMIx request that had to wait.

use super::codec::Packer;
use super::group::Construction;
use super::query::Answers;
use super::request::Gathering;
use super::value::{ProcName, write_committed};
use super::{PmixClient, facts, status, unpack_name};
use crate::exchange::{Exchange, Resolution};
use crate::server::ConnectionId;
use crate::world_name;
use muster_message::{Proc, WireAnswer};

/// What is needed to word the reply to a PMIx request.
#[derive(Debug)]
pub struct PmixForm {
    pub(super) client: PmixClient,
    pub(super) tag: u32,
    pub(super) expects: Expects,
}

/// What follows the status, where the outcome alone does not say.
#[derive(Debug)]
pub enum Expects {
    Status,
    Data,
    /// The facts of the other worlds that took part.
    Worlds,
    /// A group's members and context.
    Group(Construction),
    /// What a rank has committed, for a client that renews its copy.
    Pairs,
    /// A table of processes completes these answers.
    Answers(Answers),
    /// The job is looking for worlds of other launches, and then the client enters this fence.
    Guests(Box<Gathering>),
}

impl PmixForm {
    /// `None` if the request goes on to wait for something else.
    pub fn resume(self, connection: ConnectionId, resolution: Resolution, exchange: &mut Exchange) -> Option<Vec<u8>> {
        match (self.expects, resolution) {
            (Expects::Guests(gathering), Resolution::Answer(WireAnswer::Done)) => {
                gathering.enter(self.client, self.tag, connection, exchange);
                None
            }
            (Expects::Answers(answers), Resolution::Answer(WireAnswer::Processes(world, processes))) => {
                let mut body = Packer::new(self.client.encoding);
                answers.with_table(exchange, world, &processes).write(&mut body);
                Some(super::frame(self.tag, body))
            }
            (expects, resolution) => Some(Self { expects, ..self }.reply(resolution, exchange)),
        }
    }

    pub(super) fn status(&self, status: i32) -> Vec<u8> {
        let mut body = Packer::new(self.client.encoding);
        body.one().signed(4, status.into());
        super::frame(self.tag, body)
    }

    fn reply(self, resolution: Resolution, exchange: &mut Exchange) -> Vec<u8> {
        let mut body = Packer::new(self.client.encoding);
        let status = match &resolution {
            Resolution::Answer(WireAnswer::NotFound) => status::NOT_FOUND,
            Resolution::Answer(WireAnswer::Taken) => status::DUPLICATE_KEY,
            Resolution::Answer(WireAnswer::TimedOut) => status::TIMEOUT,
            Resolution::Answer(WireAnswer::Failed) => status::FAILED_TO_LAUNCH,
            Resolution::Answer(WireAnswer::Unreachable) => status::UNREACHABLE,
            _ => status::SUCCESS,
        };
        body.one().signed(4, status.into());
        match (resolution, &self.expects) {
            (Resolution::Data(_, Some(committed)), Expects::Pairs) => write_committed(&mut body, &committed),
            (Resolution::Data(proc, committed), Expects::Data) => {
                let mut blob = body.inner();
                name_of(exchange, proc).write(blob.one());
                facts::write_rank(&mut blob, exchange, exchange.world(proc.world), proc.rank);
                for committed in committed.iter() {
                    write_committed(&mut blob, committed);
                }
                body.one().bytes(&blob.into_bytes());
            }
            (Resolution::Answer(WireAnswer::Found(names)), _) => {
                let found: Vec<_> = names.iter().filter_map(|name| Some((name, unpack_name(&name.value)?))).collect();
                body.list(&found, |to, (name, value)| {
                    let job = name.launch.as_ref().unwrap_or(&exchange.config.job);
                    ProcName { namespace: world_name(job, name.owner.world), rank: name.owner.rank.0 }.write(to);
                    value.write(to.string(&name.key));
                });
            }
            (Resolution::Answer(WireAnswer::Spawned(world)), _) => {
                facts::write_job_data(&mut body, exchange, exchange.world(world), self.client.proc)
            }
            (Resolution::Released { members, .. }, Expects::Worlds) => {
                for (world, _) in members.worlds().filter(|&(world, _)| world != self.client.proc.world) {
                    let mut data = body.inner();
                    facts::write_job_data(&mut data, exchange, exchange.world(world), self.client.proc);
                    body.one().bytes(&data.into_bytes());
                }
            }
            (Resolution::Released { members, context, notes }, Expects::Group(construction)) => {
                construction.finish(&mut body, self.client, exchange, (&members, context, &notes));
            }
            _ => {}
        }
        super::frame(self.tag, body)
    }
}

pub(super) fn name_of(exchange: &Exchange, proc: Proc) -> ProcName {
    ProcName { namespace: exchange.world(proc.world).name.clone(), rank: proc.rank.0 }
}
