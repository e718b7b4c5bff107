//! Finds a [`Decoder`] in the ops that lead to the logits.
//!
//! Every op that computes must be accounted for. Those that only move elements are passed over, and taken
//! to lay out heads in the usual way, which [`verify`](super::verify) then confirms.

use moose_core::{Op, Result, Tensor, host};

use super::decoder::{Block, Decoder, Dense, Heads, Matrix, Mixer, Norm, padded_width};
use crate::fuse::{either_way, inputs_of};
use crate::program::Value;

fn is_constant(value: Value) -> bool {
    value.tensor().is_some()
}

fn matrix(constant: Value) -> Result<Matrix> {
    Matrix::of(&constant.tensor().ok_or_else(|| expected("weights", constant))?)
}

fn last_length(value: Value) -> usize {
    value.lengths().last().copied().unwrap_or(1)
}

fn expected(what: &str, found: Value) -> moose_core::Error {
    let found =
        found.origin().map_or("an input or a constant".into(), |it| format!("`{}`", it.0.name()));
    error!("it has {found} where they have {what}")
}

/// What `value` is made of, if an op only moves its elements or changes nothing.
fn moved(value: Value) -> Option<Value> {
    use Op::*;
    let (op, inputs) = value.origin()?;
    let is_empty = |x: &Value| x.lengths().contains(&0);
    let is_zero = |x: Value| is_constant(x) && x.magnitudes().largest == 0.0;
    match (op, &inputs[..]) {
        (Identity | Reshape { .. } | PermuteDims { .. } | BroadcastTo { .. }, _)
        | (Squeeze { .. } | ExpandDims { .. }, _) => Some(inputs[0]),
        (Slice { .. }, _) if inputs[0].lengths() == value.lengths() => Some(inputs[0]),
        (Concat { .. }, [past, new]) if is_empty(past) => Some(*new),
        (Add, _) => either_way(&inputs).find(|pair| is_zero(pair.1)).map(|pair| pair.0),
        // Attention clears the NaNs of rows that are all hidden, and a causal mask leaves none.
        (Where, &[condition, _, otherwise]) if is_zero(condition) => Some(otherwise),
        _ => None,
    }
}

fn unmoved(value: Value) -> Value {
    std::iter::successors(Some(value), |&value| moved(value)).last().unwrap_or(value).uncast()
}

/// `value` as something times a number.
fn scaled(mut value: Value) -> (Value, f64) {
    let mut factor = 1.0;
    loop {
        value = unmoved(value);
        let (number, rest) = crate::fuse::scaled(value);
        if rest == value {
            return (value, factor);
        }
        (value, factor) = (rest, factor * number);
    }
}

/// The two operands of `op`, if it makes `value` and only the second is a constant.
fn with_constant(value: Value, op: Op) -> Option<(Value, Value)> {
    either_way(&inputs_of(unmoved(value), op)?).find(|&(x, y)| !is_constant(x) && is_constant(y))
}

/// `value` less a row of constants that `op` last applied to it, and that row or else one of `neutral`.
fn peeled(value: Value, op: Op, neutral: f32) -> Result<(Value, Matrix)> {
    let value = unmoved(value);
    let width = last_length(value);
    let Some((x, row)) = with_constant(value, op) else {
        return Ok((value, Matrix::filled(width, neutral)));
    };
    let row = matrix(row)?;
    ensure!(row.columns == width && row.height() == 1, "a bias or a gain is not one row");
    Ok((unmoved(x), row))
}

