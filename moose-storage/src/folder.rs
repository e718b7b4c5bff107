//! Storage in a folder on disk.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use moose_core::Tensor;

use crate::cache::{Cache, Opened};
use crate::decode::guarded;
use crate::error::Result;
use crate::names::split_key;
use crate::{Decoders, LoadOptions, Pick, Save, Staged, Storage, TensorInfo, paths, staging};

/// A data folder. Keys are paths under it, and cannot leave it by `..` or by a link.
#[derive(Clone)]
pub struct Folder {
    root: PathBuf,
    decoders: Decoders,
    cache: Arc<Cache>,
}

impl Folder {
    /// The folder at `path`, which need not exist yet.
    pub fn new(path: impl Into<PathBuf>) -> Folder {
        let root = Some(path.into()).filter(|path| !path.as_os_str().is_empty());
        let root = root.unwrap_or_else(|| ".".into());
        Folder { root, decoders: Decoders::default(), cache: Arc::default() }
    }

    /// Reads files with `decoders`.
    pub fn with_decoders(self, decoders: Decoders) -> Folder {
        Folder { decoders, cache: Arc::default(), ..self }
    }

    pub(crate) fn path(&self, file: &str) -> Result<PathBuf> {
        paths::confine(&self.root, file)
    }

    fn read<T>(
        &self,
        key: &str,
        options: &LoadOptions,
        read: impl FnOnce(&Opened, Pick) -> Result<T>,
    ) -> Result<T> {
        let (file, name) = split_key(key, |file| self.decoders.knows(file));
        let pick = Pick { name, columns: options.columns.as_deref() };
        guarded(|| read(&*self.cache.open(file, &self.path(file)?, &self.decoders)?, pick))
            .map_err(|error| error.at(self.locate(key)))
    }
}

impl Storage for Folder {
    fn load(&self, key: &str, options: &LoadOptions) -> Result<Tensor> {
        self.read(key, options, Opened::load)
    }

    fn info(&self, key: &str, options: &LoadOptions) -> Result<TensorInfo> {
        self.read(key, options, Opened::info)
    }

    fn load_bytes(&self, key: &str) -> Result<Vec<u8>> {
        let read = |path: PathBuf| paths::ordinary_file(&path).and_then(|_| Ok(fs::read(path)?));
        self.path(key).and_then(read).map_err(|error| error.at(self.locate(key)))
    }

    fn stage(&self, saves: Vec<Save>) -> Result<Box<dyn Staged>> {
        Ok(Box::new(staging::stage(self, saves)?))
    }

    fn locate(&self, key: &str) -> String {
        let path = self.root.join(key);
        path.strip_prefix(".").unwrap_or(&path).display().to_string()
    }
}
