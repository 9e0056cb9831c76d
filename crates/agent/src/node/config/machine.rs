//! A config on a real node: its file, and the commands that its settings name.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use waveguide_nodeconfig::actions::REBOOT;
use waveguide_nodeconfig::network::APPLY_NETWORK;

use super::{Doubt, Host, Settings};
use crate::link::NodeLink;
use crate::node::shell::{self, quote};
use crate::node::{health, network, settings};

const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_LOG_BYTES: u64 = 256 << 10;
const DIAL: Duration = Duration::from_secs(5);

pub struct Machine<'a> {
    pub node: &'a settings::Settings,
    pub own: &'a Settings,
    pub state_dir: &'a Path,
    pub link: &'a NodeLink,
    pub network: &'a network::Wire,
}

/// `None` if there is none.
pub fn read_file(path: &Path) -> io::Result<Option<String>> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Ok(count) if count as u64 > MAX_FILE_BYTES => Err(io::Error::other("it is over 4 MiB")),
        read => read.map(|_| Some(String::from_utf8_lossy(&bytes).into())),
    }
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    path.with_file_name(format!(".{}.{suffix}", path.file_name().unwrap_or_default().display()))
}

impl Settings {
    /// A link stays, and what it leads to is replaced.
    pub fn target(&self) -> PathBuf {
        fs::canonicalize(&self.file).unwrap_or_else(|_| self.file.clone())
    }

    /// Writes a file with the config file's mode and owner. Without that, only the agent's user can read it.
    pub fn write_like(&self, path: &Path, text: &str) -> io::Result<()> {
        _ = fs::remove_file(path);
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
        if let Ok(old) = fs::metadata(&self.file) {
            _ = std::os::unix::fs::fchown(&file, Some(old.uid()), Some(old.gid()));
            file.set_permissions(old.permissions())?;
        }
        file.write_all(text.as_bytes()).and_then(|()| file.sync_all())
    }
}

impl Machine<'_> {
    fn command(&self, action: &str) -> Option<String> {
        match self.own.actions.get(action) {
            own if action == REBOOT => Some(self.node.after_drain(own.unwrap_or(&self.node.reboot))),
            own => own.cloned(),
        }
    }

    /// Its marks are those of one change. Gives the folder.
    fn prepare(&self, mark: &str, keys: &[String]) -> PathBuf {
        let (folder, change) = (self.state_dir.join("config-actions"), mark.split('.').next().unwrap_or_default());
        _ = fs::create_dir(&folder);
        let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
        entries
            .filter(|it| !it.file_name().to_string_lossy().starts_with(change))
            .for_each(|it| _ = fs::remove_file(it.path()));
        _ = fs::write(
            folder.join(format!("{change}.keys")),
            String::from_iter(keys.iter().map(|key| key.replace('\n', " ") + "\n")),
        );
        folder.join(change)
    }
}

impl Host for Machine<'_> {
    fn read(&self) -> io::Result<Option<String>> {
        read_file(&self.own.file)
    }

    /// The file that it replaces stays beside it, so that going back needs no room on the disk.
    fn write(&mut self, text: Option<&str>) -> io::Result<()> {
        let path = &self.own.target();
        let (draft, previous, folder) = (beside(path, "new"), beside(path, "previous"), path.parent().unwrap_or(path));
        match text {
            _ if read_file(path).is_ok_and(|own| own.as_deref() == text) => {}
            None => fs::remove_file(path)?,
            Some(_) if read_file(&previous).is_ok_and(|own| own.as_deref() == text) => fs::rename(previous, path)?,
            Some(text) => {
                fs::create_dir_all(folder)?;
                self.own.write_like(&draft, text).inspect_err(|_| _ = fs::remove_file(&draft))?;
                _ = fs::remove_file(&previous);
                _ = fs::hard_link(path, previous);
                fs::rename(draft, path)?;
            }
        }
        _ = File::open(folder).and_then(|folder| folder.sync_all());
        Ok(())
    }

    fn has_command(&self, action: &str) -> bool {
        self.command(action).is_some() || action == APPLY_NETWORK && self.keeps_network()
    }

    fn keeps_network(&self) -> bool {
        self.node.network.is_some()
    }

    /// What a command prints may be secret, so it stays in a file on the node.
    async fn run(&mut self, action: &str, mark: &str, keys: &[String]) -> Result<(), String> {
        if action == APPLY_NETWORK && self.keeps_network() {
            let text = self.read().map_err(|error| error.to_string())?;
            self.network.apply(text.as_deref(), self.own.action_timeout).await?;
            if self.command(action).is_none() {
                return Ok(());
            }
        }
        let (stem, log) = (self.prepare(mark, keys), self.state_dir.join("config-actions.log"));
        if fs::metadata(&log).is_ok_and(|it| it.len() > MAX_LOG_BYTES) {
            _ = fs::rename(&log, log.with_extension("log.old"));
        }
        let is_logged = File::options().create(true).append(true).mode(0o600).open(&log).is_ok();
        let word = |path: &Path| quote(&path.to_string_lossy());
        let script = format!(
            "[ ! -L {mark} ] || exit 0\nexec >>{log} 2>&1\nln -s begun {mark}\necho \"$(date -u +%FT%TZ)\" {action}\n{sync}
            WAVEGUIDE_ACTION={action} WAVEGUIDE_CONFIG={file} WAVEGUIDE_CHANGED_KEYS={keys} exec sh -c {command}",
            mark = word(&stem.with_file_name(mark)),
            log = if is_logged { word(&log) } else { "/dev/null".into() },
            sync = if action == REBOOT { "sync" } else { "" },
            action = quote(action),
            file = word(&self.own.file),
            keys = word(&stem.with_extension("keys")),
            command = quote(&self.command(action).unwrap_or_default()),
        );
        let patience = if action == REBOOT { self.node.reboot_timeout } else { self.own.action_timeout };
        match shell::run(&script, "", patience).await.result() {
            // A shutdown may end the command by a signal.
            Err(why) if action != REBOOT || !why.starts_with("signal") => {
                Err(format!("{why}; see config-actions.log on the node"))
            }
            _ => Ok(()),
        }
    }

    async fn examine(&mut self) -> Result<(), Doubt> {
        self.network.doubt().map_or(Ok(()), |why| Err(Doubt::Network(why)))?;
        let dialer = self.link.dialer.lock().clone().ok_or(Doubt::NoHub("it has not dialled yet".into()))?;
        let answer = tokio::time::timeout(DIAL, dialer.fetch("none", 0)).await;
        let answer = answer.map_err(|_| Doubt::NoHub("a new connection gets no answer".into()))?;
        answer.map_err(|error| Doubt::NoHub(error.root_cause().to_string()))?;
        match self.node.health.is_empty() {
            true => Ok(()),
            false => {
                shell::run(&self.node.health, "", health::PATIENCE).await.result().map(drop).map_err(Doubt::Unhealthy)
            }
        }
    }

    fn boot(&self) -> String {
        settings::boot_id(&self.node.boot_id_file)
    }

    fn uptime(&self) -> u64 {
        let time = clock_gettime(ClockId::Boottime);
        time.tv_sec as u64 * 1000 + time.tv_nsec as u64 / 1_000_000
    }
}