/// The dense layer, or the run of its outputs, that makes `value`. Also gives what it reads.
fn dense(value: Value) -> Result<(Value, Dense)> {
    let (value, factor) = scaled(value);
    if let Some((Op::Slice { start, axis, .. }, inputs)) = value.origin() {
        let (whole, width) = (inputs[0], last_length(value));
        let first = match (start.as_deref(), inputs.get(1).and_then(|it| it.number())) {
            (Some(&[first]), _) => first.unwrap_or(0),
            (_, Some(first)) => first as i64,
            _ => return Err(expected("a matrix product", value)),
        };
        let is_last_axis =
            matches!(axis.as_deref(), Some(&[axis]) if whole.axis(axis)? + 1 == whole.rank());
        ensure!(
            is_last_axis && first >= 0,
            "it cuts a layer's outputs along another axis than the last"
        );
        let (x, layer) = dense(whole)?;
        ensure!(
            layer.weights.columns == last_length(whole),
            "its queries, keys and values are interleaved"
        );
        let cut = |all: Matrix| Matrix {
            columns: width,
            values: all.rows().flat_map(|row| &row[first as usize..][..width]).copied().collect(),
        };
        let mut layer = Dense { weights: cut(layer.weights), bias: cut(layer.bias) };
        layer.scale(factor);
        return Ok((x, layer));
    }
    let (product, bias) = peeled(value, Op::Add, 0.0)?;
    let inputs =
        inputs_of(product, Op::Matmul).filter(|it| it[1].rank() == 2 && is_constant(it[1]));
    let inputs = inputs.ok_or_else(|| expected("a product with weights", product))?;
    let mut layer = Dense { weights: matrix(inputs[1])?, bias };
    ensure!(layer.bias.columns == layer.weights.columns, "a bias does not match its layer");
    if factor != 1.0 {
        layer.scale(factor);
    }
    Ok((unmoved(inputs[0]), layer))
}

/// `x` and the epsilon, if `value` is `x / sqrt(mean(x * x) + epsilon)` along the last axis.
fn root_mean_square(value: Value) -> Option<(Value, f64)> {
    let under_root = |root: Value<'_>| inputs_of(root, Op::Sqrt).map(|it| it[0].id);
    let inverted = |inverse: Value<'_>| match inverse.origin()? {
        (Op::Rsqrt, inputs) => Some(inputs[0].id),
        (Op::Reciprocal, inputs) => under_root(inputs[0]),
        (Op::Divide, inputs) if inputs[0].number() == Some(1.0) => under_root(inputs[1]),
        _ => None,
    };
    let (x, sum) = match value.origin()? {
        (Op::Divide, inputs) => (inputs[0], under_root(inputs[1])?),
        (Op::Multiply, inputs) => {
            either_way(&inputs).find_map(|(x, it)| Some((x, inverted(it)?)))?
        }
        _ => return None,
    };
    let (mean, epsilon) = with_constant(value.program.value(sum), Op::Add)?;
    let (Op::Mean { axis: Some(axes), .. }, squares) = mean.origin()? else { return None };
    let is_x = |it: &Value| it.uncast() == x.uncast();
    let is_square = match squares[0].origin()? {
        (Op::Square | Op::Multiply, factors) => factors.iter().all(is_x),
        (Op::Pow, inputs) => is_x(&inputs[0]) && inputs[1].number() == Some(2.0),
        _ => false,
    };
    let is_last_axis = matches!(axes[..], [axis] if x.axis(axis).ok()? + 1 == x.rank());
    (is_square && is_last_axis).then_some((x, epsilon.number()?))
}

/// The norm that makes `value`, and what it reads.
fn norm(value: Value) -> Result<(Value, Norm)> {
    let (scaled, mut bias) = peeled(value, Op::Add, 0.0)?;
    let (standard, mut gain) = peeled(scaled, Op::Multiply, 1.0)?;
    let (x, takes_out_mean, epsilon) = match (standard.origin(), root_mean_square(standard)) {
        (Some((Op::LayerNorm { axis, epsilon }, inputs)), _)
            if standard.axis(axis)? + 1 == standard.rank()
                && (inputs.len() == 1 || standard == unmoved(value)) =>
        {
            gain = inputs.get(1).map_or(Ok(gain), |&it| matrix(it))?;
            bias = inputs.get(2).map_or(Ok(bias), |&it| matrix(it))?;
            (inputs[0], true, epsilon)
        }
        (_, Some((x, epsilon))) => (x, false, epsilon),
        _ => return Err(expected("a layer norm or an RMS norm", standard)),
    };
    let width = last_length(x);
    ensure!(
        [&gain, &bias].iter().all(|it| it.values.len() == width),
        "a norm's weights are not one row"
    );
    ensure!(epsilon > 0.0 && epsilon < 1.0, "a norm has an epsilon of {epsilon}");
    let share = width as f64 / padded_width(width);
    gain.scale(share.sqrt());
    Ok((unmoved(x), Norm { takes_out_mean, epsilon: epsilon * share, gain, bias }))
}

