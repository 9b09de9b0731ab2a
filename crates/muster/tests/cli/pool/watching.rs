//! Statistics, reports and stacks of submitted jobs.

use super::script;

#[test]
fn each_element_gets_its_own_statistics_and_report() {
    script("each_element_gets_its_own_statistics_and_report");
}

#[test]
fn stacks_come_on_request_and_at_the_time_limit() {
    script("stacks_come_on_request_and_at_the_time_limit");
}
