//! Ranks that start in containers, each in a user namespace of its own, as it is for an ordinary user.

use crate::support::{Library, Ran, Scratch, tools};

const BUBBLEWRAP: &str = "bwrap --unshare-user --ro-bind / / --dev-bind /dev /dev --bind $PWD $PWD";

#[track_caller]
fn assert_ring(ran: Ran) {
    let expected = ["rank 0 heard from 1", "rank 1 heard from 0"];
    assert!(ran.status == 0 && ran.lines() == expected && ran.stderr.is_empty(), "{ran:?}");
}

#[test]
fn both_families_exchange_messages_through_bubblewrap() {
    for library in [Library::DebianMpich4, Library::DebianOpenMpi4] {
        let scratch = Scratch::new();
        library.compile(&scratch, "bulk");
        assert_ring(scratch.shell(&format!("$MUSTER run -n2 {BUBBLEWRAP} ./bulk")));
        assert_ring(scratch.shell(&format!("$MUSTER run ./bulk : {BUBBLEWRAP} ./bulk")));
    }
}

#[test]
fn a_rank_of_mpich_4_may_finalize_late_and_ucx_has_nothing_to_warn_of() {
    let scratch = Scratch::new();
    Library::DebianMpich4.compile(&scratch, "bulk");
    for flags in ["", "--env UCX_NET_DEVICES=lo", "--env UCX_TLS=self,sysv"] {
        assert_ring(scratch.shell(&format!("$MUSTER run -n2 {flags} {BUBBLEWRAP} ./bulk late")));
    }
    let on_fabric = format!("UCX_NET_DEVICES=mlx5_0:1 $MUSTER run -n1 {BUBBLEWRAP} printenv UCX_TCP_PUT_ENABLE");
    let ran = scratch.shell(&on_fabric);
    assert_eq!((ran.status, ran.stdout.as_str()), (1, ""));
}

#[test]
fn a_descriptor_reaches_a_container_without_the_network() {
    let scratch = Scratch::new();
    Library::DebianMpich4.compile(&scratch, "bulk");
    assert_ring(scratch.shell(&format!("$MUSTER run -n2 --mpi=pmi1 {BUBBLEWRAP} --unshare-net ./bulk")));
}

#[test]
fn the_variables_for_containers_yield_to_the_user() {
    let scratch = Scratch::new();
    let seen = |command: &str| scratch.shell(&format!("{command} sh -c 'echo $UCX_TLS'")).succeeded().stdout;
    assert_eq!(seen(&format!("$MUSTER run -n1 {BUBBLEWRAP}")), "^cma\n");
    assert_eq!(seen(&format!("UCX_TLS=tcp $MUSTER run -n1 {BUBBLEWRAP}")), "tcp\n");
    assert_eq!(seen(&format!("$MUSTER run -n1 --no-tune {BUBBLEWRAP}")), "\n");
    assert_eq!(seen("$MUSTER run -n1"), "\n");
}

#[test]
#[ignore = "needs scripts/install-conda-mpis"]
fn both_families_exchange_messages_through_apptainer() {
    for library in [Library::DebianMpich4, Library::DebianOpenMpi4, Library::Mpich5, Library::OpenMpi5] {
        let scratch = Scratch::new();
        library.compile(&scratch, "bulk");
        // An empty image, which borrows this machine's programs and libraries.
        scratch.shell("mkdir -p image/{usr,etc,tmp,proc,sys,dev}").succeeded();
        scratch.shell("ln -s usr/{bin,lib,lib64} image").succeeded();
        let (apptainer, prefix) = (tools("apptainer/bin/apptainer"), library.prefix());
        let start = format!("{} --silent exec --userns --bind /usr,/etc,{}", apptainer.display(), prefix.display());
        assert_ring(scratch.shell(&format!("$MUSTER run -n2 {start} image ./bulk")));
    }
}
