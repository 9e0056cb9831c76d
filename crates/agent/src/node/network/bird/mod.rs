//! A BIRD of the agent's own. It writes to a routing table of its own too, as two BIRDs delete each other's routes and
//! the mesh may run one.

pub(crate) mod text;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use waveguide_api::resources::{BgpSession, SessionState};

pub use text::Peering;

use super::Settings;
use super::keeper::files::{install, run};

const PATIENCE: Duration = Duration::from_secs(10);

pub struct Bird<'a> {
    settings: &'a Settings,
    /// The config that it is known to have.
    loaded: String,
}

/// Each line of an answer starts with a code, or with a space for the same again. A space after the code ends it.
async fn ask(socket: &Path, command: &str) -> Result<Vec<String>> {
    let talk = async {
        let mut stream = UnixStream::connect(socket).await?;
        stream.write_all(format!("{command}\n").as_bytes()).await?;
        let (mut lines, mut answer) = (BufReader::new(stream).lines(), Vec::new());
        lines.next_line().await?;
        loop {
            let line = lines.next_line().await?.context("it hung up")?;
            match line.strip_prefix(' ').map(|rest| ("    -", rest)).or(line.split_at_checked(5)).unwrap_or((&line, ""))
            {
                (code, rest) if code.starts_with(['8', '9']) => bail!("{rest}"),
                (code, rest) if code.ends_with('-') => answer.push(rest.to_owned()),
                _ => return Ok(answer),
            }
        }
    };
    tokio::time::timeout(PATIENCE, talk).await.ok().context("it does not answer")?
}

impl<'a> Bird<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        Self { settings, loaded: String::new() }
    }

    fn file(&self, extension: &str) -> PathBuf {
        self.settings.run_dir.join("bird").with_extension(extension)
    }

    pub async fn is_running(&self) -> bool {
        use std::io::ErrorKind::{ConnectionRefused, NotFound};
        !UnixStream::connect(self.file("ctl")).await.is_err_and(|it| matches!(it.kind(), ConnectionRefused | NotFound))
    }

    /// A config that BIRD does not take leaves the one before in effect.
    pub async fn load(&mut self, peering: &Peering<'_>) -> Result<()> {
        let (text, program) = (text::config(peering, self.settings), &self.settings.bird);
        let [config, socket] = ["conf", "ctl"].map(|it| self.file(it));
        let is_running = self.is_running().await;
        if text == self.loaded && is_running {
            return Ok(());
        }
        self.loaded.clear();
        if peering.is_closed {
            // By the config alone, neighbours would be told that the session is gone for good.
            _ = ask(&socket, r#"disable "peer_*" "rebooting""#).await;
        }
        install(&config, &text, program, &["-p", "-c"]).await?;
        if is_running {
            ask(&socket, "configure").await?;
        } else {
            tracing::info!("starting BIRD");
            run(program, &["-c".as_ref(), &*config, "-s".as_ref(), &socket, "-P".as_ref(), &self.file("pid")]).await?;
        }
        self.loaded = text;
        Ok(())
    }

    pub async fn sessions(&mut self, peering: &Peering<'_>) -> (Vec<BgpSession>, Result<()>) {
        let answer = ask(&self.file("ctl"), "show protocols all").await;
        let sessions = text::sessions(peering.bgp, answer.as_deref().unwrap_or_default(), peering.is_closed);
        // BIRD gives up on a session whose port it cannot have, until it is told to go on.
        if sessions.iter().any(|it| it.state == SessionState::Down && it.message.contains("listening socket")) {
            _ = ask(&self.file("ctl"), "enable all").await;
        }
        (sessions, answer.map(drop))
    }

    pub async fn stop(&mut self) {
        self.loaded.clear();
        if self.is_running().await {
            tracing::info!("stopping BIRD");
            _ = ask(&self.file("ctl"), "down").await;
        }
        _ = std::fs::remove_file(self.file("conf"));
    }
}
