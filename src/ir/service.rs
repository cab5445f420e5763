//! Blocks of global memory that the runtime lends to the kernels that ask for them.
//!
//! # The print buffer
//!
//! It is an array of words. The first counts the words that records have claimed after it, which
//! may be more than there are. A record is its length in words, its kind, and its contents. Text
//! takes a word for each byte, through its final zero.
//!
//! # The heap of `malloc`
//!
//! It is an array of *units*. A *chunk* is one unit of header, whose first word is zero unless the
//! chunk is in use, and then a power of two of bytes, whose logarithm is its *class*.

use serde::{Deserialize, Serialize};

/// Each block starts as zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Service {
    /// What `vprintf` and `__assertfail` write. The host empties it at each synchronisation.
    Print,
    /// What `malloc` hands out. It lasts until the device is reset, and may have [more
    /// bytes](EXTRA_HEAP_BYTES_AT) than usual.
    Malloc,
    /// A cooperative launch's own workspace. In any other launch its address is zero.
    Cooperative,
    /// The memory checker's [table](super::memcheck), which the host keeps up to date.
    Allocations,
}

impl Service {
    pub const fn bytes(self) -> u32 {
        match self {
            Self::Print | Self::Malloc => 32 << 20,
            Self::Cooperative => 256,
            Self::Allocations => 4 << 20,
        }
    }
}

/// The offset of the word in which the host tells how much larger than usual `malloc`'s heap is.
pub const EXTRA_HEAP_BYTES_AT: u32 = 16;

/// The size of a header, the alignment of what `malloc` returns, and its smallest size.
pub const UNIT_BYTES: u32 = 16;

/// The offset of a word in each header that `malloc` leaves alone.
pub const SPARE_WORD_AT: u32 = 8;

/// The largest that `malloc`'s heap may be.
pub const MAX_HEAP_BYTES: u32 = 1 << 31;

/// A record of a format's text. Each byte that takes an argument is followed by that argument's
/// two words, low first, and for `%s` by the text that it points to, unless it is null.
pub const PRINTF_RECORD: u32 = 0;

/// A record of the block's and the thread's indices, the line, and three texts: the file, the
/// function and the condition.
pub const ASSERTION_RECORD: u32 = 1;

/// The bytes of a format that may stand between `%` and the conversion.
pub const SPECIFIER_BYTES: &[u8] = b"-+ #0123456789.*hlLjzt";

/// Those that make an integer argument 64 bits wide.
pub const LONG_BYTES: &[u8] = b"ljzt";

/// The conversions that take an integer.
pub const INTEGER_CONVERSIONS: &[u8] = b"cdiouxX";

/// The conversions that take a double or a pointer.
pub const WIDE_CONVERSIONS: &[u8] = b"aAeEfFgGps";
