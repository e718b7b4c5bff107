//! A pass over the values that a model needs.

use std::collections::HashMap;

use moose_core::{Op, Result};

use crate::program::{Program, Value};
use crate::roots::Roots;

impl Value<'_> {
    /// How many of its op's first inputs it only moves the elements of.
    pub fn moved_inputs(self) -> usize {
        use Op::*;
        match self.exact_origin() {
            Some((Concat { .. }, inputs)) => inputs.len(),
            Some((Reshape { .. } | Squeeze { .. } | ExpandDims { .. } | PermuteDims { .. }, _)) => {
                1
            }
            Some((Slice { .. } | Take { .. } | BroadcastTo { .. }, _)) => 1,
            _ => 0,
        }
    }
}

impl Roots {
    /// The values whose elements the outputs and checks need, and not only their shapes.
    pub fn read(&self, program: &Program) -> Vec<usize> {
        self.reached(program, |op| *op != Op::Shape)
    }

    /// The same outputs and checks, with what `replace` makes of some ops. It is given each op's old
    /// result and new inputs, in order.
    pub fn rewritten<'p>(
        self,
        program: &'p Program,
        mut replace: impl FnMut(Value<'p>, &Op, &[Value<'p>]) -> Result<Option<Value<'p>>>,
    ) -> Result<Roots> {
        let mut new: HashMap<usize, Value> = HashMap::new();
        for old in self.live(program).into_iter().map(|id| program.value(id)) {
            let Some((op, olds)) = old.exact_origin() else { continue };
            let inputs: Vec<_> = olds.iter().map(|x| *new.get(&x.id).unwrap_or(x)).collect();
            let value = match replace(old, &op, &inputs)? {
                Some(value) => value,
                None if inputs == olds => continue,
                None => program.apply_on(old.host(), op, &inputs)?,
            };
            program.inherit(value, old);
            new.insert(old.id, value);
        }
        let mut roots = self.renumbered(|id| Some(new.get(&id).map_or(id, |value| value.id)));
        roots.checks.append(&mut program.checks.borrow_mut());
        Ok(roots)
    }
}