/// Fails unless `keep` lets each position see itself and all before it, and no other.
fn check_causal(keep: Option<&Value>, len: usize) -> Result<()> {
    let is_causal = |keep: Tensor| {
        let is_row = |(row, keep): (usize, &[bool])| {
            let (seen, hidden) = keep.split_at(row % len + 1);
            !seen.contains(&false) && !hidden.contains(&true)
        };
        keep.shape().ends_with(&[len, len])
            && host::to::<bool>(&keep).chunks(len).enumerate().all(is_row)
    };
    ensure!(
        keep.and_then(|keep| keep.tensor()).is_some_and(is_causal),
        "a token does not attend to all the {len} before it and to no other; if it has a sliding \
         window, give that as --context"
    );
    Ok(())
}

/// The state of the walk from the logits to the tokens.
struct Walk {
    /// The positions of the sequence.
    len: usize,
    rotations: Option<Matrix>,
}

impl Walk {
    /// `value` before its rotation, and whether it has one: `x * cos + concat(-x[half:], x[:half]) * sin`.
    fn unrotated<'p>(&mut self, value: Value<'p>) -> Result<(Value<'p>, bool)> {
        let turned = |value: Value<'p>| {
            let (Op::Concat { .. }, halves) = value.origin()? else { return None };
            let [negated, first] = halves[..] else { return None };
            let whole = |half: Value<'p>| match half.origin()? {
                (Op::Slice { .. }, inputs) => Some(unmoved(inputs[0])),
                _ => None,
            };
            whole(first).filter(|&x| {
                Some(x) == whole(inputs_of(negated, Op::Negative).map_or(first, |it| it[0]))
            })
        };
        let rotation = inputs_of(value, Op::Add).and_then(|terms| {
            either_way(&terms).find_map(|(straight, crossed)| {
                let (x, cosines) = with_constant(straight, Op::Multiply)?;
                let (swapped, sines) = with_constant(crossed, Op::Multiply)?;
                (turned(swapped)? == unmoved(x)).then_some((x, cosines, sines))
            })
        });
        let Some((x, cosines, sines)) = rotation else { return Ok((value, false)) };
        let (cosines, mut sines) = (matrix(cosines)?, matrix(sines)?);
        let len = last_length(x);
        let fits = |it: &Matrix| it.columns == len && it.height() == self.len;
        ensure!(
            fits(&cosines) && fits(&sines) && len.is_multiple_of(2),
            "its heads are rotated in another way"
        );
        for row in sines.values.chunks_mut(len) {
            row[..len / 2].iter_mut().for_each(|sine| *sine = -*sine);
        }
        let table = Matrix::beside(&[&cosines, &sines]);
        ensure!(
            *self.rotations.get_or_insert_with(|| table.clone()) == table,
            "its layers rotate by different angles"
        );
        Ok((x, true))
    }

    /// The attention that weighs `values` by `chances`, with its layer and what that reads.
    fn attention<'p>(
        &mut self,
        chances: Value<'p>,
        values: Value<'p>,
    ) -> Result<(Value<'p>, Dense, Mixer)> {
        let chances = unmoved(chances);
        let Some((Op::Softmax { axis }, inputs)) = chances.origin() else {
            return Err(expected("a softmax", chances));
        };
        ensure!(chances.axis(axis)? + 1 == chances.rank(), "a softmax is not along the keys");
        check_causal(inputs.get(1), self.len)?;
        let (scores, scale) = scaled(inputs[0]);
        let pair =
            inputs_of(scores, Op::Matmul).ok_or_else(|| expected("queries times keys", scores))?;
        let [(queries, query_scale), (keys, key_scale)] = [pair[0], pair[1]].map(scaled);
        let ((queries, rotates), (keys, rotates_keys)) =
            (self.unrotated(queries)?, self.unrotated(keys)?);
        let [(x, mut queries), (of_keys, keys), (of_values, values)] =
            [dense(queries)?, dense(keys)?, dense(values)?];
        ensure!(
            x == of_keys && x == of_values,
            "its queries, keys and values have different inputs"
        );
        queries.scale(scale * query_scale * key_scale);

        let (len, [all, shared]) =
            (last_length(pair[0]), [&queries, &keys].map(|it| it.weights.columns));
        let is_regular = rotates == rotates_keys
            && shared == values.weights.columns
            && shared % len == 0
            && all % shared == 0;
        ensure!(is_regular, "its queries, keys and values have heads of different kinds");
        let heads = Heads { groups: shared / len, each: all / shared, len, rotates };
        Ok((x, Dense::beside(&[queries, keys, values]), Mixer::Attention(heads)))
    }

    /// What makes `value` of a norm's result: the first layer of a block, and its mixer.
    fn mixer<'p>(&mut self, value: Value<'p>) -> Result<(Value<'p>, Dense, Mixer)> {
        let activation = |value: Value<'p>| {
            let (op, inputs) = unmoved(value).origin()?;
            matches!(op, Op::Gelu { .. } | Op::Silu | Op::Relu).then(|| (op, inputs[0]))
        };
        if let Some((op, input)) = activation(value) {
            return dense(input).map(|(x, layer)| (x, layer, Mixer::Activation(op)));
        }
        if let Some(inputs) = inputs_of(value, Op::Matmul) {
            return self.attention(inputs[0], inputs[1]);
        }
        let gated = inputs_of(value, Op::Multiply).and_then(|factors| {
            either_way(&factors).find_map(|(gate, linear)| Some((activation(gate)?, linear)))
        });
        let ((op, gate), linear) =
            gated.ok_or_else(|| expected("attention, GELU, SiLU or ReLU", value))?;
        let [(x, gate), (other, linear)] = [dense(gate)?, dense(linear)?];
        ensure!(
            x == other && gate.weights.columns == linear.weights.columns,
            "a gate does not match what it multiplies"
        );
        Ok((x, Dense::beside(&[gate, linear]), Mixer::Gate(op)))
    }

    /// The block whose result is `branch`, with its norm and the stream that it reads.
    fn block<'p>(&mut self, branch: Value<'p>) -> Result<(Value<'p>, Block, bool)> {
        let (mixed, output) = dense(branch)?;
        let (normed, input, mixer) = self.mixer(mixed)?;
        let (stream, norm) = norm(normed)?;
        let block = Block { epsilon: norm.epsilon, input: input.after(&norm), mixer, output };
        Ok((stream, block, norm.takes_out_mean))
    }
}

