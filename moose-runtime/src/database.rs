//! A server's SQLite database, behind one thread that commits all the work that is waiting at once.
//!
//! `docs/datasets.md` describes the file.

use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use rusqlite::Connection;
use tokio::sync::oneshot;

use crate::{Error, Failure};

/// "Moos", which tells the file from another program's.
const APPLICATION: i32 = 0x4d6f_6f73;
const FORMAT: i32 = FORMATS.len() as i32;
/// How long notes wait for others to be written with.
const NOTES_WAIT: Duration = Duration::from_millis(5);

/// What takes a database from each format to the next. An empty one has format 0.
const FORMATS: [&str; 2] = [
    TABLES,
    "ALTER TABLE changes ADD COLUMN lacking INTEGER;
    CREATE TABLE refused (asker TEXT, number INTEGER, id TEXT, PRIMARY KEY (asker, number), UNIQUE (id, asker)) WITHOUT ROWID;",
];

const TABLES: &str = "
    CREATE TABLE disk (id TEXT NOT NULL);
    INSERT INTO disk VALUES (lower(hex(randomblob(16))));
    CREATE TABLE keepers (role TEXT, certificate TEXT, disk TEXT NOT NULL, PRIMARY KEY (role, certificate));
    CREATE TABLE datasets (
        name TEXT PRIMARY KEY, declaration TEXT NOT NULL, state TEXT NOT NULL DEFAULT 'open',
        version INTEGER NOT NULL DEFAULT 0, runs INTEGER NOT NULL DEFAULT 0, spent INTEGER NOT NULL DEFAULT 0
    );
    CREATE TABLE changes (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, dataset TEXT NOT NULL, slot TEXT NOT NULL,
        serial INTEGER NOT NULL, kind TEXT NOT NULL, rows INTEGER NOT NULL, receipt TEXT NOT NULL,
        time INTEGER NOT NULL, is_pending INTEGER NOT NULL, seed BLOB, UNIQUE (dataset, slot, serial)
    );
    CREATE INDEX pending ON changes (dataset) WHERE is_pending;
    CREATE TABLE parts (
        change INTEGER NOT NULL REFERENCES changes ON DELETE CASCADE, key TEXT NOT NULL, file BLOB NOT NULL,
        UNIQUE (change, key)
    );
    CREATE TABLE quotas (
        certificate TEXT, graph BLOB, time INTEGER, runs INTEGER NOT NULL, rows INTEGER NOT NULL,
        PRIMARY KEY (time, certificate, graph)
    ) WITHOUT ROWID;
    CREATE TABLE failures (certificate TEXT NOT NULL, time INTEGER NOT NULL);
";

/// The exclusive lock keeps a second server out, which would not know what this one has under way. Deleted shares
/// are overwritten.
const SETTINGS: &str = "
    PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA secure_delete = ON;
    PRAGMA foreign_keys = ON; PRAGMA temp_store = MEMORY; PRAGMA synchronous = FULL;
";

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Error {
        Error::new(Failure::Save, format_args!("its database failed: {error}"))
    }
}

/// The seconds since 1970.
pub(crate) fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_secs() as i64)
}

/// Hands over the outcome of some work, or else the failure of the transaction that it was in.
type Delivery = Box<dyn FnOnce(Option<&Error>) + Send>;
/// Does some work, and says whether to keep what it wrote.
type Work = Box<dyn FnOnce(&Connection) -> (bool, Delivery) + Send>;

enum Job {
    /// Is on the disk before anyone hears of it.
    Durable(Work),
    /// Outlasts the process, but maybe not a power cut. Nobody waits for it.
    Note(Work),
    /// Empties the log, which still has what was deleted.
    Erase(oneshot::Sender<Result<(), Error>>),
}

/// The way to the database. Work is done in the order in which it was given.
#[derive(Clone)]
pub(crate) struct Database(mpsc::Sender<Job>);

