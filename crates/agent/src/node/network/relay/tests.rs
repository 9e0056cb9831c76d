use dhcproto::Encodable;
use dhcproto::v6::{self, DhcpOption, MessageType, OptionCode};
use waveguide_nodeconfig::network;

use super::rules::{MAX_HOST_RATE, MAX_PENDING, MAX_RATE, Outgoing};
use super::wire::{Envelope, MAX_HOPS};
use super::*;

const CLIENT: Ipv6Addr = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0xc);
const SERVER: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0xff, 0, 0, 0, 0, 1);
const LAN: u32 = 2;
const MESH: u32 = 3;
const MAX_LEASES: usize = 8;

fn relay(enterprise: Option<u32>, remote_id: Option<[u8; 6]>, subscriber_id: bool) -> Relay {
    let own = network::Relay { server: SERVER, enterprise, remote_id, subscriber_id };
    let mut relay = Relay::new(Leases::default(), MAX_LEASES);
    relay.customers = vec![(LAN, net("2001:db8:1::/64")), (7, net("2001:db8:7::/64"))];
    relay.set_ports(vec![Port {
        name: "lan".into(),
        link: LAN,
        mac: [1; 6],
        prefix: net("2001:db8:1::/64"),
        relay: own,
    }]);
    relay
}

fn net(text: &str) -> Ipv6Net {
    text.parse().unwrap()
}

fn message(kind: MessageType, client: u8, prefix: Ipv6Net, lifetime: u32) -> Vec<u8> {
    let mut message = v6::Message::new_with_id(kind, [client; 3]);
    let (prefix_ip, prefix_len, opts) = (prefix.addr(), prefix.prefix_len(), Default::default());
    let inner = v6::IAPrefix { preferred_lifetime: 0, valid_lifetime: lifetime, prefix_len, prefix_ip, opts };
    message.opts_mut().insert(DhcpOption::ClientId(vec![client; 10]));
    message.opts_mut().insert(DhcpOption::IAPD(v6::IAPD {
        id: 1,
        t1: 0,
        t2: 0,
        opts: [DhcpOption::IAPrefix(inner)].into_iter().collect(),
    }));
    message.to_vec().unwrap()
}

fn wrapped(kind: MessageType, hops: u8, inner: &[u8]) -> Vec<u8> {
    Envelope { kind, hops, link: Ipv6Addr::UNSPECIFIED, peer: CLIENT, interface: Some(b"lan"), inner }
        .write([])
        .unwrap()
}

fn from_client(relay: &mut Relay, bytes: &[u8], now: u64) -> Result<Outgoing, Dropped> {
    relay.receive(&Datagram { from: CLIENT, link: LAN, mac: Some([2; 6]), bytes }, now)
}

fn from_server(relay: &mut Relay, inner: &[u8], now: u64) -> Result<Outgoing, Dropped> {
    relay.receive(
        &Datagram { from: SERVER, link: MESH, mac: None, bytes: &wrapped(MessageType::RelayRepl, 0, inner) },
        now,
    )
}

fn lease(relay: &mut Relay, client: u8, prefix: Ipv6Net, lifetime: u32, now: u64) -> Result<Outgoing, Dropped> {
    from_client(relay, &message(MessageType::Request, client, prefix, 0), now)?;
    from_server(relay, &message(MessageType::Reply, client, prefix, lifetime), now)
}

#[test]
fn each_option_has_its_own_key() {
    let solicit = message(MessageType::Solicit, 1, net("::/0"), 0);
    let options = |mut relay: Relay, bytes: &[u8]| {
        let sent = from_client(&mut relay, bytes, 0).unwrap();
        assert_eq!(
            (*sent.to.ip(), sent.source, Envelope::read(&sent.bytes).unwrap().inner),
            (SERVER, net("2001:db8:1::1/128").addr(), bytes)
        );
        let all =
            wire::options(&sent.bytes[34..]).unwrap().into_iter().filter(|(code, _)| *code != OptionCode::RelayMsg);
        Vec::from_iter(all.map(|(code, data)| (u16::from(code), data.to_vec())))
    };
    let (name, remote, subscriber) =
        ((18, b"lan".to_vec()), |mac| (37, [vec![0, 0, 48, 57], vec![mac; 6]].concat()), (38, vec![2; 6]));
    assert_eq!(options(relay(Some(12_345), None, false), &solicit), [name.clone(), remote(1)]);
    assert_eq!(options(relay(None, None, true), &solicit), [name.clone(), subscriber.clone()]);
    assert_eq!(options(relay(Some(12_345), Some([9; 6]), true), &solicit), [name.clone(), remote(9), subscriber]);
    assert_eq!(options(relay(Some(12_345), None, true), &wrapped(MessageType::RelayForw, 0, &solicit)), [name]);
}

