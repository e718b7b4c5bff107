//! Texts, which stay with their owners. What moves is a function of them: a test, a rank, a hash or packed bytes.

use std::cell::RefCell;
use std::collections::BTreeSet;

use super::moves::Step;
use super::relation::Column;
use super::vectors::{Place, Vector, Vectors};
use crate::table::{Categories, ColumnType, Function, MOST_ROWS, Part, TextIdentity};
use crate::{DType, Op, Result, Tensor, host};

/// Two different keys share a fingerprint with probability under 2 to minus this.
const STATISTICAL_BITS: u32 = 40;
/// A row of a fetch at secret positions costs as much as moving about this many words.
const FETCHED_WORDS: usize = 40;

impl Vectors {
    /// The salt of the run, at the host that hashes `x`. A graph with no files has only public texts.
    pub fn salt(&self, x: Vector) -> Vector {
        let nodes = self.graph.nodes();
        let landing = self.landing(&[x]);
        let host = match landing {
            Place::Host(host) => host,
            _ => self.graph.members(self.on.get())[0],
        };
        let is_file = |&at: &usize| {
            matches!(nodes[at].op, Op::LoadTable { .. }) && self.graph.access(at).is_none()
        };
        let loads = (0..nodes.len()).filter(is_file);
        let rank = |&at: &usize| (nodes[at].on != host, !self.graph.computes(nodes[at].on));
        let Some(load) = loads.min_by_key(rank) else {
            return self.listed(vec![0u8; Part::SALT_BYTES]);
        };
        let salt = self.part(load, Part::Salt, DType::Uint8, Part::SALT_BYTES);
        if landing == Place::Public && !self.is_member(host) {
            return self.at_every_member(salt);
        }
        if nodes[load].on == host { salt } else { self.on_placement(host, || self.open(salt)) }
    }

    /// Whether a client has or has picked any of the texts `x`, and so can give what it likes for each function of them.
    pub fn is_claimed_text(&self, x: Vector) -> bool {
        let is_claimed =
            |x: Vector| matches!(self.place(x), Place::Host(host) if !self.is_member(host));
        self.dtype(x) == DType::String && self.lineage(x).into_iter().any(is_claimed)
    }

    /// Runs `work` for an op in which `texts` tells a client's texts apart.
    pub fn with_texts<T>(&self, texts: Option<TextIdentity>, work: impl FnOnce() -> T) -> T {
        let before = self.texts.replace(texts);
        let result = work();
        self.texts.set(before);
        result
    }

    /// What must tell `texts` apart, if there is no choice.
    pub fn identity_of(&self, texts: &[Vector]) -> Option<TextIdentity> {
        let is_claimed = || texts.iter().any(|&x| self.is_claimed_text(x));
        self.texts.get().filter(|_| self.is_in_secret() && is_claimed())
    }

    /// The words of `identity` for the texts of `column`. Each op gets them from the same vectors of their owner.
    pub fn identified(&self, column: &Column, identity: TextIdentity) -> Result<Vec<Vector>> {
        match identity {
            TextIdentity::Hashed => self.hashed(column.values, MOST_ROWS as usize),
            TextIdentity::Packed(bytes) => {
                self.pack(&self.whole(ColumnType::Text(bytes), column.values), "compared", true)
            }
        }
    }

    /// Integers that are equal just where the texts are, among `rows` of them.
    pub fn hashed(&self, texts: Vector, rows: usize) -> Result<Vec<Vector>> {
        // There are under rows^2 / 2 pairs.
        let total = STATISTICAL_BITS + 2 * rows.next_power_of_two().ilog2() - 1;
        let word = |index: usize| {
            let bits = (total + index as u32) / 2;
            self.map_sources(texts, &|texts, _| {
                let hashes = self.apply(Op::Fingerprint, &[self.salt(texts), texts]);
                self.at_owner(hashes, || {
                    let low = self.apply(
                        Op::Remainder,
                        &[self.column_of(hashes, index), self.scalar(1u64 << bits)],
                    );
                    Ok(self.assume(self.cast(low, DType::Int64), [0, (1 << bits) - 1]))
                })
            })
        };
        (0..2).map(word).collect()
    }

    /// Words that are ordered as the texts of `column` are. A failure calls it `name`.
    pub fn packed(&self, column: &Column, name: &str) -> Result<Vec<Vector>> {
        self.pack(column, name, false)
    }

