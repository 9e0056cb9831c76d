//! A radvd of the agent's own.

use std::path::PathBuf;

use anyhow::Result;
use ipnet::Ipv6Net;
use rustix::process::{Pid, Signal, kill_process};

use super::Settings;
use super::intent::Port;
use super::keeper::files::{install, run};

pub struct Radvd<'a> {
    settings: &'a Settings,
    /// The config that it is known to have.
    loaded: String,
}

/// Empty if there is nothing to advertise. An interface's name is the only text, and has no character that means
/// anything here. Hosts number themselves only in a /64, so they get the first of a wider prefix.
fn config(ports: &[Port]) -> String {
    let interface = |port: &Port| {
        let (link, numbering) = port.link.as_ref().zip(port.numbering)?;
        let first = |prefix: Ipv6Net| Ipv6Net::new(prefix.addr(), 64).unwrap_or(prefix);
        let former = numbering.former.map(first).filter(|it| *it != first(numbering.prefix));
        let former = former.map(|it| format!("  prefix {it} {{ AdvPreferredLifetime 0; AdvValidLifetime 0; }};\n"));
        Some(format!(
            "interface {} {{
  AdvSendAdvert on;
  IgnoreIfMissing on;
  MinRtrAdvInterval 3;
  MaxRtrAdvInterval 10;
  AdvDefaultLifetime 1800;
  prefix {} {{ AdvOnLink on; AdvAutonomous on; }};
{}}};
",
            link.name,
            first(numbering.prefix),
            former.unwrap_or_default()
        ))
    };
    ports.iter().filter_map(interface).collect()
}

impl<'a> Radvd<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        Self { settings, loaded: String::new() }
    }

    fn file(&self, extension: &str) -> PathBuf {
        self.settings.run_dir.join("radvd").with_extension(extension)
    }

    /// The id in its file may be another process's by now.
    fn process(&self) -> Option<Pid> {
        let id: i32 = std::fs::read_to_string(self.file("pid")).ok()?.trim().parse().ok()?;
        let (words, config) = (std::fs::read(format!("/proc/{id}/cmdline")).ok()?, self.file("conf"));
        let is_own = words.split(|it| *it == 0).any(|word| word == config.as_os_str().as_encoded_bytes());
        Pid::from_raw(id).filter(|_| is_own)
    }

    /// A config that radvd does not take leaves the one before in effect.
    pub async fn load(&mut self, ports: &[Port]) -> Result<()> {
        let (text, process, program) = (config(ports), self.process(), &self.settings.radvd);
        if text.is_empty() {
            process.into_iter().try_for_each(|it| kill_process(it, Signal::TERM))?;
        } else if text != self.loaded || process.is_none() {
            self.loaded.clear();
            install(&self.file("conf"), &text, program, &["-c", "-m", "stderr_clean", "-C"]).await?;
            match process {
                Some(process) => kill_process(process, Signal::HUP)?,
                None => {
                    tracing::info!("starting radvd");
                    let [config, id] = ["conf", "pid"].map(|it| self.file(it));
                    _ = std::fs::remove_file(&id);
                    run(
                        program,
                        &["-C".as_ref(), &config, "-p".as_ref(), &id, "-m".as_ref(), "stderr_syslog".as_ref()],
                    )
                    .await?;
                }
            }
        }
        self.loaded = text;
        Ok(())
    }
}
