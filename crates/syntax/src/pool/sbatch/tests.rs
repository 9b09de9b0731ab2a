use super::*;
use muster_model::resources::{JobId, Memory, RunId};
use muster_model::{Identity, JobSpec};
use std::collections::BTreeMap;

fn submitted(line: &str, script: &str, variables: &[(&'static str, &'static str)]) -> Result<JobSpec, String> {
    let mut process_env: BTreeMap<&str, &str> = variables.iter().copied().collect();
    process_env.extend([("job", script), ("USER", "ann")]);
    let words: Vec<OsString> = line.split(' ').map(Into::into).collect();
    match read_sbatch(&words, &process_env).map_err(|error| error.to_string())? {
        Reading::Job(queued) => Ok(queued.spec),
        Reading::Answer(text) => Err(text),
    }
}

#[test]
fn flags_outrank_variables_and_those_the_scripts_lines() {
    let script =
        "\u{feff}#!/bin/sh\n\n#SBATCH\t-J 'a b' --ntasks=2 # -n 9\n#SBATCH --mem 1G --part=x -t5\ntrue\n#SBATCH -n 7\n";
    let spec =
        submitted("--mem-per-cpu=10 -t 7 job -n 3", script, &[("SBATCH_PARTITION", "y"), ("SBATCH_TIMELIMIT", "6")])
            .unwrap();
    let app = &spec.request.apps[0];
    assert_eq!((spec.name.as_deref(), app.count), (Some("a b"), Some(2)));
    assert_eq!(app.resources.demand.partition.as_deref(), Some("y"));
    assert_eq!(app.resources.demand.memory, Some(Memory::PerCpu(10)));
    assert_eq!(spec.request.supervision.time_limit.map(|limit| limit.as_secs()), Some(420));
    assert_eq!(app.program.argv_for(&Identity::default()), ["job", "-n", "3"]);
    assert!(spec.script.unwrap().text.as_encoded_bytes().starts_with(b"#!"));
}

#[test]
fn a_bad_script_is_refused_with_its_line() {
    let problem = |script| submitted("job", script, &[]).unwrap_err();
    assert!(problem("#!/bin/sh\n\n#SBATCH --nodez=2\n").contains("job:3"));
    assert!(problem("#!/bin/sh\n#SBATCH --ntask 2\n").contains("--ntasks-per-node"));
    assert!(problem("#!/bin/sh\n#SBATCH -J two words\n").contains("'words' is no flag"));
    assert!(problem("#!/bin/sh\r\ntrue\r\n").contains("dos2unix"));
    assert!(problem("true\n").contains("#!/bin/bash"));
}

#[test]
fn names_of_files_have_slurms_letters() {
    let file = |flags: &str, element| {
        let mut spec = submitted(&format!("{flags} --wrap true"), "", &[]).unwrap();
        spec.request.resources.queueing.array.iter_mut().for_each(|array| array.first_id = 500);
        spec.streams_of(RunId { job: JobId(7), element }).stdout.file.unwrap().render(&Identity::default())
    };
    assert_eq!(file("-Q", None), "slurm-7.out");
    assert_eq!(file("-a 3-5", Some(4)), "slurm-7_4.out");
    assert_eq!(file("-a 3-5 -o %j.%J.%A.%2a.%x.%u.%s.%q.%%j.%", Some(4)), "501.501.7.04.wrap.ann.batch.%q.%j.%");
    assert_eq!(file(r"-o a\%j", None), "a%j");
}
