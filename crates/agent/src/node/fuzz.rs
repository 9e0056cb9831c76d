//! Lets the fuzzer reach parsers that are private.

use dhcproto::v6::MessageType;
use waveguide_nodeconfig::network::Reading;

use super::network::bird::text::sessions;
use super::network::relay::wire::{Envelope, Message};

/// What the relay passes on must read as the same.
pub fn datagram(bytes: &[u8]) {
    _ = [MessageType::RelayForw, MessageType::RelayRepl].map(|kind| Message::within(bytes, kind));
    if let Some((read, written)) = Envelope::read(bytes).and_then(|it| it.write([]).map(|written| (it, written))) {
        assert_eq!(Envelope::read(&written), Some(read));
    }
}

pub fn texts(settings: &std::path::Path, text: &str) {
    _ = (super::settings::Settings::read(settings), super::slots::rauc_status(text), super::network::read(text));
    _ = (super::trial::Verdict::read(text), crate::local::names(text));
    let config = serde_json::json!({
        "popParams": {"POP_IFACE": "up", "POP_ADDR": "2001:db8::2", "POP_BGP_ROUTING": "1"},
        "bgpParams": {"localAsn": "1", "neighbors": {"0": {"asn": "2", "ipv6": "2001:db8::1"}}},
    });
    let network = config.as_object().map(|config| Reading::of(config).network);
    let bgp = network.as_ref().and_then(|it| it.bgp()).expect("the config is sound");
    sessions(bgp, &Vec::from_iter(text.lines().map(String::from)), false);
}
