//! The line of the compiler's input that an instruction came from.

use super::ast::Statement;
use super::{Location, SourceMap, Span, parse_body, parse_module};

impl SourceMap {
    /// What the `.loc` before an instruction says. This parses anew, which suits a fault's report.
    pub fn origin(&self, instruction: Span) -> Option<Location> {
        let holds = |span: &Span| span.range().contains(&instruction.range().start);
        let module = parse_module(self, self.files().find(holds)?).ok()?;
        let body = module.functions.iter().filter_map(|function| function.body).find(holds)?;
        let mut last = None;
        for statement in parse_body(self, body).ok()? {
            match statement {
                Statement::Loc { file, line } => last = Some((file, line)),
                Statement::Instruction(it) if it.span.end > instruction.start => break,
                _ => {}
            }
        }
        // Line 0 stands for code that has no line.
        let (index, line) = last.filter(|&(_, line)| line > 0)?;
        let &(_, name) = module.files.iter().find(|(number, _)| *number == index)?;
        Some(Location { file: name.to_owned(), line: line as usize })
    }
}
