//! The values of Slurm's flags and keys.

use crate::{SyntaxError, values};
use muster_model::hostlist::{self, MAX_HOSTS};
use muster_model::resources::{CoreOrder, DeviceDemand, GPU, Megabytes, NodeCount, Per};
use muster_model::{App, MAX_CPUS};

/// Amounts stay below this, so that their sums over a whole cluster cannot overflow.
const LARGEST_AMOUNT: u64 = 1 << 43;

/// A count of CPUs, or of anything that one node cannot have more of.
pub fn on_node(text: &str) -> Result<u32, SyntaxError> {
    values::number(text, 1, MAX_CPUS)
}

/// The number, and which power of 1,024 its suffix stands for.
fn with_suffix(text: &str) -> Option<(u64, Option<u32>)> {
    let (digits, suffix) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let suffix = suffix.to_ascii_uppercase();
    let letter = suffix.strip_suffix("IB").or(suffix.strip_suffix('B')).unwrap_or(&suffix);
    let power = ["K", "M", "G", "T", "P"].iter().position(|known| *known == letter).map(|at| at as u32 + 1);
    (suffix.is_empty() || power.is_some()).then_some((digits.parse().ok()?, power))
}

/// Megabytes, unless a suffix says otherwise.
pub fn memory(text: &str) -> Result<Megabytes, SyntaxError> {
    let size = with_suffix(text).and_then(|(number, power)| match power.unwrap_or(2) {
        1 => Some(number.div_ceil(1024)),
        power => number.checked_mul(1024u64.pow(power - 2)),
    });
    size.filter(|&size| size < LARGEST_AMOUNT)
        .ok_or_else(|| "expected megabytes, or a whole number with K, M, G or T".into())
}

/// The value of `--open-mode`.
pub fn appends(text: &str) -> Result<bool, SyntaxError> {
    match &*text.to_ascii_lowercase() {
        "a" | "append" => Ok(true),
        "t" | "truncate" => Ok(false),
        _ => Err("expected append or truncate".into()),
    }
}

pub fn priority(text: &str) -> Result<i32, SyntaxError> {
    if text.eq_ignore_ascii_case("top") {
        Ok(i32::MAX)
    } else {
        text.parse().map_err(|_| "expected a whole number".into())
    }
}

/// A count of a generic resource.
pub(super) fn amount(text: &str) -> Option<u64> {
    let (number, power) = with_suffix(text)?;
    number.checked_mul(1024u64.pow(power.unwrap_or(0))).filter(|&amount| amount < LARGEST_AMOUNT)
}

pub(super) fn node_number(text: &str) -> Result<u32, SyntaxError> {
    let count = amount(text).filter(|count| (1..=MAX_HOSTS as u64).contains(count));
    count.map(|count| count as u32).ok_or_else(|| format!("expected a number of nodes from 1 to {MAX_HOSTS}").into())
}

/// `N` or `MIN-MAX`.
pub(super) fn node_count(text: &str) -> Result<NodeCount, SyntaxError> {
    let (min, max) = text.split_once('-').unwrap_or((text, text));
    let min = node_number(min)?;
    let max = node_number(max)?;
    if min > max {
        return Err(SyntaxError::new("the range is reversed").help(format!("write {max}-{min}")));
    }
    Ok(NodeCount { min, max, preferred: max })
}

pub(super) fn host_list(text: &str) -> Result<Vec<String>, SyntaxError> {
    let names = hostlist::expand(&text.split_whitespace().collect::<Vec<_>>().join(",")).map_err(SyntaxError::new)?;
    names.iter().try_for_each(|name| crate::mpi::check_name(name))?;
    Ok(names)
}

/// `NAME[:TYPE][:COUNT]`, or with `=` before the count as `--tres-per-task` writes it.
pub(super) fn device(text: &str, per: Per) -> Result<DeviceDemand, SyntaxError> {
    let bare = text.strip_prefix("gres/").or(text.strip_prefix("gres:")).unwrap_or(text);
    let mut parts: Vec<&str> = bare.split([':', '=']).collect();
    let count = parts[1..].last().and_then(|last| amount(last));
    parts.truncate(parts.len() - usize::from(count.is_some()));
    let is_name = |part: &&str| part.starts_with(|letter: char| letter.is_ascii_alphanumeric());
    if parts.len() > 2 || !parts.iter().all(is_name) {
        return Err(SyntaxError::new(format!("'{text}' is not NAME[:TYPE][:COUNT]")).help("write it as in gpu:a100:2"));
    }
    let model = parts.get(1).map(|model| model.to_ascii_lowercase());
    Ok(DeviceDemand { name: parts[0].to_ascii_lowercase(), model, count: count.unwrap_or(1), per })
}

