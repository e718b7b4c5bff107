//! What the author of a model can do about an op that cannot be run.

pub const FOR_MAPS: &str = "give a sequence's tensors as inputs of their own, and in place of a \
                            DictVectorizer use a OneHotEncoder on a DataFrame";

const ADVICE: &[(&str, &str)] = &[
    (
        "StringNormalizer StringSplit StringConcat RegexFullMatch Tokenizer TfIdfVectorizer",
        "free text cannot be split into words in secret; have the data owner run the vectorizer, and \
         export the steps after it, or export a network that takes token ids",
    ),
    (
        "MurmurHash3",
        "a feature hasher has no weights, so have the data owner run it, and export the steps after it",
    ),
    ("DictVectorizer CastMap", FOR_MAPS),
    ("MelWeightMatrix", "store the matrix as a constant of the model"),
    ("ImageDecoder", "have the data owner decode the picture, and export the layers after that"),
    ("Unique NonMaxSuppression", FOR_SECRET_SHAPES),
    (
        "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike",
        "make the random numbers an input of the model, or call model.eval() before the export",
    ),
    (
        "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss Adagrad Adam Momentum Gradient",
        "export the model without its labels, loss and optimiser",
    ),
    (
        "RoiAlign MaxRoiPool DeformConv",
        "sample with GridSample, as torch.nn.functional.grid_sample exports",
    ),
    (
        "Optional OptionalGetElement OptionalHasElement",
        "export the model with each optional argument either given or left out",
    ),
    ("SequenceMap", "stack the tensors, and use a Scan"),
    (
        "FlexAttention LinearAttention CausalConvWithState GroupedMatMul LogCumSumExp DequantizePacked",
        "export the model at opset 23 or earlier, which spells it in other ops",
    ),
    ("SimplifiedLayerNormalization", FOR_FUSED),
];

pub const FOR_SECRET_SHAPES: &str = "the shape of its result would show secret data; keep every \
    element and mask with Where, or use --outputs to stop before it. In a pipeline, use \
    SimpleImputer in place of KNNImputer";
pub const CHECK: &str = "check the model with onnx.checker, and export it again";
/// Ends a list of nodes that break ONNX's own rules, or that do so at the example's sizes.
pub const FOR_FAULTS: &str = "\nIf the model needs inputs of certain sizes, give them with --size. \
    Otherwise check it with onnx.checker and export it again, or use --outputs to stop before these nodes.";
pub const OTHER_OPSET: &str =
    "export the model at an opset from 11 to 29, or convert it with onnx.version_converter";
const FOR_FUSED: &str = "it is one of onnxruntime's own; import the model as it was before \
    onnxruntime's optimiser, or export it without --optimize";

/// Why the op called `name` is refused, and what to do.
pub fn for_op(name: &str, is_onnxruntimes: bool) -> String {
    let found = ADVICE.iter().find(|(names, _)| names.split(' ').any(|known| known == name));
    let usual = "export the model without it, or use --outputs to stop before it";
    format!(
        "this op is not supported: {}",
        found.map_or(if is_onnxruntimes { FOR_FUSED } else { usual }, |found| found.1)
    )
}
