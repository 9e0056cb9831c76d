//! A node's side: it keeps each of its PoPs told.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use waveguide_api::resources::PopContact;

use super::{Credentials, HEARTBEAT, SILENCE, Word, tls};

const DIAL: Duration = Duration::from_secs(3);
/// A PoP is reported once it has not answered for this long.
const COMPLAINT: Duration = Duration::from_secs(20);

struct Contact {
    pop: PopContact,
    /// Its last answer, or else the first try.
    since: Instant,
    has_answered: bool,
}

struct Line {
    contact: Arc<Mutex<Contact>>,
    _task: AbortOnDropHandle<()>,
}

pub struct Teller {
    credentials: Credentials,
    word: watch::Sender<Word>,
    /// By PoP.
    lines: BTreeMap<String, Line>,
}

impl Teller {
    pub fn new(credentials: Credentials) -> Self {
        Self { credentials, word: watch::Sender::default(), lines: BTreeMap::new() }
    }

    pub fn tell(&mut self, pops: &[PopContact], word: Word) {
        self.word.send_if_modified(|old| std::mem::replace(old, word) != *old);
        self.lines.retain(|name, _| pops.iter().any(|it| it.name == *name));
        for pop in pops {
            let line = self.lines.entry(pop.name.clone()).or_insert_with(|| {
                let contact =
                    Arc::new(Mutex::new(Contact { pop: pop.clone(), since: Instant::now(), has_answered: false }));
                let task = tokio::spawn(keep(contact.clone(), self.credentials.clone(), self.word.subscribe()));
                Line { contact, _task: AbortOnDropHandle::new(task) }
            });
            line.contact.lock().pop.clone_from(pop);
        }
    }

    fn those(&self, holds: impl Fn(&Contact) -> bool) -> Vec<String> {
        self.lines.iter().filter(|(_, line)| holds(&line.contact.lock())).map(|(name, _)| name.clone()).collect()
    }

    pub fn told(&self) -> Vec<String> {
        self.those(|it| it.has_answered && it.since.elapsed() <= COMPLAINT)
    }

    pub fn unreached(&self) -> Vec<String> {
        self.those(|it| it.since.elapsed() > COMPLAINT)
    }
}

async fn keep(contact: Arc<Mutex<Contact>>, credentials: Credentials, mut word: watch::Receiver<Word>) {
    loop {
        let pop = contact.lock().pop.clone();
        for address in pop.addresses.iter().flat_map(|it| it.parse()) {
            let Err(error) = talk(&pop.name, address, &credentials, &mut word, || {
                let mut contact = contact.lock();
                (contact.since, contact.has_answered) = (Instant::now(), true);
            })
            .await;
            tracing::debug!(pop = pop.name, %address, "no link to a PoP: {error:#}");
        }
        tokio::time::sleep(HEARTBEAT.mul_f64(0.25 + fastrand::f64() / 2.0)).await;
    }
}

async fn talk(
    name: &str,
    address: SocketAddr,
    credentials: &Credentials,
    word: &mut watch::Receiver<Word>,
    answered: impl Fn(),
) -> Result<std::convert::Infallible> {
    let connector = credentials.connector().context("the node has not joined")?;
    let stream = timeout(DIAL, TcpStream::connect(address)).await??;
    stream.set_nodelay(true)?;
    let mut stream = timeout(SILENCE, connector.connect(address.ip().into(), stream)).await??;
    ensure!(tls::peer(stream.get_ref().1).as_deref() == Some(name), "another node has that address");
    let mut has_news = true;
    loop {
        let mut line = if has_news { serde_json::to_vec(&*word.borrow_and_update())? } else { Vec::new() };
        line.push(b'\n');
        let exchange = async {
            stream.write_all(&line).await?;
            stream.flush().await?;
            stream.read_u8().await
        };
        timeout(SILENCE, exchange).await??;
        answered();
        has_news = matches!(timeout(HEARTBEAT, word.changed()).await, Ok(Ok(())));
    }
}
