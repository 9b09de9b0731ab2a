//! Labels, files and input.

use crate::support::{Scratch, script_path};

#[test]
fn a_line_that_comes_in_two_writes_stays_whole_under_one_label() {
    let ran = Scratch::new().muster(&["run", "-n3", "--label", &script_path("ranks/line_in_two_writes")]);
    assert_eq!(ran.lines(), ["0: ab", "1: ab", "2: ab"]);
    assert!(ran.stderr.len() == 15 && ran.stderr.contains("2: c\n"), "{ran:?}");
}

#[test]
fn timestamps_are_in_utc_ahead_of_the_label() {
    let ran = Scratch::new().muster(&["run", "--timestamps", "-l", "echo", "up"]).succeeded();
    let (time, rest) = ran.stdout.split_once(' ').unwrap();
    assert!(humantime::parse_rfc3339(time).is_ok() && rest == "0: up\n", "{ran:?}");
}

#[test]
fn output_goes_to_a_file_for_each_rank_or_to_one_for_all() {
    let scratch = Scratch::new();
    scratch.install("ranks/write_both_streams", "both");
    scratch.write("all", "from an earlier run\n");
    for flags in ["-o logs/%2r.txt", "-l -o none -e all"] {
        let ran = scratch.shell(&format!("$MUSTER run -n2 {flags} ./both"));
        assert_eq!((ran.status, ran.stdout + &ran.stderr), (0, String::new()));
    }
    assert_eq!(scratch.read("logs/01.txt"), "out 1\nerr\n");
    assert_eq!(scratch.shell("sort all").stdout, "0: err\n1: err\n");
    scratch.shell("$MUSTER run -o all/below ./both").ended_with(2).said("cannot write to");
    scratch.shell("$MUSTER run -n2 -o /dev/full ./both").ended_with(125).said("No space left");
}

#[test]
fn input_goes_to_one_rank_to_all_or_to_none() {
    let scratch = Scratch::new();
    let read = |who| scratch.run_script("cli/count_input", &[who]).succeeded().lines().join(" ");
    assert_eq!(read("1"), "0: 0 1: 200000 2: 0");
    assert_eq!(read("all"), "0: 200000 1: 200000 2: 200000");
    assert_eq!(read("none"), "0: 0 1: 0 2: 0");
}

#[test]
fn a_rank_that_does_not_read_holds_up_no_other() {
    let ran = Scratch::new().run_script("cli/one_rank_reads", &[]);
    assert_eq!(ran.succeeded().stdout, "900000\n");
}

#[test]
fn input_that_nobody_reads_stays_with_the_caller() {
    let ran = Scratch::new().run_script("cli/launch_in_a_read_loop", &[]);
    assert_eq!(ran.succeeded().stdout, "1\n2\n3\n");
}

#[test]
fn a_reader_that_goes_away_gives_141_without_a_word() {
    let ran = Scratch::new().run_script("cli/reader_goes_away", &[]).ended_with(141);
    assert_eq!((ran.stdout.as_str(), ran.stderr.as_str()), ("y\n", ""));
}
