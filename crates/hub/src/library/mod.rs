//! The image library: a folder of files named by their SHA-256. Every hub takes uploads and serves agents from it; the
//! one that decides also keeps the Images in step with it, and runs the tracker.

mod intake;
mod keeper;
mod roster;
mod serve;
mod swarms;
mod upload;

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::Semaphore;
use waveguide_api::Object;
use waveguide_api::resources::Image;
use waveguide_image::{Throttle, file_name};

pub use keeper::keep;
pub use serve::serve;
pub use upload::upload;

#[derive(Clone)]
pub struct LibraryOptions {
    /// The default is `images` in the data folder.
    pub folder: Option<PathBuf>,
    pub max_image_bytes: u64,
    /// How much of the disk must stay free.
    pub reserve: u64,
    /// In bytes a second, for all agents together, by each transport.
    pub rate: Option<u64>,
    /// How many agents download over HTTPS at once.
    pub downloads: usize,
    /// Of the tracker and the seed. `None` turns BitTorrent off.
    pub torrent_ports: Option<(u16, u16)>,
}

impl Default for LibraryOptions {
    fn default() -> Self {
        Self {
            folder: None,
            max_image_bytes: 16 << 30,
            reserve: 1 << 30,
            rate: None,
            downloads: 100,
            torrent_ports: Some((6969, 6881)),
        }
    }
}

pub struct Library {
    options: LibraryOptions,
    /// Where the hub listens, and the host by which agents know it.
    ip: IpAddr,
    host: String,
    throttle: Throttle,
    downloads: Arc<Semaphore>,
    /// Held while an Image's file goes onto the shelf or leaves it.
    shelving: tokio::sync::Mutex<()>,
}

impl Default for Library {
    fn default() -> Self {
        Self::new(LibraryOptions::default(), Ipv4Addr::LOCALHOST.into(), "")
    }
}

impl Library {
    pub fn new(options: LibraryOptions, ip: IpAddr, address: &str) -> Self {
        let host = address.parse::<http::Uri>().ok().and_then(|url| url.host().map(String::from)).unwrap_or_default();
        let (throttle, downloads) = (Throttle::new(options.rate), Arc::new(Semaphore::new(options.downloads)));
        Self { options, ip, host, throttle, downloads, shelving: Default::default() }
    }

    fn shelf(&self) -> Result<Shelf, &'static str> {
        self.options.folder.clone().map(Shelf).ok_or("this hub has no folder for images; start it with --image-dir")
    }
}

/// The folder's layout.
#[derive(Clone)]
struct Shelf(PathBuf);

impl Shelf {
    fn file(&self, digest: &str) -> PathBuf {
        self.0.join(file_name(digest))
    }

    fn pieces(&self, digest: &str) -> PathBuf {
        self.0.join(format!("{digest}.pieces"))
    }

    /// All that is on its way in for one Image.
    fn tray(&self, image: &Image) -> PathBuf {
        self.0.join("incoming").join(image.id())
    }

    /// In the tray, once all of it is there.
    fn arrived(&self, image: &Image) -> PathBuf {
        self.tray(image).join(format!("{}.whole", image.spec.digest))
    }
}
