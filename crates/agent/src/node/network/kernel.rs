//! The kernel's links, IPv6 addresses and IPv6 routes, through netlink.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, anyhow};
use futures::{StreamExt, TryStreamExt};
use ipnet::Ipv6Net;
use rtnetlink::packet_route::address::{AddressAttribute, AddressFlags, AddressMessage, CacheInfo};
use rtnetlink::packet_route::link::{LinkAttribute, LinkFlags, LinkMessage, Prop};
use rtnetlink::packet_route::route::{RouteAddress, RouteAttribute, RouteFlags, RouteMessage, RouteType};
use rtnetlink::packet_route::rule::{RuleAction, RuleAttribute, RuleMessage};
use rtnetlink::{AddressMessageBuilder, Handle, IpVersion, LinkUnspec, LinkVlan, MulticastGroup, RouteMessageBuilder};
use tokio::sync::Notify;
use tokio::task::JoinSet;

pub const MAIN_TABLE: u32 = 254;
pub const LOCAL_TABLE: u32 = 255;
pub const BY_KERNEL: u8 = 2;
pub const BY_ADVERTISEMENT: u8 = 9;
pub const BY_AGENT: u8 = 87;
const SYSCTLS: &str = "/proc/sys/net/ipv6/conf";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Link {
    pub index: u32,
    pub name: String,
    pub other_names: Vec<String>,
    pub mac: [u8; 6],
    pub is_loopback: bool,
    /// It is switched on, and it has a carrier.
    pub is_up: bool,
    pub is_running: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    pub to: Ipv6Net,
    pub metric: u32,
    pub table: u32,
    pub protocol: u8,
    /// 0 if it has several, or none.
    pub link: u32,
    pub via: Option<Ipv6Addr>,
    /// It answers with an error, or drops.
    pub is_reject: bool,
    /// Its link has no carrier.
    pub is_dead: bool,
}

/// It looks up what comes in by a link in a table. In the main one, it passes over the default route.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rule {
    pub priority: u32,
    pub link: String,
    pub table: u32,
}

#[derive(Clone, Debug, Default)]
pub struct State {
    pub links: Vec<Link>,
    /// With their links.
    pub addresses: BTreeSet<(u32, Ipv6Net)>,
    pub routes: Vec<Route>,
    /// Only the agent's own.
    pub rules: BTreeSet<Rule>,
}

impl State {
    pub fn link(&self, name: &str) -> Option<&Link> {
        self.links.iter().find(|it| it.name == name || it.other_names.iter().any(|other| other == name))
    }
}

pub struct Kernel {
    handle: Handle,
    has_news: Arc<AtomicBool>,
    _tasks: JoinSet<()>,
}

fn link(message: LinkMessage) -> Link {
    let flags = message.header.flags;
    let mut link = Link {
        index: message.header.index,
        is_loopback: flags.contains(LinkFlags::Loopback),
        is_up: flags.contains(LinkFlags::Up),
        is_running: flags.contains(LinkFlags::Up | LinkFlags::LowerUp),
        ..Link::default()
    };
    for attribute in message.attributes {
        match attribute {
            LinkAttribute::IfName(name) => link.name = name,
            LinkAttribute::Address(bytes) => link.mac = bytes.try_into().unwrap_or_default(),
            LinkAttribute::PropList(all) => link.other_names.extend(all.into_iter().filter_map(|it| match it {
                Prop::AltIfName(name) => Some(name),
                _ => None,
            })),
            _ => {}
        }
    }
    link
}

fn address(message: AddressMessage) -> Option<(u32, Ipv6Net)> {
    message.attributes.iter().find_map(|it| match it {
        AddressAttribute::Address(IpAddr::V6(own)) => {
            Some((message.header.index, Ipv6Net::new(*own, message.header.prefix_len).ok()?))
        }
        _ => None,
    })
}

fn route(RouteMessage { header, attributes, .. }: RouteMessage) -> Option<Route> {
    let mut destination = Ipv6Addr::UNSPECIFIED;
    let mut route = Route {
        table: header.table.into(),
        protocol: header.protocol.into(),
        is_reject: header.kind != RouteType::Unicast,
        is_dead: header.flags.intersects(RouteFlags::Linkdown | RouteFlags::Dead),
        ..Route::default()
    };
    for attribute in attributes {
        match attribute {
            RouteAttribute::Destination(RouteAddress::Inet6(address)) => destination = address,
            RouteAttribute::Gateway(RouteAddress::Inet6(address)) => route.via = Some(address),
            RouteAttribute::Oif(index) if !route.is_reject => route.link = index,
            RouteAttribute::Priority(metric) => route.metric = metric,
            RouteAttribute::Table(table) => route.table = table,
            _ => {}
        }
    }
    route.to = Ipv6Net::new(destination, header.destination_prefix_length).ok()?;
    Some(route).filter(|it| it.table != LOCAL_TABLE && !header.flags.contains(RouteFlags::Cloned))
}

fn rule(message: RuleMessage) -> Option<Rule> {
    let (mut rule, mut is_own) = (Rule::default(), false);
    for attribute in message.attributes {
        match attribute {
            RuleAttribute::Priority(priority) => rule.priority = priority,
            RuleAttribute::Iifname(name) => rule.link = name,
            RuleAttribute::Table(table) => rule.table = table,
            RuleAttribute::Protocol(protocol) => is_own = u8::from(protocol) == BY_AGENT,
            _ => {}
        }
    }
    is_own.then_some(rule)
}

