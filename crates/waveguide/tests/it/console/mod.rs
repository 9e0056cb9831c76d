//! The console, in real Chromium.

mod access;
mod pages;
mod rollouts;
mod runbook;

use crate::harness::*;

/// A browser that has come in by a private console's link.
fn open(server: &Server) -> Option<(Browser, Console)> {
    let (browser, console) = (Browser::start()?, Console::private(server));
    browser.go(&link_of(&console.process));
    browser.reads("h1", "Fleet");
    Some((browser, console))
}

/// Without a reason, it lifts the hold.
fn hold(hub: &Hub, cluster: &str, reason: Option<&str>) {
    let patch = serde_json::json!({"metadata": {"annotations": {"waveguide.dev/hold": reason}}});
    hub.call("PATCH", &format!("{CLUSTERS}/{cluster}"), patch, 200);
}
