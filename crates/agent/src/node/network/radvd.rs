//! A radvd of the agent's own.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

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
    /// By interface, its prefix, and when it was last a CPE interface.
    served: BTreeMap<String, (Ipv6Net, Instant)>,
}

/// How long the hosts on a former CPE interface are told that it is none.
const FAREWELL: Duration = Duration::from_secs(20);

/// The interface's name is the only text, and has no character that means anything here. Hosts number themselves only
/// in a /64, so they get the first of a wider prefix.
fn block(name: &str, prefix: Option<Ipv6Net>, former: Option<Ipv6Net>) -> String {
    let [prefix, former] = [prefix, former].map(|it| Ipv6Net::new(it?.addr(), 64).ok());
    let former = former.filter(|it| Some(*it) != prefix);
    format!(
        "interface {name} {{
  AdvSendAdvert on;
  IgnoreIfMissing on;
  MinRtrAdvInterval 3;
  MaxRtrAdvInterval 10;
  AdvDefaultLifetime {};
{}{}}};
",
        if prefix.is_some() { 1800 } else { 0 },
        prefix.map(|it| format!("  prefix {it} {{ AdvOnLink on; AdvAutonomous on; }};\n")).unwrap_or_default(),
        former
            .map(|it| format!("  prefix {it} {{ AdvPreferredLifetime 0; AdvValidLifetime 0; }};\n"))
            .unwrap_or_default(),
    )
}

impl<'a> Radvd<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        Self { settings, loaded: String::new(), served: BTreeMap::new() }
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

    /// Empty if there is nothing to advertise.
    fn config(&mut self, ports: &[Port], now: Instant) -> String {
        let current = ports.iter().filter_map(|it| Some((&it.link.as_ref()?.name, it.numbering?)));
        self.served.retain(|_, (_, last)| now - *last < FAREWELL);
        self.served.extend(current.clone().map(|(name, it)| (name.clone(), (it.prefix, now))));
        let gone = self
            .served
            .iter()
            .filter(|(_, (_, last))| *last != now)
            .map(|(name, (it, _))| block(name, None, Some(*it)));
        current.map(|(name, it)| block(name, Some(it.prefix), it.former)).chain(gone).collect()
    }

    /// A config that radvd does not take leaves the one before in effect.
    pub async fn load(&mut self, ports: &[Port]) -> Result<()> {
        let (text, process, program) = (self.config(ports, Instant::now()), self.process(), &self.settings.radvd);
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
