//! The pool's API as a program in another language meets it, and pools of other builds.

use super::{script, script_in};
use crate::support::{Scratch, in_repository, tools};

/// Runs a function of `tests/programs/api_user.py`.
#[track_caller]
fn python(function: &str) {
    Scratch::new().run_script("pool/use_the_api", &[function]).succeeded();
}

#[test]
fn the_manuals_first_client_prints_what_the_manual_shows() {
    let page = std::fs::read_to_string(in_repository("docs/api.md")).unwrap();
    let block = |language: &str| page.split(&format!("```{language}\n")).nth(1).unwrap().split("```").next().unwrap();
    let scratch = Scratch::new();
    scratch.write("client.py", block("python"));
    assert_eq!(script_in(&scratch, "run_the_first_client").stdout, block("text"));
    let undocumented = muster_api::Call::NAMES.iter().find(|name| !page.contains(&format!("`{name}`")));
    assert_eq!(undocumented, None);
}

#[test]
fn every_request_is_answered_as_documented() {
    python("every_request");
}

#[test]
fn jobs_are_filtered_by_name_state_and_time() {
    python("filters");
}

#[test]
fn each_mistake_gets_its_kind_of_error_on_a_connection_that_goes_on() {
    python("mistakes");
}

#[test]
fn an_endless_line_costs_only_its_connection() {
    python("long_line");
}

#[test]
fn events_go_on_from_a_cursor_under_the_next_controller() {
    python("resumed_events");
}

#[test]
fn a_cursor_that_is_too_old_is_refused() {
    python("expired_cursor");
}

#[test]
fn killing_the_controller_loses_and_repeats_no_event() {
    python("events_amid_crashes");
}

#[test]
fn another_build_uses_the_api_and_no_postcard() {
    script("another_build_uses_the_api_and_no_postcard");
}

#[test]
fn only_the_folders_own_process_is_signalled() {
    script("only_the_folders_own_process_is_signalled");
}

#[test]
#[ignore = "needs tests/bed/get-first-release"]
fn a_running_pool_of_the_first_release_is_stopped_and_goes_on() {
    let old = tools("first-release/muster");
    Scratch::new().run_script("pool/stop_the_first_release", &[old.to_str().unwrap()]).succeeded();
}
