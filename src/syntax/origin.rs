//! The line of the compiler's input that an instruction came from.

use rustc_hash::FxHashMap;

use super::ast::Statement;
use super::{Location, SourceMap, Span, parse_body, parse_module};

impl SourceMap {
    /// What the `.loc` before an instruction says and, if that line was inlined, the outermost call.
    /// This parses anew, which suits a fault's report.
    pub fn origin(&self, instruction: Span) -> Option<(Location, Option<Location>)> {
        let holds = |span: &Span| span.range().contains(&instruction.range().start);
        let module = parse_module(self, self.files().find(holds)?).ok()?;
        let body = module.functions.iter().filter_map(|function| function.body).find(holds)?;
        let (mut last, mut outermost) = (None, FxHashMap::default());
        for statement in parse_body(self, body).ok()? {
            match statement {
                Statement::Loc { file, line, inlined_at } => {
                    // A call's own `.loc` comes before those of what it inlines.
                    let call = inlined_at.map(|at| outermost.get(&at).copied().unwrap_or(at));
                    outermost.insert((file, line), call.unwrap_or((file, line)));
                    last = Some(((file, line), call));
                }
                Statement::Instruction(it) if it.span.end > instruction.start => break,
                _ => {}
            }
        }
        let locate = |(index, line): (u32, u32)| {
            let &(_, name) = module.files.iter().find(|(number, _)| *number == index)?;
            // Line 0 stands for code that has no line.
            (line > 0).then(|| Location { file: name.to_owned(), line: line as usize })
        };
        let (place, call) = last?;
        Some((locate(place)?, call.and_then(locate)))
    }
}
