//! `--multi-prog`, with what Slurm 22.05 gets wrong in its files.

use super::{FOUR_NODES, column, dry_run};
use crate::support::{Library, Ran, Scratch};

fn planned(file: &str, flags: &str) -> Ran {
    let scratch = Scratch::new();
    scratch.write("mp.conf", file);
    dry_run(&scratch, FOUR_NODES, &format!("srun {flags} --multi-prog mp.conf"))
}

#[track_caller]
fn commands(file: &str) -> String {
    column(planned(file, ""), "argv").replace('"', "")
}

#[test]
fn quoted_text_survives_a_continued_line() {
    assert_eq!(commands("0 prog 'a \\\nb' c\n"), "[prog,a b,c]");
}

#[test]
fn a_continuation_adds_no_empty_argument() {
    assert_eq!(commands("0 prog a \\\n   b\n"), "[prog,a,b]");
    assert_eq!(commands("0 prog a \\"), "[prog,a]");
}

#[test]
fn a_continuation_works_with_crlf() {
    assert_eq!(commands("0 prog \\\r\na\r\n1 other\r\n"), "[prog,a] [other]");
}

#[test]
fn a_continuation_ends_at_an_empty_line() {
    assert_eq!(commands("0 prog \\\n\n1 other\n"), "[prog] [other]");
}

#[test]
fn neither_a_comment_nor_an_escaped_backslash_hides_the_next_line() {
    assert_eq!(commands("# C:\\\n0 prog\n"), "[prog]");
    assert_eq!(commands("0 prog a\\\\\n1 other\n"), "[prog,a\\\\] [other]");
}

#[test]
fn a_percent_sign_before_anything_else_stays() {
    assert_eq!(commands("0 date +%s%% 50%\n1 other\n"), "[date,+%s%%,50%] [other]");
}

#[test]
fn no_word_is_dropped() {
    assert_eq!(commands(&format!("0 prog{}\n", " x".repeat(500))).matches('x').count(), 500);
}

#[test]
fn a_range_without_an_end_is_refused() {
    planned("0- prog\n", "").ended_with(2).said("mp.conf:1:1").said("'0-' is not a number or a rising range");
}

#[test]
fn a_star_leaves_the_count_to_the_other_flags() {
    assert_eq!(column(planned("* prog\n", "-N2 --ntasks-per-node=2"), "host"), "n1 n1 n2 n2");
    assert_eq!(column(planned("0 boss\n* hand\n", "-N3"), "app"), "0 1 1");
}

#[test]
fn mistakes_are_found_before_the_launch() {
    planned("0-1 a\n\n1 b\n", "").ended_with(2).said("rank 1 is listed twice").said("mp.conf:3:1").said("see line 1");
    planned("0 a 'b\n", "").ended_with(2).said("this quote is not closed").said("mp.conf:1:5");
    planned("0 a\n2 b\n", "").ended_with(2).said("no line for rank 1");
    let scratch = Scratch::new();
    scratch.write("mp.conf", "0 touch started\n1 ./absent\n");
    scratch.muster(&["srun", "--multi-prog", "mp.conf"]).ended_with(127).said("./absent");
    assert!(!scratch.path("started").exists());
}

#[test]
fn the_plan_sums_up_each_program_s_ranks_and_nodes() {
    let scratch = Scratch::new();
    scratch.write("slurm.conf", FOUR_NODES);
    scratch.write("mp.conf", "0,9 boss\n* hand\n");
    let ran = scratch
        .muster(&["srun", "--dry-run", "--cluster", "slurm.conf", "-n20", "--multi-prog", "mp.conf"])
        .succeeded();
    assert!(
        ran.stdout.starts_with("20 ranks on 3 hosts\n  ranks 0,9 on n[1-2]: boss\n  ranks 1-8,10-19 on n[1-3]: hand\n"),
        "{}",
        ran.stdout
    );
}

#[test]
fn srun_and_run_start_the_programs_as_one_world() {
    let scratch = Scratch::new();
    Library::DebianMpich4.compile(&scratch, "hello");
    scratch.write("mp.conf", "2,0 sh -c 'echo $0 $1; ./hello' %t:%o\n* ./hello\n");
    for command in ["srun", "run"] {
        let ran = scratch.muster(&[command, "--multi-prog", "mp.conf", "more"]).succeeded();
        assert_eq!(
            ran.lines(),
            ["0:1 more", "2:0 more", "rank 0 of 3, sum 3", "rank 1 of 3, sum 3", "rank 2 of 3, sum 3"]
        );
    }
}
