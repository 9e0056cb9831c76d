//! A TCP relay on loopback whose path can be cut. Nothing then passes, and neither end is told.

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::server::RUNTIME;

pub struct Relay {
    port: u16,
    is_cut: watch::Sender<bool>,
    _task: AbortOnDropHandle<()>,
}

async fn pass(mut near: TcpStream, port: u16, mut is_cut: watch::Receiver<bool>) -> anyhow::Result<()> {
    is_cut.wait_for(|it| !it).await?;
    let mut far = TcpStream::connect(("127.0.0.1", port)).await?;
    let mut copy = std::pin::pin!(tokio::io::copy_bidirectional(&mut near, &mut far));
    loop {
        tokio::select! {
            ended = &mut copy => return Ok(ended.map(drop)?),
            changed = is_cut.changed() => changed?,
        }
        is_cut.wait_for(|it| !it).await?;
    }
}

impl Relay {
    pub fn before(port: u16) -> Self {
        let (listener, (is_cut, state)) =
            (RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap(), watch::channel(false));
        let own = listener.local_addr().unwrap().port();
        let task = RUNTIME.spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(pass(near, port, state.clone()));
            }
        });
        Self { port: own, is_cut, _task: AbortOnDropHandle::new(task) }
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    pub fn cut(&self, is_cut: bool) {
        self.is_cut.send_replace(is_cut);
    }
}
