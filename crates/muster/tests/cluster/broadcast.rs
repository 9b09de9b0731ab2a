//! Sending programs and files to the hosts.

use crate::beds::over_ssh;
use crate::support::Scratch;

/// Builds a program and its library where only the head can see them.
const BUILD: &str = r#"
    export MUSTER_FANOUT=2
    own=$(mktemp -d -p /dev/shm); trap 'rm -r $own' EXIT
    echo 'int answer(void) { return 42; }' | gcc -shared -fPIC -xc - -o $own/libanswer.so
    echo 'int answer(void), printf(const char *, ...); int main(void) { printf("%d\n", answer()); }' |
        gcc -xc - -o $own/app -L$own -lanswer -Wl,-rpath,$own
"#;

#[test]
fn programs_libraries_and_files_go_down_the_tree_once() {
    let script = r#"
        head -c 20000000 /dev/urandom > $own/data; touch $own/empty
        $MUSTER run --host 'h[1-4]' -n 4 $own/app 2>/dev/null || echo $?
        for round in 1 2; do
            $MUSTER run --host 'head,h[1-4]' --debug wireup --send-libs --preload-files $own/data,$own/empty \
                -n 4 $own/app : -D /var/tmp sh -c 'cksum < data > "$0"; ls empty' $PWD/sum 2> trace | sort | xargs
            cksum < $own/data | cmp - sum
            grep -o 'lacked [0-9]*' trace | sed 's/[1-9][0-9]*/something/'
        done"#;
    let ran = over_ssh(
        4,
        &Scratch::new(),
        &format!("{BUILD} export MUSTER_CACHE=$own.cache; trap 'rm -r $own $own.cache' EXIT\n{script}"),
    );
    assert_eq!(ran.succeeded().stdout, "127\n42 42 42 42 empty\nlacked something\n42 42 42 42 empty\nlacked 0\n");
}

#[test]
fn a_full_or_noexec_disk_gets_a_clear_error() {
    let script = r#"
        head -c 3000000 /dev/zero > big
        ssh h1 mount -o remount,size=1m /var/tmp; ssh h2 mount -o remount,noexec /var/tmp
        $MUSTER run --host h1 --preload-files big touch started || echo $?
        $MUSTER run --host h2 --bcast $own/app || echo $?
        $MUSTER run --host h2 --preload-files absent touch started || echo $?
        ssh h1 ls /var/tmp/muster-0; test ! -e started"#;
    let ran = over_ssh(2, &Scratch::new(), &format!("{BUILD}{script}")).succeeded();
    let ran = ran.said("on h1: cannot store 'big' in '/var/tmp/muster-0': No space left on device");
    let ran = ran.said("on h2: '/var/tmp/muster-0' is on a disk that is mounted noexec").said("cannot send 'absent'");
    assert_eq!(ran.stdout, "125\n125\n2\n");
}
