//! For a client that stays: each kind is listed when it is first asked for, and followed from then on.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::{Mutex, Notify};
use tokio_util::sync::CancellationToken;
use waveguide_api::Object;
use waveguide_hub::{Scope, Table};
use waveguide_planner::Objects;

use crate::Hub;

/// The hub audits each read that it forbids, so a refusal is not asked for again at once.
const REFUSAL_LASTS: Duration = Duration::from_secs(300);

#[derive(Default)]
enum Slot<T> {
    #[default]
    Unasked,
    Followed(Arc<Table<T>>),
    Refused(Instant, Box<kube::core::Status>),
}

#[derive(Default)]
pub struct Cache {
    /// By the type of its objects, a locked [`Slot`].
    slots: parking_lot::Mutex<HashMap<TypeId, Arc<dyn Any + Send + Sync>>>,
    /// Rings on any change.
    pub bell: Arc<Notify>,
    stop: CancellationToken,
}

impl Drop for Cache {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

impl Cache {
    pub(crate) async fn all<T: Object>(&self, hub: &Hub) -> Result<Objects<T>> {
        let unasked = || Arc::new(Mutex::<Slot<T>>::default()) as _;
        let slot = self.slots.lock().entry(TypeId::of::<T>()).or_insert_with(unasked).clone();
        let slot = slot.downcast::<Mutex<Slot<T>>>().expect("a slot is under its own type");
        let mut slot = slot.lock().await;
        let table = match &*slot {
            Slot::Followed(table) => table.clone(),
            Slot::Refused(at, status) if at.elapsed() < REFUSAL_LASTS => Err(kube::Error::Api(status.clone()))?,
            _ => {
                let selector = hub.selector::<T>().unwrap_or_default();
                let (scope, bell) = (Scope { selector, is_optional: true, ..Scope::default() }, self.bell.clone());
                let opened = Table::open(&hub.client, scope, move |_| bell.notify_one(), &self.stop).await;
                match &opened {
                    Ok(table) => *slot = Slot::Followed(table.clone()),
                    Err(kube::Error::Api(status)) if status.code == 403 => {
                        *slot = Slot::Refused(Instant::now(), status.clone())
                    }
                    Err(_) => {}
                }
                opened.inspect(|table| table.set_drained(false))?
            }
        };
        if !table.is_whole() {
            note!("warning: not all {} can be read now, so some may be old or missing", T::PLURAL);
        }
        Ok(table.objects())
    }
}
