//! Why an image did not arrive, or was not taken.

use std::io::ErrorKind;

/// Statuses show these names, so none may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    NotFound,
    /// The server answered with another error.
    Refused,
    Unreachable,
    /// The server asks for patience. That uses up no attempt.
    Busy,
    Truncated,
    /// There is more than was announced, or than is allowed.
    TooLarge,
    DigestMismatch,
    NoSpace,
    DiskError,
    BadImage,
    Unsigned,
    BadSignature,
    WrongBoard,
    Downgrade,
    /// The node has left this image before.
    Rejected,
    /// The agent ended in the middle of it, again and again.
    Interrupted,
    /// A command of the slots failed.
    CommandFailed,
    /// The spare slot does not hold what a commit names.
    NotFlashed,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub fault: Fault,
    pub message: String,
}

impl Fault {
    pub fn because(self, message: impl Into<String>) -> Failure {
        Failure { fault: self, message: message.into() }
    }

    /// Whether the same try may well work a moment later.
    pub fn is_passing(self) -> bool {
        matches!(self, Self::Refused | Self::Unreachable | Self::Busy | Self::Truncated | Self::CommandFailed)
    }
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, f)
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Fault::NoSpace.because("the disk is full"),
            _ => Fault::DiskError.because(format!("the disk failed: {error}")),
        }
    }
}