impl Database {
    /// Opens or makes the file at `path`, which only its owner can read.
    pub fn open(path: &Path) -> Result<Database, Error> {
        let fail = |cause: &dyn std::fmt::Display| {
            Error::setup(format_args!("{}: {cause}", path.display()))
        };
        let mut options = std::fs::OpenOptions::new();
        std::os::unix::fs::OpenOptionsExt::mode(options.create_new(true).write(true), 0o600);
        let folder = path.parent().map_or(Ok(()), std::fs::create_dir_all);
        // Closing any handle of a file gives up the locks of the whole process, so one that exists is left alone.
        match folder.and_then(|()| options.open(path)) {
            Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => {
                return Err(fail(&error));
            }
            made => drop(made),
        }
        let opened = Connection::open(path).and_then(|it| set_up(&it).map(|format| (it, format)));
        match opened {
            Ok((connection, [APPLICATION, FORMAT])) => Database::over(connection),
            Ok((_, [APPLICATION, format])) => Err(fail(&format_args!(
                "it has format {format}, and this release reads formats up to {FORMAT}"
            ))),
            Ok(_) => Err(fail(&"it is another program's database")),
            Err(error) if error.sqlite_error_code() == Some(rusqlite::ErrorCode::DatabaseBusy) => {
                Err(fail(&"another server is using it; --state names another file"))
            }
            Err(error) => Err(fail(&error)),
        }
    }

    /// One that ends with the process.
    pub fn in_memory() -> Result<Database, Error> {
        let connection = Connection::open_in_memory()?;
        set_up(&connection)?;
        Database::over(connection)
    }

    fn over(connection: Connection) -> Result<Database, Error> {
        let (sender, jobs) = mpsc::channel();
        let thread = std::thread::Builder::new().name("moose-database".into());
        thread.spawn(move || serve(&connection, &jobs)).map_err(Error::setup)?;
        Ok(Database(sender))
    }

    /// Does all of `work` or none. It is done even if the future is dropped.
    pub fn call<T: Send + 'static, W>(
        &self,
        work: W,
    ) -> impl Future<Output = Result<T, Error>> + use<T, W>
    where
        W: FnOnce(&Connection) -> Result<T, Error> + Send + 'static,
    {
        let (sender, outcome) = oneshot::channel();
        self.0.send(Job::Durable(boxed(work, |outcome| drop(sender.send(outcome))))).ok();
        async move { outcome.await.unwrap_or_else(|_| Err(stopped())) }
    }

    /// As [`Database::call`], and holds up the thread.
    pub fn call_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (sender, outcome) = mpsc::channel();
        self.0.send(Job::Durable(boxed(work, move |outcome| drop(sender.send(outcome))))).ok();
        outcome.recv().unwrap_or_else(|_| Err(stopped()))
    }

    /// Writes something that no run need wait for, nor fail for.
    pub fn note(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<usize> + Send + 'static) {
        let log = |outcome: Result<usize, Error>| {
            outcome.inspect_err(|error| tracing::debug!(%error, "a quota was not written")).ok();
        };
        self.0.send(Job::Note(boxed(|db| Ok(work(db)?), log))).ok();
    }

    /// Returns once all earlier work is in the file, and nothing that it deleted.
    pub async fn erase(&self) -> Result<(), Error> {
        let (sender, outcome) = oneshot::channel();
        self.0.send(Job::Erase(sender)).ok();
        outcome.await.unwrap_or_else(|_| Err(stopped()))
    }
}

fn stopped() -> Error {
    Error::new(Failure::Unknown, "its database stopped unexpectedly")
}

