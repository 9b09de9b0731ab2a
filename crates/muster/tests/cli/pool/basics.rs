//! Submitting, listing, waiting, cancelling and retrying.

use super::{script, script_in};
use crate::support::{Library, Scratch, assert_documented};

#[test]
fn the_reference_page_matches_the_option_table() {
    assert_documented(&muster_syntax::pool::SUBMIT);
    assert_documented(&muster_syntax::pool::SBATCH);
    assert_documented(&muster_syntax::pool::SALLOC);
}

#[test]
fn a_job_runs_in_its_callers_surroundings_and_leaves_its_result() {
    script("a_job_runs_in_its_callers_surroundings_and_leaves_its_result");
}

#[test]
fn what_could_never_run_is_refused_at_once() {
    script("what_could_never_run_is_refused_at_once");
}

#[test]
fn an_array_is_listed_cancelled_and_retried_by_element() {
    script("an_array_is_listed_cancelled_and_retried_by_element");
}

#[test]
fn a_file_of_commands_is_kept_as_it_was_at_the_submit() {
    script("a_file_of_commands_is_kept_as_it_was_at_the_submit");
}

#[test]
fn dependencies_priorities_retries_and_time_limits_hold() {
    script("dependencies_priorities_retries_and_time_limits_hold");
}

#[test]
fn logs_follow_a_job_and_events_tell_its_life() {
    script("logs_follow_a_job_and_events_tell_its_life");
}

#[test]
fn with_a_command_the_pool_lasts_until_its_jobs_have_ended() {
    script("with_a_command_the_pool_lasts_until_its_jobs_have_ended");
}

#[test]
fn programs_of_both_families_form_their_worlds() {
    let scratch = Scratch::new();
    for (library, name) in [(Library::DebianMpich4, "mpich"), (Library::DebianOpenMpi4, "openmpi")] {
        std::fs::rename(library.compile(&scratch, "hello"), scratch.path(name)).unwrap();
    }
    script_in(&scratch, "programs_of_both_families_form_their_worlds");
}
