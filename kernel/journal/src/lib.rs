//! A run's SQLite store, and the [`Cache`] that runs share. Internal to coevo, and so are the
//! tables of both.
//!
//! Entries are JSON values by kind and key. Text that repeats among them is stored once.

mod cache;
mod pieces;
mod values;

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use coevo_core::service::journal::Journal;
use coevo_core::{Error, Result, lock};
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension};
use serde_json::Value;

pub use cache::Cache;

/// The format that this release writes. It reads every earlier one.
///
/// A run of format 2 has a recipe among its entries, and may hold long entries in `pieces`. A
/// release that reads only format 1 would follow neither.
pub const FORMAT: u32 = 2;

const FILE: &str = "run.db";
const LOCK_FILE: &str = ".lock";
/// Marks a SQLite file as a run: "coev" in ASCII.
const APPLICATION_ID: u32 = 0x636f_6576;

/// `place` keeps the order in which entries were first written.
const SCHEMA: &str = "
    CREATE TABLE entries (
        place INTEGER PRIMARY KEY,
        kind TEXT NOT NULL,
        key TEXT NOT NULL,
        value TEXT NOT NULL,
        UNIQUE (kind, key)
    ) STRICT;
";

pub struct Store {
    connection: Mutex<Connection>,
    path: PathBuf,
    /// Held by the one process that may write. The system releases it when that process dies.
    _lock: Option<File>,
}

impl Store {
    /// Starts a journal in `folder`, which has none.
    pub fn create(folder: &Path) -> Result<Self> {
        let store = Self::connect(folder, OpenFlags::default(), Some(take_lock(folder)?))?;
        store.write_ahead()?;
        store.with(|db| {
            db.execute_batch(&format!(
                "BEGIN; {SCHEMA} {} PRAGMA application_id = {APPLICATION_ID}; \
                 PRAGMA user_version = {FORMAT}; COMMIT;",
                pieces::SCHEMA
            ))
        })?;
        Ok(store)
    }

    /// Opens the journal in `folder` to add to it, and changes nothing yet. It refuses while
    /// another process has it.
    pub fn resume(folder: &Path) -> Result<Self> {
        require_journal(folder)?;
        let store = Self::connect(
            folder,
            OpenFlags::SQLITE_OPEN_READ_WRITE,
            Some(take_lock(folder)?),
        )?;
        store.check_format()?;
        Ok(store)
    }

    /// Brings a resumed journal to this release's format, and readies it for many small writes.
    pub fn migrate(&self) -> Result<()> {
        self.write_ahead()?;
        self.with(|db| {
            db.execute_batch(&format!(
                "BEGIN; {} PRAGMA user_version = {FORMAT}; COMMIT;",
                pieces::SCHEMA
            ))
        })
    }

    /// Opens the journal in `folder` to read it, while its run goes on or after.
    pub fn read_only(folder: &Path) -> Result<Self> {
        require_journal(folder)?;
        let store = Self::connect(folder, OpenFlags::SQLITE_OPEN_READ_ONLY, None)?;
        store.check_format()?;
        Ok(store)
    }

    /// Whether `folder` holds a journal.
    pub fn exists(folder: &Path) -> bool {
        folder.join(FILE).is_file()
    }

    /// Whether a process is running the run in `folder`.
    pub fn is_live(folder: &Path) -> bool {
        File::open(folder.join(LOCK_FILE))
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Folds the write-ahead log into `run.db`, so that the one file is the whole journal.
    pub fn settle(&self) {
        // It fails while a viewer reads or the disk is full. The log then stays, and is as good.
        let _ = self.with(|db| {
            db.busy_timeout(Duration::from_millis(200))?;
            db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE); PRAGMA journal_mode = DELETE")
        });
    }

    fn connect(folder: &Path, flags: OpenFlags, lock: Option<File>) -> Result<Self> {
        let path = folder.join(FILE);
        // Without the URI flag, a folder named `file:...` is just a folder.
        let flags = flags.difference(OpenFlags::SQLITE_OPEN_URI);
        let connection =
            Connection::open_with_flags(&path, flags).map_err(|e| failure(&path, &e))?;
        Ok(Self {
            connection: Mutex::new(connection),
            path,
            _lock: lock,
        })
    }