#[test]
fn a_lease_lasts_until_its_holder_or_its_time_ends_it() {
    let (mut relay, prefix) = (relay(None, None, false), net("2001:db8:d::/56"));
    assert_eq!(lease(&mut relay, 1, prefix, 100, 0).unwrap().to.to_string(), "[fe80::c%2]:546");
    from_client(&mut relay, &message(MessageType::Release, 2, prefix, 0), 1).unwrap();
    lease(&mut relay, 2, prefix, 0, 1).unwrap();
    assert!(!relay.leases.expire(99) && relay.leases.all[&prefix].via == CLIENT && relay.leases.expire(100));
    for end in [MessageType::Release, MessageType::Decline, MessageType::Renew] {
        lease(&mut relay, 1, prefix, u32::MAX, 2).unwrap();
        assert!(!relay.leases.expire(u64::MAX));
        from_client(&mut relay, &message(end, 1, prefix, 0), 2).unwrap();
        from_server(&mut relay, &message(MessageType::Reply, 1, prefix, u32::from(end != MessageType::Renew)), 2)
            .unwrap();
        assert_eq!(relay.leases.all.len(), 0, "{end:?}");
    }
    // Through another relay, the answer and the route go to that one.
    from_client(&mut relay, &wrapped(MessageType::RelayForw, 0, &message(MessageType::Request, 3, prefix, 0)), 3)
        .unwrap();
    let sent =
        from_server(&mut relay, &wrapped(MessageType::RelayRepl, 0, &message(MessageType::Reply, 3, prefix, 9)), 3);
    assert_eq!((sent.unwrap().to.port(), relay.leases.all.len()), (547, 1));
}

#[test]
fn leases_count_down_across_a_reboot_whatever_the_clock_says() {
    let left = |stored: i64, clock: i64| {
        let mut relay = relay(None, None, false);
        lease(&mut relay, 1, net("2001:db8:d::/56"), 100, 5000).unwrap();
        relay.leases.at = Moment { boot: "a".into(), uptime: 5010, clock: stored };
        let mut leases: Leases = serde_json::from_str(&serde_json::to_string(&relay.leases).unwrap()).unwrap();
        leases.resume(Moment { boot: "b".into(), uptime: 7, clock });
        leases.all.values().next().map(|it| it.until.unwrap() - 7)
    };
    let now = 1_800_000_000;
    assert_eq!(
        [left(now, now + 30), left(now, now + 90), left(now, 7), left(5010, now)],
        [Some(60), None, Some(90), Some(90)]
    );
}

#[test]
fn only_the_servers_answer_to_a_question_teaches_it() {
    let (mut relay, prefix) = (relay(None, None, false), net("2001:db8:d::/56"));
    let reply = message(MessageType::Reply, 1, prefix, 100);
    assert_eq!(from_server(&mut relay, &reply, 0), Err(Dropped::Unasked));
    from_client(&mut relay, &message(MessageType::Request, 1, prefix, 100), 0).unwrap();
    for (from, link) in [(SERVER, LAN), (SERVER, 7), (CLIENT, MESH)] {
        let bytes = &wrapped(MessageType::RelayRepl, 0, &reply);
        assert_eq!(relay.receive(&Datagram { from, link, mac: None, bytes }, 0), Err(Dropped::Misplaced));
    }
    assert_eq!(from_client(&mut relay, &reply, 0), Err(Dropped::Misplaced));
    from_server(&mut relay, &message(MessageType::Advertise, 1, prefix, 100), 0).unwrap();
    for odd in ["::/0", "2001:db8::/32", "fe80::/64"] {
        assert_eq!(lease(&mut relay, 1, net(odd), 100, 0), Err(Dropped::UnsoundPrefix));
    }
    let request = message(MessageType::Request, 1, prefix, 0);
    assert_eq!(from_client(&mut relay, &wrapped(MessageType::RelayForw, MAX_HOPS, &request), 0), Err(Dropped::TooFar));
    let nested = (0..50).fold(request, |inner, _| wrapped(MessageType::RelayForw, 0, &inner));
    assert_eq!(from_client(&mut relay, &nested, 0), Err(Dropped::Malformed));
    assert_eq!(relay.leases.all.len(), 0);
}

