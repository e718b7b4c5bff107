//! Hashing, ranking and packing the cells of a table.

use std::borrow::Cow;
use std::collections::HashMap;
use std::hash::{Hash, Hasher};

use rayon::prelude::*;
use siphasher::sip128::{Hasher128, SipHasher13};

use super::{shaped, text, to};
use crate::shape::size;
use crate::table::Part;
use crate::{Op, Result, Tensor, row_major};

/// Fewer rows than this are not worth another thread.
const ROWS_OF_TASK: usize = 1 << 14;
const WORD: usize = size_of::<u64>();

/// An operand, in which a single element stands for every row.
pub(super) struct Column<'a, T: Clone>(pub Cow<'a, [T]>);

impl<T: Clone> Column<'_, T> {
    #[inline]
    pub fn at(&self, row: usize) -> &T {
        &self.0[if self.0.len() == 1 { 0 } else { row }]
    }
}

impl Column<'_, String> {
    pub fn of_texts(tensor: &Tensor) -> Result<Column<'_, String>> {
        let texts = tensor.elements().map(Column);
        texts.ok_or_else(|| error!("expected strings, found {}", tensor.dtype()))
    }
}

/// `value` of each row, on every core if there are many. Each task has its own `start()` to work with.
pub(super) fn each_row_with<S, T: Send>(
    rows: usize,
    start: impl Fn() -> S + Sync + Send,
    value: impl Fn(&mut S, usize) -> T + Sync + Send,
) -> Vec<T> {
    if rows < 2 * ROWS_OF_TASK {
        let mut state = start();
        return (0..rows).map(|row| value(&mut state, row)).collect();
    }
    (0..rows).into_par_iter().with_min_len(ROWS_OF_TASK).map_init(start, value).collect()
}

pub(super) fn each_row<T: Send>(rows: usize, value: impl Fn(usize) -> T + Sync + Send) -> Vec<T> {
    each_row_with(rows, || (), |(), row| value(row))
}

/// Evaluates an op of the family "Cells", or one between strings and numbers. Its result has `shape`.
pub(super) fn evaluate(op: &Op, inputs: &[Tensor], shape: &[usize]) -> Result<Tensor> {
    let rows = size(&shape[..shape.len().saturating_sub(1)]);
    Ok(match *op {
        Op::Text { function } => text::evaluate(function, inputs, shape)?,
        Op::Fingerprint => {
            let salt = to::<u8>(&inputs[0]);
            let salt = salt.first_chunk().ok_or_else(|| error!("the salt is too short"))?;
            shaped(shape, fingerprints(salt, &inputs[1..], rows)?.into_flattened())
        }
        // A model's owner hashes its vocabulary long before any run, so no run's salt can serve.
        Op::TextHash => {
            let hashes = fingerprints(&[0; Part::SALT_BYTES], inputs, size(shape))?;
            shaped(shape, hashes.iter().map(|hash| hash[0] as i64).collect())
        }
        Op::Label { ref labels } => {
            let label = |&at: &i128| {
                let found = usize::try_from(at).ok().and_then(|at| labels.get(at)).cloned();
                found.ok_or_else(|| error!("{at} is no position among {} labels", labels.len()))
            };
            let longest = labels.iter().map(String::len).max().unwrap_or(0);
            super::ensure_room(longest as u64 * size(shape) as u64)?;
            shaped(shape, to::<i128>(&inputs[0]).iter().map(label).collect::<Result<_>>()?)
        }
        Op::NoisePart { sensitivity, numerator, denominator, .. } => {
            shaped(shape, super::noise::draw(size(shape), sensitivity, [numerator, denominator])?)
        }
        Op::DenseRank => shaped(
            shape,
            match &inputs[0] {
                Tensor::String(texts) => ranks(row_major(texts).iter().map(String::as_str)),
                other => ranks(words(other).iter()),
            },
        ),
        Op::Pack { bytes, ref column } => shaped(
            shape,
            pack(inputs, rows, bytes as usize)
                .map_err(|it| it.within(format_args!("column {column:?}")))?,
        ),
        Op::Unpack => {
            let (words, rows) = (to::<u64>(&inputs[0]), size(shape));
            let width = words.len().checked_div(rows).unwrap_or(0);
            shaped(shape, each_row(rows, |row| unpack(&words[row * width..][..width])))
        }
        _ => bail!("it has no value"),
    })
}

