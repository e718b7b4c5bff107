//! The built-in formats, by extension.

mod npy;

use flate2::read::MultiGzDecoder;

use crate::encode::Encoder;
use crate::error::{Result, bail};
use crate::{Context, Document, Source};

type Open = fn(Source, &Context) -> Result<Box<dyn Document>>;

pub(crate) const PICKLES: &[&str] = &["pkl", "pickle", "pyd", "pt", "pth"];

/// An extension with dots comes before its own ending.
pub(crate) const DECODERS: &[(&[&str], Open)] = &[
    (&["npy"], npy::open),
    (&["gz"], |source, context| context.open(context.stem(), gunzip(source))),
    (PICKLES, refuse_pickle),
];

pub(crate) const ENCODERS: &[Encoder] =
    &[Encoder { extensions: &["npy"], container: false, metadata: false, write: npy::save }];

pub(crate) fn gunzip(source: Source) -> Source {
    source.unpacked(MultiGzDecoder::new)
}

fn refuse_pickle(_: Source, _: &Context) -> Result<Box<dyn Document>> {
    bail!(
        "it is a pickle, and reading one can run any code. Export it again from Python with \
         numpy.save, safetensors.torch.save_file or DataFrame.to_parquet"
    )
}