fn route_message(route: &Route) -> RouteMessage {
    let mut message = RouteMessageBuilder::<Ipv6Addr>::new()
        .destination_prefix(route.to.addr(), route.to.prefix_len())
        .table_id(route.table)
        .priority(route.metric)
        .protocol(route.protocol.into())
        .kind(if route.is_reject { RouteType::Unreachable } else { RouteType::Unicast });
    if route.link > 0 {
        message = message.output_interface(route.link);
    }
    route.via.into_iter().fold(message, RouteMessageBuilder::<Ipv6Addr>::gateway).build()
}

/// The kernel's own words, without netlink's around them.
fn plain(error: rtnetlink::Error) -> anyhow::Error {
    match error {
        rtnetlink::Error::NetlinkError(message) => message.to_io().into(),
        other => anyhow!(other),
    }
}

impl Kernel {
    /// Rings the bell at each change.
    pub fn open(bell: Arc<Notify>) -> Result<Self> {
        let groups =
            [MulticastGroup::Link, MulticastGroup::Ipv6Ifaddr, MulticastGroup::Ipv6Route, MulticastGroup::Ipv6Rule];
        // A burst of news overruns its socket, and must not take an answer with it.
        let ((asking, handle, _), (listening, _, mut news)) =
            (rtnetlink::new_connection()?, rtnetlink::new_multicast_connection(&groups)?);
        let (has_news, mut tasks) = (Arc::new(AtomicBool::new(true)), JoinSet::new());
        let flag = has_news.clone();
        tasks.spawn(asking);
        tasks.spawn(listening);
        tasks.spawn(async move {
            while news.next().await.is_some() {
                flag.store(true, Ordering::Relaxed);
                bell.notify_one();
            }
        });
        Ok(Self { handle, has_news, _tasks: tasks })
    }

    pub fn take_news(&self) -> bool {
        self.has_news.swap(false, Ordering::Relaxed)
    }

    pub async fn read(&self) -> Result<State> {
        // A socket takes one dump at a time, and `execute` asks at once.
        let links = self.handle.link().get().execute().map_ok(link).try_collect().await.map_err(plain)?;
        let addresses = self.handle.address().get().execute();
        let addresses = addresses.try_filter_map(async |it| Ok(address(it))).try_collect().await.map_err(plain)?;
        let routes = self.handle.route().get(RouteMessageBuilder::<Ipv6Addr>::new().build()).execute();
        let routes = routes.try_filter_map(async |it| Ok(route(it))).try_collect().await.map_err(plain)?;
        // A kernel without policy routing has none, and serves for all but a PoP.
        let rules =
            self.handle.rule().get(IpVersion::V6).execute().filter_map(async |it| rule(it.ok()?)).collect().await;
        Ok(State { links, addresses, routes, rules })
    }

    pub async fn raise(&self, link: u32) -> Result<()> {
        self.handle.link().set(LinkUnspec::new_with_index(link).up().build()).execute().await.map_err(plain)
    }

    pub async fn add_vlan(&self, name: &str, parent: u32, id: u16) -> Result<()> {
        self.handle.link().add(LinkVlan::new(name, parent, id).build()).execute().await.map_err(plain)
    }

    pub async fn remove_link(&self, link: u32) -> Result<()> {
        self.handle.link().del(link).execute().await.map_err(plain)
    }

    /// It can be used at once. Any but an uplink's gets no route from the kernel, and is deprecated: the node must not
    /// call the hub from an address that may not be announced, or that goes when a customer pulls a plug.
    pub async fn add_address(&self, link: u32, address: Ipv6Net, is_uplinks: bool) -> Result<()> {
        let mut request = self.handle.address().add(link, address.addr().into(), address.prefix_len());
        let (attributes, mut lifetimes) = (&mut request.message_mut().attributes, CacheInfo::default());
        lifetimes.ifa_valid = u32::MAX;
        let flags = if is_uplinks { AddressFlags::Nodad } else { AddressFlags::Nodad | AddressFlags::Noprefixroute };
        attributes.push(AddressAttribute::Flags(flags));
        attributes.extend((!is_uplinks).then_some(AddressAttribute::CacheInfo(lifetimes)));
        request.execute().await.map_err(plain)
    }

    pub async fn set_rule(&self, rule: &Rule, is_wanted: bool) -> Result<()> {
        let request = self.handle.rule().add().v6().action(RuleAction::ToTable).priority(rule.priority);
        let mut request = request.input_interface(&rule.link).table_id(rule.table);
        let message = request.message_mut();
        message.attributes.push(RuleAttribute::Protocol(BY_AGENT.into()));
        message.attributes.extend((rule.table == MAIN_TABLE).then_some(RuleAttribute::SuppressPrefixLen(0)));
        let removal = self.handle.rule().del(message.clone());
        if is_wanted { request.execute().await } else { removal.execute().await }.map_err(plain)
    }

    pub async fn remove_address(&self, link: u32, address: Ipv6Net) -> Result<()> {
        let message =
            AddressMessageBuilder::<Ipv6Addr>::new().index(link).address(address.addr(), address.prefix_len());
        self.handle.address().del(message.build()).execute().await.map_err(plain)
    }

    pub async fn add_route(&self, route: &Route, replaces: bool) -> Result<()> {
        let request = self.handle.route().add(route_message(route));
        if replaces { request.replace() } else { request }.execute().await.map_err(plain)
    }

    pub async fn remove_route(&self, route: &Route) -> Result<()> {
        self.handle.route().del(route_message(route)).execute().await.map_err(plain)
    }
}

pub fn sysctl(link: &str, name: &str) -> String {
    std::fs::read_to_string(format!("{SYSCTLS}/{link}/{name}")).unwrap_or_default().trim().into()
}

pub fn set_sysctl(link: &str, name: &str, value: &str) -> std::io::Result<()> {
    if sysctl(link, name) == value { Ok(()) } else { std::fs::write(format!("{SYSCTLS}/{link}/{name}"), value) }
}
