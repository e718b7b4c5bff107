//! Translates a decoder for one whole sequence with an empty cache. Its masks and its tables of positions
//! then fold to constants, however it spells them.

use moose_core::{DType, Result};

use crate::program::Value;
use crate::{Dimension, Model, Options, Port, Translation, proto};

const TOKENS: &str = "input_ids";
const LOGITS: &str = "logits";
/// ONNX's numbers for the two types of the inputs that are not the cache.
const INT64: i32 = 7;
const BOOL: i32 = 9;

/// The tokens of the sequence.
#[derive(Clone, Copy)]
pub enum Tokens<'a> {
    /// This many, which stay the model's input.
    Unknown(usize),
    /// These, so that everything folds.
    Given(&'a [i64]),
}

impl Model {
    /// The rows of its shortest table of learnt positions, if it has one.
    pub(super) fn learnt_positions(&self) -> Option<usize> {
        let nodes = &self.graph.node;
        let maker = |name: &&String| nodes.iter().find(|node| node.output.contains(name));
        let is_tokens = |name: &String| {
            let earlier = |name: &&String| {
                let node = maker(name).filter(|it| ["Reshape", "Cast"].contains(&it.op_type()))?;
                node.input.first()
            };
            std::iter::successors(Some(name), earlier).take(8).any(|name| name == TOKENS)
        };
        let rows = |node: &proto::Node| {
            let [table, indices] = &node.input[..] else { return None };
            let table = self.graph.initializer.iter().find(|it| it.name() == table)?;
            let [rows, _] = table.dims[..] else { return None };
            usize::try_from(rows).ok().filter(|_| !is_tokens(indices))
        };
        nodes.iter().filter(|node| node.op_type() == "Gather").filter_map(rows).min()
    }

    /// Calls `read` on the logits of `tokens`.
    pub(super) fn with_logits<T>(
        &mut self,
        tokens: Tokens,
        read: impl FnOnce(Value) -> Result<T>,
    ) -> Result<T> {
        let (inputs, stored) = (self.graph.input.clone(), self.graph.initializer.len());
        let translation = self.bind(tokens).and_then(|()| {
            self.translate(&Options { outputs: vec![LOGITS.into()], ..Options::default() })
        });
        self.graph.input = inputs;
        self.graph.initializer.truncate(stored);
        let translation = translation?;
        let roots = translation.roots(Some(Translation::NARROW))?;
        read(translation.program.value(roots.outputs[0].value))
    }

    /// Gives every input but the tokens a value.
    fn bind(&mut self, tokens: Tokens) -> Result<()> {
        let len = match tokens {
            Tokens::Unknown(len) => len,
            Tokens::Given(ids) => ids.len(),
        };
        let ports = self.inputs()?;
        ensure!(
            ports.iter().any(|port| port.name == TOKENS) && self.outputs().contains(&LOGITS),
            "a decoder reads {TOKENS:?} and gives {LOGITS:?}; export it with \
             `optimum-cli export onnx --task text-generation-with-past`"
        );
        for Port { name, dtype, shape, .. } in ports {
            let Some(input) = self.graph.input.iter_mut().find(|input| input.name() == name) else {
                continue;
            };
            let Some(ty) = input.r#type.as_mut().and_then(|ty| ty.tensor_type.as_mut()) else {
                continue;
            };
            let row = |values: Vec<i64>| proto::Tensor {
                dims: vec![1, len as i64],
                data_type: Some(INT64),
                int64_data: values,
                ..Default::default()
            };
            let is_row = dtype == DType::Int64 && matches!(shape[..], [_, Dimension::Symbolic(_)]);
            let value = match (name.as_str(), tokens) {
                (TOKENS | "attention_mask" | "position_ids", _) if !is_row => bail!(
                    "input {name:?} must be int64, with a batch and a sequence of any length; \
                     import model.onnx or decoder_model.onnx"
                ),
                (TOKENS, Tokens::Unknown(_)) => {
                    let dims = ty.shape.iter_mut().flat_map(|shape| &mut shape.dim);
                    dims.zip([1, len as i64]).for_each(|(dim, len)| dim.dim_value = Some(len));
                    continue;
                }
                (TOKENS, Tokens::Given(ids)) => row(ids.to_vec()),
                ("attention_mask", _) => row(vec![1; len]),
                ("position_ids", _) => row((0..len as i64).collect()),
                ("use_cache_branch", _) => proto::Tensor {
                    dims: vec![1],
                    data_type: Some(BOOL),
                    int32_data: vec![0],
                    ..Default::default()
                },
                _ if name.starts_with("past") && dtype.is_float() => {
                    let length = |(axis, dimension): (usize, &Dimension)| match dimension {
                        Dimension::Fixed(len) => *len as i64,
                        Dimension::Symbolic(_) => (axis == 0).into(),
                    };
                    let dims: Vec<i64> = shape.iter().enumerate().map(length).collect();
                    ensure!(
                        dims.contains(&0),
                        "input {name:?}: the cache has a fixed length; export it with a dynamic one"
                    );
                    proto::Tensor { dims, data_type: ty.elem_type, ..Default::default() }
                }
                _ => bail!(
                    "input {name:?}: generation gives a decoder only its tokens, mask, positions and cache"
                ),
            };
            self.graph.initializer.push(proto::Tensor { name: Some(name), ..value });
        }
        Ok(())
    }
}
