//! Keys that name many shards, such as `train-{000..009}.tar` or `{train,test}.tar`.

use crate::error::{Result, bail};
use crate::limits;
use crate::names::strip_extension;

/// The files that `file` names, at least one, if it is a pattern of shards.
pub(crate) fn shards(file: &str) -> Result<Option<Vec<String>>> {
    if !["tar", "tar.gz", "tgz"].iter().any(|end| strip_extension(file, end).is_some()) {
        return Ok(None);
    }
    let (mut files, mut rest) = (vec![String::new()], file);
    while let Some((before, after)) = rest.split_once('{') {
        let Some((inside, after)) = after.split_once('}') else { break };
        let choices = choices(inside)?;
        check_count(files.len().saturating_mul(choices.len()))?;
        files = (files.iter())
            .flat_map(|start| choices.iter().map(move |choice| format!("{start}{before}{choice}")))
            .collect();
        rest = after;
    }
    Ok((rest != file).then(|| files.into_iter().map(|start| start + rest).collect()))
}

/// What one pair of braces stands for, as in a shell.
fn choices(inside: &str) -> Result<Vec<String>> {
    let Some((from, to)) = inside.split_once("..") else {
        let is_list = inside.contains(',');
        return Ok(if is_list {
            inside.split(',').map(String::from).collect()
        } else {
            vec![format!("{{{inside}}}")]
        });
    };
    let (Ok(first), Ok(last)) = (from.parse::<usize>(), to.parse::<usize>()) else {
        bail!("{{{inside}}} is not a range of numbers, such as {{000..009}}");
    };
    check_count(first.abs_diff(last).saturating_add(1))?;
    let is_padded = |end: &str| end.len() > 1 && end.starts_with('0');
    let width = if is_padded(from) || is_padded(to) { from.len().max(to.len()) } else { 0 };
    let number = |step| if first <= last { first + step } else { first - step };
    Ok((0..=first.abs_diff(last)).map(|step| format!("{:0width$}", number(step))).collect())
}

fn check_count(count: usize) -> Result<()> {
    if count > limits::SHARDS {
        bail!("it names more than the limit of {} shards", limits::SHARDS);
    }
    Ok(())
}
