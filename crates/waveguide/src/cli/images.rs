//! The flags of `image`, and the hub's for its library.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use waveguide_api::names;
use waveguide_api::validate::image_text;
use waveguide_image::space;

use super::Output;

fn name(text: &str) -> Result<String, String> {
    names::dns_subdomain(text).map(|()| text.into())
}

fn text(text: &str) -> Result<String, String> {
    image_text(text).map(|()| text.into())
}

#[derive(Subcommand)]
pub enum Image {
    /// Upload a file, or have the hub fetch a URL
    Add(AddImage),
    /// List the images
    List(Output),
    /// Delete images that no rollout uses
    Delete {
        /// The images
        #[arg(required = true, value_parser = name)]
        names: Vec<String>,
        #[command(flatten)]
        output: Output,
    },
    /// Make a minisign key pair, NAME.key and NAME.pub, with no hub. WAVEGUIDE_KEY_PASSWORD encrypts it
    Keygen {
        /// The path of both files, without their endings
        name: PathBuf,
    },
    /// Write FILE.minisig, with no hub. An encrypted key's password is asked for, or is in WAVEGUIDE_KEY_PASSWORD
    Sign {
        /// The image
        file: PathBuf,
        /// The minisign secret key
        #[arg(long, value_name = "FILE")]
        key: PathBuf,
        #[command(flatten)]
        facts: Facts,
    },
    /// Print the line that a signature covers, to sign it with minisign itself
    Statement {
        /// The image
        file: PathBuf,
        #[command(flatten)]
        facts: Facts,
    },
}

#[derive(Args, Default)]
pub struct Facts {
    /// Its version, unless the file or its signature states it
    #[arg(long, value_parser = text)]
    pub version: Option<String>,
    /// A board that it is for, likewise; repeat it for more [default: every board]
    #[arg(long = "board", value_name = "BOARD", value_parser = text)]
    pub boards: Vec<String>,
}

#[derive(Args)]
pub struct AddImage {
    /// A raw file, a RAUC bundle or a Terragraph image
    #[arg(value_name = "FILE|URL")]
    pub source: String,
    /// The Image's name [default: from the file's]
    #[arg(long, value_parser = name)]
    pub name: Option<String>,
    #[command(flatten)]
    pub facts: Facts,
    /// Its .minisig file [default: the one beside it, if there is one]
    #[arg(long, value_name = "FILE")]
    pub signature: Option<PathBuf>,
    /// The SHA-256 that it must have
    #[arg(long, value_name = "HEX", value_parser = |text: &str| names::digest(text).map(|()| text.to_owned()))]
    pub digest: Option<String>,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
#[command(next_help_heading = "Images")]
#[group(conflicts_with = "ocm")]
pub struct Library {
    /// Holds the images. Several hubs must share it [default: images, in the data folder]
    #[arg(long, value_name = "DIR")]
    pub image_dir: Option<PathBuf>,
    /// The largest image that it takes
    #[arg(long, value_name = "SIZE", default_value = "16GiB", value_parser = space::parse)]
    pub max_image_size: u64,
    /// How much of that disk must stay free
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = space::parse)]
    pub image_reserve: u64,
    /// How much it sends in a second, by each transport [default: no limit]
    #[arg(long, value_name = "SIZE", value_parser = space::parse)]
    pub image_rate: Option<u64>,
    /// How many nodes download over HTTPS at once
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..))]
    pub image_downloads: u16,
    /// The BitTorrent tracker's port, open while there is an image
    #[arg(long, value_name = "PORT", default_value_t = 6969)]
    pub tracker_port: u16,
    /// The first seed's, likewise
    #[arg(long, value_name = "PORT", default_value_t = 6881)]
    pub seed_port: u16,
    /// Open neither, so that only joined agents can get an image
    #[arg(long, conflicts_with_all = ["tracker_port", "seed_port"])]
    pub no_bittorrent: bool,
}
