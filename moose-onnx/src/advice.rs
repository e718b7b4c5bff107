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
    (
        "Compress NonZero Unique NonMaxSuppression",
        "the shape of its result would show secret data; keep every element and mask with Where, or \
         use --outputs to stop before it. In a pipeline, use SimpleImputer in place of KNNImputer",
    ),
];

/// Why the op called `name` is refused, and what to do.
pub fn for_op(name: &str) -> String {
    let found = ADVICE.iter().find(|(names, _)| names.split(' ').any(|known| known == name));
    let usual = "export the model without it, or use --outputs to stop before it";
    format!("this op is not supported: {}", found.map_or(usual, |found| found.1))
}
