//! `console`.

use anyhow::Result;
use tokio::sync::watch::Receiver;
use waveguide_console::Options;

use super::serve;
use crate::cli::{self, Server};
use crate::connect;

pub async fn run(server: &Server, flags: cli::Console) -> Result<()> {
    let stop = serve::begin(&flags.logging, "warn,waveguide_console=info")?;
    let (config, tls) = (connect::needed_config(server).await?, flags.tls_cert.zip(flags.tls_key));
    let serve = async {
        let is_shared = tls.is_some();
        let address = waveguide_console::start(Options { config, listen: flags.listen, tls }, stop.clone()).await?;
        match is_shared {
            true => say!(
                "The console is at {}, under the names in its certificate. Each person signs in.",
                *address.borrow()
            ),
            false => tell_link(&address),
        }
        tell_later_links(address).await;
        Ok(())
    };
    stop.run_until_cancelled(serve).await.unwrap_or(Ok(()))
}

pub fn tell_link(link: &Receiver<String>) {
    say!("Open the console with this link, which works once:\n  {}", *link.borrow());
}

pub async fn tell_later_links(mut link: Receiver<String>) {
    while link.changed().await.is_ok() {
        say!("A browser has used the link. This one lets another in:\n  {}", *link.borrow());
    }
}
