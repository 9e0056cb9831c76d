//! An object's JSON as it is kept, in memory and on disk. Reports repeat themselves, and shrink to an eighth.

use bytes::Bytes;

/// Smaller objects stay plain.
const PACK_FROM: usize = 2 << 10;
/// Begins a packed object, whose JSON's length and LZ4 block follow. Plain JSON begins with `{`.
const MARK: u8 = 1;

#[derive(Clone, Debug, Default)]
pub struct Packed(Bytes);

impl Packed {
    pub fn new(json: &[u8]) -> Self {
        Self(match json.len() < PACK_FROM {
            true => Bytes::copy_from_slice(json),
            false => [&[MARK][..], &lz4_flex::compress_prepend_size(json)].concat().into(),
        })
    }

    pub fn from_disk(bytes: Vec<u8>) -> Self {
        Self(bytes.into())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Empty if it is damaged.
    pub fn json(&self) -> Bytes {
        match self.0.split_first() {
            Some((&MARK, block)) => lz4_flex::decompress_size_prepended(block).unwrap_or_default().into(),
            _ => self.0.clone(),
        }
    }
}
