//! A node's network, as text.

use waveguide_api::resources::{CpeReport, NetworkReport, PopReport};

fn interface(it: &CpeReport) -> String {
    let prefix = match (&*it.prefix, it.is_derived) {
        ("", _) => "no prefix".into(),
        (prefix, true) => format!("{prefix} (derived)"),
        (prefix, false) => prefix.into(),
    };
    let leases = it.leases.map(|count| format!(", DHCPv6 leases: {count}")).unwrap_or_default();
    format!("{} is {}, {prefix}{leases}", it.name, if it.is_up { "up" } else { "down" })
}

fn print_pop(pop: &PopReport) {
    let state = match (pop.is_draining, pop.has_default_route) {
        (true, _) => "draining for a reboot",
        (_, true) => "with a default route",
        (_, false) => "with no default route",
    };
    say!("Uplink:   {}, {state}", pop.address);
    for it in &pop.sessions {
        let name = if it.name.is_empty() { String::new() } else { format!(" ({})", it.name) };
        say!("BGP:      {}{name} in AS {}: {}, routes learned: {}", it.neighbour, it.asn, it.state, it.learned);
    }
    if !pop.sessions.is_empty() {
        let more = Some(pop.announced_count.saturating_sub(pop.announced.len())).filter(|it| *it > 0);
        let list = if pop.announced.is_empty() { "nothing".into() } else { pop.announced.join(", ") };
        say!("Offers:   {list}{}", more.map(|it| format!(" and {it} more")).unwrap_or_default());
    }
    pop.held_back.iter().for_each(|it| say!("Not yet:  {it}"));
}

pub fn print(network: &NetworkReport) {
    say!("Prefix:   {}", if network.node_prefix.is_empty() { "none" } else { &network.node_prefix });
    network.pop.iter().for_each(print_pop);
    network.interfaces.iter().for_each(|it| say!("CPE:      {}", interface(it)));
    network.troubles().iter().for_each(|it| say!("Trouble:  {it}"));
    if !network.ignored.is_empty() {
        say!("Ignored:  {}, as the agent does not act on such keys", network.ignored.join(", "));
    }
}
