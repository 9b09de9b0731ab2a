//! The addresses under which other hosts may find this one.

use ipnet::IpNet;
use muster_model::{hostlist, printable};
use std::net::{IpAddr, ToSocketAddrs};

/// `wanted` lists interfaces and subnets, with commas between.
pub fn own(wanted: Option<&str>) -> Result<Vec<IpAddr>, String> {
    let all = if_addrs::get_if_addrs().map_err(|error| format!("cannot list the network interfaces: {error}"))?;
    choose(&all.iter().map(|found| (found.name.as_str(), found.ip())).collect::<Vec<_>>(), wanted)
}

fn has_interface_with(address: IpAddr) -> bool {
    if_addrs::get_if_addrs().is_ok_and(|all| all.iter().any(|found| found.ip() == address))
}

/// Whether the name stands for this machine. It is looked up only if its text does not tell.
pub fn is_this_machine(name: &str) -> bool {
    let is_own = |address: IpAddr| address.is_loopback() || has_interface_with(address);
    hostlist::is_local(name, &muster_node::machine::host_name())
        || (name, 0).to_socket_addrs().is_ok_and(|mut found| found.any(|address| is_own(address.ip())))
}

/// Unless told otherwise, an agent tries all but the loopback addresses, and keeps the first that answers.
fn choose(all: &[(&str, IpAddr)], wanted: Option<&str>) -> Result<Vec<IpAddr>, String> {
    let those = |fits: &dyn Fn(&str, IpAddr) -> bool| -> Vec<_> {
        all.iter().filter(|&&(name, address)| fits(name, address)).map(|&(_, address)| address).collect()
    };
    let Some(wanted) = wanted else {
        let outward = those(&|_, address| !address.is_loopback());
        return Ok(if outward.is_empty() { those(&|_, address| address.is_ipv4()) } else { outward });
    };
    let is_named = |item: &str, name: &str, address: IpAddr| {
        item == name
            || item.parse() == Ok(address)
            || item.parse::<IpNet>().is_ok_and(|subnet| subnet.contains(&address))
    };
    let chosen = those(&|name, address| wanted.split(',').any(|item| is_named(item.trim(), name, address)));
    if chosen.is_empty() {
        let present: Vec<_> = all.iter().map(|(name, address)| format!("{name} ({address})")).collect();
        return Err(format!(
            "--iface: this host has no interface '{}'; it has {}",
            printable(wanted),
            present.join(", ")
        ));
    }
    Ok(chosen)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interface_is_chosen_by_name_address_or_subnet() {
        let all = [("lo", "127.0.0.1"), ("eth0", "10.0.0.5"), ("ib0", "10.9.0.5")]
            .map(|(name, ip)| (name, ip.parse().unwrap()));
        assert_eq!(choose(&all, None).unwrap(), [all[1].1, all[2].1]);
        assert_eq!(choose(&all[..1], None).unwrap(), [all[0].1]);
        for wanted in ["ib0", "10.9.0.5", "10.9.0.0/16", "ib1, ib0"] {
            assert_eq!(choose(&all, Some(wanted)).unwrap(), [all[2].1]);
        }
        assert!(choose(&all, Some("ib1")).unwrap_err().contains("it has lo (127.0.0.1), eth0 (10.0.0.5), ib0"));
    }
}