    /// The same. If it `takes_all`, that is also of the rows that their owner has dropped, which differ between ops.
    fn pack(&self, column: &Column, name: &str, takes_all: bool) -> Result<Vec<Vector>> {
        let ColumnType::Text(bytes) = column.ty else { bail!("{} is no text", column.ty) };
        let pack = Op::Pack { bytes: bytes as i64, column: name.into() };
        let (count, packs) = (bytes.div_ceil(size_of::<u64>()), RefCell::new(BTreeSet::new()));
        let word = |index: usize| {
            self.map_sources(column.values, &|texts, kept| {
                if let Some((words, most)) = self.stored_text(texts) {
                    ensure!(most <= bytes, "a text of a data set cannot be made shorter");
                    return Ok(words.get(index).copied().unwrap_or(self.zero(DType::Uint64)));
                }
                let kept = if takes_all { self.scalar(true) } else { kept };
                let words = self.apply(pack.clone(), &[texts, kept]);
                packs.borrow_mut().insert(words);
                Ok(self.column_of(words, index))
            })
        };
        let words = (0..count).map(word).collect::<Result<_>>()?;
        let [pack] = Vec::from_iter(packs.take())[..] else { return Ok(words) };
        let (Some(from), Some(to)) =
            (self.rows(self.sources(column.values)[0]), self.rows(column.values))
        else {
            return Ok(words);
        };
        // Texts that pass through many more rows than they start and end in are better fetched at the end.
        // A client's are checked on their way.
        let is_near = self.rows_moved(column.values) * count <= FETCHED_WORDS * (from + to);
        if is_near || self.is_claimed_text(column.values) || self.has_stored_source(column.values) {
            return Ok(words);
        }
        let positions = self.map_sources(column.values, &|_, _| Ok(self.positions(from)))?;
        let fetched = self.step(pack, Step::Fetch(positions));
        Ok((0..count).map(|index| self.column_of(fetched, index)).collect())
    }

    /// A function of texts or a comparison of two, whose result is a `ty`.
    pub fn on_text(
        &self,
        function: Function,
        ty: ColumnType,
        all: Vec<Column>,
        needed: Vector,
    ) -> Result<Column> {
        let all = all.into_iter().map(|it| {
            let plain = it.ty.plain();
            self.converted(it, &plain, needed)
        });
        let mut all = all.collect::<Result<Vec<_>>>()?;
        let values = Vec::from_iter(all.iter().map(|it| it.values));
        let is_literal = |x: Vector| self.rows(x).is_none() && self.as_constant(x).is_some();
        let varying = Vec::from_iter((0..all.len()).filter(|&at| !is_literal(values[at])));
        let (op, (route, roots)) = (Op::Text { function }, self.peel(&values));
        let is_hidden = || {
            error!(
                "`{}` needs its arguments in the clear at one owner; apply it before they are joined or grouped",
                function.name()
            )
        };
        let is_stored = values.iter().any(|&x| self.has_stored_source(x));
        let result = match varying[..] {
            [only] if !is_stored => self.map_sources(values[only], &|source, _| {
                let mut values = values.clone();
                values[only] = source;
                self.is_clear(&values)
                    .then(|| self.apply(op.clone(), &values))
                    .ok_or_else(is_hidden)
            })?,
            _ if self.is_clear(&roots) => self.moved(self.apply(op, &roots), &route),
            _ if function.is_comparison() => {
                let bytes = all[0].ty.unify(&all[1].ty)?;
                all.iter_mut().for_each(|it| it.ty = bytes.clone());
                self.compare_texts(function, [&all[0], &all[1]])?
            }
            _ if is_stored => bail!(
                "`{}` needs a text in the clear, and those of a data set are secret; apply it before they are stored",
                function.name()
            ),
            _ => return Err(is_hidden()),
        };
        let valid = self.all(&Vec::from_iter(all.iter().map(|it| it.valid)));
        let faulty = self.any(&Vec::from_iter(all.iter().map(|it| it.faulty)));
        Ok(Column { ty, values: result, valid, faulty })
    }

