//! One controller, one user, and hard times.

use super::{script, script_in};
use crate::support::Scratch;

#[test]
fn of_many_controllers_one_gets_the_folder() {
    script(
        r#"
        for round in fresh after-a-crash; do
            for n in 1 2 3 4 5 6; do m pool start 2> said.$n & done
            wait
            same 5 "$(cat said.* | grep -c 'already')"
            m run --pool true
            crash controller
        done"#,
    );
}

#[test]
fn a_controller_that_has_been_superseded_acknowledges_nothing() {
    script(
        r#"
        m pool start
        controller=$(pid_of controller)
        cp pool/state/epoch.1 pool/state/epoch.2
        if m submit true; then false; fi
        soon gone $controller"#,
    );
}

#[test]
fn another_user_can_neither_submit_nor_read_nor_cancel() {
    script(
        r#"
        chmod 755 .; mkdir -m 755 pool; touch pool/unrelated
        cp "$MUSTER" muster
        SECRET=hunter2 m pool start
        SECRET=hunter2 submit sh -c 'echo $SECRET; ./gate g'; begun g
        other() { setpriv --reuid 65534 --regid 65534 --clear-groups "$@"; }
        for command in "submit true" jobs "logs 1" "cancel 1" "pool stop" "pool start"; do
            fails 2 "the pool's folder" other ./muster $command
        done
        same "" "$(other grep -rls hunter2 pool)"

        # Even with the folder laid open, the sockets are not.
        chmod 755 pool/state; chmod 777 pool/state/{controller,keeper}-*
        for socket in pool/state/{controller,keeper}-*; do
            same "b''" "$(other /usr/bin/python3 -c "import socket; s = socket.socket(1); s.connect('$socket'); print(s.recv(1))")"
        done
        is 1 running"#,
    );
}

#[test]
fn a_folder_with_a_long_path_serves() {
    script_in(
        &Scratch::new(),
        &format!("export MUSTER_POOL=$PWD/{}; m pool start; m run --pool true", "long/".repeat(40)),
    );
}

#[test]
fn ten_thousand_failures_under_a_low_limit_of_open_files_leave_the_pool_working() {
    script(
        r#"
        (ulimit -n 64; start 'NodeName=localhost CPUs=2')
        descriptors() { ls /proc/"$(pid_of keeper)"/fd | wc -l; }
        submit -a 1-9000 no-such-program
        submit -a 1-1000 sh -c 'echo failing; exit 1'
        for n in $(seq 30); do m wait > /dev/null || true & done
        fails 1 "10000 failed" m wait
        wait
        submit --hold true
        for n in $(seq 30); do m wait 3 > /dev/null & m run --pool -d 3 $MUSTER mpirun true & done
        soon eval '[ $(m jobs --state pending | wc -l) -gt 5 ]'
        m release 3
        for job in $(jobs -p); do wait $job; done
        test "$(descriptors)" -lt 32"#,
    );
}
