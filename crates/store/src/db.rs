//! The SQLite file and its format.

use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rusqlite::{Connection, ErrorCode, OpenFlags, params};
use rusqlite_migration::{M, Migrations};
use waveguide_api::Key;
use waveguide_api::kinds::{KINDS, Kind};

use crate::memory::{Memory, Stored};
use crate::packed::Packed;

/// One entry for each format version. A released entry is never edited: add another.
const MIGRATIONS: &[M<'static>] = &[
    M::up(
        "CREATE TABLE objects (
         resource TEXT NOT NULL,
         namespace TEXT NOT NULL,
         name TEXT NOT NULL,
         json BLOB NOT NULL,
         PRIMARY KEY (resource, namespace, name)
     );
     CREATE TABLE revision (last INTEGER NOT NULL);
     INSERT INTO revision VALUES (1);",
    ),
    // An object may be packed. The plain ones of version 1 stay as they are.
    M::up("ALTER TABLE objects RENAME COLUMN json TO packed;"),
];

pub const FORMAT_VERSION: usize = MIGRATIONS.len();

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("it has format version {0}, and this program knows up to {FORMAT_VERSION}; run a newer waveguide")]
    Newer(usize),
    #[error("{0} is damaged; restore the file from a backup")]
    Damaged(String),
    #[error("{0}; if the file is damaged, restore it from a backup")]
    Sqlite(String),
    #[error("it could not be migrated, and is unchanged")]
    Migration(#[from] rusqlite_migration::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl From<rusqlite::Error> for OpenError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error.to_string())
    }
}

fn check_version(connection: &Connection) -> Result<(), OpenError> {
    match connection.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))? as usize {
        version if version > FORMAT_VERSION => Err(OpenError::Newer(version)),
        _ => Ok(()),
    }
}

/// Copies a database as it is at one instant, also while a hub writes to it. `to` must be absent or empty.
pub fn copy(from: &Path, to: &Path) -> Result<(), OpenError> {
    let connection = Connection::open_with_flags(from, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    check_version(&connection)?;
    match connection.execute("VACUUM INTO CAST(? AS TEXT)", [to.as_os_str().as_encoded_bytes()]) {
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::DiskFull) => {
            Err(std::io::Error::from(std::io::ErrorKind::StorageFull).into())
        }
        copied => Ok(copied.map(drop)?),
    }
}

pub struct Db(Connection);

impl Db {
    pub fn open(path: &Path) -> Result<Self, OpenError> {
        // It holds Secrets. SQLite gives its other files the same mode.
        std::fs::OpenOptions::new().create(true).append(true).mode(0o600).open(path)?;
        let mut connection = Connection::open(path)?;
        check_version(&connection)?;
        connection.pragma_update(None, "journal_mode", "WAL")?;
        connection.pragma_update(None, "synchronous", "FULL")?;
        // A longer log writes a page that changes often back fewer times.
        connection.pragma_update(None, "wal_autocheckpoint", 8000)?;
        Migrations::from_slice(MIGRATIONS).to_latest(&mut connection)?;
        Ok(Self(connection))
    }

    pub fn load(&self) -> Result<Memory, OpenError> {
        let last: i64 = self.0.query_row("SELECT last FROM revision", [], |row| row.get(0))?;
        let memory = Memory::new(last as u64);
        let mut query = self.0.prepare("SELECT namespace, name, packed FROM objects WHERE resource = ?")?;
        for kind in KINDS.iter() {
            let mut rows = query.query([kind.qualified()])?;
            while let Some(row) = rows.next()? {
                let key = Key::new(row.get::<_, String>(0)?, row.get::<_, String>(1)?);
                let packed = Packed::from_disk(row.get(2)?);
                let object = serde_json::from_slice(&packed.json());
                let object = object.map_err(|_| OpenError::Damaged(format!("the {} {key}", kind.kind)))?;
                memory.load(kind, Stored::new(&object, packed));
            }
        }
        Ok(memory)
    }

    /// Stores or removes objects, all or none.
    pub fn commit<'a>(
        &mut self,
        revision: u64,
        changes: impl Iterator<Item = (&'a Kind, &'a Stored, bool)>,
    ) -> rusqlite::Result<()> {
        let transaction = self.0.transaction()?;
        for (kind, Stored { key, packed, .. }, remove) in changes {
            if remove {
                let sql = "DELETE FROM objects WHERE resource = ? AND namespace = ? AND name = ?";
                transaction.prepare_cached(sql)?.execute(params![kind.qualified(), key.namespace, key.name])?;
            } else {
                let sql = "INSERT INTO objects VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET packed = excluded.packed";
                transaction.prepare_cached(sql)?.execute(params![
                    kind.qualified(),
                    key.namespace,
                    key.name,
                    packed.as_bytes()
                ])?;
            }
        }
        transaction.prepare_cached("UPDATE revision SET last = ?")?.execute([revision as i64])?;
        transaction.commit()
    }
}

#[cfg(test)]
mod tests {
    use waveguide_api::resources::Namespace;

    use super::*;

    /// A database as format version 1 wrote it. Every later version must open it whole.
    const VERSION_1: &str = r#"
        CREATE TABLE objects (resource TEXT NOT NULL, namespace TEXT NOT NULL, name TEXT NOT NULL, json BLOB NOT NULL,
            PRIMARY KEY (resource, namespace, name));
        CREATE TABLE revision (last INTEGER NOT NULL);
        INSERT INTO revision VALUES (7);
        INSERT INTO objects VALUES ('namespaces', '', 'a',
            CAST('{"apiVersion":"v1","kind":"Namespace","metadata":{"name":"a","resourceVersion":"5"}}' AS BLOB));
        PRAGMA user_version = 1;"#;

    fn open_after(sql: &str) -> Result<Memory, OpenError> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("db");
        Connection::open(&path).unwrap().execute_batch(&format!("{VERSION_1}{sql}")).unwrap();
        Db::open(&path)?.load()
    }

    #[test]
    fn version_1_opens_whole() {
        let memory = open_after("").unwrap();
        assert_eq!(memory.revision(), 7);
        assert_eq!(memory.get(Kind::of::<Namespace>(), &Key::global("a")).unwrap().revision, 5);
    }

    #[test]
    fn version_2_opens_whole() {
        let packed = format!("x'0112000000f003{}'", "7b2264617461223a7b2261223a2262227d7d");
        let memory = open_after(&format!(
            "ALTER TABLE objects RENAME COLUMN json TO packed; UPDATE objects SET packed = {packed}; PRAGMA user_version = 2;"
        ));
        assert_eq!(memory.unwrap().list(Kind::of::<Namespace>(), "").1[0].value()["data"]["a"], "b");
    }

    #[test]
    fn a_newer_or_damaged_database_is_refused() {
        assert!(matches!(open_after("PRAGMA user_version = 99;"), Err(OpenError::Newer(99))));
        assert!(matches!(open_after("UPDATE objects SET json = x'7b';"), Err(OpenError::Damaged(_))));
    }
}
