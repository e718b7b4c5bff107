//! `take` and `slice` at public positions that are known only at run time, such as a loop's index.

use serde::Serialize;

use crate::layout::Layout;
use crate::shape::Tuple;
use crate::{Op, Result, Tensor};

/// One such op, with the shapes that were planned for it.
#[derive(Debug, Serialize)]
pub struct Picking {
    /// The op.
    #[serde(skip)]
    pub op: Op,
    /// How many inputs it has after its first.
    pub positions: usize,
    /// The shape of its first input.
    pub from: Vec<usize>,
    /// The shape of its result.
    pub to: Vec<usize>,
}

impl Picking {
    /// Where the elements come from this time. `copies` are the op's one or two later inputs, in order.
    /// A host may have several copies of each, so only the first and the last are read.
    pub fn layout(&self, copies: &[Tensor]) -> Result<Layout> {
        let positions: Vec<Tensor> =
            copies.first().into_iter().chain(copies.last()).take(self.positions).cloned().collect();
        let layout = match (&self.op, &positions[..]) {
            (Op::Take { .. }, [indices]) => Some(self.op.take_layout(&self.from, indices)?),
            _ => self.op.bind(&positions)?.layout(&[&self.from])?,
        };
        let layout = layout.ok_or_else(|| error!("`{}` does not pick elements", self.op.name()))?;
        ensure!(
            layout.shape == self.to,
            "its shape must be the same in every step of a loop, but it was {} and is now {}",
            Tuple(&self.to),
            Tuple(&layout.shape)
        );
        Ok(layout)
    }
}
