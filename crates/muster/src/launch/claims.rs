//! Placing a job on cores of this machine that the user's other jobs do not hold.

use crate::error::Error;
use muster_model::{Inventory, NodeId, Plan};
use muster_node::machine;
use muster_node::machine::claims::{Board, ClaimResult};
use muster_place::{Claimed, Placed};
use std::os::fd::OwnedFd;

/// Each lost race adds a core to those that are avoided, so the loop ends, at worst with an unbound job.
pub fn place_beside_others(
    place: impl Fn(&Claimed) -> Result<Placed, Error>,
    inventory: &Inventory,
) -> Result<(Plan, Vec<OwnedFd>), Error> {
    let circle = std::env::var_os("MUSTER_CLAIMS").unwrap_or_default();
    let here = inventory.nodes.iter().position(|node| machine::is_own(&node.name));
    let here = here.filter(|_| circle != "off").map(|node| NodeId(node as u32));
    let mut claimed = Claimed::new();
    loop {
        let Placed { plan, claims } = place(&claimed)?;
        let Some((&here, wanted)) = here.and_then(|here| claims.get_key_value(&here)) else {
            return Ok((plan, Vec::new()));
        };
        match Board::new(circle.as_encoded_bytes(), inventory.topology_of(here)).claim(wanted) {
            Ok(ClaimResult::Held(held)) => return Ok((plan, held)),
            Ok(ClaimResult::Taken(threads)) => claimed.entry(here).or_default().extend(threads.iter()),
            // Claims are a courtesy, and no reason to fail a job where sockets are scarce or forbidden.
            Err(_) => return Ok((plan, Vec::new())),
        }
    }
}