/// A list of `[TYPE:]COUNT`.
pub(super) fn gpus(text: &str, per: Per) -> Result<Vec<DeviceDemand>, SyntaxError> {
    let read = |item: &str| {
        let is_counted = item.rsplit(':').next().and_then(amount).is_some();
        device(&format!("{GPU}:{item}"), per).ok().filter(|_| is_counted)
    };
    text.split(',').map(read).collect::<Option<_>>().ok_or_else(|| "expected [TYPE:]COUNT, as in 2 or a100:2".into())
}

/// `NODES[:SOCKETS[:CORES]][,Pack|NoPack]`. `plane_size` serves a `plane` that has no size of its own.
pub(super) fn distribution(app: &mut App, text: &str, plane_size: Option<&str>) -> Result<(), SyntaxError> {
    let demand = &mut app.resources.demand;
    let layout = &mut app.resources.layout;
    (demand.arbitrary, demand.plane, demand.core_order, layout.cyclic, layout.pack) = Default::default();
    let usage = |word: &str| {
        SyntaxError::new(format!("'{word}' is no distribution"))
            .help("write block, cyclic, plane=SIZE or arbitrary, then perhaps :block, :cyclic or :fcyclic, and ,Pack or ,NoPack")
    };
    for item in text.to_ascii_lowercase().split(',') {
        if let "pack" | "nopack" = item {
            layout.pack = Some(item == "pack");
            continue;
        }
        let mut levels = item.split(':');
        let nodes = levels.next().unwrap_or_default();
        match nodes.split_once('=').map_or((nodes, None), |(name, size)| (name, Some(size))) {
            ("block" | "*", None) => {}
            ("cyclic", None) => layout.cyclic = true,
            ("arbitrary" | "hostfile", None) => demand.arbitrary = true,
            ("plane", size) => {
                let size =
                    size.or(plane_size).ok_or_else(|| SyntaxError::new("plane lacks a size").help("write plane=4"))?;
                demand.plane = Some(values::count(size)?);
            }
            _ => return Err(usage(nodes)),
        }
        for (depth, level) in levels.enumerate() {
            let order = match level {
                _ if depth > 1 => return Err(usage(item)),
                "*" => None,
                "block" => Some(CoreOrder::Block),
                "cyclic" => Some(CoreOrder::Cyclic),
                "fcyclic" => Some(CoreOrder::FullCyclic),
                _ => return Err(usage(level)),
            };
            demand.core_order = if depth == 0 { order } else { demand.core_order };
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_megabytes_unless_a_suffix_says_otherwise() {
        let sizes = ["640", "640M", "2g", "2GB", "1T", "1025K"].map(|text| memory(text).unwrap());
        assert_eq!(sizes, [640, 640, 2048, 2048, 1 << 20, 2]);
        assert!(["", "G", "1.5G", "-1", "4X", "4B", "99999999999999T"].iter().all(|text| memory(text).is_err()));
    }

    #[test]
    fn a_type_that_starts_with_a_digit_is_no_count() {
        let read = |text| device(text, Per::Node).map(|it| (it.to_string(), it.count));
        assert_eq!(read("gpu"), Ok(("gpu".into(), 1)));
        assert_eq!(read("gpu:1g.5gb"), Ok(("gpu:1g.5gb".into(), 1)));
        assert_eq!(read("gres/gpu:A100=2"), Ok(("gpu:a100".into(), 2)));
        assert_eq!(read("bandwidth:2K"), Ok(("bandwidth".into(), 2048)));
        assert!(["", "gpu:", "gpu:-1", "gpu:a:b", "gpu:a:b:1"].iter().all(|text| read(text).is_err()));
    }
}
