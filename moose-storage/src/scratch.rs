//! The temporary files and new folders of this process's saves. They are listed in one place, so
//! that an interrupt can remove them while other threads are still writing.

use std::collections::BTreeSet;
use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use moose_core::lock;

use crate::error::{Error, Result};
use crate::paths;

struct Unfinished {
    paths: BTreeSet<PathBuf>,
    stopped: bool,
}

static UNFINISHED: Mutex<Unfinished> =
    Mutex::new(Unfinished { paths: BTreeSet::new(), stopped: false });

/// Whether a commit has gone through. A commit holds this lock from its checks to its last rename.
static COMMITTED: Mutex<bool> = Mutex::new(false);

/// Ends all saving to folders, for a process that is about to exit. It waits for a commit that is
/// under way, removes all traces of the other saves, and makes later ones fail. Returns whether
/// any commit of this process has gone through.
pub fn stop_saving() -> bool {
    let committed = lock(&COMMITTED);
    let mut unfinished = lock(&UNFINISHED);
    unfinished.stopped = true;
    // In reverse order, what a folder holds comes before the folder.
    unfinished.paths.iter().rev().for_each(|path| remove(path));
    *committed
}

/// Runs a commit, which neither [`stop_saving`] nor another commit can come between.
pub(crate) fn uninterrupted(commit: impl FnOnce() -> Result<()>) -> Result<()> {
    let mut committed = lock(&COMMITTED);
    lock(&UNFINISHED).check_running()?;
    commit()?;
    *committed = true;
    Ok(())
}

impl Unfinished {
    fn check_running(&self) -> io::Result<()> {
        if self.stopped { Err(io::Error::other("the save was interrupted")) } else { Ok(()) }
    }
}

/// A folder that is not empty stays, since something else has filled it.
fn remove(path: &Path) {
    let _ = if path.is_dir() { fs::remove_dir(path) } else { fs::remove_file(path) };
}

/// A file or an empty folder that is removed when this is dropped.
pub(crate) struct Scratch(PathBuf);

impl Scratch {
    /// An empty file beside `target`.
    pub fn file(target: &Path, mode: u32) -> Result<(File, Scratch)> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).create_new(true).mode(mode);
        Scratch::beside(target, |path| options.open(path))
            .map_err(|error| Error::new(format_args!("cannot write there: {}", error.kind())))
    }

    /// A second name for the file at `target`, under which it outlives being replaced.
    pub fn link(target: &Path) -> io::Result<Scratch> {
        Scratch::beside(target, |path| fs::hard_link(target, path)).map(|((), link)| link)
    }

    pub fn folder(path: &Path) -> io::Result<Scratch> {
        Scratch::list(|| Ok((fs::create_dir(path)?, path.into()))).map(|((), folder)| folder)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    fn beside<T>(
        target: &Path,
        create: impl FnMut(&Path) -> io::Result<T>,
    ) -> io::Result<(T, Scratch)> {
        let mut names = tempfile::Builder::new();
        names.prefix(".moose-").suffix(".tmp");
        Scratch::list(|| Ok(names.make_in(paths::parent(target), create)?.keep()?))
    }

    /// Creates under the lock, so that nothing exists which [`stop_saving`] does not know of.
    fn list<T>(create: impl FnOnce() -> io::Result<(T, PathBuf)>) -> io::Result<(T, Scratch)> {
        let mut unfinished = lock(&UNFINISHED);
        unfinished.check_running()?;
        let (created, path) = create()?;
        let path = std::path::absolute(path)?;
        unfinished.paths.insert(path.clone());
        Ok((created, Scratch(path)))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let mut unfinished = lock(&UNFINISHED);
        remove(&self.0);
        unfinished.paths.remove(&self.0);
    }
}
