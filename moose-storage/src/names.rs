//! Finding things by name, and quoting names in messages.

use std::path::Path;

use crate::Error;

/// The error for a `name` that is not among `known`, which it lists, the closest first.
pub(crate) fn unknown<S: AsRef<str>>(
    kind: &str,
    name: &str,
    known: impl IntoIterator<Item = S>,
) -> Error {
    let known: Vec<S> = known.into_iter().collect();
    let closest = (known.iter().map(AsRef::as_ref))
        .filter(|other| other.len().abs_diff(name.len()) <= 2 && other.len() <= 200)
        .map(|other| (strsim::osa_distance(name, other), other))
        .filter(|&(distance, _)| distance <= 2 && distance * 2 < name.len())
        .min();
    let hint = closest.map(|(_, other)| format!(" (did you mean {other:?}?)")).unwrap_or_default();
    Error::missing(format_args!("no {kind} {name:?}{hint}; it has {}", list(&known)))
}

/// Quoted names, cut off where a message would stop being readable.
pub(crate) fn list<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    let mut names = names.into_iter();
    let quote = |name: S| format!("{:?}", name.as_ref().chars().take(200).collect::<String>());
    let shown = names.by_ref().take(50).map(quote).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 if shown.is_empty() => "none".into(),
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// `text` with its control characters escaped.
pub(crate) fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() { out.extend(c.escape_default()) } else { out.push(c) }
    }
    out
}

/// `name` without `.extension`, in any letter case. A shard's field is all extension.
pub(crate) fn strip_extension<'a>(name: &'a str, extension: &str) -> Option<&'a str> {
    let (stem, end) = name.split_at_checked(name.len().checked_sub(extension.len())?)?;
    end.eq_ignore_ascii_case(extension).then(|| stem.strip_suffix('.'))?
}

/// Splits `file#name` at the first `#` that follows a file's name, so that both may hold a `#`.
pub(crate) fn split_key(key: &str, is_file: impl Fn(&str) -> bool) -> (&str, Option<&str>) {
    let splits = key.match_indices('#').map(|(at, _)| (&key[..at], Some(&key[at + 1..])));
    // In `t.nc#x` the fault is an unknown format, and not that no file has that whole name.
    let has_extension = |file: &str| !is_file(key) && Path::new(file).extension().is_some();
    (splits.clone().find(|(file, _)| is_file(file)))
        .or_else(|| splits.clone().find(|(file, _)| has_extension(file)))
        .unwrap_or((key, None))
}
