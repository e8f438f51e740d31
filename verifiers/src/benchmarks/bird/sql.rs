//! Runs an untrusted query: it may only read one database, within limits on time and memory.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use coevo_core::{Error, Result, text};
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};
use serde_json::Value;
use tokio::sync::Semaphore;

use crate::value::{Digest, Hasher};

pub type Row<'a> = [ValueRef<'a>];

/// The column names and what was made of the rows, or why the query failed.
pub type Table<T> = Result<(Vec<String>, T), String>;

/// One query runs on each core, so that a time limit means the same however many items are in flight.
static CORES: LazyLock<u32> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32));
static TURNS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(*CORES as usize));

#[derive(Clone)]
pub struct Query {
    pub file: PathBuf,
    pub text: String,
    pub time: Duration,
    pub memory: u64,
}

impl Query {
    /// Gives each row to `step` until that returns false. Also says how long the query ran.
    pub async fn fold<T: Clone + Send + 'static>(
        self,
        start: T,
        step: impl Fn(&mut T, &Row) -> bool + Copy + Send + 'static,
    ) -> Result<(Table<T>, Duration)> {
        // SQLite counts memory for the whole process, so a query is blamed for it only once it has run alone.
        for turns in [1, *CORES] {
            let _turn = TURNS.acquire_many(turns).await;
            let (query, start, full) = (
                self.clone(),
                start.clone(),
                Arc::new(AtomicBool::new(false)),
            );
            let (flag, started) = (full.clone(), Instant::now());
            let running = tokio::task::spawn_blocking(move || query.run(start, step, flag));
            // One step of SQLite cannot be interrupted, so the wait has a limit of its own.
            let table = tokio::time::timeout(self.time, running)
                .await
                .ok()
                .transpose()?
                .transpose()?;
            match table {
                _ if full.load(Ordering::Relaxed) => {}
                Some(table) if table.is_ok() || started.elapsed() < self.time => {
                    return Ok((table, started.elapsed()));
                }
                _ => {
                    return Ok((
                        Err(format!(
                            "it ran for more than {:.0} s",
                            self.time.as_secs_f64()
                        )),
                        self.time,
                    ));
                }
            }
        }
        Ok((
            Err(format!("it needed more than {} MiB", self.memory >> 20)),
            self.time,
        ))
    }

    fn run<T>(
        self,
        mut state: T,
        step: impl Fn(&mut T, &Row) -> bool,
        full: Arc<AtomicBool>,
    ) -> Result<Table<T>> {
        let (mut connection, deadline, memory) =
            (open(&self.file)?, Instant::now() + self.time, self.memory);
        let must_stop = move || {
            #[allow(unsafe_code)]
            // SAFETY: it takes no arguments, and reads a counter under SQLite's own mutex.
            let used = unsafe { rusqlite::ffi::sqlite3_memory_used() };
            let is_full = used.unsigned_abs() > memory;
            full.fetch_or(is_full, Ordering::Relaxed);
            is_full || Instant::now() > deadline
        };
        let query = || {
            connection.pragma_update(None, "temp_store", "memory")?;
            connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
            connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, 1 << 20)?;
            connection.set_limit(Limit::SQLITE_LIMIT_SQL_LENGTH, 100_000)?;
            connection.set_limit(Limit::SQLITE_LIMIT_LIKE_PATTERN_LENGTH, 1_000)?;
            connection.progress_handler(100, Some(must_stop))?;
            connection.authorizer(Some(authorize))?;
            let mut statement = connection.prepare(&self.text)?;
            let columns: Vec<String> = statement.column_names().map(Into::into).collect();
            if columns.is_empty() {
                return Ok(Err("it is not a query".into()));
            }
            let mut rows = statement.query([])?;
            while let Some(row) = rows.next()? {
                let cells = (0..columns.len())
                    .map(|column| row.get_ref(column))
                    .collect::<rusqlite::Result<Vec<_>>>()?;
                if !step(&mut state, &cells) {
                    break;
                }
            }
            Ok(Ok((columns, state)))
        };
        Ok(query().unwrap_or_else(|error: rusqlite::Error| {
            Err(text::cut(&error.to_string(), 400).into())
        }))
    }
}

fn authorize(context: AuthContext) -> Authorization {
    const PRAGMAS: [&str; 6] = [
        "table_info",
        "table_xinfo",
        "table_list",
        "foreign_key_list",
        "index_list",
        "index_info",
    ];
    match context.action {
        AuthAction::Function {
            function_name: "load_extension" | "fts3_tokenizer",
        } => Authorization::Deny,
        AuthAction::Select
        | AuthAction::Read { .. }
        | AuthAction::Function { .. }
        | AuthAction::Recursive => Authorization::Allow,
        AuthAction::Pragma { pragma_name, .. }
            if PRAGMAS.contains(&&*pragma_name.to_lowercase()) =>
        {
            Authorization::Allow
        }
        _ => Authorization::Deny,
    }
}

