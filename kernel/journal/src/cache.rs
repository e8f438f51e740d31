//! The cache of replies: one SQLite file that any number of processes may share.
//!
//! It holds only replies, under keys that are hashes. No fault of it stops a command, because a
//! reply that it lacks can be asked for again.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use coevo_core::service::cache::ReplyCache;
use coevo_core::service::model::Completion;
use coevo_core::service::progress::Progress;
use coevo_core::{hash, lock};
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension};

const FILE: &str = "replies.db";
/// Held while a process opens the file. SQLite does not wait its turn to start a write-ahead log.
const OPENING_LOCK_FILE: &str = "replies.lock";
/// How long another process's write is waited for.
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

/// `checksum` covers the key and the reply, since SQLite does not notice a changed value.
const SETUP: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS replies (
        key TEXT PRIMARY KEY,
        reply BLOB NOT NULL,
        checksum BLOB NOT NULL
    ) STRICT;
";

pub struct Cache {
    folder: PathBuf,
    progress: Arc<dyn Progress>,
    /// Set on first use, to `None` if the cache cannot be opened.
    opened: OnceLock<Option<Opened>>,
    /// After a fault nothing more is written, but what can still be read is used.
    has_failed: AtomicBool,
}

struct Opened {
    connection: Mutex<Connection>,
    /// The folder, under a shared lock that keeps [`Cache::discard`] from removing it.
    in_use: File,
}

/// A row of the `replies` table.
struct Row {
    reply: Vec<u8>,
    checksum: Vec<u8>,
}

#[derive(Debug)]
enum Fault {
    Io(std::io::Error),
    Sqlite(rusqlite::Error),
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

impl Cache {
    /// The cache in `folder`. Nothing is read or made until a reply is looked for.
    pub fn new(folder: &Path, progress: Arc<dyn Progress>) -> Self {
        Self {
            folder: folder.into(),
            progress,
            opened: OnceLock::new(),
            has_failed: AtomicBool::new(false),
        }
    }

    /// Whether it has kept every reply that it was given.
    pub fn is_working(&self) -> bool {
        !self.has_failed.load(Ordering::Relaxed)
    }

    /// Whether it is open and holds no reply.
    pub fn is_empty(&self) -> bool {
        let Some(Some(opened)) = self.opened.get() else {
            return false;
        };
        let query = "SELECT NOT EXISTS (SELECT 1 FROM replies)";
        let is_empty = lock(&opened.connection).query_row(query, [], |row| row.get(0));
        is_empty.unwrap_or(false)
    }

    /// Removes the whole folder, unless another process has the cache open. This one must not be
    /// used afterwards.
    pub fn discard(&self) {
        if let Some(Some(opened)) = self.opened.get() {
            // At worst the lock stays, and the folder with it.
            let _ = opened.in_use.unlock();
        }
        let Ok(folder) = File::open(&self.folder) else {
            return;
        };
        if folder.try_lock().is_ok()
            && let Err(error) = std::fs::remove_dir_all(&self.folder)
        {
            tracing::warn!(%error, "cannot remove a cache of replies");
        }
    }

    fn open(&self) -> Result<Opened, Fault> {
        std::fs::create_dir_all(&self.folder)?;
        let in_use = File::open(&self.folder)?;
        in_use.lock_shared()?;
        let opening = File::create(self.folder.join(OPENING_LOCK_FILE))?;
        opening.lock()?;

        // Without the URI flag, a folder named `file:...` is just a folder.
        let flags = OpenFlags::default().difference(OpenFlags::SQLITE_OPEN_URI);
        let path = std::path::absolute(self.folder.join(FILE))?;
        let connection = Connection::open_with_flags(path, flags)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        connection.execute_batch(SETUP)?;
        tracing::info!(folder = %self.folder.display(), "opened the cache of replies");
        Ok(Opened {
            connection: Mutex::new(connection),
            in_use,
        })
    }

    /// Does `work` on the database. A fault is reported, and gives `None`.
    fn with<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Option<T> {
        let opened = self.opened.get_or_init(|| self.or_report(self.open()));
        let result = work(&lock(&opened.as_ref()?.connection));
        self.or_report(result.map_err(Fault::from))
    }

    /// Gives the value of `result`, or tells the user of the cache's first fault.
    fn or_report<T>(&self, result: Result<T, Fault>) -> Option<T> {
        let fault = match result {
            Ok(value) => return Some(value),
            Err(fault) => fault,
        };
        if !self.has_failed.swap(true, Ordering::Relaxed) {
            tracing::warn!(?fault, "the cache of replies failed");
            self.progress.warn(&self.explain(&fault));
        }
        None
    }

