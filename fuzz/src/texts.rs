//! Parsers of text and of documents.

use std::sync::Arc;

use serde_json::{Value, json};
use waveguide_api::amount::Amount;
use waveguide_api::kinds::Kind;
use waveguide_api::protocol::{Envelope, FromAgent};
use waveguide_api::resources::*;
use waveguide_api::selector::Selector;
use waveguide_api::validate::{Problems, admit};
use waveguide_api::{Labels, Time, calendar, names, pattern, query, release, time, token, version, yaml};
use waveguide_nodeconfig::{self as config, Layers, Subject};
use waveguide_policy::template::{Program, Side};

use crate::import;

fn documents(bytes: &[u8]) -> impl Iterator<Item = Value> {
    yaml::read(bytes).unwrap_or_default().into_iter().map(|document| document.value)
}

/// What is written must read as the same.
pub fn yaml(bytes: &[u8]) {
    _ = yaml::read_as_kustomize(bytes);
    for document in yaml::read(bytes).unwrap_or_default() {
        document.line_of("spec.items[1].name");
        let text = yaml::write(&document.value);
        if document.value.is_object() {
            assert_eq!(yaml::parse_value(&text).as_ref().ok(), Some(&document.value), "{text}");
        }
    }
}

/// Everything that reads one word or one line. A second line is what the first is compared with.
pub fn words(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let (text, other) = text.split_once('\n').unwrap_or((&text, "1.2.3"));
    let amount = Amount::Text(text.into());
    for share in [amount.share(), amount.percentage()].into_iter().flatten() {
        _ = (share.limit(100_000), share.rounded_up(100_000));
    }
    let zone = calendar::zone(other).or_else(|_| calendar::zone("Europe/Oslo"));
    _ = calendar::Moment::parse(text).map(|moment| zone.map(|zone| moment.at(&zone).to_string()));
    _ = (calendar::weekday(text), calendar::time_of_day(text), Time::parse(text).map(|it| it.to_string()));
    _ = time::parse_duration(text).map(|it| time::brief(it.as_secs() as i64));
    _ = (names::dns_label(text), names::dns_subdomain(text), names::label_key(text), names::label_value(text));
    _ = (names::digest(text), names::slug(text), names::mac_address(text), Kind::called(text));
    let labels = Labels::from([("site".into(), other.into())]);
    _ = Selector::parse(text).map(|it| it.matches(&labels));
    _ = (query::check(text), query::render(text, "a", &labels), query::is_filter(text));
    _ = (pattern::basic(text), token::Token::decode(text), version::is_older(text, other));
    _ = (
        release::Minor::parse(text),
        release::Minor::of_kubelet(text),
        release::parse(text).map(|it| release::Minor::of(&it)),
    );
    _ = (
        waveguide_policy::operators::split_name(text),
        waveguide_policy::fuzz::quantity(text),
        waveguide_image::space::parse(text),
    );
    _ = (config::version::release(text), config::version::software(text, [other].into_iter()));
    _ = (config::version::firmware(text, [other].into_iter()), config::version::latest([text, other].into_iter()));
    config::key::format(&config::key::parse(text));
    _ = text.parse::<waveguide_olm::registry::Mirror>();
    waveguide_olm::fuzz::range(text, other);
}

/// The checks of every kind, the simulator's scenarios and the update graph.
pub fn objects(bytes: &[u8]) {
    _ = waveguide_planner::update::Graph::read(bytes);
    for mut object in documents(bytes) {
        let text = |field: &str| object[field].as_str().unwrap_or_default();
        match Kind::of_document(text("apiVersion"), text("kind")) {
            Ok(kind) => _ = admit(kind, &mut object),
            Err(_) => _ = waveguide_sim::simulator::Scenario::read(object),
        }
    }
}

pub fn templates(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let found =
        Arc::new(json!({"ManagedClusterName": "a", "data": {"key": "dmFsdWU="}, "items": [{"n": 1}, {"n": 2.5}]}));
    let object = json!({"data": {"key": text}});
    for program in
        [Program::of_yaml(&text, Side::Hub), Program::of_object(&object, Side::Cluster)].into_iter().flatten()
    {
        _ = program.value(&mut |_| Ok(found.clone()), Time(0));
    }
    _ = Program::of_text(&text).map(|program| program.text(&mut |_| Ok(found.clone()), Time(0)));
}

/// Terragraph's metadata, rules and network keys, as layers hold them.
pub fn layers(bytes: &[u8]) {
    let objects = documents(bytes).zip(0..).filter_map(|(spec, name)| {
        serde_json::from_value::<NodeConfig>(json!({"metadata": {"name": format!("l{name}")}, "spec": spec})).ok()
    });
    let (layers, nodes) = (Layers::new(objects.map(Arc::new)), [("a".into(), Labels::new())].into());
    config::check::all(&layers, Some(&nodes));
    let stack = layers.stack(&Subject::of(&ManagedNode::default(), None));
    _ = (config::network::Reading::of(&stack.render()), stack.explain(&[]));
}

pub fn topologies(bytes: &[u8]) {
    for document in documents(bytes) {
        let (mut network, mut problems) = (import::Network::default(), Problems::default());
        import::read(&document, &mut network, &mut problems);
        if problems.first_error().is_none() {
            network.objects("");
        }
    }
}

/// The agent protocol, the lines of a watch, and registries' logins.
pub fn messages(bytes: &[u8]) {
    _ = (serde_json::from_slice::<FromAgent>(bytes), serde_json::from_slice::<Envelope>(bytes));
    _ = waveguide_olm::registry::logins(bytes);
    waveguide_hub::fuzz::watch_line(&String::from_utf8_lossy(bytes));
}
