//! `muster srun` and `muster simulate`.

use crate::support::{MUSTER, Run, Scratch, assert_documented, in_repository};

#[test]
fn the_reference_page_matches_the_option_table() {
    assert_documented(&muster_syntax::slurm::SRUN);
}

#[test]
fn every_answer_recorded_from_slurm_is_given() {
    let [check, srun, select] =
        ["check", "srun.jsonl", "select.jsonl"].map(|name| in_repository("tests/conformance").join(name));
    Scratch::new().command("python3").arg(check).arg(MUSTER).args([srun, select]).ran().succeeded();
}
