//! Keys as words, and sorting by them.

use super::moves::{Route, Step};
use super::ranges;
use super::relation::{Column, Keeping, Key, Relation};
use super::vectors::{Place, Vector, Vectors};
use crate::table::ColumnType;
use crate::{DType, Op, Result};

impl Vectors {
    /// The floats `x` as integers in their order, if their owners have them or they are stored so. Those move exactly.
    pub fn ordinals(&self, x: Vector) -> Result<Option<Vector>> {
        let is_free = |x: Vector| self.is_clear(&[x]) || self.stored_ordinals(x).is_some();
        let is_possible = self.dtype(x).is_float() && self.sources(x).into_iter().all(is_free);
        let of = |x: Vector, _| {
            Ok(self.stored_ordinals(x).unwrap_or_else(|| self.apply(Op::Ordinal, &[x])))
        };
        is_possible.then(|| self.map_sources(x, &of)).transpose()
    }

    /// Numbers that stand for the `rows` values of `column`. If they are for a secret sort, they are as short as its
    /// owner can make them.
    pub fn words(
        &self,
        column: &Column,
        rows: usize,
        keeping: Keeping,
        is_secret: bool,
    ) -> Result<Vec<Vector>> {
        let (x, sources) = (column.values, self.sources(column.values));
        let rank = |x: Vector, _| Ok(self.apply(Op::DenseRank, &[x]));
        if let ColumnType::Text(_) = column.ty {
            if let Some(identity) = self.identity_of(&[x]).filter(|_| keeping == Keeping::Equality)
            {
                return self.identified(column, identity);
            }
            let is_owned = matches!(self.place(x), Place::Host(_));
            return match (sources.len(), keeping) {
                // A hash would be only its contributor's word for the text.
                _ if self.has_stored_source(x) => self.packed(column, "compared"),
                (1, _) => Ok(vec![self.map_sources(x, &rank)?]),
                _ if is_owned => Ok(vec![self.at_owner(x, || rank(x, x))?]),
                (_, Keeping::Equality) => self.hashed(x, rows),
                (_, Keeping::Order) => self.packed(column, "sorted"),
            };
        }
        let x = self.numerators(x)?.map_or(x, |it| it.0);
        let (route, roots) = self.peel(&[x]);
        let is_long =
            self.rows(roots[0]).is_some_and(|rows| ranges::span(self.range(x)) > rows as u128 + 1);
        Ok(vec![match self.is_clear(&roots) {
            _ if !is_secret => x,
            true if is_long => self.moved(rank(roots[0], x)?, &route),
            _ => self.ordinals(x)?.unwrap_or(x),
        }])
    }

    /// Words whose order is that of `key`, in which all nulls are equal.
    pub fn key_words(&self, key: &Key, rows: usize, is_secret: bool) -> Result<Vec<Vector>> {
        let valid = key.column.valid;
        let words =
            self.words(&key.column, rows, key.keeping, is_secret)?.into_iter().map(|word| {
                let word = self.mask(valid, word);
                let [min, max] = self.range(word);
                match (self.dtype(word), key.descending) {
                    (_, false) => word,
                    (DType::Bool, _) => self.not(word),
                    (DType::Float64, _) => self.apply(Op::Negative, &[word]),
                    (DType::Uint64, _) => self.subtract(self.scalar(u64::MAX), word),
                    _ if ranges::is_narrow([min, max]) => self.subtract(self.int(max as i64), word),
                    _ => self.subtract(self.int(-1), word),
                }
            });
        Ok([if key.nulls_first { valid } else { self.not(valid) }]
            .into_iter()
            .chain(words)
            .collect())
    }

