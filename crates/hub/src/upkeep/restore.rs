//! Puts a backup back. The fleet has moved on since, so the store is first told that it knows nothing of that time.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kube::Client;
use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};
use waveguide_store::Store;

use super::archive::{self, IMAGES, Manifest};
use super::{CLOSED, VERSION, check_database, check_open, check_owner, stamp};
use crate::audit::Audit;
use crate::folder::{ADMIN_KUBECONFIG, CA, DATABASE, Folder, write_private};
use crate::{in_process, rest};

/// For a store that holds the state of `taken_at`, while no hub runs on it.
pub async fn recover(client: &Client, taken_at: Time) -> Result<()> {
    let (now, key) = (Time::now(), Key::global(RESTORED_WINDOW));
    ensure!(taken_at <= now, "the backup is from {taken_at}, and it is only {now}; check this machine's clock");
    let ledger = rest::get::<Ledger>(client, &Key::global(SINGLETON)).await?;
    let mut ledger = ledger.context("no hub has run on this store")?;

    let mut window = rest::get::<MaintenanceWindow>(client, &key).await?.unwrap_or_else(|| MaintenanceWindow::at(&key));
    window.metadata.annotations.get_or_insert_default().insert(RESTORED_AT.into(), now.to_string());
    let reason =
        format!("the hub was restored to {taken_at}; `waveguide delete window {RESTORED_WINDOW}` lets it go on");
    let freeze = Freeze { from: "2000-01-01T00:00:00Z".into(), until: "2200-01-01T00:00:00Z".into(), reason };
    window.spec = WindowSpec { freezes: vec![freeze], ..WindowSpec::default() };
    rest::save(client, &window).await?;

    // Hubs raise the epoch by one at each start, so none has come near the clock's seconds.
    ledger.spec.epoch = (ledger.spec.epoch + 1).max(now.0.max(0) as u64);
    // These grants are long over. Each target is judged anew by what its agent reports.
    (ledger.spec.grants, ledger.spec.holders) = Default::default();
    ledger.spec.restores.push(Restore { taken_at, restored_at: now });
    let saved = rest::save(client, &ledger).await?;
    ensure!(
        saved.spec == ledger.spec,
        "the CRDs are older than this program; apply `waveguide crds`, and run this again"
    );
    Ok(())
}

async fn recover_database(file: &Path, taken_at: Time) -> Result<()> {
    let store = Store::open(file).context("cannot open its database")?;
    let recovered = recover(&in_process(store.clone()), taken_at).await;
    store.close().await;
    recovered
}

fn note(folder: &Folder, taken_at: Time) -> Result<()> {
    Audit::open(Some(folder))
        .map(|audit| audit.record("hub", serde_json::json!({"verb": "restore", "takenAt": taken_at})))
}

/// For a data folder that was put back by other means.
pub async fn recover_folder(path: PathBuf, taken_at: Time) -> Result<()> {
    check_database(&path)?;
    check_open(&path)?;
    check_owner(&path)?;
    let folder = Folder::lock(path)?;
    recover_database(&folder.path.join(DATABASE), taken_at).await?;
    note(&folder, taken_at)
}

/// With `replace`, a database that the folder has is set aside. Gives where.
pub async fn restore(file: &Path, path: PathBuf, replace: bool) -> Result<(Manifest, Option<PathBuf>)> {
    let source = File::open(file).with_context(|| format!("cannot read {}", file.display()))?;
    let folder = Folder::lock(path)?;
    let (path, is_used) = (&folder.path, folder.path.join(DATABASE).exists());
    check_owner(path)?;
    ensure!(replace || !is_used, "{} has a database; --replace sets it aside", path.display());
    let staged = tempfile::Builder::new().prefix(".restoring-").tempdir_in(path)?;
    let prepare = async {
        let manifest = archive::unpack(source, staged.path())?;
        ensure!([DATABASE, CA].iter().all(|name| manifest.files.contains_key(*name)), "it lacks {DATABASE} or {CA}");
        recover_database(&staged.path().join(DATABASE), manifest.taken_at).await.map(|()| manifest)
    };
    let manifest =
        prepare.await.with_context(|| format!("cannot restore {}, and nothing was changed", file.display()))?;

    let newest = |folder: &Path| {
        std::fs::read_to_string(folder.join(CA)).ok().and_then(|pem| crate::pki::fingerprints(&pem).pop())
    };
    ensure!(
        newest(path).is_none_or(|own| Some(own) == newest(staged.path())),
        "{} has another CA than the backup, and agents that know only that one would be locked out; restore into an empty folder",
        path.display()
    );
    write_private(&path.join(CLOSED), "a restore was cut short; run `waveguide hub restore --replace` again\n")?;
    let stem = format!("replaced-{}", stamp());
    let aside = (1..).map(|number| path.join(format!("{stem}-{number}"))).find(|it| !it.exists()).unwrap_or_default();
    let replaced = [DATABASE, "hub.db-wal", "hub.db-shm", CA, ADMIN_KUBECONFIG, VERSION];
    let replaced = Vec::from_iter(replaced.into_iter().filter(|name| path.join(name).exists()));
    let swap = || {
        if !replaced.is_empty() {
            std::fs::create_dir(&aside)?;
        }
        replaced.iter().try_for_each(|name| std::fs::rename(path.join(name), aside.join(name)))?;
        std::fs::create_dir_all(path.join(IMAGES))?;
        // The folder's own audit log goes further than the backup's.
        let has_log = path.join("audit.log").exists();
        let names = manifest.files.keys().filter(|name| !(has_log && name.starts_with("audit.log")));
        names.into_iter().try_for_each(|name| std::fs::rename(staged.path().join(name), path.join(name)))?;
        [path.join(IMAGES), path.clone()].iter().try_for_each(|folder| File::open(folder)?.sync_all())
    };
    swap().with_context(|| format!("cannot put the files into {}", path.display()))?;
    super::note_version(&folder)?;
    std::fs::remove_file(path.join(CLOSED))?;
    note(&folder, manifest.taken_at)?;
    Ok((manifest, (!replaced.is_empty()).then_some(aside)))
}
