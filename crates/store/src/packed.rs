//! An object's JSON as it is kept, in memory and on disk. Reports repeat themselves, and shrink to an eighth.

use bytes::Bytes;
use lz4_flex::block::{compress_prepend_size_with_dict, decompress_size_prepended_with_dict};

/// Smaller objects stay plain.
const PACK_FROM: usize = 512;
/// Begins a packed object, whose JSON's length and LZ4 block follow. Plain JSON begins with `{`.
const MARK: u8 = 1;
/// What the most numerous objects have in common. It is part of the database's format: never edit it.
const DICTIONARY: &str = concat!(
    r#""cluster.open-cluster-management.io/clusterset":"default","siteconfig.open-cluster-management.io/"#,
    r#""ownerReferences":[{"apiVersion":"cluster.open-cluster-management.io/v1","kind":"ManagedCluster","name":""#,
    r#""status":{"conditions":[{"lastTransitionTime":"20","message":"","status":"True","type":"ManagedCluster"#,
    r#"{"apiVersion":"waveguide.dev/v1alpha1","kind":"Assignment","content":"","revision":"","action":"inform"}"#,
    r#"{"action":"RemediationInBatchStarted","apiVersion":"events.k8s.io/v1","eventTime":"20Z","kind":"Event","#,
    r#""metadata":{"annotations":{"cgu.openshift.io/event-type":"global","cgu.openshift.io/total-clusters-count":""#,
    r#""creationTimestamp":"20Z","generateName":"","generation":1,"namespace":"ztp-install","resourceVersion":"","#,
    r#""uid":""},"note":"ClusterGroupUpgrade ","reason":"CguSuccess","#,
    r#""regarding":{"apiVersion":"ran.openshift.io/v1alpha1","kind":"ClusterGroupUpgrade","name":""#,
    r#""},"reportingController":"ClusterGroupUpgrade","reportingInstance":"waveguide","type":"Normal"}"#,
);

#[derive(Clone, Debug, Default)]
pub struct Packed(Bytes);

impl Packed {
    pub fn new(json: &[u8]) -> Self {
        Self(match json.len() < PACK_FROM {
            true => Bytes::copy_from_slice(json),
            false => [&[MARK][..], &compress_prepend_size_with_dict(json, DICTIONARY.as_bytes())].concat().into(),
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
            Some((&MARK, block)) => {
                decompress_size_prepended_with_dict(block, DICTIONARY.as_bytes()).unwrap_or_default().into()
            }
            _ => self.0.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_dictionary_is_that_of_format_2() {
        assert_eq!(&waveguide_api::digest(super::DICTIONARY)[..16], "3a4766b407089954");
    }
}
