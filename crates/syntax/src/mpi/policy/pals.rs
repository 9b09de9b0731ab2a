//! What only PALS has: GPUs listed for each of a host's ranks, and the names under which a rank finds its place.

use crate::{SyntaxError, values};
use muster_model::placement::ListedGpu;
use muster_model::{EnvChange, Field};

/// Splits `verbose,` off a binding, and says whether it was there.
pub fn verbosity(text: &str) -> (&str, bool) {
    match text.strip_prefix("verbose") {
        Some(rest) => (rest.trim_start_matches([',', ':']), true),
        None => (text, false),
    }
}

/// `none`, or `list:GPUS:GPUS...`, in which a GPU is a number or `CARD.TILE`.
pub fn gpu_bind(text: &str) -> Result<Vec<Vec<ListedGpu>>, SyntaxError> {
    if text.is_empty() || text == "none" {
        return Ok(Vec::new());
    }
    let list =
        text.strip_prefix("list:").ok_or("expected none or list:GPUS:GPUS..., as in list:0:1 or list:0.0:0.1")?;
    let number = |text: &str| values::number(text, 0, 1023);
    let mut entries = Vec::new();
    for entry in list.split(':') {
        let mut gpus = Vec::new();
        for item in entry.split(',') {
            if let Some((card, tile)) = item.split_once('.') {
                gpus.push(ListedGpu { number: number(card)?, tile: Some(number(tile)?) });
            } else {
                let (first, last) = item.split_once('-').unwrap_or((item, item));
                gpus.extend((number(first)?..=number(last)?).map(|number| ListedGpu { number, tile: None }));
            }
        }
        if gpus.is_empty() {
            return Err(format!("'{entry}' names no GPU").into());
        }
        entries.push(gpus);
    }
    Ok(entries)
}

/// Sites' wrappers choose a rank's GPU by these.
pub fn rank_variables() -> [EnvChange; 6] {
    [
        ("PALS_RANKID", Field::Rank),
        ("PALS_NODEID", Field::Node),
        ("PALS_LOCAL_RANKID", Field::LocalRank),
        ("PALS_LOCAL_SIZE", Field::LocalSize),
        ("PMI_LOCAL_RANK", Field::LocalRank),
        ("PMI_LOCAL_SIZE", Field::LocalSize),
    ]
    .map(|(name, field)| EnvChange::set(name, field))
}
