//! Saving to a folder in two steps: write temporary files, then rename them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempPath};

use crate::cache::Stamp;
use crate::encode::{Format, Holds, Item, Job, Output, Target};
use crate::error::{Error, Result, bail};
use crate::panics::guarded;
use crate::source::Region;
use crate::{Content, Folder, Save, Staged, Storage, opaque, paths, table};

/// What one file is to hold.
enum Plan {
    Bytes(Vec<u8>),
    Tensors { format: Format, job: Job, names: HashSet<Option<String>> },
}

/// Temporary files beside their targets, and the folders that were made for them.
#[derive(Default)]
pub(crate) struct StagedFiles {
    files: Vec<StagedFile>,
    new_folders: Vec<PathBuf>,
}

struct StagedFile {
    temporary: TempPath,
    target: PathBuf,
    /// For a container: the version, if there was one, whose tensors were carried over.
    merged_with: Option<Option<Stamp>>,
    /// For an opaque file: how any file that it replaces must start.
    signature: Option<Vec<u8>>,
}

pub(crate) fn stage(folder: &Folder, saves: Vec<Save>) -> Result<StagedFiles> {
    let mut plans = BTreeMap::new();
    for Save { key, content } in saves {
        plan(&mut plans, folder, &key, content).map_err(|error| error.at(folder.locate(&key)))?;
    }
    let mut staged = StagedFiles::default();
    // All folders come first, so that a file which another save needs as a folder is refused.
    for path in plans.keys() {
        staged.make_folder(parent(path)).map_err(|error| error.at(path.display()))?;
    }
    for (path, plan) in plans {
        staged
            .files
            .push(guarded(|| write(&path, plan)).map_err(|error| error.at(path.display()))?);
    }
    Ok(staged)
}

/// Adds one save to the plan of its file.
fn plan(
    plans: &mut BTreeMap<PathBuf, Plan>,
    folder: &Folder,
    key: &str,
    content: Content,
) -> Result<()> {
    const TWICE: &str = "two saves go to the same place";
    if let Content::Bytes(bytes) = content {
        opaque::check_key(key)?;
        return match plans.insert(folder.path(key)?, Plan::Bytes(bytes)) {
            Some(_) => bail!("{TWICE}"),
            None => Ok(()),
        };
    }
    let Target { file, name, format } = Target::of(key)?;
    let empty = || Plan::Tensors { format, job: Job::default(), names: HashSet::new() };
    let Plan::Tensors { job, names, .. } = plans.entry(folder.path(file)?).or_insert_with(empty)
    else {
        bail!("{TWICE}");
    };
    let is_table = format.encoder.holds == Holds::Columns;
    let columns = match (content, name) {
        (Content::Metadata(more), _) if format.encoder.metadata => {
            job.metadata.extend(more);
            return Ok(());
        }
        (Content::Tensor { tensor, .. }, _) if !is_table => {
            let name = name.map(String::from);
            if !names.insert(name.clone()) {
                bail!("{TWICE}");
            }
            job.items.push(Item { name, tensor });
            return Ok(());
        }
        (Content::Tensor { tensor, .. }, Some(name)) => vec![(name.into(), tensor)],
        (Content::Tensor { tensor, columns }, None) => table::split(&tensor, columns)?,
        (Content::Table(columns), None) if is_table => columns,
        (Content::Table(_), _) => bail!("a table is saved as a whole CSV, TSV or Parquet file"),
        _ => bail!("this format has no place for metadata"),
    };
    if !names.insert(name.map(String::from)) {
        bail!("{TWICE}");
    }
    job.whole_table |= name.is_none();
    job.items.extend(columns.into_iter().map(|(name, tensor)| Item { name: Some(name), tensor }));
    Ok(())
}

