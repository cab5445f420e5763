//! Branches, and the ways that a thread ends.

use super::scope::Label;
use super::{Context, Family, Result, Ty, call, plain, stack, typed};
use crate::ir::{FaultKind, Terminator};
use crate::syntax::ast::OperandKind;
use crate::syntax::{Diagnostic, Span};

const SIZES: &[Ty] = &[Ty::U32, Ty::U64];

pub static FAMILY: Family = Family {
    title: "Control flow and the stack",
    entries: &[
        plain("bra", bra),
        plain("brx.idx", brx),
        plain("call", call::call),
        plain("ret", ret),
        plain("exit", exit),
        plain("trap", trap),
        plain("brkpt", trap),
        typed("alloca", SIZES, stack::alloca),
        typed("stacksave", SIZES, stack::stacksave),
        typed("stackrestore", SIZES, stack::stackrestore),
    ],
};

fn label<'a>(cx: &mut Context<'a>) -> Result<(&'a str, Span)> {
    let operand = cx.operand()?;
    match operand.kind {
        OperandKind::Name { name, selector: None } => Ok((name, operand.span)),
        _ => Err(Diagnostic::new(operand.span, "expected a label")),
    }
}

/// Gives whatever follows a block of its own, which nothing reaches.
fn end_block(cx: &mut Context) -> Result {
    cx.block = cx.func.add_block();
    Ok(())
}

fn bra(cx: &mut Context) -> Result {
    cx.take("uni");
    let (name, span) = label(cx)?;
    let target = cx.block_of(name, span)?;
    cx.jump(target);
    end_block(cx)
}

fn brx(cx: &mut Context) -> Result {
    cx.take("uni");
    let index = cx.source(Ty::U32)?;
    let (name, span) = label(cx)?;
    let Some(Label::Targets(labels @ [_, ..])) = cx.scopes.label(name) else {
        return Err(Diagnostic::new(span, "expected a `.branchtargets` list"));
    };
    let targets = labels.iter().map(|(label, span)| cx.block_of(label, *span));
    let targets = targets.collect::<Result<Vec<_>>>()?;
    let is_outside = cx.ge_u(index, targets.len() as u32);
    cx.abort_if(is_outside, FaultKind::BadTarget);
    cx.switch(index, &targets);
    end_block(cx)
}

fn ret(cx: &mut Context) -> Result {
    cx.take("uni");
    cx.leave_function();
    end_block(cx)
}

fn exit(cx: &mut Context) -> Result {
    cx.terminate(Terminator::Exit);
    end_block(cx)
}

fn trap(cx: &mut Context) -> Result {
    cx.abort(FaultKind::Trap);
    end_block(cx)
}
