//! The command line and the plan that it gives.

use crate::support::{Scratch, assert_documented};

#[test]
fn the_reference_page_matches_the_option_table() {
    assert_documented(&muster_syntax::run::RUN);
}

#[test]
fn an_unknown_flag_is_refused_with_the_nearest_name() {
    let ran = Scratch::new().muster(&["run", "--lable", "true"]);
    assert_eq!((ran.status, &*ran.stderr), (2, "muster: unknown option '--lable'; did you mean '--label'?\n"));
}