/// Brings a new or an older database to today's format, and gives the application and the format of any.
fn set_up(connection: &Connection) -> rusqlite::Result<[i32; 2]> {
    let read = |name| connection.pragma_query_value(None, name, |row| row.get(0));
    connection.busy_timeout(Duration::ZERO)?;
    connection.set_prepared_statement_cache_capacity(64);
    let (is_new, found) =
        (read("schema_version")? == 0, [read("application_id")?, read("user_version")?]);
    let missing = match found {
        _ if is_new => &FORMATS[..],
        [APPLICATION, format @ 1..=FORMAT] => &FORMATS[format as usize..],
        _ => return Ok(found),
    };
    connection.execute_batch(SETTINGS)?;
    let marks = format!("PRAGMA application_id = {APPLICATION}; PRAGMA user_version = {FORMAT};");
    let steps = if missing.is_empty() { String::new() } else { marks + &missing.concat() };
    connection.execute_batch(&format!("BEGIN EXCLUSIVE; {steps} COMMIT;"))?;
    Ok([APPLICATION, FORMAT])
}

fn boxed<T: Send + 'static>(
    work: impl FnOnce(&Connection) -> Result<T, Error> + Send + 'static,
    deliver: impl FnOnce(Result<T, Error>) + Send + 'static,
) -> Work {
    Box::new(|connection| {
        let outcome = work(connection);
        (outcome.is_ok(), Box::new(|failure| deliver(failure.cloned().map_or(outcome, Err))))
    })
}

fn serve(connection: &Connection, jobs: &mpsc::Receiver<Job>) {
    let (mut notes, mut due, mut is_over) = (Vec::new(), None::<Instant>, false);
    while !is_over {
        let first = match due {
            Some(due) => jobs.recv_timeout(due.saturating_duration_since(Instant::now())),
            None => jobs.recv().map_err(Into::into),
        };
        is_over = matches!(first, Err(mpsc::RecvTimeoutError::Disconnected));
        let (mut durable, mut erasures) = (Vec::new(), Vec::new());
        for job in first.into_iter().chain(jobs.try_iter()) {
            match job {
                Job::Durable(work) => durable.push(work),
                Job::Note(work) => notes.push(work),
                Job::Erase(waiting) => erasures.push(waiting),
            }
        }
        commit_all(connection, durable);
        due = due.or((!notes.is_empty()).then(|| Instant::now() + NOTES_WAIT));
        if due.take_if(|due| is_over || !erasures.is_empty() || *due <= Instant::now()).is_some() {
            connection.execute_batch("PRAGMA synchronous = NORMAL").ok();
            commit_all(connection, std::mem::take(&mut notes));
            // Without this no later promise would hold, so it stops instead.
            is_over |= connection.execute_batch("PRAGMA synchronous = FULL").is_err();
        }
        if !erasures.is_empty() {
            let outcome =
                connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").map_err(Error::from);
            erasures.into_iter().for_each(|waiting| drop(waiting.send(outcome.clone())));
        }
    }
}

/// Does `works` in one transaction, which costs one flush of the disk, and undoes each that fails.
fn commit_all(connection: &Connection, works: Vec<Work>) {
    let run = |sql: &str| connection.prepare_cached(sql)?.execute([]).map(drop);
    let mut done: Vec<Delivery> = Vec::new();
    let end = |done: &mut Vec<Delivery>, outcome: rusqlite::Result<()>| {
        let failure = outcome.err().map(Error::from).inspect(|_| drop(run("ROLLBACK")));
        done.drain(..).for_each(|deliver| deliver(failure.as_ref()));
    };
    for work in works {
        let begun = if connection.is_autocommit() { run("BEGIN") } else { Ok(()) };
        // Dropping the work fails it.
        let Ok(()) = begun.and_then(|()| run("SAVEPOINT work")) else { continue };
        let (is_kept, deliver) = work(connection);
        let undone = if is_kept { Ok(()) } else { run("ROLLBACK TO work") };
        match (undone.and_then(|()| run("RELEASE work")), is_kept) {
            (Ok(()), _) => done.push(deliver),
            // As on a full disk, when SQLite gives up the whole transaction.
            (broken, true) => {
                done.push(deliver);
                end(&mut done, broken)
            }
            (broken, false) => {
                end(&mut done, broken);
                deliver(None)
            }
        }
    }
    if !done.is_empty() {
        end(&mut done, run("COMMIT"));
    }
}