    fn explain(&self, fault: &Fault) -> String {
        let effect = "Replies that it cannot give are paid for, and are not added to it";
        let cause = match fault {
            Fault::Sqlite(error) if is_damage(error) => {
                let file = self.folder.join(FILE);
                return format!(
                    "the cache `{}` is damaged: {error}. {effect}; delete the file to start afresh",
                    file.display()
                );
            }
            Fault::Sqlite(error) => error.to_string(),
            Fault::Io(error) => error.to_string(),
        };
        format!(
            "cannot use the cache in `{}`: {cause}. {effect}; give `--cache` a folder that you can \
             write, on a local disk that has room",
            self.folder.display()
        )
    }
}

impl ReplyCache for Cache {
    fn get(&self, key: &str) -> Option<Completion> {
        let row = self.with(|db| select(db, key))??;
        if row.checksum == checksum(key, &row.reply)
            && let Ok(completion) = serde_json::from_slice(&row.reply)
        {
            return Some(completion);
        }
        self.progress.warn(&format!(
            "the cache in `{}` holds damaged replies, which are asked for again",
            self.folder.display()
        ));
        self.with(|db| db.execute("DELETE FROM replies WHERE key = ?", [key]));
        None
    }

    fn put(&self, key: &str, completion: &Completion) {
        if self.is_working()
            && let Ok(reply) = serde_json::to_vec(completion)
        {
            self.with(|db| {
                db.prepare_cached("INSERT OR IGNORE INTO replies VALUES (?, ?, ?)")?
                    .execute((key, &reply, checksum(key, &reply)))
            });
        }
    }
}

fn select(db: &Connection, key: &str) -> rusqlite::Result<Option<Row>> {
    let mut select = db.prepare_cached("SELECT reply, checksum FROM replies WHERE key = ?")?;
    let read = |row: &rusqlite::Row<'_>| {
        Ok(Row {
            reply: row.get(0)?,
            checksum: row.get(1)?,
        })
    };
    select.query_row([key], read).optional()
}

fn checksum(key: &str, reply: &[u8]) -> Vec<u8> {
    hash::sha256([key.as_bytes(), reply].concat()).into_bytes()
}

fn is_damage(error: &rusqlite::Error) -> bool {
    matches!(
        error.sqlite_error_code(),
        Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) | None
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct Warnings(Mutex<Vec<String>>);

    impl Progress for Warnings {
        fn bar(&self, _: &str, _: u64, _: u64) {}
        fn status(&self, _: &str) {}
        fn say(&self, _: &str) {}
        fn warn(&self, text: &str) {
            lock(&self.0).push(text.into());
        }
    }

    fn reply(text: &str) -> Completion {
        let mut completion = Completion::default();
        completion.reply.text = text.into();
        completion
    }

    #[test]
    fn many_writers_share_a_new_cache_and_the_first_reply_stays() {
        let folder = tempfile::tempdir().unwrap();
        let warnings = Arc::new(Warnings::default());
        let open = || Cache::new(folder.path(), warnings.clone());
        std::thread::scope(|scope| {
            for writer in 0..8 {
                scope.spawn(move || {
                    let cache = open();
                    for index in 0..50 {
                        cache.put(&format!("{writer}/{index}"), &reply("first"));
                    }
                });
            }
        });
        let cache = open();
        cache.put("0/0", &reply("second"));
        for writer in 0..8 {
            for index in 0..50 {
                let key = format!("{writer}/{index}");
                assert_eq!(cache.get(&key), Some(reply("first")));
            }
        }
        assert_eq!(*lock(&warnings.0), [""; 0]);
    }

    #[test]
    fn a_changed_reply_is_not_given_and_can_be_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let warnings = Arc::new(Warnings::default());
        let cache = Cache::new(folder.path(), warnings.clone());
        cache.put("key", &reply("yes"));
        let changed = serde_json::to_vec(&reply("no")).unwrap();
        cache.with(|db| db.execute("UPDATE replies SET reply = ?", [changed]));

        assert_eq!(cache.get("key"), None);
        assert!(lock(&warnings.0)[0].contains("damaged replies"));
        cache.put("key", &reply("again"));
        assert_eq!(cache.get("key"), Some(reply("again")));
    }

    #[test]
    fn a_cache_that_cannot_be_written_is_still_read() {
        let folder = tempfile::tempdir().unwrap();
        let warnings = Arc::new(Warnings::default());
        let cache = Cache::new(folder.path(), warnings.clone());
        cache.put("old", &reply("kept"));
        cache.with(|db| db.execute_batch("PRAGMA query_only = ON"));
        cache.put("new", &reply("dropped"));
        cache.put("newer", &reply("dropped"));

        assert!(!cache.is_working());
        assert_eq!(cache.get("old"), Some(reply("kept")));
        assert_eq!(lock(&warnings.0).len(), 1);
    }

    #[test]
    fn only_its_last_user_discards_a_cache() {
        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path().join("cache");
        let first = Cache::new(&folder, Arc::new(Warnings::default()));
        let second = Cache::new(&folder, Arc::new(Warnings::default()));
        first.put("key", &reply("kept"));
        assert!(second.get("key").is_some());

        first.discard();
        assert!(folder.exists());
        second.discard();
        assert!(!folder.exists());
    }
}
