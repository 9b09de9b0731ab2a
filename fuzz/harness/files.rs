//! The texts that `commands` reaches rarely or never. The head says which kind the entry `@text` is.

use super::{Bundle, accepted};
use muster_model::{CpuSet, hostlist};
use muster_node::machine::hwloc;
use muster_syntax::slurm::{read_cluster, workload};
use muster_syntax::{Source, config};

pub fn feed(input: &[u8]) -> bool {
    let bundle = Bundle::new(input);
    let text = String::from_utf8_lossy(bundle.get(b"text").unwrap_or_default());
    match bundle.head {
        b"cluster" => accepted(read_cluster("text".as_ref(), &bundle)).is_some(),
        b"config" => accepted(config::resolve(&Default::default(), &bundle)).map(|it| it.listing()).is_some(),
        b"cpus" => accepted(text.parse::<CpuSet>()).inspect(survives_printing).or(CpuSet::from_mask(&text)).is_some(),
        b"hosts" => accepted(hostlist::expand(&text)).inspect(|names| survives_folding(names)).is_some(),
        b"topology" => accepted(hwloc::parse(&text)).map(|topology| survives_printing(&topology.cpus())).is_some(),
        b"workload" => {
            accepted(Source::read("text".as_ref(), &bundle).and_then(|it| workload::read(&it, &bundle))).is_some()
        }
        _ => false,
    }
}

fn survives_printing(cpus: &CpuSet) {
    assert!(cpus.is_empty() || cpus.to_string().parse::<CpuSet>().is_ok_and(|again| again == *cpus));
}

fn survives_folding(names: &[String]) {
    let names = &names[..names.len().min(1000)];
    let folded = hostlist::fold(names.iter().map(String::as_str));
    assert!(names.is_empty() || hostlist::expand(&folded).is_ok_and(|again| again == names), "{folded}");
}
