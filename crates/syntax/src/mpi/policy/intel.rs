//! Intel's variables for the ranks of a host and their CPUs.

use super::hydra;
use crate::flags::Draft;
use crate::mpi::finish::value_for;
use crate::{SyntaxError, values};
use muster_model::placement::{Binding, DefaultBinding, Mapping, Run, Unit};
use muster_model::{Level, Request};

/// `I_MPI_PERHOST=all` or `allcores`: each host is filled before the next.
pub fn fill_hosts(request: &mut Request, level: Level) {
    let placement = &mut request.placement;
    if placement.mapping.is_none() && placement.slots_each.is_none() {
        placement.mapping = Some(Mapping::Slot);
        placement.slot_level = Some(level);
        placement.oversubscribe.get_or_insert(true);
        let own_hosts = request.apps.iter_mut().flat_map(|app| &mut app.placement.hosts);
        // A name alone has been given one slot; a higher count is the user's, and stands.
        for host in placement.hosts.iter_mut().chain(own_hosts) {
            host.slots.take_if(|slots| *slots == 1);
        }
    }
}

/// Sets the binding that the variables ask for, unless a flag has.
pub fn pin(draft: &mut Draft) -> Result<(), SyntaxError> {
    let variable = |name: &str| {
        let value = value_for(draft, &draft.request.apps[0], name)?.to_string_lossy().trim().to_ascii_lowercase();
        (!value.is_empty()).then_some(value)
    };
    let is_on =
        variable("I_MPI_PIN").map(|value| values::switch(&value).map_err(|it| it.within("I_MPI_PIN"))).transpose()?;
    if draft.request.placement.binding.is_some() || is_on == Some(false) {
        return Ok(());
    }
    let refuse = |name: &str, fix: &str| Err(SyntaxError::new("this is not supported").help(fix).within(name));
    if variable("I_MPI_PIN_PROCESSOR_EXCLUDE_LIST").is_some() {
        return refuse("I_MPI_PIN_PROCESSOR_EXCLUDE_LIST", "list the CPUs to use in I_MPI_PIN_PROCESSOR_LIST");
    }
    let order = variable("I_MPI_PIN_ORDER");
    let counts_cores = variable("I_MPI_PIN_CELL").is_some_and(|it| it == "core");
    let threads = draft.request.apps.iter().filter_map(|app| Some(app.placement.threads.as_ref()?.count)).max();
    let list = variable("I_MPI_PIN_PROCESSOR_LIST").or_else(|| variable("I_MPI_PIN_PROCS"));
    let mut binding = match (variable("I_MPI_PIN_DOMAIN"), list) {
        (Some(domain), _) => hydra::pin_domain(&domain, threads).map_err(|error| error.within("I_MPI_PIN_DOMAIN"))?,
        (None, Some(list)) => Some(hydra::processor_list(&list).map_err(|it| it.within("I_MPI_PIN_PROCESSOR_LIST"))?),
        (None, None) if is_on.is_none() && order.is_none() && !counts_cores => return Ok(()),
        (None, None) => None,
    };
    if let Some(Binding::Cycle { domain, each }) = &mut binding {
        if counts_cores && each.unit == Unit::Object(Level::HwThread) {
            domain.unit = Unit::Object(Level::Core);
            each.unit = Unit::Object(Level::Core);
        }
        if order.as_deref() == Some("scatter") && each.unit != Unit::Host {
            *domain = Run { unit: Unit::Object(Level::Package), length: 1 };
        }
    }
    match (order.as_deref(), &binding) {
        // Equal shares are spread over the host already, and a list has an order of its own.
        (None | Some("compact" | "bunch"), _) | (Some("spread"), None) | (_, Some(Binding::Listed { .. })) => {}
        (Some("scatter"), Some(_)) => {}
        _ => return refuse("I_MPI_PIN_ORDER", "use compact or bunch, or scatter with a size in I_MPI_PIN_DOMAIN"),
    }
    draft.request.placement.binding = binding;
    draft.request.placement.default_binding = DefaultBinding::Shares;
    Ok(())
}
