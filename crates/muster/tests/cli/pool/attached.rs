//! Launch commands that queue, and launches inside a job.

use super::script;

#[test]
fn a_queued_run_has_its_input_output_signals_and_status() {
    script("a_queued_run_has_its_input_output_signals_and_status");
}

#[test]
fn a_queued_run_and_its_job_end_together() {
    script("a_queued_run_and_its_job_end_together");
}

#[test]
fn a_script_of_backgrounded_launches_packs_itself() {
    script("a_script_of_backgrounded_launches_packs_itself");
}

#[test]
fn a_launch_inside_a_job_has_that_jobs_share_and_never_queues() {
    script("a_launch_inside_a_job_has_that_jobs_share_and_never_queues");
}

#[test]
fn jobs_are_bound_to_cores_of_their_own() {
    script("jobs_are_bound_to_cores_of_their_own");
}

#[test]
fn a_reused_shepherd_keeps_to_the_cpus_of_its_present_job() {
    script("a_reused_shepherd_keeps_to_the_cpus_of_its_present_job");
}

#[test]
fn jobs_see_only_their_own_gpus() {
    script("jobs_see_only_their_own_gpus");
}
