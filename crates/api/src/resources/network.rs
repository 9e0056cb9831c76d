//! What the hub and a node's agent tell each other of PoPs, BGP sessions and CPE interfaces.

/// On a node: the prefix that it had before it was imported. The hub allocates that one if it is free.
pub const NODE_PREFIX: &str = "waveguide.dev/node-prefix";
/// On an automatic layer: the generation that the hub wrote, a slash, and the generation of the last edit before it.
pub const ALLOCATED: &str = "waveguide.dev/allocated";
/// A node's fault starts with this if it is not that of its health command.
pub const NETWORK_FAULT: &str = "its network ";
/// A report lists no more prefixes than this in one field.
pub const MAX_REPORTED_PREFIXES: usize = 50;

words! {
    #[derive(Default)]
    pub enum SessionState {
        #[default]
        Down,
        Established,
        /// Closed for a reboot.
        Drained,
    }
}

shapes! {
    pub struct NetworkOrders {
        /// What zones call the node.
        pub id: String,
        /// The PoPs that it tells of its CPE prefixes.
        pub pops: Vec<PopContact>,
    }

    pub struct PopContact {
        /// The PoP.
        pub name: String,
        /// Each with its port.
        pub addresses: Vec<String>,
    }

    pub struct NetworkReport {
        /// The prefix that it uses.
        pub node_prefix: String,
        /// Present if its config makes it a PoP.
        pub pop: Option<PopReport>,
        /// Its CPE interfaces.
        pub interfaces: Vec<CpeReport>,
        /// The PoPs that know of its prefixes.
        pub told_pops: Vec<String>,
        /// Those that it cannot tell.
        pub unreached_pops: Vec<String>,
        /// What it could not set up.
        pub faults: Vec<String>,
        /// The keys of its config that are for software outside Waveguide.
        pub ignored: Vec<String>,
    }

    pub struct PopReport {
        /// The uplink's address.
        pub address: String,
        /// The uplink is down, or has no carrier.
        pub is_down: bool,
        /// Whether it gives the mesh a default route.
        pub has_default_route: bool,
        /// It is about to reboot.
        pub is_draining: bool,
        /// One for each BGP neighbour.
        pub sessions: Vec<BgpSession>,
        /// The first 50 prefixes that it announces.
        pub announced: Vec<String>,
        /// How many it announces.
        pub announced_count: usize,
        /// The first 50 that it does not, each with the reason.
        pub held_back: Vec<String>,
        /// That of the e2e-network-prefix that it goes by.
        pub network_prefix: String,
        /// The hash of the zone that it goes by.
        pub zone: String,
        /// Where nodes tell it of their prefixes. Empty unless it announces those.
        pub listens: Vec<String>,
    }

    pub struct BgpSession {
        /// The neighbour's address.
        pub neighbour: String,
        /// Its hostname and domainname.
        pub name: String,
        /// Its AS number.
        pub asn: u64,
        /// Down, Established or Drained.
        pub state: SessionState,
        /// How many routes were taken from it.
        pub learned: usize,
        /// Why it last went down, or that it is at its prefix limit.
        pub message: String,
    }

    pub struct CpeReport {
        /// As in cpeConfig.
        pub name: String,
        /// Empty if it has none.
        pub prefix: String,
        /// The prefix is a part of the node's own.
        pub is_derived: bool,
        /// Whether it has a link.
        pub is_up: bool,
        /// Present if it relays DHCPv6: how many addresses and prefixes its clients hold.
        pub leases: Option<usize>,
        /// Why it serves fewer clients than it should.
        pub message: String,
    }
}

impl PopReport {
    pub fn established(&self) -> usize {
        self.sessions.iter().filter(|it| it.state == SessionState::Established).count()
    }

    /// What `zone` holds for this value of `topologyInfo.zoneNodes`.
    pub fn zone_hash(zone: &str) -> String {
        crate::digest(zone)[..12].into()
    }
}

impl NetworkReport {
    /// What an operator should see to. Empty if all is well.
    pub fn troubles(&self) -> Vec<String> {
        let sessions = self.pop.iter().flat_map(|pop| &pop.sessions).filter_map(|it| match it.state {
            SessionState::Down => Some(format!("BGP with {} is down: {}", it.neighbour, it.message)),
            _ => (!it.message.is_empty()).then(|| format!("BGP with {}: {}", it.neighbour, it.message)),
        });
        let interfaces = self.interfaces.iter().filter(|it| !it.message.is_empty());
        let uplink = self.pop.iter().filter(|it| it.is_down).map(|_| "its uplink is down".into());
        let all =
            self.faults.iter().cloned().chain(uplink).chain(sessions.map(|it| it.trim_end_matches([':', ' ']).into()));
        all.chain(interfaces.map(|it| format!("{}: {}", it.name, it.message)))
            .chain(self.unreached_pops.iter().map(|pop| format!("it cannot tell the PoP {pop} of its prefixes")))
            .collect()
    }
}

/// A node's fault as a sentence. `lead` goes before that of a health command.
pub fn fault_in_words(lead: &str, fault: &str) -> String {
    if fault.starts_with(NETWORK_FAULT) { fault.into() } else { format!("{lead}: {fault}") }
}
