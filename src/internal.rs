//! What the command line, the drop-in libraries and the tests need beyond the API. Any release may
//! change it.

pub mod compile {
    pub use crate::compile::*;
    pub use crate::stack::on_large_stack;
}

pub mod conform {
    pub use crate::conform::*;
}

pub mod emit {
    pub use crate::emit::{ENTRY_POINT, write};
}

pub mod finish {
    pub use crate::finish::spirv;
}

pub mod image {
    pub use crate::image::*;
}

pub mod ir {
    pub use crate::ir::{Fault, Function, Half, Input, Op, float, heap, memory, service, texture};
}

pub mod launch {
    pub use crate::launch::*;
}

pub mod lower {
    pub use crate::lower::{Kernel, Program};
}

pub mod runtime {
    pub use crate::runtime::Pinned;
}

pub mod syntax {
    pub use crate::syntax::{Diagnostic, SourceMap};
}

pub mod target {
    pub use crate::target::*;
}
