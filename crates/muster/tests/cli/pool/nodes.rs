//! Nodes that are drained, join and leave.

use super::script;

#[test]
fn a_drained_node_finishes_its_job_and_takes_no_more() {
    script("a_drained_node_finishes_its_job_and_takes_no_more");
}

#[test]
fn joined_nodes_take_only_jobs_that_end_in_time_and_leave_with_their_command() {
    script("joined_nodes_take_only_jobs_that_end_in_time_and_leave_with_their_command");
}
