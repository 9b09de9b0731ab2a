//! What a newcomer types by habit or by accident.

use super::script;

#[test]
fn a_scripts_launches_have_its_count_unless_they_name_one() {
    script("a_scripts_launches_have_its_count_unless_they_name_one");
}

#[test]
fn a_node_with_more_cpus_than_its_machine_takes_mpirun() {
    script("a_node_with_more_cpus_than_its_machine_takes_mpirun");
}

#[test]
fn reloading_a_policy_alone_keeps_the_nodes() {
    script("reloading_a_policy_alone_keeps_the_nodes");
}

#[test]
fn a_wait_that_cannot_end_by_itself_says_so() {
    script("a_wait_that_cannot_end_by_itself_says_so");
}

#[test]
fn jobs_for_other_hosts_do_not_start_here_unasked() {
    script("jobs_for_other_hosts_do_not_start_here_unasked");
}

#[test]
fn every_command_finds_the_folder_that_it_is_given() {
    script("every_command_finds_the_folder_that_it_is_given");
}

#[test]
fn a_failure_names_its_own_command_and_a_dropped_job_is_no_success() {
    script("a_failure_names_its_own_command_and_a_dropped_job_is_no_success");
}
