//! `Einsum`, as batched matrix products of two operands at a time.

use moose_core::{Op, Result};

use super::{ANY, Entry};
use crate::node::Node;
use crate::program::Value;

pub const OPS: &[Entry] = &[("Einsum", ANY, "equation", einsum)];

/// A letter's code or, for the axes of an ellipsis, their negative positions from its end.
type Label = i64;

/// A tensor with a label for each axis.
#[derive(Clone)]
struct Term<'p> {
    value: Value<'p>,
    labels: Vec<Label>,
}

/// The labels of `text`, where an ellipsis stands for as many axes as `spanned` gives for its letters.
fn labels(text: &str, spanned: impl Fn(usize) -> usize) -> Result<Vec<Label>> {
    let (before, after) = text.split_once("...").map_or((text, None), |(a, b)| (a, Some(b)));
    let letters = |part: &str| part.bytes().map(Label::from).collect::<Vec<_>>();
    let all = [before, after.unwrap_or_default()].concat();
    ensure!(
        all.bytes().all(|c| c.is_ascii_alphabetic()),
        "`equation` has a term {text:?} that is not letters"
    );
    let span = if after.is_some() { spanned(all.len()) as Label } else { 0 };
    Ok([letters(before), (-span..0).collect(), letters(after.unwrap_or_default())].concat())
}

fn einsum<'p>(node: &Node<'_, 'p>) -> Result<Value<'p>> {
    let (equation, inputs) = (node.text("equation", "")?.replace(' ', ""), node.all()?);
    let (given, wanted) =
        equation.split_once("->").map_or((&*equation, None), |(a, b)| (a, Some(b)));
    ensure!(given.split(',').count() == inputs.len(), "`equation` needs a term for each input");
    let mut terms = Vec::new();
    for (text, &value) in given.split(',').zip(&inputs) {
        let labels = labels(text, |letters| value.rank().saturating_sub(letters))?;
        ensure!(
            labels.len() == value.rank(),
            "the term {text:?} does not match {} axes",
            value.rank()
        );
        terms.push(Term { value, labels });
    }
    let mut all: Vec<Label> = terms.iter().flat_map(|term| term.labels.clone()).collect();
    all.sort_unstable();
    let wanted = match wanted {
        Some(text) => labels(text, |_| all.first().map_or(0, |&least| (-least).max(0) as usize))?,
        None => all
            .chunk_by(|a, b| a == b)
            .filter(|run| run.len() == 1 || run[0] < 0)
            .map(|run| run[0])
            .collect(),
    };
    ensure!(
        wanted.iter().all(|label| all.contains(label)),
        "the result has a letter that no input has"
    );
    let mut terms = terms.into_iter().map(Term::diagonal).collect::<Result<Vec<_>>>()?;
    while terms.len() > 1 {
        // Terms that share the most go first, which avoids outer products.
        let shared =
            |at: &usize| terms[*at].labels.iter().filter(|it| terms[0].labels.contains(it)).count();
        let second = terms.remove((1..terms.len()).rev().max_by_key(shared).unwrap_or(1));
        let later = terms[1..].iter().flat_map(|term| &term.labels);
        let kept: Vec<Label> = later.chain(&wanted).copied().collect();
        terms[0] = terms[0].clone().times(second, &kept)?;
    }
    terms.remove(0).keeping(&wanted)?.ordered(&wanted)?.cast(inputs[0].dtype())
}

impl<'p> Term<'p> {
    fn axis(&self, label: Label) -> Option<i64> {
        self.labels.iter().position(|&own| own == label).map(|axis| axis as i64)
    }

    /// With one axis for each label that it repeats.
    fn diagonal(mut self) -> Result<Term<'p>> {
        let repeats =
            |at: usize| Some([self.labels[..at].iter().position(|&it| it == self.labels[at])?, at]);
        let Some([first, second]) = (0..self.labels.len()).find_map(repeats) else {
            return Ok(self);
        };
        let x = self.value.move_axis(second as i64, first as i64 + 1)?;
        let len = x.size(first as i64)?;
        len.with(Op::Equal, x.size(first as i64 + 1)?)?
            .require("a diagonal's axes must be of one length")?;
        let flat =
            x.reshape_as(&[x.sizes(..first)?, x.span(first..first + 2)?, x.sizes(first + 2..)?])?;
        self.value = flat.take(first as i64, (len.arange()? * (len + 1.0)?)?)?;
        self.labels.remove(second);
        self.diagonal()
    }

    /// Summed over the labels that are not `kept`.
    fn keeping(mut self, kept: &[Label]) -> Result<Term<'p>> {
        let others = self.labels.iter().filter(|label| !kept.contains(label));
        let axes: Vec<i64> = others.filter_map(|&label| self.axis(label)).collect();
        if !axes.is_empty() {
            self.value = self.value.then(Op::Sum { axis: Some(axes), keepdims: false })?;
            self.labels.retain(|label| kept.contains(label));
        }
        Ok(self)
    }

    fn ordered(&self, labels: &[Label]) -> Result<Value<'p>> {
        let axes: Vec<i64> = labels.iter().filter_map(|&label| self.axis(label)).collect();
        if labels == self.labels { Ok(self.value) } else { self.value.permute(&axes) }
    }

    /// The product, summed over all labels but those that are `kept`.
    fn times(self, other: Term<'p>, kept: &[Label]) -> Result<Term<'p>> {
        let left = self.keeping(&[kept, &other.labels].concat())?;
        let right = other.keeping(&[kept, &left.labels].concat())?;
        let (shared, rows): (Vec<Label>, Vec<Label>) =
            left.labels.iter().partition(|it| right.labels.contains(it));
        // A label of length 1 on one side is broadcast, so it is summed after the product.
        let length =
            |term: &Term, label| term.axis(label).map(|axis| term.value.lengths()[axis as usize]);
        let (batch, summed): (Vec<Label>, Vec<Label>) = shared
            .iter()
            .partition(|&&it| kept.contains(&it) || length(&left, it) != length(&right, it));
        let columns: Vec<Label> =
            right.labels.iter().copied().filter(|it| !shared.contains(it)).collect();
        let x = left.ordered(&[&batch[..], &rows, &summed].concat())?;
        let y = right.ordered(&[&batch[..], &summed, &columns].concat())?;
        let (lead, [last_row, last_term]) =
            (batch.len(), [&rows, &summed].map(|it| batch.len() + it.len()));
        let matrices = |x: Value<'p>, split: usize| {
            x.reshape_as(&[x.sizes(..lead)?, x.span(lead..split)?, x.span(split..x.rank())?])
        };
        let op = if summed.is_empty() { Op::Multiply } else { Op::Matmul };
        let product = matrices(x, last_row)?.with(op, matrices(y, last_term)?)?;
        let value = product.reshape_as(&[
            product.sizes(..lead)?,
            x.sizes(lead..last_row)?,
            y.sizes(last_term..)?,
        ])?;
        Ok(Term { value, labels: [batch, rows, columns].concat() })
    }
}
