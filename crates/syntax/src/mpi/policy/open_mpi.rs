//! The values of Open MPI's `--map-by`, `--rank-by` and `--bind-to`.

use crate::{SyntaxError, values};
use muster_model::placement::{Binding, Mapping, Ranking, Unit};
use muster_model::{Level, MAX_CPUS, ranges};

const LEVELS: &str = "package, numa, l3cache, l2cache, l1cache, core";

/// The first word of `--map-by`. A sequence and a rankfile still have their file to be read.
#[derive(Clone, Debug, PartialEq)]
pub enum MapMethod {
    Plain(Mapping),
    Sequence,
    Rankfile,
}

/// A value of `--map-by`, with its modifiers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MapBy {
    /// `None` if there are only modifiers, as in `:OVERSUBSCRIBE`.
    pub method: Option<MapMethod>,
    pub file: Option<String>,
    pub width: Option<u32>,
    pub span: bool,
    pub cpu_level: Option<Level>,
    pub oversubscribe: Option<bool>,
    pub no_local: bool,
}

/// A value of `--bind-to`, with its modifiers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BindTo {
    pub binding: Option<Binding>,
    pub overload: bool,
    pub report: bool,
    /// Each rank gets the next CPU of `--cpu-list`.
    pub ordered: bool,
}

/// A name may be cut short, down to two letters.
pub fn level(name: &str) -> Option<Level> {
    let name = name.to_ascii_lowercase();
    let stands_for = |whole: &str| name.len() >= 2 && whole.starts_with(&name);
    if stands_for("socket") || name == "skt" {
        return Some(Level::Package);
    }
    Level::ALL.into_iter().find(|level| stands_for(&level.to_string()))
}

fn unknown(kind: &str, name: &str, choices: &str) -> SyntaxError {
    SyntaxError::new(format!("'{name}' is not a {kind}")).help(format!("use {choices}"))
}

/// The fields between colons. Open MPI 4 separates modifiers by commas too, which lists and file names may hold.
fn fields(text: &str) -> impl Iterator<Item = &str> {
    text.split(':').flat_map(|field| {
        let key = field.split('=').next().unwrap_or_default().to_ascii_lowercase();
        field.splitn(if key == "pe-list" || key == "file" { 1 } else { usize::MAX }, ',').map(str::trim)
    })
}

pub fn cpu_list(text: &str) -> Result<Mapping, SyntaxError> {
    Ok(Mapping::CpuList { cpus: ranges::parse(text).map_err(SyntaxError::new)?, ordered: false })
}

pub fn map_by(text: &str) -> Result<MapBy, SyntaxError> {
    let mut fields = fields(text).peekable();
    let mut map = MapBy::default();
    if let Some(name) = fields.next_if(|first| !first.contains('=')).filter(|name| !name.is_empty()) {
        map.method = Some(method(name, &mut fields)?);
    } else if text.trim_matches([':', ' ']).is_empty() {
        return Err("expected a mapping such as node, core or ppr:2:package".into());
    }
    let mut is_ordered = false;
    for field in fields.filter(|field| !field.is_empty()) {
        let (key, value) = field.split_once('=').map_or((field, None), |(key, value)| (key, Some(value)));
        let within = |error: SyntaxError| error.within(key);
        match (&*key.to_ascii_lowercase(), value) {
            ("pe", Some(width)) => once(&mut map.width, values::number(width, 1, MAX_CPUS).map_err(within)?, field)?,
            ("file", Some(path)) => once(&mut map.file, path.into(), field)?,
            ("pe-list", Some(list)) => {
                map.method.take_if(|method| matches!(method, MapMethod::Plain(Mapping::Slot)));
                once(&mut map.method, MapMethod::Plain(cpu_list(list).map_err(within)?), field)?;
            }
            ("hwtcpus", None) => once(&mut map.cpu_level, Level::HwThread, field)?,
            ("corecpus", None) => once(&mut map.cpu_level, Level::Core, field)?,
            ("oversubscribe", None) => once(&mut map.oversubscribe, true, field)?,
            ("nooversubscribe", None) => once(&mut map.oversubscribe, false, field)?,
            ("span", None) => map.span = true,
            ("nolocal", None) => map.no_local = true,
            ("ordered", None) => is_ordered = true,
            // They concern only spawned ranks, which take free slots either way.
            ("inherit" | "noinherit", None) => {}
            _ => {
                let known = "PE=N, SPAN, HWTCPUS, CORECPUS, OVERSUBSCRIBE, NOOVERSUBSCRIBE, NOLOCAL, ORDERED or FILE=";
                return Err(unknown("modifier", field, known));
            }
        }
    }
    match &mut map.method {
        Some(MapMethod::Rankfile) if map.file.is_none() => {
            return Err("name the file, as in rankfile:file=ranks".into());
        }
        Some(MapMethod::Plain(_)) | None if map.file.is_some() => return Err("FILE= goes with seq or rankfile".into()),
        Some(MapMethod::Plain(Mapping::CpuList { ordered, .. })) => *ordered = is_ordered,
        _ => {}
    }
    Ok(map)
}