#[test]
fn its_tables_and_its_rate_are_bounded() {
    let (mut relay, all) =
        (relay(None, None, false), Vec::from_iter(net("2001:db8:d::/48").subnets(56).unwrap().take(20)));
    let results = Vec::from_iter(all.iter().map(|it| lease(&mut relay, 1, *it, 100, 0).err()));
    assert_eq!(results, [vec![None; MAX_LEASES], vec![Some(Dropped::TableFull); 12]].concat());
    assert!(lease(&mut relay, 1, all[0], 100, 0).is_ok() && relay.leases.all.len() == MAX_LEASES);
    let solicit = |number: u32| [&[1], &number.to_be_bytes()[1..]].concat();
    let mut passes = |host: u32, number: u32, now: u32| {
        let from = (u128::from(CLIENT) + u128::from(host)).into();
        relay.receive(&Datagram { from, link: LAN, mac: None, bytes: &solicit(number) }, now.into()).is_ok()
    };
    assert_eq!((0..1000).filter(|it| passes(0, *it, 1)).count(), MAX_HOST_RATE as usize);
    assert!(passes(1, 0, 1));
    let passed = (0..10_000).filter(|it| passes(*it, *it, 2 + it / 1000)).count();
    assert_eq!((passed, relay.pending()), (10 * MAX_RATE as usize, MAX_PENDING));
    assert!(relay.troubles(5).all(|(_, it)| it.contains("too fast")) && relay.troubles(5).count() == 1);
}

#[test]
fn no_packet_breaks_it() {
    let (mut random, mut relay, mut passed) = (fastrand::Rng::with_seed(11), relay(Some(1), None, true), [0; 2]);
    for now in 0..60_000 {
        let prefix = Ipv6Net::new((0x2001_0db8_000d << 80 | random.u128(..256) << 72).into(), 56).unwrap();
        let is_answer = random.bool();
        let (kind, outer) =
            if is_answer { (7, MessageType::RelayRepl) } else { (random.u8(..14), MessageType::RelayForw) };
        let inner = message(kind.into(), random.u8(..4), prefix, random.u32(..300));
        let mut bytes = (0..random.u8(u8::from(is_answer)..3)).fold(inner, |inner, hops| wrapped(outer, hops, &inner));
        for _ in 0..random.u8(..4) {
            let (at, byte) =
                (random.usize(..bytes.len()), [0, 1, 3, 5, 9, 13, 17, 25, 26, 255, random.u8(..)][random.usize(..11)]);
            match random.u8(..6) {
                0 => bytes.truncate(at + 1),
                1 => bytes.extend(bytes[at..].to_vec()),
                2 => bytes[at..].iter_mut().for_each(|it| *it = random.u8(..)),
                _ => bytes[at] = byte,
            }
        }
        let (from, link) = if is_answer { (SERVER, MESH) } else { (CLIENT, LAN) };
        if let Ok(sent) = relay.receive(&Datagram { from, link, mac: Some([2; 6]), bytes: &bytes }, now) {
            passed[usize::from(is_answer)] += 1;
            let (outer, inner) = if is_answer { (&bytes, &sent.bytes) } else { (&sent.bytes, &bytes) };
            assert_eq!(Envelope::read(outer).unwrap().inner, inner);
        }
        relay.leases.expire(now);
        let is_sound = |it: &Ipv6Net| *it == it.trunc() && it.prefix_len() >= 16 && !it.contains(&SERVER);
        assert!(
            relay.leases.all.len() <= MAX_LEASES
                && relay.leases.all.keys().all(is_sound)
                && relay.pending() <= MAX_PENDING
        );
    }
    assert!(passed.iter().all(|it| *it > 500), "{passed:?}");
}
