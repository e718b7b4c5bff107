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
    /// The op that failed, and its label. If the failure [depends on data](Error::depends_on_data),
    /// only the host whose own op it was has this, or the caller of a run in one process.
    pub op: Option<(NodeId, String)>,
    /// Whether some parties may have saved their outputs and others not.
    pub in_doubt: bool,
    /// Whether the run was a submission, whose doubt the servers settle.
    pub(crate) only_writes: bool,
    /// What holds no values. The others are told it, unless the failure depends on data.
    detail: String,
    /// Values, positions and paths, which never leave this party.
    private: Option<String>,
    /// What ended the run, if this is a party's own failed check, which the others never heard of.
    ended_by: Option<Failure>,
}

impl Error {
    /// A failure whose `detail` the other parties may be told.
    pub fn new(kind: Failure, detail: impl fmt::Display) -> Error {
        Error {
            kind,
            role: None,
            op: None,
            in_doubt: false,
            only_writes: false,
            detail: detail.to_string(),
            private: None,
            ended_by: None,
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

    pub(crate) fn reworded(self, detail: impl fmt::Display) -> Error {
        Error { detail: detail.to_string(), ..self }
    }

    pub(crate) fn according_to(self, witness: &str) -> Error {
        Error { detail: format!("{} (says {witness})", self.detail), ..self }
    }

    /// All that a stop shows.
    pub(crate) fn range() -> Error {
        Error::new(
            Failure::Range,
            "a check failed: a value is past a limit or outside a function's domain, or a condition is \
             false. If it was a host's own value, that host was told the op. Otherwise `moose check` \
             finds the op on sample data, and `moose inspect --limits` lists the limits",
        )
    }

    /// All that a comparison on a checked placement shows.
    pub(crate) fn cheat() -> Error {
        Error::new(
            Failure::Cheat,
            "a party cheated, or its machine is faulty: two hosts differ on what both must have. That does not \
             show which it was. Nothing that depends on it was opened or saved",
        )
    }

    /// Whether the values of the inputs caused it, so that the failure itself says something about
    /// them. The other parties hear of every such failure as the same [`Failure::Range`].
    pub fn depends_on_data(&self) -> bool {
        matches!(self.kind, Failure::Range | Failure::Input | Failure::Evaluate)
    }

    /// This party's own failed check, to report in place of the failure that `ended` the run.
    pub(crate) fn in_place_of(self, ended: &Error) -> Error {
        Error { ended_by: Some(ended.shared_kind()), ..self }
    }

    /// The kind of failure that the other parties see, which never shows whose check failed.
    pub(crate) fn shared_kind(&self) -> Failure {
        self.ended_by.unwrap_or(if self.depends_on_data() { Failure::Range } else { self.kind })
    }

    /// What this party's logs may be told.
    pub fn public(&self) -> Error {
        Error { private: None, ..self.clone() }
    }

    /// Whether this party knows more than the others are told.
    pub(crate) fn is_own(&self) -> bool {
        self.private.is_some()
    }

    pub(crate) fn to_abort(&self, unready: bool) -> Abort {
        let Error { role, op, kind, detail, .. } =
            if self.depends_on_data() { Error::range() } else { self.public() };
        // Which file cannot be read may depend on what is in it.
        let op = op.filter(|_| kind != Failure::Load).map(|op| op.0 as u64);
        let role = role.unwrap_or_default();
        Abort { role, op, kind: kind.into(), detail, unready }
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
        // A plan and a verdict are the same for everyone, so they are nobody's failure. A cheat is not known.
        let is_nobodys = matches!(self.kind, Failure::Plan | Failure::Range | Failure::Cheat);
        let role = self.role.as_ref().filter(|_| !is_nobodys);
        let place = match (role, &self.op) {
            (Some(role), Some((_, op))) => format!("{role} failed at {op}"),
            (Some(role), None) => format!("{role} failed"),
            (None, op) => op.as_ref().map(|op| op.1.clone()).unwrap_or_default(),
        };
        let parts =
            [&place, &self.detail].into_iter().chain(&self.private).filter(|part| !part.is_empty());
        f.write_str(&parts.map(String::as_str).collect::<Vec<_>>().join(": "))?;
        if self.in_doubt {
            f.write_str(match self.only_writes {
                true => ". It is in doubt: all the servers will have made the change or none, so ask `moose datasets`, or make it again",
                false => ". The run is in doubt: some parties may have saved their outputs and others not, so run it again",
            })?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}
