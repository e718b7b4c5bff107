//! The table of operators. `table.rs` says how to write an entry.

use serde_json::{Map, Value as Json};

use super::table::{given, operators};
use super::{
    Attribute, AttributeDefinition, Definition, Domain, Fit, Ints, PadMode, Padding, RealFunction,
    field,
};
use super::{Exactly, Running};
use crate::host::functions;
use crate::table::{Aggregate, ColumnType, Expr, JoinKind, Named, SortKey, Window};
use crate::{DType, Result, Scalar, Tensor, closest};

operators! {
    "Values" {
        /// Reads a tensor from a host's data folder or, on a secret placement, the shares that an
        /// earlier run saved there, which may be a tensor of a data set.
        Load "load" [] {
            /// A path inside the data folder. `file#name` picks a tensor in a container.
            key: String,
            /// Numbers are rounded to a float dtype, and text is read as it. Otherwise it is checked
            /// against the file. Without it, text is int64 for indices, bool for masks and else float64.
            dtype: Option<Scalar> = None,
            /// Checked against the file. -1 stands for any length.
            shape: Option<Ints> = None,
            /// A public limit on magnitude, checked by the owner and never lowered.
            bound: Option<f64> = None,
            /// The columns of a table to read, in this order.
            columns: Option<Vec<String>> = None,
            /// Whether a server shares the tensor once and keeps it for later runs.
            resident: bool = false,
        }
        /// Writes a tensor to a host's data folder or, on a secret placement, each party's share to
        /// its own.
        Save "save" ["x"] {
            /// A path inside the data folder. `file#name` names a tensor in a container.
            key: String,
            /// The names of the columns of a table.
            columns: Option<Vec<String>> = None,
        }
        /// Fails the run unless every element of `condition` is true. It has no value, and runs
        /// though nothing uses it.
        Check "check" ["condition"] {
            /// What went wrong. For a secret condition only `moose check` and local runs show it.
            message: String,
            /// A host that is to learn whether this check failed, and so be shown the message.
            tell: Option<String> = None,
        }
        /// A public value, which everyone who reads the graph sees.
        Constant "constant" [] {
            /// A number, a boolean or nested lists of them.
            value: Tensor,
            /// Without one, the value promotes as a Python scalar does.
            dtype: Option<Scalar> = None,
        }
        /// Moves `x` to this placement and does nothing else.
        Identity "identity" ["x"]
        /// Converts to another type. Floats become integers by rounding towards zero.
        Cast "cast" ["x"] {
            /// A NumPy dtype name or `fixed(i, f)`.
            dtype: Scalar,
        }
        /// A `cast` to a fixed-point type that rounds up or down without bias, as a product does. In secret that
        /// is at random, and needs no comparison. A host dithers by each element's position.
        Quantise "quantise" ["x"] {
            /// A type `fixed(i, f)`.
            dtype: Scalar,
            /// A magnitude past which a run in secret may fail. The ops that read the result then send fewer bits.
            bound: Option<f64> = None,
        }
        /// Each line along the last axis over its scale: the least power of two that brings it under 2^`top`,
        /// or 1 for a line of zeros. It rounds as a product does, and in secret is several times cheaper
        /// than `max`, a quotient and a `cast`. With a list of two names, it gives the lines and their scales.
        BlockFloat "block_float" ["x"] {
            /// A type `fixed(i, f)`.
            dtype: Scalar,
            /// From 0 to i.
            top: i64 = 0,
            /// Whether to give the scales instead, as floats with a last axis of length 1.
            scales: bool = false,
        }
        /// Integers in the same order as the floats `x`: int64 for float64, and int32 otherwise.
        /// Both zeros give 0, and NaN gives the largest integer. On hosts only.
        Ordinal "ordinal" ["x"]
        /// An int64 for each string, which can be shared and compared in its place. It is the same in
        /// every run, and two strings have the same with a chance of 2^-64. On hosts only.
        TextHash "text_hash" ["x"]
        /// The string at each of `positions` among `labels`. On hosts only.
        Label "label" ["positions"] {
            /// The strings, which are public.
            labels: Vec<String>,
        }
        /// The length of each axis of `x`, as public integers. `x` does not move.
        Shape "shape" ["x"]
        /// A tensor of zeros.
        Zeros "zeros" ["shape?"] {
            /// The shape, unless an input gives it.
            shape: Option<Ints> = None,
            /// The element type.
            dtype: Scalar = DType::Float64.into(),
        }
        /// A tensor of ones.
        Ones "ones" ["shape?"] {
            /// The shape, unless an input gives it.
            shape: Option<Ints> = None,
            /// The element type.
            dtype: Scalar = DType::Float64.into(),
        }
        /// The integers from `start` up to, but not including, `stop`.
        Arange "arange" ["stop?"] {
            /// The first value.
            start: i64 = 0,
            /// The end, unless an input gives it.
            stop: Option<i64> = None,
            /// The distance between values.
            step: i64 = 1,
        }
    }
    "Random" {
        /// Numbers from 0 up to 1, which no party knows. Like all draws they are new in each run and in
        /// each step of a loop, and need a replicated placement or one with a dealer.
        RandomUniform "random_uniform" ["shape?"] {
            /// The shape, unless an input gives it.
            shape: Option<Ints> = None,
            /// A float has 53 random bits, and a fixed-point number all its fraction bits.
            dtype: Scalar = DType::Float64.into(),
        }
        /// Standard normal numbers, which no party knows. None is past 7.5 in magnitude.
        RandomNormal "random_normal" ["shape?"] {
            /// The shape, unless an input gives it.
            shape: Option<Ints> = None,
            /// A float or a fixed-point type.
            dtype: Scalar = DType::Float64.into(),
        }
        /// The integers from 0 up to `len`, in an order that no party knows.
        RandomPermutation "random_permutation" ["len?"] {
            /// How many, unless an input gives it.
            len: Option<i64> = None,
        }
    }
    "Arithmetic" {
        /// `x + y`.
        Add "add" ["x", "y"]
        /// `x - y`.
        Subtract "subtract" ["x", "y"]
        /// `x * y`.
        Multiply "multiply" ["x", "y"]
        /// `x / y`. In secret, `y` must not be zero.
        Divide "divide" ["x", "y"]
        /// `x // y`, exactly. `y` must not be zero, unless it is a float on a host.
        FloorDivide "floor_divide" ["x", "y"]
        /// `x % y`, exactly, with the sign of `y`. `y` must not be zero, unless it is a float on a host.
        Remainder "remainder" ["x", "y"]
        /// `x ** y`. For integers `y` must not be negative. In secret, a negative `x` needs a whole
        /// `y`.
        Pow "pow" ["x", "y"]
        /// The matrix product, with NumPy's rules for vectors and batches.
        Matmul "matmul" ["x", "y"]
        /// `-x`.
        Negative "negative" ["x"]
        /// The magnitude of `x`.
        Abs "abs" ["x"]
        /// -1, 0 or 1.
        Sign "sign" ["x"]
        /// `x * x`.
        Square "square" ["x"]
        /// `1 / x`. In secret, `x` must not be zero.
        Reciprocal "reciprocal" ["x"] = real(f64::recip, NotZero)
        /// The square root. In secret, `x` must not be negative.
        Sqrt "sqrt" ["x"] = real(f64::sqrt, NotNegative)
        /// `1 / sqrt(x)`. In secret, `x` must be positive.
        Rsqrt "rsqrt" ["x"] = real(functions::rsqrt, Positive)
        /// `e ** x`.
        Exp "exp" ["x"] = real(libm::exp, All)
        /// The natural logarithm. In secret, `x` must be positive.
        Log "log" ["x"] = real(libm::log, Positive)
        /// The logarithm to base 2. In secret, `x` must be positive.
        Log2 "log2" ["x"] = real(libm::log2, Positive)
        /// The logarithm to base 10. In secret, `x` must be positive.
        Log10 "log10" ["x"] = real(libm::log10, Positive)
        /// `log(1 + x)`. In secret, `x` must be above -1.
        Log1p "log1p" ["x"] = real(libm::log1p, AboveMinusOne)
        /// `exp(x) - 1`.
        Expm1 "expm1" ["x"] = real(libm::expm1, All)
        /// The sine of an angle in radians.
        Sin "sin" ["x"] = real(libm::sin, All)
        /// The cosine of an angle in radians.
        Cos "cos" ["x"] = real(libm::cos, All)
        /// Rounds down.
        Floor "floor" ["x"]
        /// Rounds up.
        Ceil "ceil" ["x"]
        /// Rounds to the nearest whole number, and halves to the even one.
        Round "round" ["x"]
        /// The larger of `x` and `y`.
        Maximum "maximum" ["x", "y"]
        /// The smaller of `x` and `y`.
        Minimum "minimum" ["x", "y"]
        /// `minimum(maximum(x, min), max)`. The limits are both inputs, or else attributes.
        Clip "clip" ["x", "min?", "max?"] {
            /// The lower limit.
            min: Option<Tensor> = None,
            /// The upper limit.
            max: Option<Tensor> = None,
        }
    }
    "Linear algebra" {
        /// The `x` for which `a @ x` is `b`. `b` is a vector if it has one axis, and otherwise matrices.
        /// It fails if `a` is singular, or nearly.
        Solve "solve" ["a", "b"]
        /// The inverse of each square matrix in `x`. It fails if one is singular, or nearly.
        Inv "inv" ["x"]
        /// The determinant of each square matrix.
        Det "det" ["x"]
        /// The sign of the determinant. With a list of two names, it gives that and the logarithm.
        Slogdet "slogdet" ["x"] {
            /// Whether to give the logarithm of its magnitude instead. In secret, `x` must then not be
            /// singular.
            log: bool = false,
        }
        /// The lower triangular `L` for which `L @ L.T` is `x`, of which it reads the lower triangle. It
        /// fails unless `x` is positive definite, and not nearly singular.
        Cholesky "cholesky" ["x"] {
            /// Whether to read the upper triangle, and give `L.T`.
            upper: bool = false,
        }
        /// The `x` that brings `a @ x` nearest to `b`, or the shortest such. It fails if `a` lacks full
        /// rank, or nearly does. With a list of up to four names, it gives the results in order.
        Lstsq "lstsq" ["a", "b"] {
            /// Which to give: `solution`, `residuals`, `rank` or `singular_values`, as in NumPy.
            result: Fit = Fit::Solution,
        }
        /// The eigenvalues of a symmetric matrix, in ascending order. With a list of two names, it gives
        /// those and the eigenvectors.
        Eigh "eigh" ["x"] {
            /// Whether to read the upper triangle, and not the lower.
            upper: bool = false,
            /// The number of sweeps, after which it fails unless it has converged. By default that
            /// follows from the size.
            sweeps: Option<i64> = None,
            /// Whether to give the eigenvectors instead, as columns. The entry of largest magnitude in
            /// each is positive.
            vectors: bool = false,
        }
        /// The eigenvalues that `eigh` gives, for less work.
        Eigvalsh "eigvalsh" ["x"] {
            /// Whether to read the upper triangle, and not the lower.
            upper: bool = false,
            /// As for `eigh`.
            sweeps: Option<i64> = None,
        }
    }
    "Logic" {
        /// `x < y`.
        Less "less" ["x", "y"]
        /// `x <= y`.
        LessEqual "less_equal" ["x", "y"]
        /// `x > y`.
        Greater "greater" ["x", "y"]
        /// `x >= y`.
        GreaterEqual "greater_equal" ["x", "y"]
        /// `x == y`.
        Equal "equal" ["x", "y"]
        /// `x != y`.
        NotEqual "not_equal" ["x", "y"]
        /// Whether both are true.
        LogicalAnd "logical_and" ["x", "y"]
        /// Whether either is true.
        LogicalOr "logical_or" ["x", "y"]
        /// Whether exactly one is true.
        LogicalXor "logical_xor" ["x", "y"]
        /// Whether `x` is false.
        LogicalNot "logical_not" ["x"]
        /// The bits that are set in both of the integers or booleans `x` and `y`.
        BitwiseAnd "bitwise_and" ["x", "y"]
        /// The bits that are set in either.
        BitwiseOr "bitwise_or" ["x", "y"]
        /// The bits that are set in exactly one.
        BitwiseXor "bitwise_xor" ["x", "y"]
        /// `x` where `condition` is true, and `y` elsewhere.
        Where "where" ["condition", "x", "y"]
    }
    "Reductions" {
        /// The sum.
        Sum "sum" ["x"] {
            /// The axes to reduce. By default, all.
            axis: Option<Ints> = None,
            /// Whether the reduced axes stay, with length 1.
            keepdims: bool = false,
        }
        /// The arithmetic mean.
        Mean "mean" ["x"] {
            /// The axes to reduce. By default, all.
            axis: Option<Ints> = None,
            /// Whether the reduced axes stay, with length 1.
            keepdims: bool = false,
        }
        /// The variance.
        Var "var" ["x"] {
            /// The axes to reduce. By default, all.
            axis: Option<Ints> = None,
            /// Whether the reduced axes stay, with length 1.
            keepdims: bool = false,
            /// Subtracted from the count in the divisor: 1 gives the sample variance.
            correction: f64 = 0.0,
        }
        /// The standard deviation.
        Std "std" ["x"] {
            /// The axes to reduce. By default, all.
            axis: Option<Ints> = None,
            /// Whether the reduced axes stay, with length 1.
            keepdims: bool = false,
            /// Subtracted from the count in the divisor: 1 gives the sample deviation.
            correction: f64 = 0.0,
        }
        /// The largest element.
        Max "max" ["x"] {
            /// The axes to reduce. By default, all.
            axis: Option<Ints> = None,
            /// Whether the reduced axes stay, with length 1.
            keepdims: bool = false,
        }
        /// The smallest element.
        Min "min" ["x"] {
            /// The axes to reduce. By default, all.
            axis: Option<Ints> = None,
            /// Whether the reduced axes stay, with length 1.
            keepdims: bool = false,
        }
        /// Whether any element is true.
        Any "any" ["x"] {
            /// The axes to reduce. By default, all.
            axis: Option<Ints> = None,
            /// Whether the reduced axes stay, with length 1.
            keepdims: bool = false,
        }
        /// Whether every element is true.
        All "all" ["x"] {
            /// The axes to reduce. By default, all.
            axis: Option<Ints> = None,
            /// Whether the reduced axes stay, with length 1.
            keepdims: bool = false,
        }
        /// The index of the first largest element.
        Argmax "argmax" ["x"] {
            /// The axis to search. By default, the flattened tensor.
            axis: Option<i64> = None,
            /// Whether the reduced axes stay, with length 1.
            keepdims: bool = false,
        }
        /// The index of the first smallest element.
        Argmin "argmin" ["x"] {
            /// The axis to search. By default, the flattened tensor.
            axis: Option<i64> = None,
            /// Whether the reduced axes stay, with length 1.
            keepdims: bool = false,
        }
        /// Running sums.
        CumulativeSum "cumulative_sum" ["x"] {
            /// The axis to sum along. It may be left out for a vector.
            axis: Option<i64> = None,
            /// Whether the result starts with a zero, and so is one longer.
            include_initial: bool = false,
        }
    }
    "Order" {
        /// The elements in order.
        Sort "sort" ["x"] {
            /// The axis to sort along.
            axis: i64 = -1,
            /// Whether the largest comes first.
            descending: bool = false,
        }
        /// The indices that sort `x`. Equal elements keep their order.
        Argsort "argsort" ["x"] {
            /// The axis to sort along.
            axis: i64 = -1,
            /// Whether the largest comes first.
            descending: bool = false,
        }
        /// The `k` largest elements, largest first. Equal elements keep their order. With a list of
        /// two names, it gives the elements and their indices.
        TopK "top_k" ["x"] {
            /// How many to keep.
            k: i64,
            /// The axis to search.
            axis: i64 = -1,
            /// If false, the smallest elements, smallest first.
            largest: bool = true,
            /// Whether to give their indices instead.
            indices: bool = false,
        }
    }
    "Ranks" {
        /// The median. On a host it is NaN if any element is.
        Median "median" ["x"] {
            /// The axes to reduce. By default, all.
            axis: Option<Ints> = None,
            /// Whether the reduced axes stay, with length 1.
            keepdims: bool = false,
        }
        /// Quantiles, interpolated linearly between the two nearest elements.
        Quantile "quantile" ["x"] {
            /// A level from 0 to 1, or nested lists of them, whose axes come first in the result.
            q: Tensor,
            /// The axes to reduce. By default, all.
            axis: Option<Ints> = None,
            /// Whether the reduced axes stay, with length 1.
            keepdims: bool = false,
        }
        /// For each of `values`, how many elements of the vector `sorted` are below it. It fails unless
        /// those ascend.
        Searchsorted "searchsorted" ["sorted", "values"] {
            /// Whether those that equal it count too.
            right: bool = false,
        }
        /// Whether each element of `x` equals any of `tests`.
        Isin "isin" ["x", "tests"]
    }
    "Indices" {
        /// From each lane of `x`, the elements at the same lane of `indices`, which may be secret. Their
        /// other axes broadcast. Negative indices count from the end.
        TakeAlongAxis "take_along_axis" ["x", "indices"] {
            /// The axis that lanes run along.
            axis: i64 = -1,
        }
        /// A copy of `x` with `values` where `take` would read at `indices`, which may be secret. Of
        /// several writes to one place, the last wins.
        Put "put" ["x", "indices", "values"] {
            /// The axis that `indices` count along. By default, the flattened tensor.
            axis: Option<i64> = None,
        }
        /// As `put`, but every one of `values` is added to what is there.
        AddAt "add_at" ["x", "indices", "values"] {
            /// The axis that `indices` count along. By default, the flattened tensor.
            axis: Option<i64> = None,
        }
        /// How often each integer from 0 occurs in the vector `x`, or the sum of its `weights`.
        Bincount "bincount" ["x", "weights?"] {
            /// The length of the result. Lengths are public, so a value that needs more fails the run.
            minlength: i64 = 0,
        }
        /// How many elements of `x` lie from each of `edges` up to the next, or the sum of their `weights`.
        /// The last bin has both its edges. It fails unless those ascend.
        Histogram "histogram" ["x", "edges", "weights?"]
        /// For each column of `indices` and each integer from 0, the sum of the rows of `values` in which the
        /// column has it. Its shape is `indices.shape[1:] + (length,) + values.shape[1:]`.
        Tally "tally" ["indices", "values"] {
            /// A number above every index.
            length: i64,
        }
    }
    "Layout" {
        /// The same elements, in row-major order, under another shape.
        Reshape "reshape" ["x", "shape?"] {
            /// The shape, unless an input gives it. One length may be -1, for whatever is left.
            shape: Option<Ints> = None,
        }
        /// Reorders the axes.
        PermuteDims "permute_dims" ["x"] {
            /// The old axis for each new one. By default they are reversed.
            axes: Option<Ints> = None,
        }
        /// Joins tensors along an axis.
        Concat "concat" ["tensors..."] {
            /// The axis to join along. With `null`, the tensors are flattened first.
            axis: Option<i64> = Some(0),
        }
        /// Joins tensors of one shape along a new axis.
        Stack "stack" ["tensors..."] {
            /// The position of the new axis.
            axis: i64 = 0,
        }
        /// Drops axes of length 1.
        Squeeze "squeeze" ["x"] {
            /// The axes to drop. By default, all of length 1.
            axis: Option<Ints> = None,
        }
        /// Adds axes of length 1.
        ExpandDims "expand_dims" ["x"] {
            /// Their positions in the result.
            axis: Ints = vec![0],
        }
        /// Repeats `x` by NumPy's broadcasting rules.
        BroadcastTo "broadcast_to" ["x", "shape?"] {
            /// The shape, unless an input gives it.
            shape: Option<Ints> = None,
        }
        /// `x[start:stop:step]` on some axes, by Python's rules. Each attribute has an entry for
        /// each sliced axis, and `null` is a bound left out.
        Slice "slice" ["x", "start?", "stop?"] {
            /// The first positions, unless an input gives them.
            start: Option<Vec<Option<i64>>> = None,
            /// The ends, unless an input gives them.
            stop: Option<Vec<Option<i64>>> = None,
            /// The distances between positions.
            step: Option<Vec<Option<i64>>> = None,
            /// The axes to slice. By default, the leading ones.
            axis: Option<Ints> = None,
        }
        /// Extends each axis.
        Pad "pad" ["x"] {
            /// A count for all sides, or a pair `[before, after]` for each axis.
            pad_width: Padding,
            /// `constant`, `edge`, `reflect` or `wrap`, as in NumPy.
            mode: PadMode = PadMode::Constant,
            /// The value for the `constant` mode. By default, zero.
            constant_values: Option<Tensor> = None,
        }
        /// Reverses the order along some axes.
        Flip "flip" ["x"] {
            /// The axes to reverse. By default, all.
            axis: Option<Ints> = None,
        }
        /// Repeats the whole of `x` along each axis.
        Tile "tile" ["x", "repetitions?"] {
            /// The number of copies on each axis, unless an input gives it.
            repetitions: Option<Ints> = None,
        }
        /// The elements at `indices`, which may be secret. Negative ones count from the end.
        Take "take" ["x", "indices"] {
            /// The axis that the axes of `indices` replace. By default, the flattened tensor.
            axis: Option<i64> = None,
        }
        /// A new last axis, with 1 at each index and 0 elsewhere. Indices must be in range.
        OneHot "one_hot" ["indices"] {
            /// The length of the new axis.
            num_classes: i64,
            /// The element type.
            dtype: Scalar = DType::Int64.into(),
        }
        /// Keeps the positions where the vector `mask` is true. On hosts only. The length becomes
        /// public when the value leaves its host.
        Select "select" ["x", "mask"] {
            /// The axis to select along.
            axis: i64 = 0,
        }
    }
    "Networks" {
        /// `maximum(x, 0)`.
        Relu "relu" ["x"]
        /// `x` where it is positive, and `negative_slope * x` elsewhere.
        LeakyRelu "leaky_relu" ["x"] {
            /// The slope below zero.
            negative_slope: f64 = 0.01,
        }
        /// `1 / (1 + exp(-x))`.
        Sigmoid "sigmoid" ["x"] = real(functions::sigmoid, All)
        /// The hyperbolic tangent.
        Tanh "tanh" ["x"] = real(libm::tanh, All)
        /// The error function.
        Erf "erf" ["x"] = real(libm::erf, All)
        /// `x * (1 + erf(x / sqrt(2))) / 2`.
        Gelu "gelu" ["x"] {
            /// Whether to use the form with `tanh`, as GPT-2 does.
            approximate: bool = false,
        }
        /// `x * sigmoid(x)`.
        Silu "silu" ["x"] = real(functions::silu, All)
        /// `exp(x)`, scaled to sum to 1. Positions where `mask` is false get exactly 0, even if
        /// that is all of them.
        Softmax "softmax" ["x", "mask?"] {
            /// The axis that sums to 1.
            axis: i64 = -1,
        }
        /// The logarithm of `softmax`.
        LogSoftmax "log_softmax" ["x"] {
            /// The axis that sums to 1.
            axis: i64 = -1,
        }
        /// `(x - mean) / sqrt(var + epsilon) * scale + bias`.
        LayerNorm "layer_norm" ["x", "scale?", "bias?"] {
            /// The first of the trailing axes that are normalised together.
            axis: i64 = -1,
            /// Added to the variance.
            epsilon: f64 = 1e-5,
        }
        /// Cross-correlation, as in PyTorch: `x` is (batch, channels, length) or (batch, channels,
        /// height, width), and `weights` is (filters, channels / groups, ...).
        Conv "conv" ["x", "weights", "bias?"] {
            /// The step of the window, for all axes or for each.
            stride: Ints = vec![1],
            /// A count for all sides, or for each axis a count or a pair `[before, after]`.
            padding: Padding = Padding::none(),
            /// The distance between the window's taps, for all axes or for each.
            dilation: Ints = vec![1],
            /// The number of independent groups of channels.
            groups: i64 = 1,
        }
        /// The largest element in each window, with `x` laid out as for `conv`.
        MaxPool "max_pool" ["x"] {
            /// The size of the window, for all axes or for each.
            kernel: Ints,
            /// The step of the window. By default, its size.
            stride: Option<Ints> = None,
            /// A count for all sides, or for each axis a count or a pair `[before, after]`.
            padding: Padding = Padding::none(),
            /// The distance between the window's taps, for all axes or for each.
            dilation: Ints = vec![1],
            /// Whether a last window that overhangs the end is kept.
            ceil_mode: bool = false,
        }
        /// The mean of each window, with `x` laid out as for `conv`.
        AvgPool "avg_pool" ["x"] {
            /// The size of the window, for all axes or for each.
            kernel: Ints,
            /// The step of the window. By default, its size.
            stride: Option<Ints> = None,
            /// A count for all sides, or for each axis a count or a pair `[before, after]`.
            padding: Padding = Padding::none(),
            /// The distance between the window's taps, for all axes or for each.
            dilation: Ints = vec![1],
            /// Whether a last window that overhangs the end is kept.
            ceil_mode: bool = false,
            /// Whether padding counts towards the divisor.
            count_include_pad: bool = true,
        }
    }
    "Gradients" {
        /// One step of the chain rule. Given the `gradient` of a loss with respect to the result of the op
        /// `of` on `operands`, it gives that with respect to one of them.
        Backward "backward" ["gradient", "operands..."] {
            /// The op with its attributes, as in `{"op": "conv", "stride": 2}`.
            of: Box<Op>,
            /// The position of that operand.
            input: i64 = 0,
        }
    }
    "Tables" {
        /// Reads a table from a host's data folder. Columns match by name, and others are ignored. On a secret
        /// placement it reads the data set that `key` names.
        LoadTable "load_table" [] {
            /// A path inside the data folder. A missing `NAME.parquet` is looked for as `NAME.csv`.
            key: String,
            /// The type of each column.
            columns: Named<ColumnType>,
            /// Columns in which, taken together, no two rows agree. Rows with a null there are exempt.
            unique: Vec<String> = vec![],
            /// A public number of rows, which hides the true one. More fail the run.
            pad_to: Option<i64> = None,
            /// Lets only aggregates of at least this many of its rows be released.
            min_group: Option<i64> = None,
            /// What `min_group` would refuse, and the owner allows.
            allow: Vec<String> = vec![],
            /// Lets its rows be released only through a `private_group_by`, which then hides each `row`, or all
            /// the rows with one value in the column of this name. It needs `pad_to`.
            unit: Option<String> = None,
            /// An expression of the unit's column, if that is to be the unit: all the rows with one value of it.
            cleaning: Option<Expr> = None,
            /// Of a data set, a name for one more column, which has the same number in each contributor's rows.
            contributor: Option<String> = None,
            /// A name for one more column, which has each row's position in the file, from 0.
            position: Option<String> = None,
        }
        /// Writes a table to a host's data folder. Its rows are in the order that was asked for, and
        /// otherwise sorted. On a secret placement it writes the next version of the data set that `key` names.
        SaveTable "save_table" ["table"] {
            /// A path inside the data folder, ending in `.parquet` or `.csv`.
            key: String,
            /// The columns that Python gives as the index of its DataFrame.
            index: Vec<String> = vec![],
        }
        /// A table with a vector for each column. Scalars are repeated.
        MakeTable "make_table" ["tensors..."] {
            /// The type of each column. Dates and categories are given as days and positions.
            columns: Named<ColumnType>,
            /// Whether one more input says which rows are there.
            present: bool = false,
        }
        /// A column as a vector of a public length. The rows that are there come first, in the order that
        /// was asked for or else in a random one, which is the same for a table and its projections.
        ToTensor "to_tensor" ["table", "tensors?..."] {
            /// The values.
            of: Expr,
            /// What stands for nulls and absent rows. It reads no column. By default, zero.
            fill: Option<Expr> = None,
            /// Whether to give the one row of an aggregate as a scalar. With no `fill` that is a float,
            /// and NaN for a null.
            scalar: bool = false,
        }
        /// The rows in which a condition is true.
        Filter "filter" ["table", "tensors?..."] {
            /// An expression.
            condition: Expr,
        }
        /// Other columns for the same rows. A vector among the inputs is in the order of `to_tensor`.
        Project "project" ["table", "tensors?..."] {
            /// An expression for each column.
            columns: Named<Expr>,
        }
        /// Pairs of rows with equal keys, with the columns of both, whose names must differ. Null keys
        /// never match.
        Join "join" ["left", "right"] {
            /// `inner`, `left`, `full`, `semi` or `anti`. The last two give only the columns of `left`.
            how: JoinKind = JoinKind::Inner,
            /// Pairs of a left and a right column. With none, every pair of rows matches.
            keys: Vec<[String; 2]> = vec![],
            /// What else a pair must satisfy to match.
            condition: Option<Expr> = None,
            /// The most pairs that have equal keys. It is needed if both sides repeat keys, unless the
            /// result is aggregated at once. More fail the run.
            max_rows: Option<i64> = None,
        }
        /// A row for each group of rows that agree in some columns. Nulls agree with each other.
        GroupBy "group_by" ["table"] {
            /// Those columns. With none there is always one row.
            by: Vec<String> = vec![],
            /// For each further column, its `function`, the expression that it is `of`, and `q` or `ddof`.
            aggregates: Named<Aggregate> = Named(vec![]),
        }
        /// A row for each combination of some categories and bools, with counts, sums and means that are
        /// differentially private. Rows with a null key are left out.
        PrivateGroupBy "private_group_by" ["table"] {
            /// Those columns. With none there is one row.
            by: Vec<String> = vec![],
            /// For each further column, its `function`, the expression that it is `of`, and the `bounds` that a
            /// sum or a mean clips to.
            aggregates: Named<crate::table::PrivateAggregate>,
            /// What they spend together, to six places.
            epsilon: f64,
            /// The most rows of one unit that count. By default all, if the graph limits their number.
            max_rows: Option<i64> = None,
        }
        /// Each different row once.
        Distinct "distinct" ["table"]
        /// The same rows, in a run that fails if two agree in some columns and have no null there.
        Unique "unique" ["table"] {
            /// Those columns. A join on them then meets at most one row.
            by: Vec<String>,
        }
        /// All the rows of tables that have the same columns.
        Union "union" ["tables..."]
        /// The rows in an order, which lasts through `filter` and `project`.
        OrderBy "order_by" ["table"] {
            /// Columns, each a name or `{"column": name, "descending": true, "nulls_first": true}`.
            by: Vec<SortKey> = vec![],
            /// The most rows to keep.
            limit: Option<i64> = None,
            /// The rows to leave out before those.
            offset: i64 = 0,
        }
        /// More columns, each computed from the rows of a row's group in some order.
        Over "window" ["table"] {
            /// The columns that groups agree in.
            by: Vec<String> = vec![],
            /// The order in each group, as for `order_by`.
            order: Vec<SortKey> = vec![],
            /// For each new column its `function`: `row_number`, `rank`, `dense_rank`, `lag` or `lead` with
            /// an `offset`, or an aggregate with a `frame` of `rows`, `peers` or `all`.
            columns: Named<Window>,
        }
    }
    // No graph names an op from here on. `graph/region.rs` says how they make up a loop.
    "Markers" {
        /// Opens a loop. Its value is the index: a public int64 scalar, known only at run time.
        Loop "loop" [] {
            /// The first index.
            start: i64 = 0,
            /// The number of steps or, with a condition, the most.
            steps: i64,
        }
        /// A carried value, as the body sees it: `initial` on the first step.
        Carry "carry" ["loop", "initial"]
        /// Ends the loop, with the carried values as they are, if the boolean scalar `condition` is
        /// false. The run fails if it is still true after the last step.
        While "while" ["loop", "condition"]
        /// Closes a loop. After the loop itself, its inputs are the next value of each carry.
        EndLoop "end_loop" ["inputs..."]
        /// The last value of a carry.
        Result "result" ["end"] {
            /// The position of the carry.
            index: i64,
        }
    }
    // Work down the rows of a table. A segment is a run of rows: one starts at the first row, and
    // wherever the boolean vector `starts` is true.
    "Segments" {
        /// The integers from 0 up to `len`. Each host that needs them makes its own.
        Positions "positions" [] {
            /// How many.
            len: i64,
        }
        /// A scalar or one row, as many rows. Only the one is ever sent.
        Repeat "repeat" ["x"] {
            /// How many.
            len: i64,
        }
        /// The integers `x`, which are in a range, and so are shared and compared in few bits.
        Within "within" ["x"] {
            /// The lowest.
            min: i64,
            /// The highest.
            max: i64,
            /// Whether that is only a client's word, and so is checked in secret.
            is_claimed: bool,
        }
        /// Integer arithmetic that is right or fails the run. Operands and results within 2^60 always
        /// pass. On a host all of int64 does, and an elementwise result past that is 0.
        Exact "exact" ["x", "y?"] {
            /// What it computes.
            kind: Exactly,
        }
        /// Where an elementwise `exact` is past int64. On hosts only.
        Overflows "overflows" ["x", "y"] {
            /// What it computes.
            kind: Exactly,
        }
        /// For each row, a value of its segment's rows up to it. Sums of integers are as for `exact`.
        Scan "scan" ["x", "starts"] {
            /// Which value.
            kind: Running,
        }
        /// The sum of each segment, and zeros after the last. `ends` are the positions of the segments'
        /// last rows, in order, and then those of all other rows. Sums of integers are as for `exact`.
        Totals "totals" ["x", "starts", "ends"] {
            /// The rows of the result.
            count: i64,
            /// Whether a sum of integers is rounded to float64, so that it never fails.
            as_float: bool,
        }
    }
    // What the ops of these two families are made of in secret.
    "Ranks" {
        /// Along the middle one of three axes, the elements that a sort would put at `ranks`.
        Ranked "ranked" ["x"] {
            /// They ascend, with no repeats.
            ranks: Ints,
        }
    }
    "Indices" {
        /// Indices as positions from 0 up to `len`. It fails if one is out of range.
        InRange "in_range" ["indices"] {
            /// The length that they index.
            len: i64,
            /// Whether negative ones count from the end.
            from_end: bool,
        }
    }
    "Gradients" {
        /// The outcome of one of the comparisons that a `relu` or a `max_pool` makes of the fixed-point `x`.
        /// In secret only.
        OutcomeOf "outcome_of" ["x"] {
            /// That op.
            of: Box<Op>,
            /// How many comparisons come before.
            index: i64,
            /// The shape of the result.
            shape: Ints,
        }
    }
    // What only a host can do with the cells of a table. Scalars stand for every row.
    "Cells" {
        /// A function of text, a comparison of two texts, or `if`, `least` or `greatest` of texts.
        Text "text" ["arguments..."] {
            /// Which.
            function: crate::table::Function,
        }
        /// A keyed hash of each row, in two words.
        Fingerprint "fingerprint" ["salt", "columns..."]
        /// One party's part of the noise of some totals. It is new each time, from the operating system.
        NoisePart "noise_part" [] {
            /// Their number.
            len: i64,
            /// The most that one unit changes them by.
            sensitivity: i64,
            /// That of their epsilon.
            numerator: i64,
            /// That of their epsilon.
            denominator: i64,
            /// The position of the `private_group_by`.
            node: i64,
            /// Which of its totals they are.
            measure: i64,
        }
        /// The number of distinct elements that are smaller than each.
        DenseRank "dense_rank" ["x"]
        /// Each text that is present as words that are ordered as the texts are. One that is too long
        /// fails the run.
        Pack "pack" ["text", "present"] {
            /// The most bytes of a text.
            bytes: i64,
            /// The name that the failure gives.
            column: String,
        }
        /// The texts of such words, or of any others.
        Unpack "unpack" ["words"]
        /// Keeps the rows that are present for its `save_table`. Each column is its values, and then
        /// whether each is valid.
        WriteTable "write_table" ["present", "columns..."] {
            /// What to sort by, before all the columns.
            by: Vec<crate::table::SortKey>,
            /// Whether the rows are in their order already.
            is_sorted: bool,
        }
    }
    // The parts that floats are shared and opened in. Only the planner writes these. A `view` is
    // a shape of three axes to read `x` in, and `axis` is the one of its last two that lines run along.
    "Parts" {
        /// The power of two that each element is a half to one times.
        Exponent "exponent" ["x"]
        /// Each element over that power.
        Mantissa "mantissa" ["x"] {
            /// The fraction bits of the integers that it gives.
            bits: i64,
        }
        /// The float64s that have these ordinals.
        FromOrdinal "from_ordinal" ["x"]
        /// The largest exponent of each line, less the scale of the line that crosses there.
        Ceiling "ceiling" ["x", "crossing?"] {
            /// The shape.
            view: Ints,
            /// The axis.
            axis: i64,
            /// Whether a few outliers are passed over.
            is_typical: bool,
        }
        /// Each element over 2 to the scales of its line and of the one that crosses there.
        Aligned "aligned" ["x", "scales", "crossing?"] {
            /// The shape.
            view: Ints,
            /// The axis.
            axis: i64,
            /// The fraction bits of the integers that it gives.
            bits: i64,
            /// How many such integers come before, each holding the nearest to what was left.
            limb: i64,
        }
        /// 0 for a zero, 1 for an element far below its scales, and more for any other.
        Grade "grade" ["x", "scales", "crossing?"] {
            /// The shape.
            view: Ints,
            /// The axis.
            axis: i64,
            /// How far its exponent may be below them.
            within: i64,
            /// How much more it then gets.
            weight: i64,
        }
    }
    // What tables are ordered and joined with. Rows lie along the first axis.
    "Rows" {
        /// The positions that sort rows by some vectors, of which the first matters most. Equal rows keep
        /// their order.
        Lexsort "lexsort" ["keys..."] {
            /// How many of the first positions to give. By default, all.
            keep: Option<i64> = None,
        }
        /// The positions of a uniform permutation that no party knows. In secret only.
        Shuffle "shuffle" [] {
            /// Their number.
            len: i64,
            /// What tells it from another shuffle.
            id: i64,
        }
        /// `x[positions]`, where those are a permutation of the rows of `x`, or its start.
        Permute "permute" ["x", "positions"] {
            /// Whether to give `y` in the shape of `x` instead, with `y[positions[i]] = x[i]` and zeros
            /// in the rows that no position names.
            inverse: bool = false,
        }
        /// `x[positions]`, where those may repeat, and `len(x)` names a row of zeros.
        Fetch "fetch" ["x", "positions"]
        /// For each left row, the position of a present right row with the same fingerprint of two words. It
        /// is `len(right)` if there is none, or if the left row is absent.
        Match "match" ["left", "left_present", "right", "right_present"]
    }
}
