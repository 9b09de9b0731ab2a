//! The commands that change jobs and reservations.

use crate::error::{Error, answer, say};
use crate::pool::client::{Client, Common, connect, folder, unpack};
use crate::render::{pool as table, pool_json as json};
use muster_io::Connection;
use muster_model::resources::{Demand, Megabytes, Memory, NodeCount, Queueing, RunId};
use muster_model::{hostlist, printable, status};
use muster_pool::protocol::{Ask, FromFront, Reply, Resize, ToFront, ToKeeper, Verb};
use muster_syntax::pool::{Reading, SUBMIT, run_id};
use serde_json::json;
use std::ffi::OsString;

#[derive(clap::Args)]
pub struct Targets {
    /// The jobs; 7_3 is an element of an array
    #[arg(value_name = "ID", value_parser = run_id, required_unless_present = "all")]
    ids: Vec<RunId>,
    /// Every job to which it applies
    #[arg(long, conflicts_with = "ids")]
    all: bool,
    #[command(flatten)]
    common: Common,
}

impl Targets {
    pub fn act(self, verb: Verb) -> Result<u8, Error> {
        act(verb, self.ids, &self.common)
    }
}

#[derive(clap::Args)]
pub struct RetryOptions {
    /// The jobs; 7_3 is an element of an array
    #[arg(value_name = "ID", value_parser = run_id, required_unless_present_any = ["all", "failed"])]
    ids: Vec<RunId>,
    /// Every job that has failed or was cancelled
    #[arg(long, conflicts_with = "ids")]
    all: bool,
    /// Only what has failed, and what depended on that; without ids, all such jobs
    #[arg(long)]
    failed: bool,
    #[command(flatten)]
    common: Common,
}

impl RetryOptions {
    pub fn run(self) -> Result<u8, Error> {
        act(if self.failed { Verb::RetryFailed } else { Verb::Retry }, self.ids, &self.common)
    }
}

fn act(verb: Verb, ids: Vec<RunId>, common: &Common) -> Result<u8, Error> {
    let mut client = common.client()?;
    if verb == Verb::Cancel
        && !client.is_running()
        && let Some(mut keeper) = connect(&client.folder, client.folder.keeper())?
    {
        keeper.send(&ToKeeper::Cancel(ids));
        let _ = keeper.receive::<ToFront>();
        return Err(Error::internal(format!(
            "what runs of these jobs is being ended, but the pool has no controller to record that; cancel them again after '{}'",
            client.folder.command("pool start")
        )));
    }
    let (done, refused) = unpack!(client.ask(&Ask::Act(verb, ids))?, Reply::Acted { done, refused } => (done, refused));
    refused.iter().for_each(say);
    common.print(&json!({"done": Vec::from_iter(done.into_iter().map(json::id)), "refused": refused}), "")?;
    Ok(if refused.is_empty() { status::SUCCESS } else { status::REFUSED })
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true))]
pub struct ResizeOptions {
    /// A running job, or 7_3 for an element of an array
    #[arg(value_parser = run_id)]
    id: RunId,
    /// Grow by this many CPUs that are free now
    #[arg(long, value_name = "N", group = "change", value_parser = count)]
    add_cpus: Option<u32>,
    /// Grow by this many whole nodes that are free now
    #[arg(long, value_name = "N", group = "change", value_parser = count)]
    add_nodes: Option<u32>,
    /// End this running job, and grow by what it holds
    #[arg(long, value_name = "ID", group = "change", value_parser = run_id)]
    take_over: Option<RunId>,
    /// Give up these nodes, on which the job must have no rank
    #[arg(long, value_name = "NODES", group = "change")]
    drop_nodes: Option<String>,
    /// Hold at most this much memory on each node
    #[arg(long, value_name = "SIZE", group = "change", value_parser = size)]
    mem: Option<Megabytes>,
    #[command(flatten)]
    common: Common,
}

fn count(text: &str) -> Result<u32, String> {
    muster_syntax::values::count(text).map_err(|error| error.to_string())
}

fn size(text: &str) -> Result<Megabytes, String> {
    let size = muster_syntax::slurm::values::memory(text).map_err(|error| error.to_string())?;
    if size > 0 { Ok(size) } else { Err("expected a size above zero".into()) }
}

