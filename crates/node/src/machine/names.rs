//! The names and addresses that stand for this machine.

use muster_model::hostlist;
use std::collections::HashSet;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::LazyLock;

static OWN_NAME: LazyLock<String> = LazyLock::new(super::host_name);

static ADDRESSES: LazyLock<Vec<IpAddr>> =
    LazyLock::new(|| if_addrs::get_if_addrs().unwrap_or_default().iter().map(if_addrs::Interface::ip).collect());

static ALIASES: LazyLock<HashSet<String>> = LazyLock::new(|| {
    let table = std::fs::read("/etc/hosts").unwrap_or_default();
    aliases(&String::from_utf8_lossy(&table), &OWN_NAME, &ADDRESSES)
});

/// Whether the name is this machine's, the address of one of its interfaces, or a name of such an address.
///
/// A list may have thousands of hosts, so the name service is asked only about names such as `ash-ib` on `ash`.
pub fn is_own(name: &str) -> bool {
    if hostlist::is_local(name, &OWN_NAME) {
        return true;
    }
    if let Ok(address) = name.parse::<IpAddr>() {
        return ADDRESSES.contains(&address);
    }
    let name = name.to_ascii_lowercase();
    let suffix = name.strip_prefix(&hostlist::short(&OWN_NAME).to_ascii_lowercase());
    let resolves_here =
        || (&*name, 0).to_socket_addrs().is_ok_and(|mut all| all.any(|it| ADDRESSES.contains(&it.ip())));
    ALIASES.contains(&name) || (suffix.is_some_and(|suffix| suffix.starts_with(['-', '.'])) && resolves_here())
}

/// The names that a file such as `/etc/hosts` gives to these addresses, or puts beside the machine's own name. The
/// other names of 127.0.0.1 are left out: people point hosts there that they reach through a tunnel.
fn aliases(table: &str, own_name: &str, addresses: &[IpAddr]) -> HashSet<String> {
    let mut found = HashSet::new();
    for line in table.lines() {
        let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
        let Some(Ok(address)) = words.next().map(str::parse::<IpAddr>) else { continue };
        let is_own = match address.is_loopback() {
            true => words.clone().any(|name| name.eq_ignore_ascii_case(own_name)),
            false => addresses.contains(&address),
        };
        if is_own {
            found.extend(words.map(str::to_ascii_lowercase));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aliases_are_the_names_of_the_machines_addresses() {
        let table = "127.0.0.1 localhost tunnel\n127.0.1.1 ash.example ash\n10.9.0.5 Fast # old\n10.9.0.6 birch-ib\n";
        let addresses = ["127.0.0.1", "10.9.0.5"].map(|address| address.parse().unwrap());
        assert_eq!(aliases(table, "ash", &addresses), ["ash.example", "ash", "fast"].map(String::from).into());
    }
}
