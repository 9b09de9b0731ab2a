//! Inside a Slurm allocation, Slurm knows which nodes have the features and the GPU types that a step asks for.

use muster_model::resources::{Demand, GPU};
use muster_model::{Request, hostlist, printable};

/// One line of sinfo.
struct Node {
    name: String,
    features: Vec<String>,
    /// As in `gpu:a100:4(S:0-1),nic:1`, in lower case.
    devices: String,
}

fn gpu_types(demand: &Demand) -> impl Iterator<Item = &String> {
    demand.devices.iter().filter(|device| device.name == GPU).filter_map(|device| device.model.as_ref())
}

fn is_particular(demand: &Demand) -> bool {
    demand.features.is_some() || gpu_types(demand).next().is_some()
}

/// Excludes the allocation's nodes that lack what a component asks for.
pub fn exclude_unsuitable(request: &mut Request) -> Result<(), String> {
    if !request.apps.iter().any(|app| is_particular(&app.resources.demand)) {
        return Ok(());
    }
    let names = hostlist::fold(request.placement.hosts.iter().map(|host| &*host.name));
    let nodes = ask_slurm(&names).map_err(|problem| {
        format!("cannot ask sinfo for the nodes' features: {problem}; name the nodes with -w instead")
    })?;
    for demand in request.apps.iter_mut().map(|app| &mut app.resources.demand).filter(|it| is_particular(it)) {
        let suits = |node: &Node, choice| {
            demand.features.as_ref().is_none_or(|wanted| wanted.allow(&node.features, choice))
                && gpu_types(demand).all(|model| node.devices.contains(&format!("{GPU}:{model}:")))
        };
        let choices = 0..demand.features.as_ref().map_or(1, |wanted| wanted.choices());
        let lacking = |choice| Vec::from_iter(nodes.iter().filter(|it| !suits(it, choice)).map(|it| it.name.clone()));
        let unsuitable = choices.map(lacking).min_by_key(Vec::len).unwrap_or_default();
        let named = demand.required.iter().find(|name| unsuitable.contains(name));
        if let Some(lacking) = named.or((unsuitable.len() == nodes.len()).then_some(&names)) {
            let problem = format!("the features or the GPU type that the step asks for are not on {lacking}");
            return Err(printable(problem));
        }
        demand.excluded.extend(unsuitable);
    }
    Ok(())
}

fn ask_slurm(names: &str) -> Result<Vec<Node>, String> {
    let mut sinfo = crate::programs::real("sinfo").ok_or("it is not on PATH")?;
    sinfo.args(["--noheader", "--all", "--Node", "--format=%N|%f|%G", "--nodes", names]);
    let said = sinfo.env_remove("SINFO_PARTITION").output().map_err(|error| error.to_string())?;
    let node = |line: &str| {
        let [name, features, devices] = line.trim().splitn(3, '|').collect::<Vec<_>>()[..] else { return None };
        let features = features.split(',').map(Into::into).collect();
        Some(Node { name: name.into(), features, devices: devices.to_ascii_lowercase() })
    };
    let nodes: Vec<Node> = String::from_utf8_lossy(&said.stdout).lines().filter_map(node).collect();
    if !said.status.success() || nodes.is_empty() {
        return Err(format!("it said '{}'", printable(String::from_utf8_lossy(&said.stderr).trim())));
    }
    Ok(nodes)
}
