//! The order in which a stage's instructions run, and when their values are freed.

use std::collections::HashMap;

use crate::plan::loops::{Part, hoist};
use crate::plan::numeric::{Arranging, Instruction, Operation};

pub(super) struct Course {
    /// The instructions, with what no loop changes before the loop, as a back end has it.
    pub order: Vec<usize>,
    /// For the position of each loop's head in that order, that of its end.
    pub ends: HashMap<usize, usize>,
    /// For each position, the values that nothing reads after it or, for a loop's end, after the loop.
    pub frees: Vec<Vec<usize>>,
}

fn part(Instruction { node, operation, .. }: &Instruction) -> Part {
    use Operation::*;
    match *operation {
        Loop { is_conditional, .. } => Part::Head { node: *node, is_conditional },
        Carry(_) | CarryTensor(_) | While { .. } => Part::Marker,
        EndLoop { .. } => Part::End,
        Evaluate { .. } | Forbid { .. } | Pick { .. } | PickTensor { .. } => Part::Effect(*node),
        CheckFinite(_) | Open { .. } | Transfer { .. } | Compare { .. } => Part::Effect(*node),
        Random { .. } => Part::Draw,
        Arrange(ref arranging) if matches!(**arranging, Arranging::Shuffle) => Part::Draw,
        Arrange(ref arranging) if arranging.opens() => Part::Effect(*node),
        _ => Part::Pure,
    }
}

impl Course {
    /// The instructions are numbered from `first`, and the values `kept` are never freed.
    pub fn new(first: usize, instructions: &[Instruction], kept: &[usize]) -> Course {
        let with_inputs = |instruction: &Instruction| {
            let inputs = instruction.operation.inputs().into_iter();
            (part(instruction), inputs.filter_map(|input| input.checked_sub(first)).collect())
        };
        let order = hoist(instructions.iter().map(with_inputs));
        let (mut heads, mut ends) = (Vec::new(), HashMap::new());
        for (position, &at) in order.iter().enumerate() {
            match part(&instructions[at]) {
                Part::Head { .. } => heads.push(position),
                Part::End => ends.extend(heads.pop().map(|head| (head, position))),
                _ => {}
            }
        }

        let (mut made, mut last) = (HashMap::new(), HashMap::<usize, usize>::new());
        for (position, &at) in order.iter().enumerate() {
            heads.retain(|head| position <= ends[head]);
            heads.extend(ends.contains_key(&position).then_some(position));
            made.insert(first + at, position);
            for value in instructions[at].operation.inputs().into_iter().chain([first + at]) {
                // What a loop reads from before it, or from its head, it reads again in each step.
                let rereads = |head: &&usize| made.get(&value).is_none_or(|made| made <= *head);
                let until = heads.iter().find(rereads).map_or(position, |head| ends[head]);
                last.entry(value).and_modify(|last| *last = until.max(*last)).or_insert(until);
            }
        }
        kept.iter().for_each(|value| _ = last.remove(value));
        let mut frees = vec![vec![]; order.len()];
        last.into_iter().for_each(|(value, position)| frees[position].push(value));
        Course { order: order.into_iter().map(|at| first + at).collect(), ends, frees }
    }
}
