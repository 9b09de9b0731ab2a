//! Grid Engine for real, and pbsdsh and blaunch as stand-ins that take the words of their manuals and log in.

use crate::beds::over_ssh;
use crate::support::{Library, Scratch, in_repository};

/// Like the real one, it passes on neither input nor variables.
const PBSDSH: &str = r#"#!/bin/sh
[ "$1 $3" = "-n --" ] || exit 64
host=$(sed -n "$(($2 + 1))p" "$PBS_NODEFILE"); shift 3
exec ssh -n "$host" "$@""#;
const BLAUNCH: &str = "#!/bin/sh\n[ $1 = -no-shell ] || exit 64\nshift; exec ssh \"$@\"";

fn with_stand_ins() -> Scratch {
    let scratch = Scratch::new();
    for (name, text) in [("pbsdsh", PBSDSH), ("blaunch", BLAUNCH)] {
        scratch.script(&format!("bin/{name}"), &text.replacen('\n', &format!("\necho {name} >> used\n"), 1));
    }
    scratch
}

#[test]
fn each_allocation_is_reached_through_its_own_engine() {
    let script = r#"
        export PATH=$PWD/bin:$PATH MUSTER_FANOUT=2
        hosts() { env "$1" $MUSTER mpirun --bind-to none hostname | sort | xargs; sort used | uniq -c | xargs; rm used; }
        printf 'head\nh1\nh1\nh2\nh3\n' > nodes; hosts PBS_NODEFILE=$PWD/nodes
        hosts LSB_MCPU_HOSTS='h1 1 h3 2'
        all_gone; ls -A | grep key || true"#;
    let ran = over_ssh(3, &with_stand_ins(), script).succeeded();
    assert_eq!(ran.stdout, "h1 h1 h2 h3 head\n3 pbsdsh\nh1 h3 h3\n2 blaunch\n");
}

#[test]
fn agents_find_the_front_among_several_interfaces_and_go_direct_where_they_must() {
    let script = r#"
        export PATH=$PWD/bin:$PATH LSB_MCPU_HOSTS='h1 1 h2 1' MUSTER_FANOUT=1
        ip link add spare type veth peer name other; ip address add 10.88.0.1/24 dev spare; ip link set spare up
        $MUSTER mpirun hostname | sort | xargs
        ip -n h1 route add unreachable 10.77.0.3
        $MUSTER mpirun --iface 10.77.0.0/16 hostname | sort | xargs
        $MUSTER mpirun --iface spare true || echo $?
        $MUSTER mpirun --iface ib0 true || echo $?"#;
    let ran = over_ssh(2, &with_stand_ins(), script).succeeded().said("cannot dial muster's front (10.88.0.1:");
    assert_eq!(ran.said("this host has no interface 'ib0'").stdout, "h1 h2\nh1 h2\n125\n2\n");
}

#[test]
fn strangers_on_the_port_neither_join_nor_stall_the_launch() {
    let scratch = with_stand_ins();
    // Before the real agent come a silent connection, garbage, and an agent with another key.
    let gatecrasher = r#"#!/bin/bash
        read -r key; shift
        [[ $* =~ --dial\ ([0-9.]+):([0-9]+) ]]; port=/dev/tcp/${BASH_REMATCH[1]}/${BASH_REMATCH[2]}
        exec 8<>$port; head -c 3000 /dev/urandom > $port
        printf '%064d\n' 0 | ssh "$@" 2> stranger
        echo "$*" | grep -c $key > key-on-command-line
        echo $key | ssh "$@""#;
    scratch.script("bin/blaunch", gatecrasher);
    let script =
        "PATH=$PWD/bin:$PATH LSB_MCPU_HOSTS='h1 1' $MUSTER mpirun --iface 10.77.0.1 --start-timeout 9 hostname";
    assert_eq!(over_ssh(1, &scratch, script).succeeded().stdout, "h1\n");
    assert!(scratch.read("stranger").contains("does not hold the key") && scratch.read("key-on-command-line") == "0\n");
}

#[test]
fn grid_engine_starts_the_agents_as_tasks_of_the_job() {
    let scratch = Scratch::new();
    Library::DebianOpenMpi4.compile(&scratch, "hello");
    let starter = "sh -c 'ps -o comm= $(ps -o ppid= $(ps -o ppid= $PPID))'";
    scratch.write("job.sh", format!("$MUSTER mpirun ./hello && $MUSTER mpirun {starter}"));
    let submit = "qsub -sync y -cwd -j y -o out -S /bin/sh -v MUSTER -pe mpi 3 job.sh";
    let script = format!("{} h1 h2 h3 -- {submit}; all_gone", in_repository("tests/bed/grid-engine").display());
    over_ssh(3, &scratch, &script).succeeded();
    let out = scratch.read("out");
    assert_eq!(["of 3, sum 3", "qrsh_starter"].map(|text| out.matches(text).count()), [3, 2], "{out}");
}
