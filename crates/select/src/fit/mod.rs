//! Fits a job into one view of the cluster: each node makes an offer, a selector chooses among the offers, and the
//! chosen nodes' cores, memory and devices are granted.

mod choose;
mod cores;
mod devices;
mod explain;
mod grant;
mod headroom;
mod offer;

pub(crate) use devices::suits;
pub(crate) use explain::explain;
pub(crate) use headroom::keep_headroom;
pub(crate) use offer::makes_offer;

use crate::ledger::{HeldPart, View};
use crate::need::{JobShape, Need};
use muster_model::resources::{Allocation, Features, Time};
use std::borrow::Cow;

/// `until` is how long the nodes must stay in the cluster.
pub(crate) fn fit(view: &View, shape: &JobShape, until: Time) -> Option<Allocation> {
    if !view.spare().covers(shape.floor) {
        return None;
    }
    fit_components(view, shape, until).ok()
}

/// Fails with the first component that does not fit, and with what the earlier ones left for it.
fn fit_components<'v, 'a, 's>(
    view: &'v View<'a>,
    shape: &'s JobShape,
    until: Time,
) -> Result<Allocation, (Cow<'v, View<'a>>, &'s Need)> {
    let mut view = Cow::Borrowed(view);
    let mut whole = Allocation::default();
    for (component, need) in (0..).zip(&shape.needs) {
        let mut choices = 0..need.demand.features.as_ref().map_or(1, Features::choices);
        let found = choices.find_map(|choice| {
            let picks = choose::choose(view.site, need, offer::offers(&view, need, choice, until))?;
            grant::grant(&view, need, &picks, component)
        });
        let Some(allocation) = found else { return Err((view, need)) };
        if component as usize + 1 < shape.needs.len() {
            view.to_mut().block(&allocation, HeldPart::All);
        }
        whole.grants.extend(allocation.grants);
    }
    Ok(whole)
}