    /// Whether sorting by `keys`, and by `others`, needs a secret sort.
    pub fn needs_secret_sort<'a>(
        &self,
        keys: impl IntoIterator<Item = &'a Column>,
        others: &[Vector],
    ) -> bool {
        let vectors =
            keys.into_iter().flat_map(|it| [it.values, it.valid]).chain(others.iter().copied());
        match self.landing(&Vec::from_iter(vectors)) {
            Place::Host(owner) => !self.is_member(owner),
            place => place == Place::Secret,
        }
    }

    /// The words of all `keys`, which are sorted by together with `others`.
    pub fn order_words(&self, keys: &[Key], rows: usize, others: &[Vector]) -> Result<Vec<Vector>> {
        let is_secret = self.needs_secret_sort(keys.iter().map(|it| &it.column), others);
        let each = keys.iter().map(|key| self.key_words(key, rows, is_secret));
        Ok(each.collect::<Result<Vec<_>>>()?.concat())
    }

    /// The route to the first `keep` of `rows` rows in the order of `words`. Equal rows keep their order.
    pub fn sorting(&self, words: &[Vector], rows: usize, keep: usize) -> Route {
        let mut keys = Vec::new();
        for &word in words.iter().take_while(|&&word| !self.is_positions(word)) {
            if self.rows(word).is_some() && !keys.contains(&word) {
                keys.push(word);
            }
        }
        if keys.is_empty() || rows == 1 {
            return self.route((keep < rows).then_some(Step::Window(0, keep)));
        }
        let keep = (keep < rows).then_some(keep as i64);
        self.route([Step::Permute(self.apply(Op::Lexsort { keep }, &keys))])
    }

    /// Whether each of `rows` rows is the first, or differs in `words` from the one before.
    pub fn changes(&self, words: &[Vector], rows: usize) -> Vector {
        let differs = |&word: &Vector| {
            let op = if self.dtype(word) == DType::Bool { Op::LogicalXor } else { Op::NotEqual };
            self.rows(word)
                .map(|_| self.apply(op, &[word, self.step(word, Step::Window(-1, rows))]))
        };
        let is_first = self.with_int(Op::Equal, self.positions(rows), 0);
        self.any(&Vec::from_iter([is_first].into_iter().chain(words.iter().filter_map(differs))))
    }

    /// The words that put the rows of `table` that are there first, in its order.
    pub fn table_words(&self, table: &Relation) -> Result<Vec<Vector>> {
        let asked = self.order_words(&table.order, table.rows, &[table.present])?;
        Ok([vec![self.not(table.present)], asked].concat())
    }

    /// The route that puts the rows of `table` that are there first, in its order. In secret, the shuffle `id`
    /// settles ties, which would otherwise show the order of a file.
    pub fn lineup(&self, table: &Relation, id: i64) -> Result<Route> {
        let (mut words, rows) = (self.table_words(table)?, table.rows);
        if table.is_total || rows == 1 || !self.is_in_secret() {
            return Ok(self.sorting(&words, rows, rows));
        }
        let shuffle = self.shuffle(rows, id);
        words.iter_mut().for_each(|word| *word = self.moved(*word, &shuffle));
        Ok([shuffle, self.sorting(&words, rows, rows)].concat())
    }

    pub fn shuffle(&self, rows: usize, id: i64) -> Route {
        self.route([Step::Permute(self.apply(Op::Shuffle { len: rows as i64, id }, &[]))])
    }

    /// At most `limit` rows of `table`, in its order, after `offset` others.
    pub fn limited(&self, table: Relation, offset: usize, limit: usize) -> Result<Relation> {
        let end = offset.saturating_add(limit).min(table.rows);
        if end <= offset {
            let columns = table.columns.try_map(|it| Ok(self.nulls(&it.ty)))?;
            return Ok(self.relation(1, self.scalar(false), columns));
        }
        if (offset, end) == (0, table.rows) {
            return Ok(table);
        }
        let mut words = self.table_words(&table)?;
        // Which of some equal rows are kept would show how they lie: as in a file, or by their keys' hashes.
        let is_secret = self.arguments.are_wanted() || !self.is_clear(&words);
        if !table.is_total && self.is_in_secret() && is_secret {
            let id = self.node.get() as i64;
            words.push(self.apply(Op::Shuffle { len: table.rows as i64, id }, &[]));
        }
        let mut route = self.sorting(&words, table.rows, end);
        route.extend(self.route([Step::Window(offset as isize, end - offset)]));
        let moved = |key: &Key| Key { column: self.moved_column(&key.column, &route), ..*key };
        Ok(Relation {
            rows: end - offset,
            present: self.moved(table.present, &route),
            columns: self.moved_columns(&table.columns, &route),
            order: table.order.iter().map(moved).collect(),
            ..table
        })
    }
}
