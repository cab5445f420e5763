//! The stack that compiling needs: naga and the drivers' compilers recurse on the nesting of a shader's
//! control flow.

use std::io;

const STACK_BYTES: usize = 256 << 20;

/// Stays on this thread, since a new one would have to fault in a heap of its own.
#[cfg(target_os = "linux")]
pub fn on_large_stack<T: Send>(work: impl FnOnce() -> T + Send) -> io::Result<T> {
    Ok(corosensei::on_stack(corosensei::stack::DefaultStack::new(STACK_BYTES)?, work))
}

#[cfg(not(target_os = "linux"))]
pub fn on_large_stack<T: Send>(work: impl FnOnce() -> T + Send) -> io::Result<T> {
    std::thread::scope(|scope| {
        let builder = std::thread::Builder::new().stack_size(STACK_BYTES);
        let outcome = builder.spawn_scoped(scope, work)?.join();
        Ok(outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}
