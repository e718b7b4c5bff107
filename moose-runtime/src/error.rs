//! Failures: what the other parties are told, and what stays here.

use std::fmt;

use moose_core::{Graph, NodeId};

use crate::proto::{Abort, Failure};

/// The longest text that is taken from a peer.
const MOST_DETAIL: usize = 1000;

/// Why a run failed. Unless it is [in doubt](Error::in_doubt), nothing was saved or replaced anywhere.
#[derive(Clone, Debug)]
pub struct Error {
    /// The kind of failure.
    pub kind: Failure,
    /// The role that failed, if the run had begun.
    pub role: Option<String>,
    /// The op that failed, and its label. A range fault has the op whose value was about to be
    /// opened, which is not its cause and is neither shown nor sent.
    pub op: Option<(NodeId, String)>,
    /// Whether some parties may have saved their outputs and others not.
    pub in_doubt: bool,
    /// What everyone may know.
    detail: String,
    /// Values, positions and paths, which never leave this party.
    private: Option<String>,
}

impl Error {
    /// A failure whose `detail` the other parties may be told.
    pub fn new(kind: Failure, detail: impl fmt::Display) -> Error {
        Error {
            kind,
            role: None,
            op: None,
            in_doubt: false,
            detail: detail.to_string(),
            private: None,
        }
    }

    /// A mistake in this party's files or settings.
    pub fn setup(cause: impl fmt::Display) -> Error {
        Error::new(Failure::Setup, "").privately(cause)
    }

    /// Adds a cause that only this party sees.
    pub fn privately(self, cause: impl fmt::Display) -> Error {
        Error { private: Some(cause.to_string()), ..self }
    }

    /// Names the op that failed.
    pub fn at(self, graph: &Graph, node: NodeId) -> Error {
        Error { op: Some((node, graph.label(node))), ..self }
    }

    /// Names the role that failed.
    pub fn by(self, role: &str) -> Error {
        Error { role: Some(role.into()), ..self }
    }

    pub(crate) fn according_to(self, witness: &str) -> Error {
        Error { detail: format!("{} (says {witness})", self.detail), ..self }
    }

    pub(crate) fn range() -> Error {
        let advice =
            "`moose check` finds the op on sample data, and `moose inspect` lists the limits";
        Error::new(
            Failure::Range,
            format_args!("a secret value is past a limit or outside a function's domain; {advice}"),
        )
    }

    /// Whether the values of the inputs caused it, so that the failure itself says something about
    /// them.
    pub fn depends_on_data(&self) -> bool {
        matches!(self.kind, Failure::Range | Failure::Input | Failure::Evaluate)
    }

    /// What the other parties and the logs may be told.
    pub fn public(&self) -> Error {
        Error { private: None, ..self.clone() }
    }

    /// Whether this party knows more than the others are told.
    pub(crate) fn is_own(&self) -> bool {
        self.private.is_some()
    }

    fn shown_op(&self) -> Option<&(NodeId, String)> {
        self.op.as_ref().filter(|_| self.kind != Failure::Range)
    }

    pub(crate) fn to_abort(&self, unready: bool) -> Abort {
        let (role, op) =
            (self.role.clone().unwrap_or_default(), self.shown_op().map(|op| op.0 as u64));
        Abort { role, op, kind: self.kind.into(), detail: self.detail.clone(), unready }
    }

    pub(crate) fn from_abort(abort: &Abort, graph: &Graph) -> Error {
        let mut error = Error::new(abort.kind(), printable(&abort.detail));
        error.role = Some(printable(&abort.role)).filter(|role| !role.is_empty());
        match abort
            .op
            .and_then(|op| usize::try_from(op).ok())
            .filter(|&op| op < graph.nodes().len())
        {
            Some(op) => error.at(graph, op),
            None => error,
        }
    }
}

/// A peer's text, made safe to print and to log.
pub(crate) fn printable(text: &str) -> String {
    text.chars().take(MOST_DETAIL).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

impl From<moose_core::Error> for Error {
    fn from(error: moose_core::Error) -> Error {
        Error { op: error.op, ..Error::new(Failure::Plan, error.message) }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A plan and a verdict are the same for everyone, so they are nobody's failure.
        let role =
            self.role.as_ref().filter(|_| !matches!(self.kind, Failure::Plan | Failure::Range));
        let place = match (role, self.shown_op()) {
            (Some(role), Some((_, op))) => format!("{role} failed at {op}"),
            (Some(role), None) => format!("{role} failed"),
            (None, op) => op.map(|op| op.1.clone()).unwrap_or_default(),
        };
        let parts =
            [&place, &self.detail].into_iter().chain(&self.private).filter(|part| !part.is_empty());
        f.write_str(&parts.map(String::as_str).collect::<Vec<_>>().join(": "))?;
        if self.in_doubt {
            f.write_str(". The run is in doubt: some parties may have saved their outputs and others not, so run it again")?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}
