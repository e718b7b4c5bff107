//! A graph in plain words and as a picture, for whoever must approve it.

mod flow;
mod forecast;
mod picture;

pub use flow::{Disclosure, Flow};
pub use forecast::{Check, Forecast};
pub use picture::{graphviz, mermaid};

/// "a", "a and b" or "a, b and c".
pub fn in_words<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    let mut items: Vec<String> = items.into_iter().map(|item| item.as_ref().into()).collect();
    let last = items.pop().unwrap_or_default();
    if items.is_empty() { last } else { format!("{} and {last}", items.join(", ")) }
}
