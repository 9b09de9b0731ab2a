//! Hostfiles and host lists, in every launcher's spelling.

use super::{first_setting, first_word};
use crate::mpi::policy::hydra;
use crate::mpi::relative_hosts::is_relative;
use crate::{Line, Source, SyntaxError, values};
use muster_model::hostlist::{self, BadHostList, MAX_HOSTS};
use muster_model::placement::{Binding, HostSlots};
use muster_model::{Login, MAX_RANKS};
use std::net::Ipv6Addr;
use std::ops::Range;

/// One host of a file or a list.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mention {
    pub host: HostSlots,
    /// It has no count, not even `*`.
    pub is_bare: bool,
    pub login: Option<Box<Login>>,
    pub binding: Option<Box<Binding>>,
    /// The bytes of the file that name it.
    pub span: Range<usize>,
}

/// Which hosts a list may name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Naming {
    Absolute,
    /// Those such as `+n0` too, which the caller resolves.
    Relative,
}

pub fn read(source: &Source) -> Result<Vec<Mention>, SyntaxError> {
    read_with(source, Naming::Absolute)
}

pub fn read_with(source: &Source, naming: Naming) -> Result<Vec<Mention>, SyntaxError> {
    let mut mentions = Vec::new();
    for (line, text) in source.entries() {
        let (hosts, settings) = first_word(text);
        let first = mentions.len();
        add_list(&mut mentions, hosts, None, naming).map_err(|error| line.blame(hosts, error))?;
        for mention in &mut mentions[first..] {
            mention.span = source.span_of(hosts);
            apply_settings(mention, settings, line)?;
        }
    }
    if mentions.is_empty() {
        let error = SyntaxError::new(format!("'{}' names no host", source.name()));
        return Err(error.help("write one on each line, as in: ash slots=4"));
    }
    Ok(mentions)
}

/// `a,b:4,n[1-3]:2`. A name without a count gets `bare`; the count `*` leaves it to the host's cores.
pub fn list(text: &str, bare: Option<u32>) -> Result<Vec<Mention>, SyntaxError> {
    list_with(text, bare, Naming::Absolute)
}

pub fn list_with(text: &str, bare: Option<u32>, naming: Naming) -> Result<Vec<Mention>, SyntaxError> {
    let mut mentions = Vec::new();
    add_list(&mut mentions, &Vec::from_iter(text.split_whitespace()).join(","), bare, naming)?;
    if mentions.is_empty() { Err("expected hosts, as in ash:4,birch:4".into()) } else { Ok(mentions) }
}

fn add_list(mentions: &mut Vec<Mention>, text: &str, bare: Option<u32>, naming: Naming) -> Result<(), SyntaxError> {
    check_no_count(text, "write a host's slots after a colon, as in ash:4")?;
    for item in hostlist::items(text) {
        let (user, item) = item.rsplit_once('@').map_or((None, item), |(user, host)| (Some(user), host));
        user.into_iter().try_for_each(check_name)?;
        let login = user.map(|user| Box::new(Login { user: Some(user.into()), ..Login::default() }));
        let (names, count) = split_count(item);
        let slots = match count {
            None => bare,
            Some("*" | "auto") => None,
            Some(count) => Some(slots(count).map_err(|error| error.help("the count after ':' is the host's slots"))?),
        };
        if names.is_empty() {
            check_name(names)?;
        }
        for name in hostlist::expand(names).map_err(SyntaxError::new)? {
            if naming == Naming::Absolute || !is_relative(&name) {
                check_name(&name)?;
            }
            let host = HostSlots::new(name, slots);
            mentions.push(Mention { host, is_bare: count.is_none(), login: login.clone(), ..Mention::default() });
        }
        if mentions.len() > MAX_HOSTS {
            return Err(SyntaxError::new(BadHostList::TooMany));
        }
    }
    Ok(())
}

/// A spreadsheet saves a host and its count as `ash,4`, which would read as two hosts.
pub fn check_no_count(list: &str, fix: &str) -> Result<(), SyntaxError> {
    let is_number = |item: &&str| item.bytes().all(|byte| byte.is_ascii_digit());
    match hostlist::items(list).find(is_number) {
        Some(number) if !hostlist::items(list).all(|item| is_number(&item)) => {
            Err(SyntaxError::new(format!("'{number}' is a number, where a host's name belongs")).help(fix))
        }
        _ => Ok(()),
    }
}