    /// With a write-ahead log, a commit survives the death of the process without waiting for the
    /// disk. A power cut may lose the last commits, and never damages the file.
    fn write_ahead(&self) -> Result<()> {
        self.with(|db| db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL"))
    }

    fn check_format(&self) -> Result<()> {
        let pragma =
            |name| self.with(|db| db.pragma_query_value(None, name, |row| row.get::<_, i64>(0)));
        let path = self.path.display();
        if pragma("application_id")? != i64::from(APPLICATION_ID) {
            return Err(
                Error::input(format!("`{path}` is not the journal of a run")).hint(
                    "name a folder that `coevo run` made; if that run ended as it began, start it \
                 again",
                ),
            );
        }
        match pragma("user_version")? {
            format if (1..=i64::from(FORMAT)).contains(&format) => Ok(()),
            format => Err(Error::input(format!(
                "`{path}` has format {format}, and this coevo reads formats up to {FORMAT}"
            ))
            .hint("install a newer coevo")),
        }
    }

    fn with<T>(&self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T> {
        work(&mut lock(&self.connection)).map_err(|e| failure(&self.path, &e))
    }
}

impl Journal for Store {
    fn read(&self, kind: &str, key: &str) -> Result<Option<Value>> {
        self.with(|db| {
            let mut select =
                db.prepare_cached("SELECT value FROM entries WHERE kind = ? AND key = ?")?;
            let json: Option<String> =
                select.query_row((kind, key), |row| row.get(0)).optional()?;
            json.map(|json| values::unpack(db, &json)).transpose()
        })
    }

    fn write(&self, kind: &str, key: &str, value: Value) -> Result<()> {
        let json = value.to_string();
        drop(value);
        self.with(|db| {
            let transaction = db.transaction()?;
            let json = values::pack(&transaction, json)?;
            transaction
                .prepare_cached(
                    "INSERT INTO entries (kind, key, value) VALUES (?, ?, ?)
                     ON CONFLICT (kind, key) DO UPDATE SET value = excluded.value",
                )?
                .execute((kind, key, json))?;
            transaction.commit()
        })
    }

    fn keys(&self, kind: &str) -> Result<Vec<String>> {
        self.with(|db| {
            let mut select =
                db.prepare_cached("SELECT key FROM entries WHERE kind = ? ORDER BY place")?;
            select.query_map([kind], |row| row.get(0))?.collect()
        })
    }

    fn sync(&self) -> Result<()> {
        // One commit that waits for the disk brings the whole log there.
        self.with(|db| {
            db.pragma_update(None, "synchronous", "FULL")?;
            let committed = db.pragma_update(None, "user_version", FORMAT);
            db.pragma_update(None, "synchronous", "NORMAL")?;
            committed
        })
    }
}

fn require_journal(folder: &Path) -> Result<()> {
    if Store::exists(folder) {
        return Ok(());
    }
    // A comparison keeps its runs two folders down.
    let inside = |folder: &Path| {
        std::fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
    };
    let near = inside(folder).flat_map(|child| inside(&child).chain([child]));
    let hint = match near.filter(|path| Store::exists(path)).min() {
        Some(run) => format!(
            "name one run, such as `{}`; `coevo view` shows a folder of them",
            run.display()
        ),
        None => "name a folder that `coevo run` made".into(),
    };
    Err(Error::input(format!("`{}` holds no `{FILE}`", folder.display())).hint(hint))
}

/// Takes the run's lock.
fn take_lock(folder: &Path) -> Result<File> {
    let path = folder.join(LOCK_FILE);
    let file = File::create(&path).map_err(|e| Error::unwritable(&path, e))?;
    // `is_live` holds the lock for an instant, so one refusal proves nothing.
    for _ in 0..20 {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(25)),
            Err(TryLockError::Error(e)) => {
                return Err(
                    Error::outage(format!("cannot lock `{}`: {e}", path.display()))
                        .hint("keep the run on a file system that has file locks"),
                );
            }
        }
    }
    Err(Error::input(format!(
        "another coevo process is running `{}`",
        folder.display()
    ))
    .hint("wait for it to end, or stop it with Ctrl-C"))
}

