//! BIRD's config, and what it says of its sessions. Nothing here does I/O.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, Ipv6Addr};

use ipnet::Ipv6Net;
use waveguide_api::clip;
use waveguide_api::resources::{BgpSession, SessionState};
use waveguide_nodeconfig::network::Bgp;

use crate::node::network::Settings;

pub struct Peering<'a> {
    pub bgp: &'a Bgp,
    pub address: Ipv6Addr,
    pub mac: [u8; 6],
    pub prefixes: &'a BTreeSet<Ipv6Net>,
    pub is_closed: bool,
}

/// Terragraph's, so that a PoP keeps the one that its neighbours know.
fn router_id(asn: u32, mac: [u8; 6]) -> Ipv4Addr {
    let mac = u32::from(u16::from_be_bytes([mac[4], mac[5]]));
    [(asn >> 12) & 15 | 0x45, asn >> 4, asn & 15 | (mac & 15) << 4, mac >> 4].map(|it| it as u8).into()
}

/// By the address and not by the config's key, so that a reload finds the session again.
fn protocol(neighbour: Ipv6Addr) -> String {
    format!("peer_{}", neighbour.to_string().replace([':', '.'], "_"))
}

/// The password is the only text, and holds neither a quotation mark nor a line's end.
pub fn config(peering: &Peering, settings: &Settings) -> String {
    let (Peering { bgp, address, .. }, log) = (peering, settings.run_dir.join("bird.log"));
    let mut text = format!(
        "# Written by Waveguide's agent, which replaces any edit.
log \"{log}\" 262144 \"{log}.old\" all;
router id {id};
protocol device {{ }}
protocol kernel {{
  kernel table {table};
  ipv6 {{ import none; export all; }};
}}
protocol static announced {{
  ipv6;
{routes}}}
",
        log = log.display(),
        id = router_id(bgp.asn, peering.mac),
        table = settings.table,
        routes = String::from_iter(peering.prefixes.iter().map(|it| format!("  route {it} unreachable;\n"))),
    );
    let keepalive = bgp.keepalive.min(u16::MAX / 3);
    let password = bgp.password.replace(|c: char| c == '"' || c.is_control(), "");
    let password = if password.is_empty() { password } else { format!("  password \"{password}\";\n") };
    for (neighbour, own) in &bgp.neighbours {
        text += &format!(
            "protocol bgp {name} {{
  local {address} as {local};
  neighbor {neighbour} as {remote};
  direct;
  strict bind;
  free bind;
  keepalive time {keepalive};
  hold time {hold};
  connect delay time 1;
  connect retry time 5;
  error wait time 5, 60;
{password}{closed}  ipv6 {{
    import where {wanted}bgp_next_hop !~ fe80::/10;
    import limit {limit} action block;
    export where source = RTS_STATIC;
    next hop self;
  }};
}}
",
            name = protocol(*neighbour),
            local = bgp.asn,
            remote = own.asn,
            hold = keepalive * 3,
            closed = if peering.is_closed { "  disabled;\n" } else { "" },
            wanted = if bgp.learns_all { "" } else { "net = ::/0 && " },
            limit = own.max_prefixes.min(i32::MAX as u32),
        );
    }
    text
}

/// From the lines of `show protocols all`.
pub fn sessions(bgp: &Bgp, lines: &[String], is_closed: bool) -> Vec<BgpSession> {
    let session = |(address, neighbour): (&Ipv6Addr, &waveguide_nodeconfig::network::Neighbour)| {
        let name = protocol(*address);
        let rest = lines.iter().skip_while(|line| line.split(' ').next() != Some(&name)).skip(1);
        let own = Vec::from_iter(rest.take_while(|line| line.is_empty() || line.starts_with(' ')));
        let field = |name: &str| own.iter().find_map(|line| line.trim().strip_prefix(name)).unwrap_or_default().trim();
        let (state, message) = match field("BGP state:") {
            "Established" if field("Import limit:").contains("HIT") => {
                (SessionState::Established, "it sends more than maximumPrefixes, and the rest are left out")
            }
            "Established" => (SessionState::Established, ""),
            _ if is_closed => (SessionState::Drained, ""),
            _ => (SessionState::Down, field("Last error:")),
        };
        BgpSession {
            neighbour: address.to_string(),
            name: neighbour.name.clone(),
            asn: neighbour.asn.into(),
            learned: field("Routes:").split(' ').next().and_then(|it| it.parse().ok()).unwrap_or(0),
            message: clip(message, 200).into(),
            state,
        }
    };
    bgp.neighbours.iter().map(session).collect()
}

#[test]
fn the_router_id_is_terragraphs() {
    assert_eq!(router_id(64_675, [2, 0, 0, 0, 0x1a, 0xbc]), Ipv4Addr::new(79, 202, 195, 171));
}

#[test]
fn no_text_of_a_config_becomes_a_directive() {
    use serde_json::json;
    let settings =
        Settings::complete(Default::default(), std::time::Duration::MAX, |it| it.into(), &mut Default::default());
    let (mut random, mut written) = (fastrand::Rng::with_seed(11), 0);
    for _ in 0..3000 {
        let parts = ["\"", ";", "\n", "\r", "}", "#", "/*", "\\", "'", " ", "\0", "evil"];
        let evil = String::from_iter((0..random.u8(1..6)).map(|_| parts[random.usize(..parts.len())])) + "evil";
        let mut text = |sound: &str| if random.u8(..5) == 0 { format!("{sound}{evil}") } else { sound.into() };
        let config = json!({
            "popParams": {"POP_IFACE": text("up"), "POP_ADDR": text("2001:db8::2"), "POP_BGP_ROUTING": "1"},
            "bgpParams": {
                "localAsn": text("1"), "keepalive": text("5"), "md5Password": text("p"), "cpeNetworkPrefix": text("2001:db8:1::/48"),
                "neighbors": {&evil: {"asn": text("2"), "ipv6": text("2001:db8::1"), "hostname": evil, "maximumPrefixes": text("3")}},
            },
        });
        let network = waveguide_nodeconfig::network::Reading::of(config.as_object().unwrap()).network;
        let Some((pop, bgp)) = network.pop.as_ref().zip(network.bgp()) else { continue };
        let peering = Peering {
            bgp,
            address: pop.address.addr(),
            mac: [0; 6],
            prefixes: &network.static_prefixes(),
            is_closed: false,
        };
        for line in self::config(&peering, &settings).lines().filter(|it| it.contains("evil")) {
            let password = line.strip_prefix("  password \"").and_then(|it| it.strip_suffix("\";"));
            assert!(
                password == config["bgpParams"]["md5Password"].as_str() && line.matches('"').count() == 2,
                "{line}"
            );
            written += 1;
        }
    }
    assert!(written > 10);
}
