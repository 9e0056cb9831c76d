//! The browsers that have been let in. Sessions live in memory, and end with the console.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use waveguide_api::digest;
use waveguide_hub::access::secret;

use crate::desk::Desk;
use crate::draft::Draft;
use crate::job::Shelf;
use crate::pages::{Proposal, Request, Review};
use crate::params::Params;

/// Of a sign-in. A session from a link lasts as long as the console.
const LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// Each has a copy of the fleet.
const MAX_PEOPLE: usize = 32;
const MAX_SESSIONS_EACH: usize = 20;
/// After this long without an open page, a person gives way to a new one.
const IDLE: Duration = Duration::from_secs(600);
const MAX_FAILURES: u32 = 10;
const FAILURES_COUNT: Duration = Duration::from_secs(60);

pub struct Session {
    pub desk: Arc<Desk>,
    /// The hash of the token that it signed in with. Empty if it came by a link.
    person: String,
    began: Instant,
    /// Each form carries it.
    pub csrf: String,
    /// For the next page.
    pub notices: Mutex<Vec<String>>,
    /// The form that has just been refused, likewise.
    pub refused: Mutex<Params>,
    pub draft: Mutex<Draft>,
    pub reviews: Shelf<Review>,
    pub proposals: Shelf<Proposal>,
    pub requests: Shelf<Request>,
}

impl Session {
    pub fn is_signed_in(&self) -> bool {
        !self.person.is_empty()
    }

    fn is_over(&self) -> bool {
        self.is_signed_in() && (self.began.elapsed() > LIFETIME || self.desk.refusal().is_some())
    }
}

#[derive(Default)]
pub struct Sessions {
    /// By the hash of the cookie.
    all: Mutex<HashMap<String, Arc<Session>>>,
    /// By address, the start of a minute and the tries in it that have not worked.
    failures: Mutex<HashMap<IpAddr, (Instant, u32)>>,
}

impl Sessions {
    pub fn find(&self, cookie: &str) -> Option<Arc<Session>> {
        let mut all = self.all.lock();
        all.retain(|_, session| !session.is_over());
        all.get(&digest(cookie)).cloned()
    }

    pub fn desk_of(&self, person: &str) -> Option<Arc<Desk>> {
        self.all.lock().values().find(|it| it.person == person && !it.is_over()).map(|it| it.desk.clone())
    }

    /// Gives the cookie.
    pub fn open(&self, person: String, desk: Arc<Desk>) -> Result<String> {
        let mut all = self.all.lock();
        let others = HashMap::<_, _>::from_iter(
            all.values().filter(|it| it.person != person).map(|it| (it.person.clone(), it.desk.unvisited())),
        );
        if let Some((idlest, idle)) = others.iter().max_by_key(|it| it.1).filter(|_| others.len() >= MAX_PEOPLE) {
            ensure!(*idle > IDLE, "{MAX_PEOPLE} people are signed in, which is the most; start a second console");
            all.retain(|_, it| it.person != *idlest);
        }
        let mut own = Vec::from_iter(all.values().filter(|it| it.person == person).map(|it| it.began));
        own.sort();
        if let Some(oldest) = own.iter().rev().nth(MAX_SESSIONS_EACH - 1) {
            all.retain(|_, it| it.person != person || it.began > *oldest);
        }
        let session = Session {
            desk,
            person,
            began: Instant::now(),
            csrf: secret()?,
            notices: Mutex::default(),
            refused: Mutex::default(),
            draft: Draft::new(secret()?).into(),
            reviews: Shelf::default(),
            proposals: Shelf::default(),
            requests: Shelf::default(),
        };
        let cookie = secret()?;
        all.insert(digest(&cookie), Arc::new(session));
        Ok(cookie)
    }

    pub fn close(&self, cookie: &str) {
        self.all.lock().remove(&digest(cookie));
    }

    /// Counts a try as failed until it is forgiven, and says whether it may go ahead.
    pub fn may_try(&self, from: IpAddr) -> bool {
        let mut failures = self.failures.lock();
        failures.retain(|_, (since, _)| since.elapsed() < FAILURES_COUNT);
        let (_, count) = failures.entry(from).or_insert((Instant::now(), 0));
        *count = count.saturating_add(1);
        *count <= MAX_FAILURES
    }

    pub fn forgive(&self, from: IpAddr) {
        self.failures.lock().entry(from).and_modify(|(_, count)| *count = count.saturating_sub(1));
    }
}
