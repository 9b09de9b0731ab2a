//! The scheduler's decisions, on real processes.

use super::script;

#[test]
fn a_short_job_is_backfilled_and_the_first_in_line_is_told_its_start() {
    script("a_short_job_is_backfilled_and_the_first_in_line_is_told_its_start");
}

#[test]
fn a_reload_changes_how_jobs_are_preempted_while_they_run() {
    script("a_reload_changes_how_jobs_are_preempted_while_they_run");
}

#[test]
fn a_gang_takes_turns() {
    script("a_gang_takes_turns");
}

#[test]
fn a_suspended_job_lends_its_cores_until_it_is_resumed() {
    script("a_suspended_job_lends_its_cores_until_it_is_resumed");
}

#[test]
fn a_reservation_keeps_its_cores_across_a_restart() {
    script("a_reservation_keeps_its_cores_across_a_restart");
}

#[test]
fn a_job_grows_and_shrinks_and_its_launches_follow() {
    script("a_job_grows_and_shrinks_and_its_launches_follow");
}

#[test]
fn a_job_above_its_memory_is_ended_and_the_report_says_so() {
    script("a_job_above_its_memory_is_ended_and_the_report_says_so");
}
