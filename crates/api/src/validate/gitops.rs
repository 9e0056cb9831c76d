//! Checks on GitSources and sites.

use super::{Check, Problems};
use crate::resources::*;
use crate::{Object, names};

const SHORTEST_INTERVAL: i64 = 1;

fn repository(url: &str) -> Result<(), String> {
    let (scheme, rest) = url.split_once("://").unwrap_or(("", url));
    let user = rest.split('/').next().and_then(|host| host.rsplit_once('@')).map_or("", |(user, _)| user);
    let is_scp = rest.split('/').next().is_some_and(|host| host.contains(':')) && !rest.contains("::");
    if user.contains(':') {
        Err("holds a password, which every viewer could read; put it in a Secret, and name that in secretRef".into())
    } else if !rest.starts_with('-')
        && !url.contains(char::is_control)
        && (["https", "http", "ssh", "git", "file"].contains(&scheme)
            || scheme.is_empty() && (url.starts_with('/') || is_scp))
    {
        Ok(())
    } else {
        Err("must be an https, http, ssh, git or file URL, user@host:path, or an absolute path".into())
    }
}

fn reference(name: &str) -> Result<(), String> {
    let is_odd = |c: char| c.is_control() || " ~^:?*[\\".contains(c);
    match name.contains(is_odd) || name.contains("..") || name.starts_with(['-', '/']) {
        true => Err("is no name that Git allows".into()),
        false => Ok(()),
    }
}

fn inner_path(path: &str) -> Result<(), String> {
    match path.starts_with('/') || path.split('/').any(|part| part == "..") {
        true => Err("must be relative to the repository's root, without `..`".into()),
        false => Ok(()),
    }
}

impl Check for GitSource {
    fn check(&self, problems: &mut Problems) {
        let spec = &self.spec;
        // The name is part of a label's key.
        problems.require("metadata.name", names::dns_label(self.name()));
        problems.require("spec.repository", repository(&spec.repository));
        problems.require("spec.branch", reference(&spec.branch));
        problems.require("spec.tag", reference(&spec.tag));
        problems.require("spec.path", inner_path(&spec.path));
        problems.require("spec.sourceCRs", inner_path(&spec.source_crs));
        if !spec.branch.is_empty() && !spec.tag.is_empty() {
            problems.error("spec.tag", "cannot be used together with spec.branch; remove one");
        }
        match spec.interval.as_ref().map(|interval| interval.seconds()) {
            Some(Err(why)) => problems.error("spec.interval", why),
            Some(Ok(..SHORTEST_INTERVAL)) => problems.error("spec.interval", "must be at least 1s"),
            _ => {}
        }
        problems.require("spec.pruneLimit", spec.prune_limit.as_ref().map_or(Ok(()), |limit| limit.share().map(drop)));
        if spec.secret_ref != NamespacedName::default() {
            problems.require("spec.secretRef.name", names::dns_subdomain(&spec.secret_ref.name));
            match spec.secret_ref.namespace.as_str() {
                "" => problems.error("spec.secretRef.namespace", "is required; add it"),
                namespace => problems.require("spec.secretRef.namespace", names::dns_label(namespace)),
            }
        }
    }
}

impl Check for ClusterInstance {
    fn check(&self, problems: &mut Problems) {
        let spec = &self.spec;
        problems.require("spec.clusterName", names::dns_label(&spec.cluster_name));
        for (key, value) in spec.extra_labels.get(ManagedCluster::KIND).into_iter().flatten() {
            let rule = names::label_key(key).and(names::label_value(value));
            problems.require(format!("spec.extraLabels.ManagedCluster.{key}"), rule);
        }
        for (key, _) in spec.extra_annotations.get(ManagedCluster::KIND).into_iter().flatten() {
            problems
                .require(format!("spec.extraAnnotations.ManagedCluster.{key}"), names::label_key(&key.to_lowercase()));
        }
        let roles = Vec::from_iter(
            spec.nodes.iter().map(|node| node.get("role").and_then(|it| it.as_str()).unwrap_or("master")),
        );
        for (index, _) in roles.iter().enumerate().filter(|(_, role)| !["master", "worker", "arbiter"].contains(role)) {
            problems.error(format!("spec.nodes[{index}].role"), "must be master, worker or arbiter");
        }
        if spec.cluster_type == "SNO" && roles.iter().filter(|role| **role == "master").count() != 1 {
            problems.error("spec.nodes", "must hold exactly one master, as spec.clusterType is SNO");
        }
    }
}
