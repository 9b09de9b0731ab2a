use super::files::words;
use super::{MPIEXEC, MPIRUN, batch_job};
use crate::flags::{Dialect, Parsed};
use muster_model::placement::Scheduler;
use muster_model::{EnvChange, Identity, Inherit, Input, Offer, Rank, Request, Template};
use proptest::{collection::vec, prelude::*, sample::select};
use std::collections::{BTreeMap, HashSet};
use std::{ffi::OsString, time::Duration};

fn parse(dialect: &'static Dialect, line: &str, process_env: &[(&str, &str)]) -> Request {
    let words: Vec<OsString> = words::split(line).unwrap().into_iter().map(Into::into).collect();
    match dialect.parse(&words, &BTreeMap::from_iter(process_env.iter().copied())).unwrap() {
        Parsed::Launch(request) => *request,
        Parsed::Answer(text) => panic!("{text}"),
    }
}

#[test]
fn no_flag_hides_another() {
    for dialect in [&MPIRUN, &MPIEXEC] {
        let mut seen = HashSet::new();
        let names = dialect.flags().flat_map(|flag| flag.names);
        assert_eq!(names.filter(|name| !seen.insert(name.trim_start_matches('-'))).collect::<Vec<_>>(), [&""; 0]);
    }
}

#[test]
fn variables_go_to_all_programs_or_to_one() {
    let line = "-x A=1 -x HOME -genv B 2 -env C=3 --mca btl self --prepend-env P /new -n 1 x : -x D=4 -n 1 y";
    let request = parse(&MPIRUN, line, &[("HOME", "/home"), ("P", "/old")]);
    let for_all = [("A", "1"), ("HOME", "/home"), ("B", "2"), ("OMPI_MCA_btl", "self"), ("P", "/new:/old")];
    assert_eq!(request.env, for_all.map(|(name, value)| EnvChange::set(name, value)));
    assert_eq!(request.apps[0].program.env, [EnvChange::set("C", "3")]);
    assert_eq!(request.apps[1].program.env, [EnvChange::set("D", "4")]);
    assert_eq!(parse(&MPIRUN, "-x GONE x", &[]).warnings, ["-x GONE: GONE is not set"]);
}

#[test]
fn a_programs_own_list_of_variables_wins() {
    let request = parse(&MPIEXEC, "-genvlist A,B x : -envnone y : -envall z", &[]);
    let inherited: Vec<_> = request.apps.into_iter().map(|app| app.program.inherit).collect();
    assert_eq!(inherited, [Inherit::Only(vec!["A".into(), "B".into()]), Inherit::Only(vec![]), Inherit::All]);
}

#[test]
fn flags_beside_a_file_of_programs_hold_for_all_its_lines() {
    let request = parse(&MPIRUN, "-wdir /w -n 3 --app f", &[("f", "-x A=1 x\n-wdir /own -n 1 y")]);
    let folders: Vec<_> = request.apps.iter().map(|app| (app.count, app.program.chdir.clone().unwrap())).collect();
    assert_eq!(folders, [(Some(3), "/w".into()), (Some(1), "/own".into())]);
    assert!(request.env.is_empty() && request.apps[1].program.env.is_empty());
    assert_eq!(request.apps[0].program.env, [EnvChange::set("A", "1")]);
}

#[test]
fn a_tune_file_holds_parameters_and_variables() {
    let request = parse(&MPIRUN, "--tune f x", &[("f", "# site\nbtl = self,vader\n-x A=1 --mca pml ob1\n")]);
    let expected = [("OMPI_MCA_btl", "self,vader"), ("A", "1"), ("OMPI_MCA_pml", "ob1")];
    assert_eq!(request.env, expected.map(|(name, value)| EnvChange::set(name, value)));
}

#[test]
fn the_ways_to_other_hosts_are_collected_and_flags_beat_variables() {
    let process_env = [("OMPI_MCA_plm_rsh_args", "-p 1"), ("HYDRA_IFACE", "ib0"), ("f", "me@a port=2222\nb ifhn=b-ib")];
    let line =
        "-f f -bootstrap SSH -mca plm_rsh_agent 'ssh -x : rsh' -mca plm_rsh_args \"-o 'A b'\" --preload-files x,y -s x";
    let remote = parse(&MPIRUN, line, &process_env).placement.remote;
    assert_eq!((remote.launcher.unwrap(), remote.interface.unwrap()), ("ssh".into(), "ib0".into()));
    assert_eq!(
        [remote.launcher_command, remote.launcher_args, remote.preload_files],
        [["ssh", "-x"], ["-o", "A b"], ["x", "y"]]
    );
    assert!(remote.preload_binary);
    assert_eq!((remote.logins["a"].user.as_deref(), remote.logins["a"].port), (Some("me"), Some(2222)));
    assert_eq!(remote.logins["b"].interface_name.as_deref(), Some("b-ib"));
}