fn method<'a>(name: &str, fields: &mut impl Iterator<Item = &'a str>) -> Result<MapMethod, SyntaxError> {
    Ok(MapMethod::Plain(match &*name.to_ascii_lowercase() {
        "slot" => Mapping::Slot,
        "node" => Mapping::Node,
        "gpu" => Mapping::Pattern { ranks: 1, unit: Unit::Gpu },
        "seq" => return Ok(MapMethod::Sequence),
        "rankfile" => return Ok(MapMethod::Rankfile),
        "ppr" => {
            let (ranks, unit) = fields.next().zip(fields.next()).ok_or("expected ppr:N:OBJECT, as in ppr:2:package")?;
            let unit = match &*unit.to_ascii_lowercase() {
                "node" => Unit::Host,
                "gpu" => Unit::Gpu,
                _ => Unit::Object(
                    level(unit)
                        .ok_or_else(|| unknown("resource", unit, &format!("node, {LEVELS}, hwthread or gpu")))?,
                ),
            };
            Mapping::Pattern { ranks: values::count(ranks)?, unit }
        }
        _ => Mapping::Object(level(name).ok_or_else(|| {
            let choices = format!("slot, node, {LEVELS}, hwthread, gpu, ppr:N:OBJECT, seq, rankfile or pe-list=CPUS");
            unknown("mapping", name, &choices)
        })?),
    }))
}

fn once<T: PartialEq>(place: &mut Option<T>, value: T, field: &str) -> Result<(), SyntaxError> {
    super::choose(place, value, "").map_err(|_| SyntaxError::new(format!("'{field}' contradicts what comes before it")))
}

pub fn rank_by(text: &str) -> Result<Ranking, SyntaxError> {
    let lower = text.to_ascii_lowercase();
    let (name, modifier) = lower.split_once(':').unwrap_or((&lower, ""));
    match (name, level(name), modifier) {
        ("slot" | "board", _, "") => Ok(Ranking::Slot),
        ("node", _, "") => Ok(Ranking::Node),
        ("fill", _, "") | (_, Some(_), "fill") => Ok(Ranking::Fill),
        ("span", _, "") | (_, Some(_), "span") => Ok(Ranking::Span),
        (_, Some(level), "") => Ok(Ranking::Object(level)),
        _ => Err(unknown("ranking", text, "slot, node, fill or span")),
    }
}

pub fn bind_to(text: &str) -> Result<BindTo, SyntaxError> {
    let mut fields = fields(text);
    let name = fields.next().unwrap_or_default();
    let binding = match &*name.to_ascii_lowercase() {
        "" if text.len() > 1 => None,
        "cpu-list" | "cpulist" => None,
        "none" => Some(Binding::Unbound),
        _ => Some(Binding::Object(
            level(name).ok_or_else(|| unknown("binding", name, &format!("none, {LEVELS} or hwthread")))?,
        )),
    };
    let mut bind = BindTo { binding, ..BindTo::default() };
    let mut overload = None;
    for field in fields {
        match &*field.to_ascii_lowercase() {
            "overload-allowed" | "overload" => once(&mut overload, true, field)?,
            "no-overload" => once(&mut overload, false, field)?,
            "report" => bind.report = true,
            "ordered" => bind.ordered = true,
            // Linux always supports binding.
            "if-supported" => {}
            _ => return Err(unknown("modifier", field, "overload-allowed, no-overload, if-supported or report")),
        }
    }
    Ok(BindTo { overload: overload == Some(true), ..bind })
}