    fn compare_texts(&self, function: Function, [x, y]: [&Column; 2]) -> Result<Vector> {
        let is_less = |x: &Column, y: &Column| {
            let words = self.packed(x, "compared")?.into_iter().zip(self.packed(y, "compared")?);
            Ok(words.rfold(self.scalar(false), |is_rest_less, (x, y)| {
                let [is_less, is_equal] = [Op::Less, Op::Equal].map(|op| self.apply(op, &[x, y]));
                self.any(&[is_less, self.all(&[is_equal, is_rest_less])])
            }))
        };
        match function {
            Function::Less => is_less(x, y),
            Function::Greater => is_less(y, x),
            Function::LessEqual => is_less(y, x).map(|it| self.not(it)),
            Function::GreaterEqual => is_less(x, y).map(|it| self.not(it)),
            _ => {
                // Each row is one pair, so half the bits for the rows are enough.
                let rows = (MOST_ROWS as usize).isqrt();
                let is_stored =
                    self.has_stored_source(x.values) || self.has_stored_source(y.values);
                let words = |it: &Column| match self.identity_of(&[x.values, y.values]) {
                    Some(identity) => self.identified(it, identity),
                    None if is_stored => self.packed(it, "compared"),
                    None => self.hashed(it.values, rows),
                };
                let words = words(x)?.into_iter().zip(words(y)?);
                let is_equal =
                    self.all(&Vec::from_iter(words.map(|(x, y)| self.apply(Op::Equal, &[x, y]))));
                Ok(if function == Function::Equal { is_equal } else { self.not(is_equal) })
            }
        }
    }

    /// In secret, the position from 1 of the first of `labels` that each row `is`, or else 0.
    fn position_by<T: PartialEq>(
        &self,
        labels: &[T],
        is: impl Fn(&T) -> Result<Vector>,
    ) -> Result<Vector> {
        let mut sum = self.int(0);
        for (at, label) in labels.iter().enumerate().filter(|(at, it)| !labels[..*at].contains(it))
        {
            sum = self.add(self.mask(is(label)?, self.int(at as i64 + 1)), sum);
        }
        Ok(self.assume(sum, [0, labels.len() as i128]))
    }

    /// The position of each of `values` in `list`, or 0, and whether it is there.
    pub fn position_in(&self, values: Vector, list: &Categories) -> Result<[Vector; 2]> {
        let (labels, count) = (self.labels(list), list.count() as i64);
        // The position counts from 1 here, so that a row of zeros is not found.
        let in_the_clear = |x: Vector| {
            let (salt, rows) = (self.listed(vec![0u8; Part::SALT_BYTES]), self.rows(x));
            let one = Op::Reshape { shape: Some(vec![1]) };
            let x = rows.map_or_else(|| self.apply(one, &[x]), |_| x);
            let [left, right] = [x, labels].map(|it| self.apply(Op::Fingerprint, &[salt, it]));
            let all = |rows: usize| match self.as_constant(x) {
                Some(_) => self.constant(host::shaped(&[rows], vec![true; rows])),
                None => self.repeated(self.constant(Tensor::scalar(true)), rows),
            };
            let found =
                self.apply(Op::Match, &[left, all(rows.unwrap_or(1)), right, all(list.count())]);
            let found = rows.map_or_else(
                || self.apply(Op::Reshape { shape: Some(vec![]) }, &[found]),
                |_| found,
            );
            self.with_int(Op::Remainder, self.affine(found, 1, 1), count + 1)
        };
        let from_one = match list {
            Categories::Texts(labels) => self.map_sources(values, &|texts, _| {
                let Some((_, bytes)) = self.stored_text(texts) else {
                    return Ok(in_the_clear(texts));
                };
                self.position_by(labels, |label| {
                    let ty = ColumnType::Text(bytes.max(label.len()));
                    let [own, label] =
                        [texts, self.scalar(label.clone())].map(|it| self.whole(ty.clone(), it));
                    self.compare_texts(Function::Equal, [&own, &label])
                })
            })?,
            Categories::Ints(ints) => {
                let (route, roots) = self.peel(&[values]);
                let found = match self.is_clear(&roots) {
                    true => in_the_clear(roots[0]),
                    false => {
                        self.position_by(ints, |&int| Ok(self.with_int(Op::Equal, roots[0], int)))?
                    }
                };
                self.moved(found, &route)
            }
        };
        let is_found = self.early(&[from_one], |x| self.with_int(Op::Greater, x[0], 0));
        let position = self.early(&[from_one], |x| {
            let position =
                self.subtract(x[0], self.cast(self.with_int(Op::Greater, x[0], 0), DType::Int64));
            self.assume(position, [0, i128::from(count) - 1])
        });
        Ok([position, is_found])
    }
}
