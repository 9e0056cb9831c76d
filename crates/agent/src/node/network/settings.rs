//! The part of a node's settings that is about its network.

use std::path::PathBuf;
use std::time::Duration;

use waveguide_api::Labels;
use waveguide_api::node_settings::NetworkSettings;
use waveguide_api::validate::Problems;
use waveguide_nodeconfig::network::is_interface_name;

/// With the name of BIRD's socket, this fits a socket's address.
const MAX_RUN_DIR_BYTES: usize = 90;
pub const MAX_LEASES: u32 = 4096;

#[derive(Clone)]
pub struct Settings {
    pub interfaces: Labels,
    pub run_dir: PathBuf,
    pub bird: String,
    pub radvd: String,
    pub port: u16,
    pub table: u32,
    pub drain: Duration,
    pub max_leases: usize,
}

impl Settings {
    /// `path` finds a file beside the settings.
    pub fn complete(
        stated: NetworkSettings,
        reboot_timeout: Duration,
        path: impl Fn(&str) -> PathBuf,
        problems: &mut Problems,
    ) -> Self {
        let mut check = |field: &str, holds: bool, advice: &str| {
            if !holds {
                problems.error(format!("network.{field}"), advice);
            }
        };
        let or = |stated: &str, default: &str| if stated.is_empty() { default } else { stated }.to_owned();
        let program = |name: String| if name.contains('/') { path(&name).to_string_lossy().into() } else { name };
        let drain = stated.drain.as_ref().map_or(Ok(5), |it| it.seconds()).ok().filter(|it| (0..=120).contains(it));
        let settings = Self {
            run_dir: path(&or(&stated.run_dir, "/run/waveguide")),
            bird: program(or(&stated.bird, "bird")),
            radvd: program(or(&stated.radvd, "radvd")),
            port: stated.port.unwrap_or(7179),
            table: stated.table.unwrap_or(7179),
            drain: Duration::from_secs(drain.unwrap_or(0) as u64),
            max_leases: stated.max_leases.unwrap_or(1024) as usize,
            interfaces: stated.interfaces,
        };
        let folder = settings.run_dir.to_string_lossy();
        let is_plain = folder.len() <= MAX_RUN_DIR_BYTES && !folder.contains(|c: char| c == '"' || c.is_control());
        check("runDir", is_plain, "must be a path of at most 90 bytes, with no quotation mark");
        check("port", settings.port > 0, "must be from 1 to 65535");
        check("table", ![0, 253, 254, 255].contains(&settings.table), "must not be one of the kernel's own tables");
        check("drain", drain.is_some(), "must be from 0s to 2m");
        check(
            "drain",
            settings.drain + super::drain::SLACK < reboot_timeout,
            "must be over 5s shorter than rebootTimeout",
        );
        check("maxLeases", (1..=MAX_LEASES as usize).contains(&settings.max_leases), "must be from 1 to 4096");
        for (name, own) in &settings.interfaces {
            check(&format!("interfaces.{name}"), is_interface_name(own), "must be an interface's name");
        }
        settings
    }
}
