//! The plan as JSON, a rank at a time.

use super::Tuning;
use muster_model::{Identity, MemoryPolicy, Plan, Program, RankBinding, Template};
use serde_json::{Map, Value, json};
use std::collections::HashMap;
use std::io::{self, Write};

pub fn write(out: &mut dyn Write, plan: &Plan, tuning: &Tuning) -> io::Result<()> {
    // What many ranks share is turned into text once.
    let hosts: Vec<String> = plan.nodes.iter().map(|node| json!(node.host).to_string()).collect();
    let fixed =
        |program: &Program| program.argv.iter().all(Template::is_fixed).then(|| argv(program, &Identity::default()));
    let commands: Vec<Option<String>> = plan.programs.iter().map(fixed).collect();
    let mut rank_bindings = HashMap::new();

    out.write_all(b"{\"ranks\":[")?;
    for (who, rank_binding) in plan.ranks() {
        let (comma, host) = (if who.rank.0 == 0 { "" } else { "," }, &hosts[who.node.index()]);
        let rank_binding =
            rank_bindings.entry(std::ptr::from_ref(rank_binding)).or_insert_with(|| binding_fields(rank_binding));
        write!(out, "{comma}{{\"rank\":{},\"app\":{},\"host\":{host},{rank_binding},\"argv\":", who.rank, who.app)?;
        match &commands[who.app.index()] {
            Some(argv) => write!(out, "{argv}}}")?,
            None => write!(out, "{}}}", argv(&plan.programs[who.app.index()], &who))?,
        }
    }
    let tuning: Map<_, _> = tuning.iter().map(|(name, value)| (name.clone(), json!(value))).collect();
    writeln!(out, "],\"tuning\":{}}}", Value::from(tuning))
}

fn argv(program: &Program, who: &Identity) -> String {
    Value::from_iter(program.argv_for(who).iter().map(|word| word.to_string_lossy())).to_string()
}

fn binding_fields(rank_binding: &RankBinding) -> String {
    let mut fields = format!("\"cpus\":{}", json!(rank_binding.cpus.as_ref().map(ToString::to_string)));
    if !rank_binding.gpus.is_empty() {
        fields += &format!(",\"gpus\":{}", json!(rank_binding.gpus));
    }
    if let Some((policy, nodes)) = rank_binding.memory.as_ref().map(MemoryPolicy::parts) {
        fields += &format!(",\"memory\":{}", json!({ "policy": policy, "nodes": nodes.to_string() }));
    }
    fields
}
