//! The flags of `console`.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::Args;

use super::Logging;

#[derive(Args)]
pub struct Console {
    /// Any address but a loopback one needs TLS
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7444")]
    pub listen: SocketAddr,
    /// A certificate chain in PEM. With it, each person signs in and acts with their own rights
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// Its key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    #[command(flatten)]
    pub logging: Logging,
}
