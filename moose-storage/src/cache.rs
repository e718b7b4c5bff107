//! The files that were opened last, so that a container's header is read once for all its tensors.

use std::any::Any;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use moose_core::{DType, Tensor, lock};

use crate::error::{Result, bail};
use crate::source::Region;
use crate::{Decoders, Document, Pick, TensorInfo, paths, table};

const OPEN_FILES: usize = 32;

/// What tells one version of a file from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    identity: (u64, u64),
    len: u64,
    changed: Duration,
}

impl Stamp {
    pub fn of(file: &fs::Metadata) -> Stamp {
        let changed = Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32);
        Stamp { identity: (file.dev(), file.ino()), len: file.len(), changed }
    }

    /// The stamp of the file at `path`, as soon as any further change would move it.
    pub fn settled(path: &Path) -> Result<Stamp> {
        for _ in 0..300 {
            let stamp = Stamp::of(&paths::ordinary_file(path)?);
            if stamp.is_settled() {
                return Ok(stamp);
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        bail!("it keeps changing")
    }

    /// Whether a further change would move the stamp. File clocks tick coarsely, so a file that has
    /// just been written may be written again under the same time.
    fn is_settled(&self) -> bool {
        let tick = Duration::from_millis(if self.changed.subsec_nanos() == 0 { 2000 } else { 20 });
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        now.abs_diff(self.changed) > tick
    }
}

/// An opened file.
pub(crate) struct Opened {
    pub document: Box<dyn Document>,
    /// Tensors that were decoded to learn their type, each kept for the load that follows.
    decoded: Mutex<Vec<(OwnedPick, Tensor)>>,
}

type OwnedPick = (Option<String>, Option<Vec<String>>, Option<DType>, bool);

impl Opened {
    /// The document as its own type, for those that span several files.
    pub fn downcast<T: Document>(&self) -> Option<&T> {
        (&*self.document as &dyn Any).downcast_ref()
    }

    pub fn load(&self, pick: Pick) -> Result<Tensor> {
        let (wanted, mut decoded) = (owned(pick), lock(&self.decoded));
        if let Some(at) = decoded.iter().position(|(other, _)| *other == wanted) {
            return Ok(decoded.swap_remove(at).1);
        }
        drop(decoded);
        let tensor = self.document.load(pick)?;
        self.check_columns(pick, tensor.shape()).map(|()| tensor)
    }

    pub fn info(&self, pick: Pick) -> Result<TensorInfo> {
        if let Some(info) = self.document.info(pick)? {
            return self.check_columns(pick, &info.shape).map(|()| info);
        }
        let tensor = self.load(pick)?;
        let info = TensorInfo::of(&tensor);
        lock(&self.decoded).push((owned(pick), tensor));
        Ok(info)
    }

    fn check_columns(&self, pick: Pick, shape: &[usize]) -> Result<()> {
        if self.document.is_table() { Ok(()) } else { table::check_unnamed(pick.columns, shape) }
    }
}

fn owned(pick: Pick) -> OwnedPick {
    (pick.name.map(String::from), pick.columns.map(Vec::from), pick.dtype, pick.infer)
}

/// Opened files by name, the most recently used last.
#[derive(Default)]
pub(crate) struct Cache(Mutex<Vec<(String, Stamp, Arc<Opened>)>>);

impl Cache {
    /// Opens the file at `path`, whose format `name` gives, unless it is open and unchanged.
    pub fn open(&self, name: &str, path: &Path, decoders: &Decoders) -> Result<Arc<Opened>> {
        let stamp = Stamp::of(&paths::ordinary_file(path)?);
        let mut files = lock(&self.0);
        if let Some(at) = files.iter().position(|(other, ..)| other == name) {
            let (name, old_stamp, opened) = files.remove(at);
            if old_stamp == stamp {
                files.push((name, stamp, opened.clone()));
                return Ok(opened);
            }
        }
        drop(files);

        let file = File::open(path)?;
        let stamp = Stamp::of(&file.metadata()?);
        let settled = stamp.is_settled();
        let document = decoders.open(name, Region::of_file(file, stamp.len)?.into())?;
        let opened = Arc::new(Opened { document, decoded: Mutex::default() });
        if settled {
            let mut files = lock(&self.0);
            files.retain(|(other, ..)| other != name);
            if files.len() == OPEN_FILES {
                files.remove(0);
            }
            files.push((name.into(), stamp, opened.clone()));
        }
        Ok(opened)
    }
}
