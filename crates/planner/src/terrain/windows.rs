//! Gives each target a calendar, from the MaintenanceWindows that select it and its time zone.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::tz::TimeZone;
use waveguide_api::Object;
use waveguide_api::calendar::{self, Moment};
use waveguide_api::resources::*;

use super::calendar::{Calendar, Frozen, Weekly};
use super::{Metadata, Terrain, annotation};
use crate::Objects;

impl Terrain {
    pub(super) fn add_windows(&mut self, windows: &Objects<MaintenanceWindow>, all: &Metadata) {
        let (windows, mut selecting) = (Vec::from_iter(windows.values()), vec![Vec::new(); all.len()]);
        for (index, window) in windows.iter().enumerate() {
            let selected = self.covered(&***window, &window.spec.selector, all);
            selected.into_iter().flatten().for_each(|id| selecting[id].push(index));
        }
        // Targets with the same windows and zone share a calendar.
        let mut known = BTreeMap::new();
        for (id, selecting) in selecting.into_iter().enumerate().filter(|(_, selecting)| !selecting.is_empty()) {
            let found =
                known.entry((selecting, annotation(all[id], TIME_ZONE))).or_insert_with_key(|(selecting, zone)| {
                    let zone = zone.map(|name| calendar::zone(name)).transpose().map_err(|why| {
                        let (name, path) = (self.name(id).to_owned(), format!("metadata.annotations.{TIME_ZONE}"));
                        self.find::<ManagedCluster>(&name, &path, "InvalidSpec", why)
                    })?;
                    self.calendars.push(calendar_of(selecting.iter().map(|index| windows[*index]), zone));
                    Ok(self.calendars.len() - 1)
                });
            match *found {
                Ok(calendar) => self.targets[id].calendar = Some(calendar),
                Err(fault) => self.targets[id].fault = Some(fault),
            }
        }
    }
}

/// The windows have passed their checks.
fn calendar_of<'a>(windows: impl Iterator<Item = &'a Arc<MaintenanceWindow>>, own: Option<TimeZone>) -> Calendar {
    let mut all = Calendar::default();
    for window in windows {
        let zone = own.clone().or_else(|| calendar::zone(&window.spec.time_zone).ok()).unwrap_or(TimeZone::UTC);
        all.windows.push(format!("MaintenanceWindow {} ({})", window.name(), zone.iana_name().unwrap_or("UTC")));
        all.openings.extend(window.spec.open.iter().filter_map(|opening| {
            Some(Weekly {
                days: opening.days.iter().flatten().filter_map(|day| calendar::weekday(day).ok()).collect(),
                start: calendar::time_of_day(&opening.start).ok()?,
                seconds: opening.duration.seconds().ok()?,
                zone: zone.clone(),
            })
        }));
        all.freezes.extend(window.spec.freezes.iter().filter_map(|freeze| {
            let at = |text| Some(Moment::parse(text).ok()?.at(&zone));
            Some(Frozen {
                span: at(&freeze.from)?..at(&freeze.until)?,
                window: window.name().into(),
                reason: freeze.reason.clone(),
            })
        }));
    }
    all
}
