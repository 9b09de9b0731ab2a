//! The config file, the variables that outrank it, and the quick start.

use crate::support::Scratch;

const CONFIG: &str = ".config/muster/config.toml";

#[test]
fn config_lists_each_setting_in_order_with_its_source() {
    let scratch = Scratch::new();
    scratch.write(CONFIG, "grace = 60\n[pmix.env]\nA = \"\\u001b\"\n");
    let listing = scratch.run_script("cli/list_settings", &[]).succeeded();
    assert_eq!(listing.lines(), listing.stdout.lines().collect::<Vec<_>>());
    let file = format!("~/{CONFIG}");
    for line in [
        &format!("grace 1m {file}:1"),
        "mpi none MUSTER_MPI",
        "tune true default",
        &format!("pmix.env.A \\u{{1b}} {file}:3"),
    ] {
        assert!(listing.lines().contains(&line), "{line} is not in {listing:?}");
    }
}

#[test]
fn only_the_chosen_protocol_is_offered_with_its_options() {
    let scratch = Scratch::new();
    scratch.write(CONFIG, "mpi = 'pmix'\npmix.env.A = 'x'\npmi1.env.A = 'one'");
    let offered = |words| {
        scratch.shell(&format!("{words} sh -c 'echo ${{PMI_RANK:--}} ${{PMIX_RANK:--}} $A'")).succeeded().stdout
    };
    assert_eq!(offered("$MUSTER run"), "- 0 x\n");
    assert_eq!(offered("MUSTER_MPI=pmi1 $MUSTER run"), "0 - one\n");
    assert_eq!(offered("MUSTER_MPI=pmi1 $MUSTER run --mpi=none"), "- -\n");
    assert!(scratch.muster(&["run", "--mpi=list"]).succeeded().stdout.contains("pmi2"));
}

#[test]
fn a_bad_setting_starts_nothing() {
    let scratch = Scratch::new();
    scratch
        .shell("MUSTER_GRACE=soon $MUSTER run touch started")
        .ended_with(2)
        .said("MUSTER_GRACE=soon: expected seconds");
    scratch.shell("MUSTER_CONFIG=absent $MUSTER run touch started").ended_with(2).said("config file 'absent'");
    scratch.write(CONFIG, "mpi = 'pmix'\ngrase = 1\n");
    scratch.muster(&["run", "touch", "started"]).ended_with(2).said("config.toml:2:1");
    assert!(!scratch.path("started").exists());
}

#[test]
fn the_quick_start_is_in_the_plan_and_yields_to_the_user() {
    let scratch = Scratch::new();
    scratch.write(".openmpi/mca-params.conf", "btl = ^tcp\n");
    let plan = scratch.muster(&["run", "--dry-run", "--json", "true"]).succeeded().stdout;
    let plan: serde_json::Value = serde_json::from_str(&plan).unwrap();
    let show = "sh -c 'echo $OMPI_MCA_pml $OMPI_MCA_btl'";
    let planned = |name| plan["tuning"][name].as_str().unwrap_or_default();
    let got = scratch.shell(&format!("$MUSTER run {show}")).stdout;
    assert_eq!(got.trim(), format!("{} {}", planned("OMPI_MCA_pml"), planned("OMPI_MCA_btl")).trim());
    // A machine with a fabric or a GPU gets no quick start at all.
    assert!(got == "\n" || got.contains(",tcp,"), "{got}");
    assert_eq!(scratch.shell(&format!("$MUSTER run --no-tune {show}")).stdout, "\n");
    assert_eq!(scratch.shell(&format!("OMPI_MCA_pml=a $MUSTER run --env OMPI_MCA_btl=b {show}")).stdout, "a b\n");
}
