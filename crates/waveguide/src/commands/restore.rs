//! `restore`: lists a cluster's backups, checks one, and puts back its objects or its files.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use waveguide_agent::backup::{self, Backup, ETCD, FILES, Verb};
use waveguide_agent::kubernetes::Kubernetes;

use super::equipment::BACKUPS;
use crate::cli::{Restore, Server};
use crate::{connect, output};

/// Says whether all that was asked for is as it was.
pub async fn run(server: &Server, flags: Restore) -> Result<bool> {
    let (folder, is_json) = (&flags.backup, flags.output.is_json());
    let backup = match Backup::open(folder) {
        Ok(backup) => backup,
        Err(error) => {
            let all =
                [folder.join(BACKUPS), folder.clone()].iter().find_map(|it| backup::all(it).ok()).unwrap_or_default();
            ensure!(!all.is_empty(), error);
            list(&all, is_json);
            ensure!(!flags.check && !flags.dry_run && flags.files_to.is_none(), "name one of these backups");
            return Ok(true);
        }
    };
    let (saved, manifest) = (backup.check()?, &backup.manifest);
    if !is_json {
        say!(
            "The backup for {}, taken at {}, is whole. It holds {}.",
            manifest.rollout,
            manifest.taken_at,
            manifest.contents()
        );
    }
    let mut results = Vec::new();
    if let Some(root) = &flags.files_to {
        ensure!(manifest.files.contains_key(FILES), "it holds no files; the agent's --backup-path names them");
        backup::unpack(&folder.join(FILES), root)
            .with_context(|| format!("cannot put the files under {}", root.display()))?;
        (!is_json).then(|| say!("Its files are under {} again.", root.display()));
    } else if !flags.check {
        let mut cluster = Kubernetes::new(connect::cluster(server).await?, flags.dry_run);
        let changes = backup::changes(&saved, &mut cluster).await?;
        ensure!(
            flags.other_cluster
                || manifest.cluster.is_empty()
                || backup::cluster_id(&mut cluster).await == manifest.cluster,
            "the backup is of another cluster; give that one's --kubeconfig, or --other-cluster"
        );
        for change in changes {
            let error = if flags.dry_run { None } else { change.make(&mut cluster).await.err() };
            let why = error.as_ref().map_or(change.why.into(), |error| format!("{error:#}"));
            let verb = if error.is_some() { "failed".into() } else { json!(change.verb) };
            results.push((change.verb == Verb::Keep, verb, change.object, why));
        }
    }
    let is_whole = results.iter().all(|(_, verb, ..)| verb != "failed");
    if is_json {
        let changes =
            results.iter().map(|(_, verb, object, why)| json!({"change": verb, "object": object, "message": why}));
        output::json(&json!({"backup": manifest, "dryRun": flags.dry_run, "changes": Value::from_iter(changes)}));
    } else if !flags.check && flags.files_to.is_none() {
        for (_, verb, object, why) in &results {
            say!("{}", format!("  {} {object}: {why}", verb.as_str().unwrap_or_default()).trim_end_matches([':', ' ']));
        }
        let count = results.iter().filter(|(is_kept, verb, ..)| !is_kept && verb != "failed").count();
        say!("Objects that {}: {count}.", if flags.dry_run { "would be put back" } else { "were put back" });
        if manifest.files.contains_key(ETCD) {
            say!("The snapshot {} is left alone: `etcdutl snapshot restore` takes it.", folder.join(ETCD).display());
        }
    }
    Ok(is_whole)
}

fn list(all: &[Backup], is_json: bool) {
    if is_json {
        return output::json(
            &json!({"items": Value::from_iter(all.iter().map(|it| json!({"folder": it.folder, "backup": it.manifest})))}),
        );
    }
    let row = |Backup { folder, manifest }: &Backup| {
        vec![manifest.taken_at.to_string(), manifest.rollout.clone(), manifest.contents(), folder.display().to_string()]
    };
    output::table(&["taken", "rollout", "holds", "folder"], all.iter().map(row));
}