fn failure(path: &Path, error: &rusqlite::Error) -> Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) | None => {
            Error::input(format!("`{}` is damaged: {error}", path.display()))
                .hint("restore it from a copy, or start a new run")
        }
        Some(_) => Error::outage(format!("cannot use `{}`: {error}", path.display()))
            .hint("check that the disk has room and that the folder is writable"),
    }
}

#[cfg(test)]
mod tests {
    use coevo_core::hash;
    use serde_json::json;

    use super::*;

    #[test]
    fn entries_come_back_in_order_after_a_reopening() {
        let folder = tempfile::tempdir().unwrap();
        let odd = json!({
            "text": "x".repeat(5000),
            "marker": "\u{0}abc",
            "float": 0.1 + 0.2,
            "list": [null, "\u{0}"],
        });
        let store = Store::create(folder.path()).unwrap();
        store.write("kind", "b", json!(1)).unwrap();
        store.write("kind", "a", odd.clone()).unwrap();
        store.write("kind", "b", json!(2)).unwrap();
        store.write("short", "", odd["marker"].clone()).unwrap();
        store.sync().unwrap();
        drop(store);

        let store = Store::read_only(folder.path()).unwrap();
        assert_eq!(store.keys("kind").unwrap(), ["b", "a"]);
        assert_eq!(store.read("short", "").unwrap().unwrap(), odd["marker"]);
        assert_eq!(store.read("kind", "a").unwrap(), Some(odd));
        assert_eq!(store.read("kind", "b").unwrap(), Some(json!(2)));
        assert_eq!(store.read("other", "a").unwrap(), None);
        assert!(store.write("kind", "c", json!(3)).is_err());
    }

    #[test]
    fn a_growing_conversation_is_stored_about_once() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::create(folder.path()).unwrap();
        let mut turns = Vec::new();
        for turn in 0..100 {
            let words = (0..30).map(|word| hash::of(&(turn, word)));
            turns.push(words.collect::<Vec<_>>().join("é"));
            store
                .write("turns", &turn.to_string(), json!(turns))
                .unwrap();
            store
                .write("text", &turn.to_string(), json!(turns.concat()))
                .unwrap();
        }
        assert_eq!(store.read("turns", "99").unwrap().unwrap(), json!(turns));
        assert_eq!(
            store.read("text", "50").unwrap().unwrap(),
            turns[..51].concat()
        );
        store.settle();
        let stored = folder.path().join(FILE).metadata().unwrap().len() as usize;
        assert!(stored < 3 * turns.concat().len(), "{stored}");

        let lose_a_piece = |db: &mut Connection| db.execute("DELETE FROM pieces WHERE id = 2", []);
        store.with(lose_a_piece).unwrap();
        let error = store.read("turns", "99").unwrap_err();
        assert!(error.cause.contains("damaged"), "{error}");
    }

    #[test]
    fn deeply_nested_output_comes_back() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::create(folder.path()).unwrap();
        let deep = (0..200).fold(json!(1), |inner, _| json!([inner]));
        store.write("kind", "", deep.clone()).unwrap();
        assert_eq!(store.read("kind", "").unwrap(), Some(deep));
    }

    #[test]
    fn one_process_writes_at_a_time() {
        let folder = tempfile::tempdir().unwrap();
        let first = Store::create(folder.path()).unwrap();
        assert!(Store::is_live(folder.path()));
        assert!(
            Store::resume(folder.path())
                .err()
                .unwrap()
                .cause
                .contains("another coevo process")
        );
        drop(first);
        assert!(!Store::is_live(folder.path()));
        assert!(Store::resume(folder.path()).is_ok());
    }

    #[test]
    fn a_later_format_and_a_foreign_file_are_refused() {
        let folder = tempfile::tempdir().unwrap();
        Store::create(folder.path())
            .unwrap()
            .with(|db| db.pragma_update(None, "user_version", 99))
            .unwrap();
        assert!(
            Store::read_only(folder.path())
                .err()
                .unwrap()
                .cause
                .contains("has format 99")
        );
        let other = tempfile::tempdir().unwrap();
        std::fs::write(
            other.path().join(FILE),
            "not a database, but long enough to be read as one",
        )
        .unwrap();
        assert!(
            Store::read_only(other.path())
                .err()
                .unwrap()
                .cause
                .contains("damaged")
        );
    }
}
