//! Takes an Image's file from an operator.
//!
//! The right to upload is the right to write the Image, on either store: whoever wrote it chose the ticket.

use std::sync::Arc;

use axum::Extension;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use futures::{StreamExt, TryStreamExt};
use http::{HeaderMap, StatusCode, header};
use serde::Deserialize;
use waveguide_api::resources::UPLOAD_TICKET;
use waveguide_api::{Key, Object, digest, names};
use waveguide_image::download::Download;
use waveguide_image::{Failure, Fault, Throttle, bytes, space};
use waveguide_store::Error;

use crate::server::Peer;
use crate::{Shared, rest};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Terms {
    size: u64,
    /// Only asks whether a file of this size would be taken.
    #[serde(default)]
    dry_run: bool,
}

fn refusal(Failure { fault, message }: Failure) -> Error {
    let code = match fault {
        Fault::NoSpace | Fault::DiskError => StatusCode::INSUFFICIENT_STORAGE,
        Fault::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        _ => StatusCode::BAD_REQUEST,
    };
    Error::new(code, format!("{fault}: {message}"))
}

pub async fn upload(
    State(shared): State<Arc<Shared>>,
    Extension(peer): Extension<Peer>,
    Path(name): Path<String>,
    Query(Terms { size, dry_run }): Query<Terms>,
    headers: HeaderMap,
    body: Body,
) -> Result<(), Error> {
    let image = match names::dns_subdomain(&name) {
        Ok(()) => shared.tables.images.fetch(&Key::global(&name)).await,
        Err(_) => Ok(None),
    };
    let image = image.map_err(|error| Error::new(StatusCode::SERVICE_UNAVAILABLE, rest::describe(&error)))?;
    let secret = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let ticket = secret.map(digest).unwrap_or_default();
    let image = image
        .filter(|it| secret.is_some() && it.annotation(UPLOAD_TICKET) == Some(&ticket) && !it.is_deleting())
        .filter(|it| names::digest(&it.spec.digest).is_ok())
        .ok_or_else(|| Error::new(StatusCode::FORBIDDEN, "no Image awaits this upload; use `waveguide image add`"))?;
    peer.ticket.vouch();
    let (options, shelf) = (&shared.library.options, shared.library.shelf());
    let shelf = shelf.map_err(|why| Error::new(StatusCode::BAD_REQUEST, why))?;
    let receive = async {
        if size > options.max_image_bytes {
            let most = bytes(options.max_image_bytes);
            return Err(Fault::TooLarge.because(format!("the hub takes images of up to {most} (--max-image-size)")));
        }
        std::fs::create_dir_all(shelf.tray(&image))?;
        space::check(&shelf.0, size, options.reserve)?;
        if dry_run {
            return Ok(());
        }
        let part = tempfile::NamedTempFile::new_in(shelf.tray(&image))?.into_temp_path();
        let download = Download {
            path: &part,
            size: Some(size),
            digest: Some(&image.spec.digest),
            most: size,
            reserve: options.reserve,
            attempts: 1,
            throttle: &Throttle::new(None),
            progress: &|_, _| {},
        };
        download.receive(body.into_data_stream().map_err(|error| error.to_string()).boxed(), 0, None).await?;
        download.check().await?;
        part.persist(shelf.arrived(&image)).map_err(|error| error.error)?;
        let entry = serde_json::json!({"verb": "upload", "resource": "images", "name": name, "from": peer.address});
        shared.audit.record(&format!("image:{name}"), entry);
        Ok(())
    };
    receive.await.map_err(refusal)
}
