//! Keeping keys inside the data folder.

use std::fs;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use crate::error::{Result, bail};

/// Checks that `file`, as written, names a file inside a folder.
pub(crate) fn check(file: &str) -> Result<()> {
    let inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    if !Path::new(file).components().all(inside) {
        bail!("a key is relative to the data folder and cannot leave it");
    }
    if matches!(file.rsplit('/').next(), Some("" | ".")) || file.contains('\0') {
        bail!("the key names no file");
    }
    Ok(())
}

/// The path of `file` under `root`, with links followed as long as they stay under `root`.
/// Neither need exist.
pub(crate) fn confine(root: &Path, file: &str) -> Result<PathBuf> {
    check(file)?;
    let mut path = root.to_path_buf();
    for part in Path::new(file).components().filter(|part| *part != Component::CurDir) {
        path.push(part);
        match fs::symlink_metadata(&path) {
            Ok(found) if found.is_symlink() => {
                let Ok(target) = path.canonicalize() else {
                    bail!("{} is a link that leads nowhere", path.display());
                };
                let real_root = root.canonicalize()?;
                let Ok(inside) = target.strip_prefix(real_root) else {
                    bail!("{} is a link that leaves the data folder", path.display());
                };
                path = root.join(inside);
            }
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
            _ => {}
        }
    }
    Ok(path)
}

/// The folder that holds `path`.
pub(crate) fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// What is at `path`, if it is an ordinary file: opening a pipe would wait for ever.
pub(crate) fn ordinary_file(path: &Path) -> Result<fs::Metadata> {
    match fs::metadata(path)? {
        found if found.is_file() => Ok(found),
        found if found.is_dir() => bail!("it is a folder, not a file"),
        _ => bail!("it is not an ordinary file"),
    }
}