/// Opens `file` as immutable, so that nothing is ever written in or beside it.
fn open(file: &Path) -> Result<Connection> {
    let path = std::path::absolute(file).map_err(|e| Error::unreadable(file, e))?;
    let path = path
        .to_string_lossy()
        .replace('%', "%25")
        .replace('?', "%3f")
        .replace('#', "%23");
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY
        | OpenFlags::SQLITE_OPEN_URI
        | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    Connection::open_with_flags(format!("file://{path}?immutable=1"), flags)
        .map_err(|e| Error::unreadable(file, e))
}

/// The statements that create the tables and views of `file`.
pub fn schema(file: &Path) -> Result<String> {
    let query = "SELECT coalesce(group_concat(sql || ';', char(10, 10)), '') FROM sqlite_master \
                 WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite_%'";
    open(file)?
        .query_row(query, [], |row| row.get(0))
        .map_err(|e| Error::unreadable(file, e))
}

/// What equal rows share. As in Python, `1` equals `1.0` and not `'1'`.
pub fn digest(row: &Row) -> Digest {
    let mut hasher = Hasher::default();
    for cell in row {
        match *cell {
            ValueRef::Null => hasher.bytes("null"),
            ValueRef::Integer(number) => hasher
                .bytes("whole")
                .bytes(i128::from(number).to_le_bytes()),
            ValueRef::Real(number) if number.fract() == 0.0 && number.abs() < 1e30 => {
                hasher.bytes("whole").bytes((number as i128).to_le_bytes())
            }
            ValueRef::Real(number) => hasher.bytes("real").bytes(number.to_le_bytes()),
            ValueRef::Text(text) => hasher.bytes("text").bytes(text),
            ValueRef::Blob(bytes) => hasher.bytes("blob").bytes(bytes),
        };
    }
    hasher.finish()
}

pub fn json(row: &Row) -> Value {
    let cell = |cell: &ValueRef| match *cell {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) => number.into(),
        ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
        ValueRef::Blob(bytes) => hex::encode(bytes).into(),
    };
    row.iter().map(cell).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn rows(folder: &Path, text: &str, seconds: f64) -> Result<Vec<Value>, String> {
        let query = Query {
            file: folder.join("a?b.sqlite"),
            text: text.into(),
            time: Duration::from_secs_f64(seconds),
            memory: 32 << 20,
        };
        let keep = |rows: &mut Vec<Value>, row: &Row| {
            rows.push(json(row));
            true
        };
        query
            .fold(Vec::new(), keep)
            .await
            .unwrap()
            .0
            .map(|(_, rows)| rows)
    }

    #[tokio::test]
    async fn a_query_can_only_read_within_its_limits() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path();
        Connection::open(folder.join("a?b.sqlite"))
            .unwrap()
            .execute_batch("CREATE TABLE t(n); INSERT INTO t VALUES (7)")
            .unwrap();
        for text in [
            "SELECT n FROM t;",
            "SELECT n FROM t WHERE \"quoted\" = 'quoted'",
            "SELECT 7 FROM pragma_table_info('t')",
        ] {
            assert_eq!(
                rows(folder, text, 30.0).await,
                Ok(vec![Value::from([7])]),
                "{text}"
            );
        }
        let other = folder.join("other.sqlite").display().to_string();
        let writes = [
            format!("ATTACH '{other}' AS other"),
            format!("VACUUM INTO '{other}'"),
        ];
        let refused = [
            "DELETE FROM t",
            "CREATE TEMP TABLE u(n)",
            "PRAGMA database_list",
            "SELECT 1; SELECT 2",
            "",
            "-- 1",
        ];
        for text in writes.iter().map(String::as_str).chain(refused) {
            assert!(rows(folder, text, 30.0).await.is_err(), "{text}");
        }
        assert_eq!(folder.read_dir().unwrap().count(), 1);

        let endless = "WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c) SELECT";
        assert!(
            rows(folder, &format!("{endless} count(*) FROM c"), 0.1)
                .await
                .unwrap_err()
                .contains("ran for")
        );
        let hungry = format!("{endless} randomblob(50000) FROM c ORDER BY 1");
        assert_eq!(
            rows(folder, &hungry, 30.0).await,
            Err("it needed more than 32 MiB".into())
        );
    }

    #[test]
    fn cells_are_equal_as_in_python() {
        assert_eq!(
            digest(&[ValueRef::Integer(1)]),
            digest(&[ValueRef::Real(1.0)])
        );
        assert_ne!(
            digest(&[ValueRef::Integer(1)]),
            digest(&[ValueRef::Text(b"1")])
        );
        assert_ne!(digest(&[ValueRef::Null]), digest(&[ValueRef::Text(b"")]));
    }
}