/// An IPv6 address takes a count only in brackets.
fn split_count(item: &str) -> (&str, Option<&str>) {
    let is_address = |text: &str| text.parse::<Ipv6Addr>().is_ok();
    match item.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((address, "")) if is_address(address) => (address, None),
        Some((address, count)) if is_address(address) => (address, Some(count.trim_start_matches(':'))),
        _ if is_address(item) => (item, None),
        _ => item.split_once(':').map_or((item, None), |(name, count)| (name, Some(count))),
    }
}

/// Names reach ssh's command line, where a leading dash would make an option.
pub fn check_name(name: &str) -> Result<(), SyntaxError> {
    let is_plain = name.chars().all(|letter| letter.is_alphanumeric() || "._-:".contains(letter));
    if is_plain && !name.is_empty() && !name.starts_with('-') {
        return Ok(());
    }
    Err(SyntaxError::new(format!("'{name}' is not a name")).help("use letters, digits, '.', '_' and '-'"))
}

pub fn slots(text: &str) -> Result<u32, SyntaxError> {
    values::number(text, 0, MAX_RANKS)
}

fn apply_settings(mention: &mut Mention, mut rest: &str, line: Line) -> Result<(), SyntaxError> {
    let Mention { host, is_bare, login, binding, .. } = mention;
    let (count, after) = first_word(rest);
    if host.slots.is_none() && count.starts_with(|letter: char| letter.is_ascii_digit()) {
        host.slots = Some(slots(count).map_err(|error| line.blame(count, error))?);
        // Grid Engine goes on with a queue and a range of processors.
        rest = if first_setting(after).is_none() && first_word(after).0.contains('@') { "" } else { after };
    }
    while !rest.is_empty() {
        let unknown = |word: &str| {
            let error = SyntaxError::new(format!("'{word}' has no meaning in a hostfile"));
            line.blame(
                word,
                error.help("write one host on a line, then slots=N, max_slots=N, user=, port=, ifhn= or binding="),
            )
        };
        let (key, value, after) = first_setting(rest).ok_or_else(|| unknown(first_word(rest).0))?;
        let blame = |error| line.blame(value, error);
        let name = || check_name(value).map(|()| Some(value.to_owned())).map_err(blame);
        let once = |count: &mut Option<u32>| match count.replace(slots(value).map_err(blame)?) {
            Some(_) => Err(line.blame(key, SyntaxError::new("the line gives this count twice").help("keep one"))),
            None => Ok(()),
        };
        match &*key.to_ascii_lowercase().replace('-', "_") {
            "slots" | "slot" | "cpu" | "cpus" | "count" => once(&mut host.slots)?,
            "max_slots" | "slots_max" | "max_cpu" | "cpu_max" | "max_count" | "count_max" => once(&mut host.max_slots)?,
            "user" | "username" | "user_name" => login.get_or_insert_default().user = name()?,
            "ifhn" => login.get_or_insert_default().interface_name = name()?,
            "binding" => {
                let known = hydra::bind_to(value).map_err(blame)?;
                *binding = Some(known.ok_or_else(|| blame("expected a value of Hydra's -bind-to".into()))?.into());
            }
            "port" => {
                login.get_or_insert_default().port = Some(values::number(value, 1, 65_535).map_err(blame)? as u16)
            }
            _ => return Err(unknown(key)),
        }
        if let Some((slots, most)) = host.slots.zip(host.max_slots).filter(|(slots, most)| most < slots) {
            let error = SyntaxError::new(format!("max_slots={most} is below slots={slots}"));
            return Err(blame(error.help("raise max_slots, or lower slots")));
        }
        rest = after;
    }
    host.slots = host.slots.or(host.max_slots);
    *is_bare &= host.slots.is_none();
    Ok(())
}

/// Makes one mention of a host that comes several times in a row.
pub fn join_neighbours(hosts: impl IntoIterator<Item = HostSlots>) -> Vec<HostSlots> {
    let mut joined: Vec<HostSlots> = Vec::new();
    for host in hosts {
        match joined.last_mut().filter(|last| last.name.eq_ignore_ascii_case(&host.name)) {
            Some(last) => {
                last.slots = Some(last.slots.unwrap_or(1).saturating_add(host.slots.unwrap_or(1)));
                last.max_slots = last.max_slots.zip(host.max_slots).map(|(a, b)| a.saturating_add(b));
            }
            None => joined.push(host),
        }
    }
    joined
}