fn write(target: &Path, plan: Plan) -> Result<StagedFile> {
    let old = existing(target)?;
    let permissions = match (&plan, &old) {
        (Plan::Bytes(_), _) => Some(Permissions::from_mode(0o600)),
        (_, old) => old.as_ref().map(fs::Metadata::permissions),
    };
    // A new file gets what the umask allows. Any other stays private until it has its own mode.
    let mode = if permissions.is_some() { 0o600 } else { 0o666 };
    let (mut file, temporary) = temporary_beside(target, mode)?.into_parts();
    let (mut merged_with, mut signature) = (None, None);
    match plan {
        Plan::Bytes(bytes) => {
            check_replaceable(target, &bytes)?;
            signature = Some(opaque::signature(&bytes[..])?);
            file.write_all(&bytes)?;
        }
        Plan::Tensors { format, mut job, .. } => {
            if format.encoder.holds != Holds::OneTensor && !job.whole_table {
                merged_with = Some(old.as_ref().map(Stamp::of));
                if let Some(old) = old.filter(|old| old.len() > 0) {
                    job.old = Some(Region::of_file(File::open(target)?, old.len())?.into());
                }
            }
            format.write(job, Output { file: &file, path: &temporary })?;
        }
    }
    if let Some(permissions) = permissions {
        file.set_permissions(permissions)?;
    }
    // A full disk may only show here, and a crash after the rename must find the data on disk.
    file.sync_all()?;
    Ok(StagedFile { temporary, target: target.into(), merged_with, signature })
}

fn check_replaceable(target: &Path, bytes: &[u8]) -> Result<()> {
    existing(target)?.map_or(Ok(()), |_| opaque::check_replaces(bytes, File::open(target)?))
}

pub(crate) fn temporary_beside(target: &Path, mode: u32) -> Result<NamedTempFile> {
    (tempfile::Builder::new().prefix(".moose-").suffix(".tmp"))
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(parent(target))
        .map_err(|error| Error::new(format_args!("cannot write there: {}", error.kind())))
}

fn existing(path: &Path) -> Result<Option<fs::Metadata>> {
    match paths::ordinary_file(path) {
        Err(error) if error.is_missing() => Ok(None),
        found => found.map(Some),
    }
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

impl StagedFiles {
    fn make_folder(&mut self, folder: &Path) -> Result<()> {
        let is_absent = |path: &&Path| !path.as_os_str().is_empty() && !path.is_dir();
        for path in folder.ancestors().take_while(is_absent).collect::<Vec<_>>().iter().rev() {
            match fs::create_dir(path) {
                Ok(()) => self.new_folders.push(path.into()),
                Err(error) if error.kind() == ErrorKind::AlreadyExists && path.is_dir() => {}
                Err(error) => bail!("cannot make the folder {}: {error}", path.display()),
            }
        }
        Ok(())
    }
}

impl Staged for StagedFiles {
    fn commit(mut self: Box<Self>) -> Result<()> {
        for StagedFile { target, merged_with, signature, .. } in &self.files {
            if let Some(signature) = signature {
                check_replaceable(target, signature).map_err(|error| error.at(target.display()))?;
            }
            let now = existing(target).map_err(|error| error.at(target.display()))?;
            if merged_with.is_some_and(|then| then != now.as_ref().map(Stamp::of)) {
                let cause = "something else changed it during the save, so nothing was replaced";
                return Err(Error::new(cause).at(target.display()));
            }
        }
        let mut changed: BTreeSet<PathBuf> =
            self.new_folders.iter().map(|folder| parent(folder).into()).collect();
        for StagedFile { temporary, target, .. } in self.files.drain(..) {
            temporary.persist(&target).map_err(|it| Error::new(it.error).at(target.display()))?;
            changed.insert(parent(&target).into());
        }
        self.new_folders.clear();
        for folder in changed {
            // The files are in place either way, and some file systems cannot sync a folder.
            let _ = File::open(folder).and_then(|folder| folder.sync_all());
        }
        Ok(())
    }
}

impl Drop for StagedFiles {
    fn drop(&mut self) {
        self.files.clear();
        for folder in self.new_folders.iter().rev() {
            // A folder that something else has since filled stays.
            let _ = fs::remove_dir(folder);
        }
    }
}
