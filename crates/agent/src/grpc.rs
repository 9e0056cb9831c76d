//! The little gRPC that a container runtime and etcd need.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use http::uri::PathAndQuery;
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Status, Streaming};
use tonic_prost::ProstCodec;
use waveguide_api::root_cause;

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub enum Address {
    Socket(PathBuf),
    Host(String, u16, Option<Arc<ClientConfig>>),
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

#[derive(Clone)]
pub struct Client(Grpc<Channel>);

#[derive(Clone, PartialEq, prost::Message)]
pub struct Empty {}

async fn dial(address: Address) -> std::io::Result<TokioIo<Box<dyn Stream>>> {
    Ok(TokioIo::new(match address {
        Address::Socket(path) => Box::new(UnixStream::connect(path).await?),
        Address::Host(host, port, None) => Box::new(TcpStream::connect((host, port)).await?),
        Address::Host(host, port, Some(tls)) => {
            let stream = TcpStream::connect((host.as_str(), port)).await?;
            let name = host.try_into().map_err(std::io::Error::other)?;
            Box::new(tokio_rustls::TlsConnector::from(tls).connect(name, stream).await?)
        }
    }))
}

impl Client {
    pub async fn connect(address: Address) -> Result<Self> {
        let connector = tower::service_fn(move |_| dial(address.clone()));
        let endpoint = Endpoint::from_static("http://localhost");
        let channel =
            tokio::time::timeout(PATIENCE, endpoint.connect_with_connector(connector)).await.context("no answer")?;
        Ok(Self(Grpc::new(channel.map_err(|error| anyhow!(root_cause(&error)))?)))
    }

    async fn ready(&self) -> Result<Grpc<Channel>, Status> {
        let mut grpc = self.0.clone();
        grpc.ready().await.map_err(|error| Status::unavailable(root_cause(&error)))?;
        Ok(grpc)
    }

    pub async fn call<Q, A>(&self, method: &'static str, question: Q) -> Result<A, Status>
    where
        Q: prost::Message + 'static,
        A: prost::Message + Default + 'static,
    {
        let (path, codec) = (PathAndQuery::from_static(method), ProstCodec::default());
        Ok(self.ready().await?.unary(Request::new(question), path, codec).await?.into_inner())
    }

    pub async fn stream<A: prost::Message + Default + 'static>(
        &self,
        method: &'static str,
    ) -> Result<Streaming<A>, Status> {
        let (path, codec) = (PathAndQuery::from_static(method), ProstCodec::default());
        Ok(self.ready().await?.server_streaming(Request::new(Empty {}), path, codec).await?.into_inner())
    }
}
