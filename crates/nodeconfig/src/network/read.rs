//! From a config to its network.

use std::collections::BTreeMap;

use ipnet::Ipv6Net;
use serde_json::Value;

use super::*;
use crate::tree;

pub(super) const LEGACY_KEYS: [&str; 2] = ["CPE_INTERFACE", "CPE_IFACE_IP_PREFIX"];
const DEFAULT_KEEPALIVE: u32 = 10;
const DEFAULT_MAX_PREFIXES: u32 = 128;
/// A huge bad config must not make a huger answer.
const MAX_FAULTS: usize = 100;

/// Copies what [`read`] looks at, with Terragraph's merge.
pub(super) fn merge_relevant(into: &mut Tree, from: &Tree) {
    let parts: [(&str, &[&str]); 6] = [
        ("popParams", &[]),
        ("bgpParams", &[]),
        ("cpeConfig", &[]),
        ("kvstoreParams", &[]),
        (TOPOLOGY_INFO, &HUB_KEYS),
        ("envParams", &LEGACY_KEYS),
    ];
    for (name, only) in parts {
        let value = match (from.get(name), only) {
            (Some(value), []) => value.clone(),
            (Some(value), _) => Value::from_iter(only.iter().filter_map(|key| Some((*key, value.get(key)?.clone())))),
            (None, _) => continue,
        };
        if value.as_object().is_none_or(|inner| !inner.is_empty()) {
            tree::merge(into, &Tree::from_iter([(name.to_owned(), value)]));
        }
    }
}

struct Reader<'a> {
    config: &'a Tree,
    faults: Vec<Fault>,
    ignored: Vec<String>,
}

pub(super) fn read(config: &Tree) -> Reading {
    let mut reader = Reader { config, faults: Vec::new(), ignored: Vec::new() };
    let mut network = Network {
        node_prefix: reader.value(&[TOPOLOGY_INFO, NODE_PREFIX_KEY], values::prefix),
        network_prefix: reader.value(&[TOPOLOGY_INFO, NETWORK_PREFIX_KEY], values::prefix),
        former_prefixes: reader.value(&[TOPOLOGY_INFO, FORMER_PREFIXES_KEY], values::prefixes).unwrap_or_default(),
        zone: reader.value(&[TOPOLOGY_INFO, ZONE_KEY], values::text).unwrap_or_default().into(),
        seed: reader.value(&super::SEED_PATH, values::seed),
        pop: reader.pop().map(Box::new),
        cpe: reader.interfaces(),
        ..Network::default()
    };
    for name in ["e2e-ctrl-url", "e2e-ctrl-url-backup"] {
        let (url, address) = reader.value(&["kvstoreParams", name], values::endpoint).unzip();
        network.hubs.extend(url);
        network.servers.extend(address.flatten());
    }
    for name in reader.names(&["kvstoreParams"]).into_iter().filter(|name| name.starts_with("e2e-aggr-url")) {
        network.servers.extend(reader.get(&["kvstoreParams", name]).and_then(|it| values::endpoint(it).ok()?.1));
    }
    Reading { network: Network { ignored: reader.ignored, ..network }, faults: reader.faults }
}

