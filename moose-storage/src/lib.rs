//! Tensor file formats behind one `Storage` trait.
