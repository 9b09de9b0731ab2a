//! The plan as people see it.

use super::dry_run;
use crate::support::{Scratch, in_repository};

#[test]
fn nodes_that_are_alike_are_drawn_once() {
    let line = "mpirun --host 'n[01-09]:3' --map-by package:pe=2 -n 22 ./sea 'a b' : -n 1 ./sky";
    let expected = "\
23 ranks on 8 hosts
  ranks 0-21 on n[01-08]: ./sea 'a b'
  rank 22 on n08: ./sky

n01: ranks 0-2
  package 0  numa 0  cores 0-5   [ 0  ][ 1  ] .  .
  package 1  numa 1  cores 6-11  [ 2  ] .  .  .  .
  rank 0: CPUs 0,2
  rank 1: CPUs 4,6
  rank 2: CPUs 1,3
n[02-07]: 3 ranks each, likewise

n08: ranks 21-22
  package 0  numa 0  cores 0-5   [  21  ][  22  ] .   .
  package 1  numa 1  cores 6-11   .   .   .   .   .   .
  rank 21: CPUs 0,2
  rank 22: CPUs 4,6

no ranks on n09
";
    assert_eq!(dry_run(&Scratch::new(), "twosocket", line).succeeded().stdout, expected);
}

/// The picture of 128 ranks on a terminal of this width.
fn on_terminal(variables: &str, columns: usize) -> String {
    let topology = in_repository("tests/conformance/topologies/epyc.xml");
    let words = [variables, &columns.to_string(), topology.to_str().unwrap()];
    Scratch::new().run_script("cli/picture_on_a_terminal", &words).succeeded().stdout
}

#[test]
fn the_picture_fits_the_terminal_and_honours_no_color() {
    assert!(on_terminal("", 80).contains("\x1b["));
    for columns in [30, 50, 80] {
        let picture = on_terminal("NO_COLOR=1", columns);
        assert!(!picture.contains('\x1b') && picture.contains("package 1"), "{picture}");
        assert!(picture.lines().all(|line| line.len() <= columns), "{picture}");
    }
}

#[test]
fn control_characters_in_arguments_are_escaped() {
    let picture = dry_run(&Scratch::new(), "laptop", r"run x $'\e[2J'").succeeded().stdout;
    assert!(picture.contains(r"\033[2J") && !picture.contains('\x1b'), "{picture}");
}
