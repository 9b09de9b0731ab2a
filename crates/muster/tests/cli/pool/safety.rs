//! One controller, one user, and hard times.

use super::script;

#[test]
fn of_many_controllers_one_gets_the_folder() {
    script("of_many_controllers_one_gets_the_folder");
}

#[test]
fn a_controller_that_has_been_superseded_acknowledges_nothing() {
    script("a_controller_that_has_been_superseded_acknowledges_nothing");
}

#[test]
fn another_user_can_neither_submit_nor_read_nor_cancel() {
    script("another_user_can_neither_submit_nor_read_nor_cancel");
}

#[test]
fn a_folder_with_a_long_path_serves() {
    script("a_folder_with_a_long_path_serves");
}

#[test]
fn ten_thousand_failures_under_a_low_limit_of_open_files_leave_the_pool_working() {
    script("ten_thousand_failures_under_a_low_limit_of_open_files_leave_the_pool_working");
}