impl<'a> Reader<'a> {
    /// Terragraph's bases leave a key unset by an empty string.
    fn get(&self, path: &[&str]) -> Option<&'a Value> {
        tree::get(self.config, path).filter(|it| !it.is_null() && *it != "")
    }

    fn note(&mut self, path: &[&str], flaw: Flaw, is_in_value: bool, message: impl Into<String>) {
        if self.faults.len() < MAX_FAULTS {
            let path = path.iter().map(|part| (*part).to_owned()).collect();
            self.faults.push(Fault { path, flaw, is_in_value, message: message.into() });
        }
    }

    fn judged<T>(&mut self, path: &[&str], flaw: Flaw, read: impl Fn(&'a Value) -> Result<T, String>) -> Option<T> {
        read(self.get(path)?).map_err(|why| self.note(path, flaw, true, why)).ok()
    }

    fn value<T>(&mut self, path: &[&str], read: impl Fn(&'a Value) -> Result<T, String>) -> Option<T> {
        self.judged(path, Flaw::Wrong, read)
    }

    fn is_on(&mut self, path: &[&str]) -> bool {
        self.value(path, values::switch).unwrap_or(false)
    }

    fn names(&mut self, path: &[&str]) -> Vec<&'a str> {
        let map = self.value(path, |it| it.as_object().ok_or("must be a map".into()));
        map.into_iter().flat_map(Tree::keys).map(String::as_str).collect()
    }

    fn require(&mut self, path: &[&str], purpose: &str) {
        if self.get(path).is_none() {
            self.note(path, Flaw::Unusable, false, format!("is needed for {purpose}; set it too"));
        }
    }

    fn ignore(&mut self, path: &[&str]) {
        let is_set = |it: &Value| values::switch(it) != Ok(false) && it.as_object().is_none_or(|it| !it.is_empty());
        self.ignored.extend(self.get(path).is_some_and(is_set).then(|| key::format(path)));
    }

    fn pop(&mut self) -> Option<Pop> {
        let at = |name| ["popParams", name];
        self.names(&["popParams"]);
        let (interface, address, length) = (
            self.value(&at("POP_IFACE"), values::interface),
            self.value(&at("POP_ADDR"), values::address),
            self.value(&at("POP_ADDR_PREFIX_LEN"), |it| values::number(it, 64..=126)).unwrap_or(64),
        );
        let address = address.and_then(|address| Ipv6Net::new(address, length as u8).ok());
        let vlan = self.value(&at("POP_VLAN_ID"), |it| values::number(it, 1..=4094)).map(|id| id as u16);
        let (is_static, has_bgp) = (self.is_on(&at("POP_STATIC_ROUTING")), self.is_on(&at("POP_BGP_ROUTING")));
        let gateway = self.value(&at("GW_ADDR"), values::gateway).filter(|_| is_static);
        let bgp = self.bgp(has_bgp, address);
        if is_static || has_bgp {
            ["POP_IFACE", "POP_ADDR"].into_iter().for_each(|name| self.require(&at(name), "a PoP's routing"));
        }
        if is_static {
            self.require(&at("GW_ADDR"), "POP_STATIC_ROUTING");
        }
        if let Some((gateway, address)) = gateway.zip(address).filter(|(it, _)| !it.is_unicast_link_local()) {
            self.check_on_link(&at("GW_ADDR"), gateway, address);
        }
        ["VPP_ADDR", "NAT64_POP_ENABLED"].into_iter().for_each(|name| self.ignore(&at(name)));
        Some(Pop { interface: interface?, vlan, address: address?, gateway, bgp })
    }

    fn check_on_link(&mut self, path: &[&str], other: std::net::Ipv6Addr, uplink: Ipv6Net) -> bool {
        match uplink.contains(&other) {
            true if other == uplink.addr() => self.note(path, Flaw::Wrong, false, "must not be the PoP's own POP_ADDR"),
            true => return true,
            false => self.note(path, Flaw::Unusable, false, "must be in the subnet of popParams.POP_ADDR"),
        }
        false
    }

    fn bgp(&mut self, is_on: bool, uplink: Option<Ipv6Net>) -> Option<Bgp> {
        let at = |name| ["bgpParams", name];
        self.names(&["bgpParams"]);
        let asn = self.value(&at("localAsn"), values::asn);
        let keepalive = self.value(&at("keepalive"), |it| values::number(it, 1..=65_535));
        let password = is_on.then(|| self.judged(&at("md5Password"), Flaw::Unusable, values::password));
        let bgp = Bgp {
            asn: asn.unwrap_or_default(),
            neighbours: self.neighbours(is_on, uplink),
            keepalive: keepalive.unwrap_or(DEFAULT_KEEPALIVE) as u16,
            password: password.flatten().unwrap_or_default(),
            learns_all: self.is_on(&at("allowNonDefaultRoutes")),
            skips_prefix_check: self.is_on(&at("noPrefixCheck")),
            announces_cpe: self.is_on(&at("cpePrefixesAutoAdvertisement")),
            specific: self.value(&at("specificNetworkPrefixes"), values::prefixes).unwrap_or_default(),
            delegated: self.value(&at("delegatedNetworkPrefixes"), values::prefixes).unwrap_or_default(),
            cpe_range: self.value(&at("cpeNetworkPrefix"), values::prefix),
        };
        if is_on {
            self.require(&at("localAsn"), "POP_BGP_ROUTING");
        }
        let lacks_password = bgp.password.is_empty() && self.get(&at("md5Password")).is_some();
        Some(bgp).filter(|_| is_on && asn.is_some() && !lacks_password)
    }

    fn neighbours(&mut self, is_on: bool, uplink: Option<Ipv6Net>) -> BTreeMap<std::net::Ipv6Addr, Neighbour> {
        let (list, mut all) = (["bgpParams", "neighbors"], BTreeMap::new());
        let names = self.names(&list);
        if names.len() > MAX_NEIGHBOURS {
            self.note(&list, Flaw::Wrong, false, format!("must have at most {MAX_NEIGHBOURS} entries"));
        } else if names.is_empty() && is_on {
            self.note(&list, Flaw::Unusable, false, "is needed for POP_BGP_ROUTING; add a neighbour's asn and ipv6");
        }
        for name in names.into_iter().take(MAX_NEIGHBOURS) {
            let at = |field| ["bgpParams", "neighbors", name, field];
            self.names(&at("")[..3]);
            let (asn, address) = (self.value(&at("asn"), values::asn), self.value(&at("ipv6"), values::gateway));
            let max_prefixes = self.value(&at("maximumPrefixes"), |it| values::number(it, 1..=u32::MAX));
            let parts = ["hostname", "domainname"].map(|field| self.value(&at(field), values::text));
            let name = Vec::from_iter(parts.into_iter().flatten()).join(".").replace(char::is_control, " ");
            ["asn", "ipv6"].into_iter().filter(|_| is_on).for_each(|field| self.require(&at(field), "a neighbour"));
            let Some((asn, address)) = asn.zip(address) else { continue };
            let is_repeated = all.contains_key(&address);
            if is_repeated {
                self.note(&at("ipv6"), Flaw::Wrong, false, "must differ from that of every other neighbour");
            } else if uplink.filter(|_| is_on).is_none_or(|uplink| self.check_on_link(&at("ipv6"), address, uplink)) {
                let max_prefixes = max_prefixes.unwrap_or(DEFAULT_MAX_PREFIXES);
                all.insert(address, Neighbour { asn, max_prefixes, name: waveguide_api::clip(&name, 100).into() });
            }
        }
        all
    }

    fn interfaces(&mut self) -> BTreeMap<String, Cpe> {
        let mut names = self.names(&["cpeConfig"]);
        names.sort_unstable();
        if names.is_empty() {
            let [name, prefix] = LEGACY_KEYS.map(|name| ["envParams", name]);
            let (name, own) = (self.value(&name, values::interface), self.value(&prefix, values::cpe_prefix));
            let is_sound = own.is_some() || self.get(&prefix).is_none();
            let cpe = Cpe { prefix: own, relay: None, is_legacy: true };
            return BTreeMap::from_iter(name.filter(|_| is_sound).map(|name| (name, cpe)));
        } else if names.len() > MAX_CPE_INTERFACES {
            self.note(&["cpeConfig"], Flaw::Wrong, false, format!("must have at most {MAX_CPE_INTERFACES} interfaces"));
            return BTreeMap::new();
        }
        names.into_iter().filter_map(|name| Some((name.to_owned(), self.interface(name)?))).collect()
    }

    fn interface(&mut self, name: &str) -> Option<Cpe> {
        let at = |field| ["cpeConfig", name, field];
        let own = &at("")[..2];
        if !is_interface_name(name) {
            self.note(own, Flaw::Wrong, false, format!("this key {}", values::INTERFACE_NAME));
            return None;
        } else if self.get(&["popParams", "POP_IFACE"]).is_some_and(|uplink| uplink == name)
            && self.get(&["popParams", "POP_ADDR"]).is_some()
            && self.get(&["popParams", "POP_VLAN_ID"]).is_none()
        {
            self.note(own, Flaw::Wrong, false, "is the PoP's uplink as well; take another interface");
            return None;
        }
        self.value(own, |it| it.as_object().ok_or("must be a map".into()))?;
        let (prefix, relay) = (self.value(&at("prefix"), values::cpe_prefix), self.relay(name));
        self.ignore(&at("policers"));
        if self.is_on(&at("wiredSecurityEnable")) {
            let why = "the agent has no 802.1X, and does not serve a port that should have it; set it to false";
            self.note(&at("wiredSecurityEnable"), Flaw::Unusable, false, why);
            return None;
        }
        (prefix.is_some() || self.get(&at("prefix")).is_none()).then_some(Cpe { prefix, relay, is_legacy: false })
    }

    fn relay(&mut self, name: &str) -> Option<Relay> {
        let at = |field| ["cpeConfig", name, "dhcpRelay", field];
        self.names(&at("")[..3]);
        let is_on = self.is_on(&at("enabled"));
        // Terragraph's metadata admits any run of digits and colons, and its runbook has one that is no address.
        let server = self.judged(&at("dhcpServerIp"), Flaw::Unusable, values::address);
        let enterprise = self.value(&at("enterpriseId"), |it| values::number(it, 1..=i32::MAX as u32));
        let remote_id = self.value(&at("remoteIdMac"), values::mac_address);
        let (has_37, subscriber_id) =
            (self.is_on(&at("dhcpOptionRemoteId")), self.is_on(&at("dhcpOptionSubscriberId")));
        if !is_on {
            return None;
        } else if has_37 && self.get(&at("enterpriseId")).is_none() {
            self.note(&at("dhcpOptionRemoteId"), Flaw::Doubtful, false, "has no effect without an enterpriseId");
        }
        self.require(&at("dhcpServerIp"), "the relay");
        Some(Relay { server: server?, enterprise: enterprise.filter(|_| has_37), remote_id, subscriber_id })
    }
}
