use std::sync::Arc;

use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time, yaml};

use super::model::Model;
use crate::terrain::{Terrain, earliest_fit};
use crate::{Estate, Scene};

/// When a step of some hours can start on all the targets, each of which has one of the windows.
fn fit(windows: &[&str], now: &str, hours: i64) -> Option<String> {
    let (model, mut estate) = (Model::new("", ""), Estate::default());
    for (name, spec) in windows.iter().enumerate().map(|(index, spec)| (format!("n{index}"), spec)) {
        let (key, labels) = (Key::global(&name), waveguide_api::Labels::from([("name".into(), name.clone())]));
        let (mut node, mut window) = (ManagedNode::at(&key), MaintenanceWindow::at(&key));
        window.spec = serde_json::from_value(yaml::parse_value(spec).unwrap()).unwrap();
        (node.metadata.labels, window.spec.selector.match_labels) = (Some(labels.clone()), labels);
        estate.nodes.insert(key.clone(), Arc::new(node));
        estate.windows.insert(key, Arc::new(window));
    }
    let terrain = Terrain::new(&Scene { world: model.world(), estate: &estate });
    assert_eq!(terrain.findings, []);
    let fit =
        earliest_fit(&Vec::from_iter(&terrain.calendars), Time::parse(&format!("{now}:00Z")).unwrap(), hours * 3600);
    fit.map(|fit| fit.from.to_string()[..16].into())
}

#[test]
fn steps_start_only_where_they_fit() {
    let nights = "{timeZone: Europe/Oslo, open: [{days: [Mon, thursday], start: '23:00', duration: 5h}]}";
    let touching = "{open: [{start: '20:00', duration: 4h}, {start: '00:00', duration: 2h}]}";
    let frozen =
        "{open: [{start: '00:00', duration: 24h}], freezes: [{from: '2026-03-02T14:00:00', until: '2028-01-01'}]}";
    let tokyo = "{timeZone: Asia/Tokyo, open: [{start: '02:00', duration: 5h}]}";
    for (windows, now, hours, expected) in [
        (&[nights][..], "2026-03-02T12:00", 1, Some("2026-03-02T22:00")),
        // Monday's opening runs into Tuesday, and its last hour is enough for one.
        (&[nights], "2026-03-03T02:00", 1, Some("2026-03-03T02:00")),
        (&[nights], "2026-03-03T02:01", 1, Some("2026-03-05T22:00")),
        (&[nights], "2026-03-02T12:00", 6, None),
        (&[touching], "2026-03-02T12:00", 6, Some("2026-03-02T20:00")),
        (&[frozen], "2026-03-02T12:00", 2, Some("2026-03-02T12:00")),
        (&[frozen], "2026-03-02T12:00", 300, Some("2028-01-01T00:00")),
        // These two overlap only once Oslo is on summer time.
        (&[nights, tokyo], "2026-03-02T12:00", 1, Some("2026-03-30T21:00")),
        (&[nights, tokyo], "2026-03-02T12:00", 2, None),
    ] {
        assert_eq!(fit(windows, now, hours).as_deref(), expected, "{windows:?} at {now} for {hours}h");
    }
}
