//! The one error type, whose message names the file and the cause.

use std::{fmt, io};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a load or a save failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    message: String,
    missing: bool,
}

impl Error {
    /// A failure with this cause. The storage adds the file's name.
    pub fn new(cause: impl fmt::Display) -> Error {
        Error { message: cause.to_string(), missing: false }
    }

    pub(crate) fn missing(cause: impl fmt::Display) -> Error {
        Error { missing: true, ..Error::new(cause) }
    }

    /// Whether the file, or the tensor asked for inside it, does not exist.
    pub fn is_missing(&self) -> bool {
        self.missing
    }

    /// Says where it happened: in a file, a member or a line.
    pub(crate) fn at(self, place: impl fmt::Display) -> Error {
        Error { message: format!("{place}: {}", self.message), ..self }
    }
}

impl fmt::Display for Error {
    /// Messages quote names from files, which must not steer the terminal or forge a log line.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&crate::names::printable(&self.message))
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Error {
        match error.kind() {
            io::ErrorKind::NotFound => Error::missing("no such file"),
            io::ErrorKind::UnexpectedEof => Error::new("the file is cut short"),
            io::ErrorKind::OutOfMemory => crate::alloc::out_of_memory(),
            _ => Error::new(error),
        }
    }
}

/// Returns an error with a formatted cause.
macro_rules! bail {
    ($($cause:tt)*) => {
        return Err($crate::Error::new(format_args!($($cause)*)))
    };
}
pub(crate) use bail;
