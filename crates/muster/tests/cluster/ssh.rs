//! Reaching hosts over ssh.

use crate::beds::over_ssh;
use crate::support::Scratch;

#[test]
fn many_hosts_form_a_tree_that_goes_direct_where_they_cannot_log_in_to_each_other() {
    let ran = over_ssh(
        6,
        &Scratch::new(),
        &["many_hosts_form_a_tree_that_goes_direct_where_they_cannot_log_in_to_each_other"],
    )
    .succeeded();
    assert_eq!(ran.stdout, "h1 1 h2 3 h3 3 h4 1 h5 6 h6 6 head here\nh1 1 h2 1 h3 1 h4 1 h5 1 h6 1\n");
}

#[test]
fn a_failure_names_the_host_and_repeats_what_ssh_said() {
    let ran = over_ssh(2, &Scratch::new(), &["a_failure_names_the_host_and_repeats_what_ssh_said"]).succeeded();
    for text in [
        "cannot reach h7: the login has failed; ssh said: ssh: Could not resolve hostname h7",
        "Host key verification failed.\nstatus 125\nstatus 127\n",
        "cannot reach h2: no answer within 1s (--start-timeout allows more)\nstatus 125",
    ] {
        assert!(ran.stdout.contains(text), "{text} is not in {ran:?}");
    }
}

#[test]
fn a_chatty_host_without_muster_is_sent_it_once() {
    let ran = over_ssh(2, &Scratch::new(), &["a_chatty_host_without_muster_is_sent_it_once"]).succeeded();
    assert!(ran.stdout.starts_with("700\n700\nmuster: cannot reach h2") && ran.stderr.is_empty(), "{ran:?}");
    assert!(ran.stdout.ends_with("mounted noexec; the setting 'cache' chooses another place\n125\n"), "{ran:?}");
}

#[test]
fn the_environment_and_the_folder_travel_less_what_belongs_to_one_host() {
    let ran = over_ssh(1, &Scratch::new(), &["the_environment_and_the_folder_travel_less_what_belongs_to_one_host"])
        .succeeded()
        .said("on h1: cannot enter the working folder '/dev/shm/");
    assert_eq!(ran.stdout, "h1 blue none sub\nhead blue :7 sub\n2\n");
}

#[test]
fn unlike_hosts_are_planned_by_their_own_topologies() {
    let scratch = Scratch::new();
    scratch.install("ranks/login_to_one_cpu_of_h2", "login");
    let ran = over_ssh(2, &scratch, &["unlike_hosts_are_planned_by_their_own_topologies"]).succeeded();
    let (placed, cores) = ran.stdout.trim().split_once('\n').unwrap();
    assert_eq!(placed, format!("{cores} h1 1 h2"));
}

#[test]
fn another_users_connection_to_the_wire_up_is_refused() {
    let scratch = Scratch::new();
    let client = "import os, socket; c = socket.create_connection(os.environ['PMI_PORT'].split(':')); \
                  c.send(b'cmd=initack pmiid=0\\n'); print(c.recv(11))";
    scratch.write("client.py", client);
    let ran = over_ssh(1, &scratch, &["another_users_connection_to_the_wire_up_is_refused"])
        .succeeded()
        .said("refused a wire-up connection: it comes from another user");
    assert_eq!(ran.stdout.matches("cmd=initack").count(), 1, "{ran:?}");
}