/// The decoder that gives `logits` for a sequence of `len` tokens.
pub fn decoder(logits: Value, len: usize) -> Result<Decoder> {
    let (normed, head) = dense(logits)?;
    let (mut stream, last_norm) = norm(normed)?;
    let (mut walk, mut blocks) = (Walk { len, rotations: None }, Vec::new());
    while let Some(terms) =
        inputs_of(stream, Op::Add).filter(|it| !it.iter().any(|&x| is_constant(x)))
    {
        // The branch is computed from the stream, and so comes after it.
        let mut terms = [terms[0], terms[1]].map(unmoved);
        terms.sort_by_key(|term| term.id);
        let (read, mut block, takes_out_mean) = walk.block(terms[1])?;
        ensure!(read == terms[0], "a block does not read the sum that it is added to");
        ensure!(
            takes_out_mean == last_norm.takes_out_mean,
            "it has both layer norms and RMS norms"
        );
        if takes_out_mean {
            block.output.weights.centre();
            block.output.bias.centre();
        }
        blocks.push(block);
        stream = read;
    }
    blocks.reverse();

    let (stream, positions) = match with_constant(stream, Op::Add) {
        Some((tokens, positions)) => (tokens, Some(matrix(positions)?)),
        None => (stream, None),
    };
    let (rows, embedding_scale) = scaled(stream);
    let embedding = match rows.origin() {
        Some((Op::Take { axis: Some(0) }, inputs))
            if inputs[0].rank() == 2 && unmoved(inputs[1]).position().is_some() =>
        {
            matrix(inputs[0])?
        }
        _ => return Err(expected("the embedding of the tokens", rows)),
    };
    let width = embedding.columns;
    ensure!(
        positions.as_ref().is_none_or(|it| (it.height(), it.columns) == (len, width)),
        "what it adds to the embedding is not a row for each position"
    );
    ensure!(
        (head.weights.height(), head.weights.columns) == (width, embedding.height()),
        "its logits are not one for each token of its embedding"
    );
    let is_tied = embedding.rows().enumerate().all(|(token, row)| {
        head.weights.values[token..].iter().step_by(head.weights.columns).eq(row)
    });
    Ok(Decoder {
        embedding,
        embedding_scale,
        positions,
        rotations: walk.rotations,
        blocks,
        last_norm,
        head: (!is_tied).then_some(head.weights),
        head_bias: head.bias,
    })
}
