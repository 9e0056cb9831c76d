//! What a cluster agent's flags say of operators, pre-caching, backups and the pivot. Files are checked at the start.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use waveguide_agent::kubernetes::Pivot;
use waveguide_agent::{backup, precache};
use waveguide_olm::install;
use waveguide_olm::registry::{Access, Registries, certificates, logins};

use crate::cli::{self, Server};

pub const BACKUPS: &str = "backups";

pub struct Equipment {
    pub olm: Option<install::Settings>,
    pub precache: precache::Settings,
    pub backup: backup::Settings,
    pub pivot: Pivot,
}

impl Equipment {
    pub fn of(server: &Server, flags: &cli::ClusterAgent) -> Result<Self> {
        let (access, state, pulls) = (access(&flags.olm)?, &flags.state_dir, &flags.precaching);
        let registries = Registries { access: access.clone(), cache: state.join("operators") };
        let global_namespaces = flags.olm.global_catalog_namespace.clone();
        let helper = pulls.helper_image.clone().filter(|image| !image.is_empty()).map(|image| precache::Helper {
            image,
            namespace: pulls.helper_account.namespace.clone(),
            account: pulls.helper_account.name.clone(),
        });
        let is_set = |variable| std::env::var_os(variable).is_some();
        let is_in_pod = server.kubeconfig.is_none() && is_set("KUBERNETES_SERVICE_HOST") && !is_set("KUBECONFIG");
        Ok(Self {
            olm: flags.olm.olm.then_some(install::Settings { global_namespaces, registries }),
            precache: precache::Settings {
                sockets: pulls.cri_endpoint.iter().cloned().collect(),
                helper,
                access,
                scratch: state.join("precache"),
                nodes: pulls.precache_nodes.into(),
                pulls: pulls.precache_pulls.into(),
                threshold: pulls.image_gc_threshold,
            },
            backup: backups(&flags.backup, state)?,
            pivot: match &flags.pivot.deployment {
                Some(deployment) => Pivot::Carries(deployment.clone()),
                None if is_in_pod && flags.pivot.pivot_dir.is_none() => Pivot::Fatal,
                None => Pivot::Unaffected,
            },
        })
    }
}

fn backups(flags: &cli::BackingUp, state: &std::path::Path) -> Result<backup::Settings> {
    let etcd = (!flags.etcd_endpoint.is_empty()).then(|| backup::Etcd {
        endpoints: flags.etcd_endpoint.clone(),
        ca: flags.etcd_ca.clone(),
        identity: flags.etcd_cert.clone().zip(flags.etcd_key.clone()),
    });
    etcd.iter().try_for_each(backup::Etcd::vet).context("the --etcd flags")?;
    let folder = std::path::absolute(flags.backup_dir.clone().unwrap_or_else(|| state.join(BACKUPS)))?;
    Ok(backup::Settings { folder, keep: flags.backup_keep.into(), etcd, paths: flags.backup_path.clone() })
}

fn access(flags: &cli::Olm) -> Result<Access> {
    let read = |flag: &str, path: &PathBuf| {
        std::fs::read(path).with_context(|| format!("{flag}: cannot read {}", path.display()))
    };
    let mut authorities = Vec::new();
    for path in &flags.registry_ca {
        let bytes = read("--registry-ca", path)?;
        let found = reqwest::Certificate::from_pem_bundle(&bytes).unwrap_or_default();
        ensure!(!found.is_empty(), "--registry-ca: {} holds no certificate in PEM", path.display());
        authorities.extend(certificates(&String::from_utf8_lossy(&bytes)));
    }
    if let Some(path) = &flags.registry_auth {
        logins(&read("--registry-auth", path)?).map_err(|why| anyhow!("--registry-auth: {}: {why}", path.display()))?;
    }
    let (mirrors, insecure) = (flags.registry_mirror.clone(), flags.insecure_registry.clone());
    Ok(Access { mirrors, insecure, authorities, logins: flags.registry_auth.clone() })
}
