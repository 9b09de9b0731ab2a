//! Sending programs and files to the hosts.

use crate::beds::over_ssh;
use crate::support::Scratch;

#[test]
fn programs_libraries_and_files_go_down_the_tree_once() {
    let ran = over_ssh(4, &Scratch::new(), &["programs_libraries_and_files_go_down_the_tree_once"]);
    assert_eq!(ran.succeeded().stdout, "127\n42 42 42 42 empty\nlacked something\n42 42 42 42 empty\nlacked 0\n");
}

#[test]
fn a_full_or_noexec_disk_gets_a_clear_error() {
    let ran = over_ssh(2, &Scratch::new(), &["a_full_or_noexec_disk_gets_a_clear_error"]).succeeded();
    let ran = ran.said("on h1: cannot store 'big' in '/var/tmp/muster-0': No space left on device");
    let ran = ran.said("on h2: '/var/tmp/muster-0' is on a disk that is mounted noexec").said("cannot send 'absent'");
    assert_eq!(ran.stdout, "125\n125\n2\n");
}