impl ResizeOptions {
    pub fn run(self) -> Result<u8, Error> {
        let mut client = self.common.client()?;
        let bare = || Demand { memory: Some(Memory::NONE), ..Demand::default() };
        let cpus = self.add_cpus.map(|cpus| Demand { tasks: Some(cpus), ..bare() });
        let nodes =
            self.add_nodes.map(|nodes| Demand { nodes: Some(NodeCount::exactly(nodes)), exclusive: true, ..bare() });
        let grows = cpus.or(nodes).map(|demand| Resize::Grow(Box::new(demand)));
        let change = match grows.or(self.take_over.map(Resize::TakeOver)).or(self.mem.map(Resize::LowerMemory)) {
            Some(change) => change,
            None => Resize::GiveUp(self.idle_nodes(&client)?),
        };
        let parts = unpack!(client.ask(&Ask::Resize(self.id, change))?, Reply::Resized(parts) => parts);
        let memory = self.mem.map(|most| format!(", and at most {most} MB on each")).unwrap_or_default();
        let value = json!({"id": self.id.job, "element": self.id.element, "nodes": json::shares(&parts)});
        self.common.print(&value, &format!("job {} has {}{memory}", self.id, table::share(&parts)))
    }

    fn idle_nodes(&self, client: &Client) -> Result<Vec<String>, Error> {
        let names = hostlist::expand(self.drop_nodes.as_deref().unwrap_or_default()).map_err(Error::refused)?;
        let busy = |mut keeper: Connection| {
            keeper.send(&ToKeeper::Front(FromFront::Enter(self.id)));
            if let Ok(ToFront::Granted { busy, .. }) = keeper.receive() { busy } else { Vec::new() }
        };
        let busy = connect(&client.folder, client.folder.keeper())?.map(busy).unwrap_or_default();
        match names.iter().find(|name| busy.contains(name)) {
            Some(name) => Err(Error::refused(format!("job {} still has ranks on {}", self.id, printable(name)))),
            None => Ok(names),
        }
    }
}

#[derive(clap::Args)]
pub struct ReserveOptions {
    /// What jobs give to --reservation; without a name, the reservations are listed
    name: Option<String>,
    /// End the reservation
    #[arg(long, requires = "name", conflicts_with = "flags")]
    delete: bool,
    #[command(flatten)]
    common: Common,
    /// What to reserve, in the flags of 'muster submit'; --begin and --time say when and for how long
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    flags: Vec<OsString>,
}

impl ReserveOptions {
    pub fn run(mut self) -> Result<u8, Error> {
        let Some(name) = self.name.take() else { return self.list() };
        if self.delete {
            self.common.client()?.ask(&Ask::Unreserve(name.clone()))?;
            return self.common.print(&json!({"name": name}), "");
        }
        if self.flags.is_empty() {
            return Err(Error::refused(
                "say what to reserve, as in -n 8; 'muster reserve' alone lists the reservations",
            ));
        }
        self.flags.push("reservation".into());
        let queued = match crate::pool::capture::capture(&SUBMIT, &self.flags)? {
            Reading::Answer(text) => return answer(|out| out.write_all(text.as_bytes())),
            Reading::Job(queued) => queued,
        };
        let request = &queued.spec.request;
        let timing = Queueing { delay: request.resources.queueing.delay, ..Queueing::default() };
        let has_other_flags = request.resources.queueing != timing
            || request.resources.test_only
            || request.preview.dry_run
            || request.placement.mapping.is_some()
            || muster_pool::grant::names_hosts(request);
        if request.apps.iter().any(|app| app.program.argv.len() > 1) || has_other_flags {
            return Err(Error::refused(
                "a reservation takes only resource flags, as in: muster reserve night -w n1 -n 8 --time 8h",
            ));
        }
        self.common.json |= request.preview.json;
        let named = queued.pool.as_deref().map(AsRef::as_ref).or(self.common.pool.as_deref());
        let (delay, length) = (request.resources.queueing.delay.unwrap_or_default(), request.supervision.time_limit);
        let ask = Ask::Reserve {
            name: name.clone(),
            delay,
            length,
            components: request.apps.iter().map(Demand::of).collect(),
        };
        let made = unpack!(Client::new(folder(named)?)?.ask(&ask)?, Reply::Reserved(made) => made);
        self.common
            .print(&json::reservation(&name, &made), &format!("{} has {}", printable(&name), table::share(&made.parts)))
    }

    fn list(&self) -> Result<u8, Error> {
        let all = self.common.client()?.status()?.reservations;
        if self.common.json {
            return self.common.print(
                &json!({"reservations": Vec::from_iter(all.iter().map(|(name, it)| json::reservation(name, it)))}),
                "",
            );
        }
        let rows = all.iter().map(|(name, it)| {
            [
                name.clone(),
                table::moment(it.start),
                it.end.map(table::moment).unwrap_or_default(),
                table::share(&it.parts),
            ]
        });
        answer(|out| table::write(out, ["NAME", "START", "END", "RESOURCES"], rows))
    }
}
