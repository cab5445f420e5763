//! What can go wrong, sorted so that a caller can tell its own mistakes from a kernel's.

use crate::ir::FaultKind;
use crate::syntax::{Diagnostic, Location, SourceMap, names};

/// What this crate's calls return.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The PTX is wrong, or uses something that cannot be translated.
    #[error("{0}")]
    Ptx(Box<Report>),
    /// A module has nothing of that name.
    #[error("the module has no {kind} `{name}`; it has {}", names::list(.known, .name))]
    NotFound {
        /// `kernel`, `variable` or `reference`.
        kind: &'static str,
        /// What was asked for.
        name: String,
        /// The names of that kind that the module has.
        known: Vec<String>,
    },
    /// A launch's shape or arguments do not suit the kernel, or break CUDA's limits.
    #[error("cannot launch `{kernel}`: {reason}")]
    InvalidLaunch {
        /// The kernel's name.
        kernel: String,
        /// The rule that the launch breaks.
        reason: String,
    },
    /// A length, range or handle does not suit the call.
    #[error("{0}")]
    InvalidArgument(String),
    /// An option or environment variable is malformed, or asks for what the device lacks.
    #[error("{0}")]
    InvalidOption(String),
    /// The system has no GPU or CPU driver that wgpu can use.
    #[error("{0}")]
    NoAdapter(String),
    /// The request is valid in CUDA, but this device or this version cannot serve it.
    #[error("{0}")]
    Unsupported(String),
    /// The device has no room for an allocation.
    #[error("out of device memory: could not allocate {bytes} bytes")]
    OutOfMemory {
        /// The size that was asked for.
        bytes: u64,
    },
    /// A kernel failed while it ran.
    #[error("{report}")]
    Fault {
        /// The kernel's name.
        kernel: String,
        /// What it did.
        kind: FaultKind,
        /// Where it did so.
        report: Box<Report>,
    },
    /// A launch ran past [`DeviceOptions::timeout`](crate::DeviceOptions::timeout), and was
    /// stopped.
    #[error("kernel `{kernel}` was stopped, since it had not finished after {limit:?}")]
    Timeout {
        /// The kernel's name.
        kernel: String,
        /// The time that it was allowed.
        limit: std::time::Duration,
    },
    /// The device was lost, or its driver refused something.
    #[error("the GPU failed: {0}")]
    Device(String),
}

impl Error {
    /// Whether the caller's PTX, arguments or options are to blame, as opposed to a kernel or a
    /// device that failed.
    pub fn is_bad_input(&self) -> bool {
        matches!(
            self,
            Self::Ptx(_)
                | Self::NotFound { .. }
                | Self::InvalidLaunch { .. }
                | Self::InvalidArgument(_)
                | Self::InvalidOption(_)
                | Self::Unsupported(_)
        )
    }

    pub(crate) fn not_found(kind: &'static str, name: &str, known: &[&str]) -> Self {
        let known = known.iter().map(|&name| name.to_owned()).collect();
        Self::NotFound { kind, name: name.to_owned(), known }
    }

    pub(super) fn device(cause: impl std::fmt::Display) -> Self {
        Self::Device(cause.to_string())
    }

    pub(super) fn ptx(sources: &SourceMap, diagnostic: &Diagnostic) -> Self {
        Self::Ptx(Report::new(sources, diagnostic))
    }
}

/// A message about a place in PTX. It displays with its file, line and a caret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{rendered}")]
pub struct Report {
    /// The text alone, without the place.
    pub message: String,
    /// The place in the PTX.
    pub location: Location,
    /// For a fault, the line of source code that the PTX's `.loc` names.
    pub origin: Option<Location>,
    /// For a fault that the memory checker found, who caused it.
    pub thread: Option<Thread>,
    rendered: String,
}

/// A thread's place in its launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Thread {
    /// `blockIdx`.
    pub block: [u32; 3],
    /// `threadIdx`.
    pub thread: [u32; 3],
}

impl std::fmt::Display for Thread {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "block {:?}, thread {:?}", self.block, self.thread)
    }
}

impl Report {
    pub(super) fn new(sources: &SourceMap, diagnostic: &Diagnostic) -> Box<Self> {
        Box::new(Self {
            message: diagnostic.message.clone(),
            location: sources.locate(diagnostic.span),
            origin: None,
            thread: None,
            rendered: sources.render(diagnostic),
        })
    }

    pub(super) fn of_fault(
        sources: &SourceMap,
        mut diagnostic: Diagnostic,
        thread: Option<Thread>,
    ) -> Box<Self> {
        let (origin, call) = sources.origin(diagnostic.span).unzip();
        diagnostic.message.extend(thread.map(|thread| format!("; in {thread}")));
        diagnostic.message.extend(origin.as_ref().map(|origin| format!("; from {origin}")));
        diagnostic.message.extend(call.flatten().map(|call| format!(", inlined at {call}")));
        Box::new(Self { origin, thread, ..*Self::new(sources, &diagnostic) })
    }
}
