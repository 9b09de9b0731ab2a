//! Reaching hosts over ssh.

use crate::beds::over_ssh;
use crate::support::Scratch;

/// Each rank prints its host and the last byte of the address that its host was reached from.
const ROUTE: &str = r#"sh -c 'set -- ${SSH_CONNECTION:-here}; echo $(hostname) ${1##*.}'"#;

#[test]
fn many_hosts_form_a_tree_that_goes_direct_where_they_cannot_log_in_to_each_other() {
    let script = format!(
        "export MUSTER_FANOUT=2
        $MUSTER run --host 'head,h[1-6]' -n 7 {ROUTE} | sort | xargs
        printf 'Match exec \"test $(hostname) != head\"\\n  Port 9\\n' > config
        $MUSTER run --launcher \"ssh -F $PWD/config $(sed 's/ /=/; s/^/-o/' /etc/ssh/ssh_config | xargs)\" --host 'h[1-6]' -n 6 {ROUTE} | sort | xargs
        all_gone"
    );
    let ran = over_ssh(6, &Scratch::new(), &script).succeeded();
    assert_eq!(ran.stdout, "h1 1 h2 3 h3 3 h4 1 h5 6 h6 6 head here\nh1 1 h2 1 h3 1 h4 1 h5 1 h6 1\n");
}

#[test]
fn a_failure_names_the_host_and_repeats_what_ssh_said() {
    let script = r#"
        fails() { "$@" 2>&1 && exit 1; echo "status $?"; }
        fails $MUSTER run --host h1,h7 -n 2 touch started
        fails $MUSTER run --launcher 'ssh -o UserKnownHostsFile=/dev/null -o BatchMode=no' --host h1 touch started
        fails $MUSTER run --host h1,h2 touch started : ./absent | tail -n 1
        ip link set port-h2 down
        fails $MUSTER run --start-timeout 1 --host h2 touch started
        test ! -e started; await all_gone"#;
    let ran = over_ssh(2, &Scratch::new(), script).succeeded();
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
    let script = r#"
        ssh h1 'printf "%s\n" "echo Welcome; printf no-newline; echo Mind the quota >&2" > "$HOME/.bashrc"'
        ssh h1 true 2>&1 | grep -q quota
        cp $MUSTER "/var/tmp/mus ter${PWD##*/}"; trap 'rm "/var/tmp/mus ter${PWD##*/}"' EXIT
        where='sh -c "stat -Lc %i:%a /proc/\$PPID/exe /var/tmp/muster-0"'
        for round in 1 2; do eval "'/var/tmp/mus ter${PWD##*/}' run --host h1 $where" > round$round; done
        cmp round1 round2; cut -d: -f2 round1
        ssh h2 'mount -o remount,noexec /var/tmp' >/dev/null 2>&1
        "/var/tmp/mus ter${PWD##*/}" run --host h2 true 2>&1 || echo $?"#;
    let ran = over_ssh(2, &Scratch::new(), script).succeeded();
    assert!(ran.stdout.starts_with("700\n700\nmuster: cannot reach h2") && ran.stderr.is_empty(), "{ran:?}");
    assert!(ran.stdout.ends_with("mounted noexec; the setting 'cache' chooses another place\n125\n"), "{ran:?}");
}

#[test]
fn the_environment_and_the_folder_travel_less_what_belongs_to_one_host() {
    let script = r#"
        show='echo $(hostname) $COLOUR ${DISPLAY:-none} $(basename $PWD)'
        mkdir sub; cd sub
        COLOUR=blue DISPLAY=:7 $MUSTER run --host head,h1 -n 2 sh -c "$show" | sort
        cd $(mktemp -d -p /dev/shm); trap 'rmdir $PWD' EXIT
        $MUSTER run --host h1 sh -c "$show" || echo $?"#;
    let ran =
        over_ssh(1, &Scratch::new(), script).succeeded().said("on h1: cannot enter the working folder '/dev/shm/");
    assert_eq!(ran.stdout, "h1 blue none sub\nhead blue :7 sub\n2\n");
}

#[test]
fn unlike_hosts_are_planned_by_their_own_topologies() {
    let scratch = Scratch::new();
    scratch.script(
        "login",
        "#!/bin/sh\n[ $1 = h2 ] && exec ssh h2 taskset -c $(hwloc-calc --po -I pu pu:0) sh; exec ssh \"$@\"",
    );
    let script = "printf 'h1\\nh2\\n' > hosts; $MUSTER mpirun --launcher './login {host}' --hostfile hosts hostname | sort | uniq -c | xargs
        hwloc-calc -N core all";
    let ran = over_ssh(2, &scratch, script).succeeded();
    let (placed, cores) = ran.stdout.trim().split_once('\n').unwrap();
    assert_eq!(placed, format!("{cores} h1 1 h2"));
}

#[test]
fn another_users_connection_to_the_wire_up_is_refused() {
    let scratch = Scratch::new();
    let client = "import os, socket; c = socket.create_connection(os.environ['PMI_PORT'].split(':')); \
                  c.send(b'cmd=initack pmiid=0\\n'); print(c.recv(11))";
    scratch.write("client.py", client);
    let script = "$MUSTER run python3 < client.py
        $MUSTER run setpriv --reuid nobody --regid nogroup --clear-groups python3 < client.py || true";
    let ran =
        over_ssh(1, &scratch, script).succeeded().said("refused a wire-up connection: it comes from another user");
    assert_eq!(ran.stdout.matches("cmd=initack").count(), 1, "{ran:?}");
}