/// A word for each number, equal and ordered as the numbers are.
fn words(numbers: &Tensor) -> Cow<'_, [i64]> {
    let of_float = |value: &f64| {
        let magnitude = if value.is_nan() { i64::MAX } else { value.abs().to_bits() as i64 };
        if *value < 0.0 { -magnitude } else { magnitude }
    };
    match numbers {
        Tensor::Uint64(all) => all.iter().map(|&value| value as i64 ^ i64::MIN).collect(),
        _ if numbers.dtype().is_float() => to::<f64>(numbers).iter().map(of_float).collect(),
        _ => to(numbers),
    }
}

/// SipHash-1-3 of each row, with 128 bits. A number is a word, and a text is its bytes and then 0xff,
/// which UTF-8 never has. So rows of the same types are hashed alike only if they are equal.
pub(crate) fn fingerprints(
    salt: &[u8; Part::SALT_BYTES],
    columns: &[Tensor],
    rows: usize,
) -> Result<Vec<[u64; 2]>> {
    enum Hashed<'a> {
        Words(Column<'a, i64>),
        Texts(Column<'a, String>),
    }
    let columns = columns.iter().map(|column| match column {
        Tensor::String(_) => Column::of_texts(column).map(Hashed::Texts),
        numbers => Ok(Hashed::Words(Column(words(numbers)))),
    });
    let columns = columns.collect::<Result<Vec<_>>>()?;
    let start = SipHasher13::new_with_key(&std::array::from_fn(|at| salt[at] ^ salt[at + 16]));
    Ok(each_row(rows, |row| {
        let mut hasher = start;
        for column in &columns {
            match column {
                Hashed::Words(words) => hasher.write_i64(*words.at(row)),
                Hashed::Texts(texts) => {
                    hasher.write(texts.at(row).as_bytes());
                    hasher.write_u8(0xff);
                }
            }
        }
        let hash = hasher.finish128();
        [hash.h1, hash.h2]
    }))
}

/// Only the distinct values are sorted, since they are often few.
fn ranks<T: Hash + Ord + Send>(values: impl Iterator<Item = T>) -> Vec<i64> {
    let mut ids = HashMap::new();
    let id_of = |value: T| {
        let next = ids.len() as i64;
        *ids.entry(value).or_insert(next)
    };
    let mut all: Vec<i64> = values.map(id_of).collect();
    let mut distinct: Vec<(T, i64)> = ids.into_iter().collect();
    match distinct.len() < ROWS_OF_TASK {
        true => distinct.sort_unstable(),
        false => distinct.par_sort_unstable(),
    }
    let mut rank_of = vec![0; distinct.len()];
    distinct.iter().zip(0..).for_each(|((_, id), rank)| rank_of[*id as usize] = rank);
    all.iter_mut().for_each(|id| *id = rank_of[*id as usize]);
    all
}

fn pack(inputs: &[Tensor], rows: usize, bytes: usize) -> Result<Vec<u64>> {
    let (texts, present) = (Column::of_texts(&inputs[0])?, Column(to::<bool>(&inputs[1])));
    let text = |row: usize| if *present.at(row) { texts.at(row).as_bytes() } else { &[] };
    if let Some(row) = (0..rows).find(|&row| text(row).len() > bytes) {
        let longest = (row..rows).map(|row| text(row).len()).max().unwrap_or(0);
        bail!(
            "the text in row {} has {} bytes, and only {bytes} can leave its owner; declare the \
             column as pm.text({longest}) or longer",
            row + 1,
            text(row).len()
        );
    }
    let width = bytes.div_ceil(WORD);
    let mut words = vec![0u64; rows * width];
    for (row, words) in words.chunks_mut(width.max(1)).enumerate() {
        bytemuck::cast_slice_mut(words)[..text(row).len()].copy_from_slice(text(row));
        words.iter_mut().for_each(|word| *word = u64::from_be(*word));
    }
    Ok(words)
}

/// Any words give some text without NUL.
fn unpack(words: &[u64]) -> String {
    let used = words.iter().rposition(|&word| word != 0).map_or(0, |last| last + 1);
    let mut bytes = Vec::with_capacity(WORD * used);
    bytes
        .extend(words[..used].iter().flat_map(|word| word.to_be_bytes()).filter(|&byte| byte != 0));
    String::from_utf8(bytes)
        .unwrap_or_else(|it| String::from_utf8_lossy(it.as_bytes()).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host;

    fn texts(all: &[&str]) -> Tensor {
        shaped(&[all.len()], all.iter().map(|&text| text.to_owned()).collect())
    }

    fn apply(op: Op, inputs: &[Tensor]) -> Result<Tensor> {
        let scalars: Vec<_> = inputs.iter().map(|input| input.dtype().into()).collect();
        host::evaluate(&op, inputs, op.result_scalar(&scalars)?)
    }

    #[test]
    fn packed_texts_keep_their_order_and_come_back() {
        let all = ["", "a", "ab", "abcdefgh", "abcdefghi", "b", "é", "日本語"];
        let pack = |bytes| Op::Pack { bytes, column: "name".into() };
        let words = apply(pack(9), &[texts(&all), Tensor::scalar(true)]).unwrap();
        assert_eq!(words.shape(), [8, 2]);
        assert!(to::<u64>(&words).chunks(2).is_sorted_by(|a, b| a < b));
        assert_eq!(apply(Op::Unpack, &[words]).unwrap(), texts(&all));

        let error = apply(pack(8), &[texts(&all), Tensor::scalar(true)]).unwrap_err().message;
        assert!(error.contains("\"name\"") && error.contains("row 5") && error.contains("text(9)"));
        let hidden = apply(pack(1), &[texts(&["too long", "a"]), shaped(&[2], vec![false, true])]);
        assert_eq!(*to::<u64>(&hidden.unwrap()), [0, 0x61 << 56]);
        let garbage = shaped(&[1, 1], vec![0x00ff_0061_0000_0000u64]);
        assert_eq!(apply(Op::Unpack, &[garbage]).unwrap(), texts(&["\u{fffd}a"]));
        let none = apply(pack(9), &[texts(&[]), Tensor::scalar(true)]).unwrap();
        assert_eq!(apply(Op::Unpack, &[none]).unwrap(), texts(&[]));
    }

    #[test]
    fn fingerprints_are_equal_only_for_equal_rows_and_salts() {
        let columns = [
            texts(&["ab", "a", "ab", "ab", "ab"]),
            texts(&["c", "bc", "c", "c", "c"]),
            shaped(&[5], vec![0.0, 0.0, -0.0, 1.0, -1.0]),
        ];
        let hashes = fingerprints(&[1; 32], &columns, 5).unwrap();
        assert_eq!(ranks(hashes.iter()).iter().max(), Some(&3));
        assert_eq!(hashes[0], hashes[2]);
        let salt = std::array::from_fn(|at| at as u8);
        assert_ne!(fingerprints(&salt, &columns, 5).unwrap()[0], hashes[0]);
    }

    #[test]
    fn labels_are_looked_up_by_position() {
        let label = || Op::Label { labels: vec!["no".into(), "yes".into()] };
        let found = apply(label(), &[shaped(&[3], vec![1i64, 0, 1])]).unwrap();
        assert_eq!(found, texts(&["yes", "no", "yes"]));
        assert!([-1i64, 2].iter().all(|&at| apply(label(), &[Tensor::scalar(at)]).is_err()));
    }

    #[test]
    fn dense_ranks_follow_the_values() {
        let rank = |x: Tensor| to::<i64>(&apply(Op::DenseRank, &[x]).unwrap()).into_owned();
        assert_eq!(rank(texts(&["b", "é", "B", "b", ""])), [2, 3, 1, 2, 0]);
        assert_eq!(rank(shaped(&[5], vec![0.5, -2.0, -0.0, 0.0, -1.0])), [3, 0, 2, 2, 1]);
        assert_eq!(rank(shaped(&[3], vec![u64::MAX, 0, 1 << 63])), [2, 0, 1]);
    }
}
