//! DHCPv6 messages, as far as a relay reads them (RFC 8415, sections 8, 9 and 21).
//!
//! A relay passes messages on byte for byte, and must refuse one that is cut short. dhcproto's decoder of whole
//! messages sorts options, stops silently at a bad one and recurses without a limit. So the options are walked here,
//! and it decodes only parts that have none inside.

use std::net::Ipv6Addr;

use dhcproto::v6::{DhcpOption, IAAddr, IAPrefix, MessageType, OptionCode, UnknownOption};
use dhcproto::{Decodable, Decoder, Encodable, Encoder};
use ipnet::Ipv6Net;

/// HOP_COUNT_LIMIT.
pub const MAX_HOPS: u8 = 8;
const MAX_CLIENT_ID_BYTES: usize = 130;

/// A Relay-Forward or a Relay-Reply.
#[derive(Debug, PartialEq)]
pub struct Envelope<'a> {
    pub kind: MessageType,
    pub hops: u8,
    pub link: Ipv6Addr,
    pub peer: Ipv6Addr,
    pub interface: Option<&'a [u8]>,
    pub inner: &'a [u8],
}

/// A message between a client and a server.
#[derive(Debug, PartialEq)]
pub struct Message<'a> {
    pub kind: MessageType,
    pub transaction: [u8; 3],
    pub client: &'a [u8],
    /// The addresses and prefixes in its IA_NA and IA_PD, each with its valid lifetime.
    pub bindings: Vec<(Ipv6Net, u32)>,
}

type Options<'a> = Vec<(OptionCode, &'a [u8])>;

pub fn options(mut bytes: &[u8]) -> Option<Options<'_>> {
    let mut all = Vec::new();
    while !bytes.is_empty() {
        let mut decoder = Decoder::new(bytes);
        let (code, length) = (decoder.read_u16().ok()?, decoder.read_u16().ok()?.into());
        all.push((code.into(), decoder.read_slice(length).ok()?));
        bytes = &bytes[4 + length..];
    }
    Some(all)
}

fn first<'a>(options: &Options<'a>, wanted: OptionCode) -> Option<&'a [u8]> {
    options.iter().find(|(code, _)| *code == wanted).map(|(_, data)| *data)
}

fn has_failed(options: &Options) -> bool {
    first(options, OptionCode::StatusCode).is_some_and(|status| !status.starts_with(&[0, 0]))
}

pub fn is_envelope(bytes: &[u8]) -> bool {
    bytes.first().is_some_and(|kind| matches!((*kind).into(), MessageType::RelayForw | MessageType::RelayRepl))
}

impl<'a> Envelope<'a> {
    pub fn read(bytes: &'a [u8]) -> Option<Self> {
        let (head, rest) = bytes.split_at_checked(34).filter(|_| is_envelope(bytes))?;
        let (head, options) = (dhcproto::v6::RelayMessage::from_bytes(head).ok()?, options(rest)?);
        Some(Self {
            kind: head.msg_type(),
            hops: head.hop_count(),
            link: head.link_addr(),
            peer: head.peer_addr(),
            interface: first(&options, OptionCode::InterfaceId),
            inner: first(&options, OptionCode::RelayMsg)?,
        })
    }

    pub fn write(&self, more: impl IntoIterator<Item = (OptionCode, Vec<u8>)>) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        let mut encoder = Encoder::new(&mut bytes);
        encoder.write([self.kind.into(), self.hops]).ok()?;
        [self.link, self.peer].iter().try_for_each(|it| encoder.write(it.octets())).ok()?;
        let own = more.into_iter().chain([(OptionCode::RelayMsg, self.inner.to_vec())]);
        let own = own.map(|(code, data)| DhcpOption::Unknown(UnknownOption::new(code, data)));
        let mut all = self.interface.map(|it| DhcpOption::InterfaceId(it.into())).into_iter().chain(own);
        all.try_for_each(|it| it.encode(&mut encoder)).ok()?;
        Some(bytes)
    }
}

impl<'a> Message<'a> {
    /// The one inside all envelopes, which must be of this kind.
    pub fn within(mut bytes: &'a [u8], envelopes: MessageType) -> Option<Self> {
        for _ in 0..MAX_HOPS {
            if is_envelope(bytes) {
                bytes = Envelope::read(bytes).filter(|it| it.kind == envelopes)?.inner;
            }
        }
        let ([kind, transaction @ ..], rest) = bytes.split_first_chunk::<4>().filter(|_| !is_envelope(bytes))?;
        let (own, mut bindings) = (options(rest)?, Vec::new());
        for (code, data) in own.iter().filter(|(code, _)| matches!(code, OptionCode::IANA | OptionCode::IAPD)) {
            let inner = options(data.get(12..)?)?;
            for (part, data) in &inner {
                let (binding, rest) = match (code, part) {
                    (OptionCode::IANA, OptionCode::IAAddr) => {
                        let it = IAAddr::from_bytes(data.get(..24)?).ok()?;
                        ((it.addr.into(), it.valid_life), &data[24..])
                    }
                    (OptionCode::IAPD, OptionCode::IAPrefix) => {
                        let it = IAPrefix::from_bytes(data.get(..25)?).ok()?;
                        ((Ipv6Net::new(it.prefix_ip, it.prefix_len).ok()?.trunc(), it.valid_lifetime), &data[25..])
                    }
                    _ => continue,
                };
                let is_refused = has_failed(&own) || has_failed(&inner) || has_failed(&options(rest)?);
                bindings.extend(Some(binding).filter(|(_, lifetime)| !is_refused || *lifetime == 0));
            }
        }
        let client = first(&own, OptionCode::ClientId).unwrap_or_default();
        (client.len() <= MAX_CLIENT_ID_BYTES).then(|| Self {
            kind: (*kind).into(),
            transaction: *transaction,
            client,
            bindings,
        })
    }
}
