//! Request bodies: objects and patches.

use std::time::Duration;

use axum::body::Body;
use http::StatusCode;
use http_body_util::BodyExt;
use json_patch::PatchOperation;
use serde_json::Value;
use waveguide_api::MAX_OBJECT_BYTES;
use waveguide_api::yaml::{self, MAX_DEPTH};

use super::protobuf;
use super::route::Call;
use crate::Error;
use crate::rules::is_deeper_than;

const MAX_PATCH_OPERATIONS: usize = 10_000;
/// Each of these can double an object's size or depth, so each is followed by a check.
const MAX_COPIES_AND_MOVES: usize = 50;

/// Reads a body of at most `limit` bytes. Some excess is read and dropped, so that its sender sees the refusal
/// and not a reset connection.
pub async fn read_body(mut body: Body, limit: usize) -> Result<Vec<u8>, Error> {
    let (mut bytes, mut seen) = (Vec::new(), 0);
    let read = async {
        while let Some(frame) = body.frame().await.filter(|_| seen <= limit * 32) {
            let frame = frame.map_err(|error| Error::bad(format!("the request was cut short: {error}")))?;
            let data = frame.into_data().unwrap_or_default();
            seen += data.len();
            if seen <= limit {
                bytes.extend_from_slice(&data);
            }
        }
        Ok(())
    };
    let late = Error::new(StatusCode::REQUEST_TIMEOUT, "the request's body took over a minute to arrive");
    tokio::time::timeout(Duration::from_secs(60), read).await.map_err(|_| late)??;
    if seen > limit {
        let size = if limit >= 1 << 20 { format!("{} MiB", limit >> 20) } else { format!("{} KiB", limit >> 10) };
        return Err(Error::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the request is too large: the limit is {size}"),
        ));
    }
    Ok(bytes)
}

fn unsupported(message: impl Into<String>) -> Error {
    Error::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message)
}

fn parse<T: serde::de::DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(body).map_err(|error| Error::bad(format!("cannot read the body as JSON: {error}")))
}

pub fn too_deep() -> Error {
    Error::bad(format!("the object is nested deeper than {MAX_DEPTH} levels"))
}

pub fn object(call: &Call, body: &[u8]) -> Result<Value, Error> {
    match call.content_type.as_str() {
        "" | "application/json" => parse(body),
        "application/yaml" => match yaml::read(body).map_err(|error| Error::bad(error.to_string()))?.as_mut_slice() {
            [only] => Ok(only.value.take()),
            _ => Err(Error::bad("the body must hold exactly one object")),
        },
        "application/vnd.kubernetes.protobuf" => {
            protobuf::decode(call.kind, body).ok_or_else(|| unsupported("send this object as application/json"))
        }
        other => Err(unsupported(format!("{other:?} is not supported; send application/json"))),
    }
}

pub enum Patch {
    Merge(Value),
    Operations(json_patch::Patch),
}

impl Patch {
    pub fn parse(call: &Call, body: &[u8]) -> Result<Self, Error> {
        let has_directive =
            || body.windows(2).zip(body.iter().skip(2)).any(|(a, b)| a == b"\"$" && b"prsd".contains(b));
        match call.content_type.as_str() {
            "application/merge-patch+json" => parse(body).map(Self::Merge),
            "application/json-patch+json" => parse(body).map(Self::Operations),
            // Outside their metadata the built-in kinds hold no lists, so a plain strategic patch is a merge patch.
            "application/strategic-merge-patch+json" if call.kind.is_built_in() && !has_directive() => {
                parse(body).map(Self::Merge)
            }
            "application/apply-patch+yaml" => {
                Err(unsupported("the embedded hub does not support server-side apply; leave out --server-side"))
            }
            _ => Err(unsupported("this type of patch is not supported here; use --type merge or --type json")),
        }
    }

    pub fn apply(&self, mut object: Value) -> Result<Value, Error> {
        let operations = match self {
            Self::Operations(operations) => &operations.0,
            Self::Merge(patch) => {
                json_patch::merge(&mut object, patch);
                return Ok(object);
            }
        };
        let multiplies = |step: &&PatchOperation| matches!(step, PatchOperation::Copy(_) | PatchOperation::Move(_));
        if operations.len() > MAX_PATCH_OPERATIONS
            || operations.iter().filter(multiplies).count() > MAX_COPIES_AND_MOVES
        {
            return Err(Error::bad(format!(
                "a patch may have {MAX_PATCH_OPERATIONS} operations, of which {MAX_COPIES_AND_MOVES} copy or move"
            )));
        }
        for step in operations {
            json_patch::patch_unsafe(&mut object, std::slice::from_ref(step)).map_err(|error| {
                Error::new(
                    StatusCode::UNPROCESSABLE_ENTITY,
                    format!("the patch fails at {}: {}", error.path, error.kind),
                )
            })?;
            if step.path().count() > MAX_DEPTH || multiplies(&step) && is_deeper_than(&object, MAX_DEPTH) {
                return Err(too_deep());
            } else if multiplies(&step) && object.to_string().len() > MAX_OBJECT_BYTES {
                return Err(Error::new(StatusCode::PAYLOAD_TOO_LARGE, "the patch makes the object larger than 3 MiB"));
            }
        }
        Ok(object)
    }
}
