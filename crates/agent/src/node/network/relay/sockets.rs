//! The relay's sockets. Datagrams come through UDP, and so past the firewall. That does not show a frame's source, so a
//! packet socket beside it notes those.

use std::collections::BTreeMap;
use std::io::{self, IoSlice, IoSliceMut};
use std::net::{Ipv6Addr, SocketAddrV6};
use std::os::fd::AsRawFd;
use std::time::Duration;

use dhcproto::v6::SERVER_PORT;
use nix::libc;
use nix::sys::socket::{self, ControlMessage, ControlMessageOwned, LinkAddr, MsgFlags, SockaddrIn6, sockopt};
use socket2::{Domain, Protocol, SockFilter, Socket, Type};
use tokio::io::Interest;
use tokio::net::UdpSocket;

use super::rules::{Outgoing, Port};

const ALL_RELAYS_AND_SERVERS: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 1, 2);
/// An IPv6 header, a UDP header, and a message's type and transaction.
const HEAD_BYTES: usize = 52;
const MAX_NOTED: usize = 1024;

/// By a frame's IPv6 source and the start of its message, its MAC address.
type Noted = BTreeMap<([u8; 16], [u8; 4]), [u8; 6]>;

pub struct Sockets {
    udp: UdpSocket,
    /// By link.
    taps: BTreeMap<u32, (Socket, Noted)>,
}

fn tap(link: u32) -> io::Result<Socket> {
    let ipv6 = Protocol::from(i32::from((libc::ETH_P_IPV6 as u16).to_be()));
    let socket = Socket::new(Domain::PACKET, Type::DGRAM.nonblocking(), Some(ipv6))?;
    let step = |code: u32, skip: u8, value: u32| SockFilter::new(code as u16, 0, skip, value);
    let (load, equals) = (libc::BPF_LD | libc::BPF_ABS, libc::BPF_JMP | libc::BPF_JEQ);
    socket.attach_filter(&[
        step(load | libc::BPF_B, 0, 6),
        step(equals, 3, libc::IPPROTO_UDP as u32),
        step(load | libc::BPF_H, 0, 42),
        step(equals, 1, SERVER_PORT.into()),
        step(libc::BPF_RET, 0, HEAD_BYTES as u32),
        step(libc::BPF_RET, 0, 0),
    ])?;
    let mut addresses = nix::ifaddrs::getifaddrs()?.filter_map(|it| it.address?.as_link_addr().copied());
    let own = addresses.find(|it| it.ifindex() == link as usize).ok_or(io::ErrorKind::NotFound)?;
    socket::bind(socket.as_raw_fd(), &own)?;
    Ok(socket)
}

impl Sockets {
    pub fn open(ports: &[Port]) -> io::Result<Self> {
        let udp = Socket::new(Domain::IPV6, Type::DGRAM.nonblocking(), None)?;
        udp.set_only_v6(true)?;
        socket::setsockopt(&udp, sockopt::Ipv6RecvPacketInfo, &true)?;
        udp.bind(&SocketAddrV6::new(Ipv6Addr::UNSPECIFIED, SERVER_PORT, 0, 0).into())?;
        ports.iter().try_for_each(|it| udp.join_multicast_v6(&ALL_RELAYS_AND_SERVERS, it.link))?;
        let tapped = ports.iter().filter(|it| it.relay.subscriber_id);
        let taps = tapped.map(|it| Ok((it.link, (tap(it.link)?, Noted::new())))).collect::<io::Result<_>>()?;
        Ok(Self { udp: UdpSocket::from_std(udp.into())?, taps })
    }

    pub async fn readable(&self) {
        _ = self.udp.readable().await;
    }

    /// Gives its length, its source and the link that it came in by. `None` once no more are waiting.
    pub fn receive(&self, buffer: &mut [u8]) -> Option<(usize, Ipv6Addr, u32)> {
        let (mut parts, mut control) = ([IoSliceMut::new(buffer)], nix::cmsg_space!(libc::in6_pktinfo));
        let receive = || {
            let message = socket::recvmsg::<SockaddrIn6>(
                self.udp.as_raw_fd(),
                &mut parts,
                Some(&mut control),
                MsgFlags::empty(),
            )?;
            let link = message.cmsgs()?.find_map(|it| match it {
                ControlMessageOwned::Ipv6PacketInfo(info) => Some(info.ipi6_ifindex),
                _ => None,
            });
            Ok((message.bytes, message.address.map_or(Ipv6Addr::UNSPECIFIED, |it| it.ip()), link.unwrap_or(0)))
        };
        self.udp.try_io(Interest::READABLE, receive).ok()
    }

    /// The source of the frame that a datagram came in.
    pub async fn mac(&mut self, link: u32, from: Ipv6Addr, bytes: &[u8]) -> Option<[u8; 6]> {
        let ((tap, noted), key) = (self.taps.get_mut(&link)?, (from.octets(), *bytes.first_chunk()?));
        // The kernel gives a frame to UDP first.
        for pause in [0, 1] {
            if pause > 0 {
                tokio::time::sleep(Duration::from_millis(pause)).await;
            }
            if noted.len() > MAX_NOTED {
                noted.retain(|it, _| *it == key);
            }
            let mut head = [0; HEAD_BYTES];
            for _ in 0..MAX_NOTED {
                let Ok((length, source)) = socket::recvfrom::<LinkAddr>(tap.as_raw_fd(), &mut head) else { break };
                let source =
                    source.filter(|it| length == HEAD_BYTES && it.ifindex() == link as usize && it.halen() == 6);
                let own = (*head[8..].first_chunk()?, *head.last_chunk()?);
                noted.extend(source.and_then(|it| it.addr()).map(|mac| (own, mac)));
            }
            if let Some(mac) = noted.get(&key) {
                return Some(*mac);
            }
        }
        None
    }

    pub fn send(&self, Outgoing { to, source, link, bytes }: &Outgoing) -> io::Result<()> {
        let info = libc::in6_pktinfo { ipi6_addr: libc::in6_addr { s6_addr: source.octets() }, ipi6_ifindex: *link };
        let (parts, control) = ([IoSlice::new(bytes)], [ControlMessage::Ipv6PacketInfo(&info)]);
        socket::sendmsg(self.udp.as_raw_fd(), &parts, &control, MsgFlags::empty(), Some(&SockaddrIn6::from(*to)))?;
        Ok(())
    }
}