#[test]
fn output_flags_give_labels_and_files() {
    let shown = |template: Option<Template>| {
        template.unwrap().render(&Identity { rank: Rank(3), host: "a", ..Identity::default() })
    };
    let stdio = |line| parse(&MPIEXEC, line, &[]).stdio;
    assert_eq!(shown(stdio("--tag-output x").stderr.label), "[1,3]<stderr>: ");
    assert_eq!(shown(stdio("-l x").stdout.label), "[3] ");
    assert_eq!(shown(stdio("-outfile-pattern %h.%r x").stdout.file), "a.3");
    assert_eq!(shown(stdio("--output-filename out x").stderr.file), "out/1/rank.3/stderr");
    let listed = stdio("--output timestamp,file=log:nocopy -s all x");
    assert_eq!((listed.timestamps, listed.stdout.echo, listed.input), (true, false, Input::All));
    assert_eq!(shown(listed.stdout.file), "log.1.3.out");
}

#[test]
fn limits_and_protocols_come_from_flags_or_variables() {
    let request = parse(&MPIEXEC, "-comm=none -usize SYSTEM -hosts a:3,b x", &[("MPIEXEC_TIMEOUT", "90")]);
    assert_eq!((request.overrides.mpi, request.universe), (Some(Offer::None), Some(4)));
    assert_eq!(request.supervision.time_limit, Some(Duration::from_secs(90)));
    assert_eq!(parse(&MPIRUN, "--timeout 0 x", &[("MPIEXEC_TIMEOUT", "90")]).supervision.time_limit, None);
}

#[test]
fn the_batch_job_names_its_scheduler() {
    let scheduler =
        |name, value| batch_job(&BTreeMap::from([(name, value), ("f", "a 2")])).unwrap().map(|job| job.scheduler);
    assert_eq!(scheduler("SLURM_JOB_NODELIST", "a"), Some(Scheduler::Slurm));
    assert_eq!(scheduler("PBS_NODEFILE", "f"), Some(Scheduler::Pbs));
    assert_eq!(scheduler("LSB_MCPU_HOSTS", "a 2"), Some(Scheduler::Lsf));
    assert_eq!(scheduler("PE_HOSTFILE", "f"), Some(Scheduler::GridEngine));
    assert_eq!(scheduler("PBS_NODEFILE", ""), None);
}

const PIECES: &[&str] = &[
    " ",
    " ",
    "\n",
    "\r\n",
    "\t",
    "a",
    "é",
    "0",
    "2",
    "99999999999",
    ":",
    "=",
    ",",
    "-",
    "[",
    "]",
    "#",
    "'",
    "\\",
    "@",
    "*",
    ";",
    "rank 0=a ",
    "slot=",
    "slots=",
    "+n",
    "-n ",
    "-H ",
    "--map-by ",
    "ppr:",
    "pe=",
    "core",
    "pe-list=",
];

fn text() -> impl Strategy<Value = String> {
    vec(select(PIECES), 0..12).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(3000))]

    #[test]
    fn any_file_gives_a_request_or_a_message_that_names_it(
        line in select(&["-f f x", "-rf f x", "--app f", "-config f", "--map-by seq:file=f x", "--tune f x"][..]),
        content in text(),
    ) {
        let words: Vec<OsString> = line.split(' ').map(Into::into).collect();
        if let Err(error) = MPIRUN.parse(&words, &BTreeMap::from([("f", &*content)])) {
            let message = error.to_string();
            prop_assert!(message.contains("--> f:") || message.contains("'f'"), "{message}");
        }
    }

    #[test]
    fn any_value_gives_a_request_or_one_line(flag in select(MPIEXEC.flags().map(|flag| flag.names[0]).collect::<Vec<_>>()), value in text()) {
        if let Err(error) = MPIEXEC.parse(&[flag, &value, "x"].map(Into::into), &BTreeMap::new()) {
            prop_assert_eq!(error.to_string().lines().count(), 1);
        }
    }
}
