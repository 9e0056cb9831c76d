//! What a running agent says of itself to `agent status`. Its lock on the file tells that it still runs.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use waveguide_api::resources::NodeReport;

const FILE: &str = "live.json";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Live {
    pub is_connected: bool,
    pub error: String,
    pub node: NodeReport,
}

/// Without a file if the disk takes none.
pub struct Notice(Option<File>, Mutex<Option<Live>>);

impl Notice {
    pub fn open(state_dir: &Path) -> Self {
        let file = File::create(state_dir.join(FILE)).and_then(|file| file.lock().map(|()| file));
        Self(file.ok(), Mutex::default())
    }

    pub fn post(&self, live: Live) {
        let mut last = self.1.lock();
        if let Some(file) = self.0.as_ref().filter(|_| last.as_ref() != Some(&live)) {
            let json = serde_json::to_vec(&live).unwrap_or_default();
            _ = file.write_all_at(&json, 0).and_then(|()| file.set_len(json.len() as u64));
            *last = Some(live);
        }
    }
}

/// `None` if no agent runs.
pub fn read(state_dir: &Path) -> Option<Live> {
    File::open(state_dir.join(FILE)).ok()?.try_lock_shared().err()?;
    let parse = |_| -> io::Result<Live> { Ok(serde_json::from_slice(&std::fs::read(state_dir.join(FILE))?)?) };
    // It may be in the middle of a write.
    Some((0..10).flat_map(parse).next().unwrap_or_default())
}
