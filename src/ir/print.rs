//! The IR as text, for people and for tests.

use std::fmt;

use super::{Def, Edge, Function, Op, Terminator, Type, Value, cfg};

impl Function {
    fn show(&self, value: Value) -> String {
        match (self.def(value), self.ty(value)) {
            (Def::Const(bits), Type::Pred) => (bits != 0).to_string(),
            (Def::Const(bits), _) if bits < 4096 => bits.to_string(),
            (Def::Const(bits), _) => format!("{bits:#x}"),
            _ => value.to_string(),
        }
    }

    fn show_uses(&self, values: &[Value]) -> String {
        values.iter().map(|&value| self.show(value)).collect::<Vec<_>>().join(", ")
    }

    fn show_definitions(&self, values: &[Value]) -> String {
        let typed = |&value: &Value| format!("{value}: {:?}", self.ty(value));
        values.iter().map(typed).collect::<Vec<_>>().join(", ")
    }

    fn show_edge(&self, edge: &Edge) -> String {
        format!("{}({})", edge.block, self.show_uses(&edge.args))
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unary(op) => write!(f, "{op:?}"),
            Self::Binary(op) => write!(f, "{op:?}"),
            Self::Compare(op) => write!(f, "{op:?}"),
            Self::Call(routine) => write!(f, "Call({})", routine.name),
            Self::Invoke(callee) => write!(f, "Invoke({})", callee.subroutine),
            Self::Load(access) => write!(f, "Load({access})"),
            Self::Store(access) => write!(f, "Store({access})"),
            Self::Atomic(op, access) => write!(f, "Atomic({op:?}, {access})"),
            _ => write!(f, "{self:?}"),
        }
    }
}

impl fmt::Display for super::memory::Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}+{}, {} bytes, {:?}", self.space, self.offset, self.bytes, self.order)
    }
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for block in cfg::reverse_postorder(self) {
            let data = &self.blocks[block];
            writeln!(f, "{block}({}):", self.show_definitions(&data.params))?;
            for inst in data.insts.iter().map(|&inst| &self.insts[inst]) {
                let equals = if inst.results.is_empty() { "" } else { " = " };
                let results = self.show_definitions(&inst.results);
                let line = format!("{results}{equals}{} {}", inst.op, self.show_uses(&inst.args));
                writeln!(f, "    {}", line.trim_end())?;
            }
            match &data.terminator {
                Terminator::Jump(edge) => writeln!(f, "    Jump {}", self.show_edge(edge))?,
                Terminator::Branch { condition, edges } => {
                    let [then, otherwise] = edges.each_ref().map(|edge| self.show_edge(edge));
                    writeln!(f, "    Branch {}, {then}, {otherwise}", self.show(*condition))?;
                }
                other => writeln!(f, "    {other:?}")?,
            }
        }
        for (subroutine, data) in &self.subroutines {
            write!(f, "{subroutine}, {}:\n{}", data.name, data.body)?;
        }
        Ok(())
    }
}
