//! Laws of the readers.

use super::{SRUN, read_cluster, workload};
use crate::Source;
use crate::flags::Parsed;
use muster_model::Identity;
use proptest::{collection::vec, prelude::*, sample::select};
use std::collections::BTreeMap;

fn multi_prog(text: &str) -> Option<Vec<String>> {
    let parsed = SRUN.parse(&["--multi-prog", "file"].map(Into::into), &BTreeMap::from([("file", text)])).ok()?;
    let Parsed::Launch(request) = parsed else { return None };
    let argv = request.resources.programs_by_rank[0].argv_for(&Identity::default());
    Some(argv.into_iter().map(|word| word.into_string().unwrap()).collect())
}

const PIECES: &[&str] = &[
    "NodeName=",
    "n[1-2]",
    "DEFAULT",
    "CPUs=",
    "Sockets=",
    "Gres=gpu:",
    ",shard:",
    "Name=gpu",
    "Cores=",
    "Count=",
    "File=a",
    "SwitchName=",
    "Nodes=",
    "Switches=",
    "Include ",
    "file",
    "0",
    "2",
    "65536",
    " ",
    " ",
    "\n",
    "\\",
    "\"",
    "#",
    "=",
    "é",
];

proptest! {
    #[test]
    fn any_word_survives_quoting_and_escaping(words in vec("[a %t'\"\\\\#é\t*]{0,5}", 0..5)) {
        let quoted = |word: &String| format!("'{}'", word.replace('\'', "'\\''"));
        let escaped = |word: &String| word.chars().fold("''".to_owned(), |text, letter| format!("{text}\\{letter}"));
        let expected = Some([&["prog".to_owned()], &words[..]].concat());
        prop_assert_eq!(&multi_prog(&format!("0 prog {}\n", Vec::from_iter(words.iter().map(quoted)).join(" "))), &expected);
        prop_assert_eq!(&multi_prog(&format!("0 prog {}", Vec::from_iter(words.iter().map(escaped)).join(" \\\r\n\t"))), &expected);
    }

    #[test]
    fn a_cluster_s_file_is_refused_or_gives_sound_nodes(pieces in vec(select(PIECES), 0..12)) {
        let text = format!("NodeName=m Gres=gpu:1 {}", pieces.concat());
        if let Ok(cluster) = read_cluster("file".as_ref(), &BTreeMap::from([("file", &*text)])) {
            prop_assert!(cluster.policy.check().is_ok());
            for kind in &cluster.kinds {
                prop_assert!(kind.cpus() > 0 && kind.devices.iter().flat_map(|device| &device.cpus).all(|cpus| cpus.is_subset(&kind.all_cpus())));
            }
        }
    }

    #[test]
    fn a_damaged_workload_is_refused_with_its_place(cut in 1..40usize, junk in "[é\"{}:,]") {
        let line = "{\"at\":0,\"runtime\":60,\"args\":[\"-n4\",\"-t1\"]}";
        let source = Source::new("jobs", format!("{line}\n{}{junk}\n", &line[..cut]).as_bytes()).unwrap();
        match workload::read(&source, &BTreeMap::new()) {
            Ok(workload) => prop_assert_eq!(workload.jobs.len(), 2),
            Err(error) => prop_assert!(error.to_string().contains("jobs:2:")),
        }
    }
}
