//! Parses the functions that a kernel reaches, and finds which of them are recursive.

use std::cell::OnceCell;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashSet;

use super::call::CallSite;
use super::link::FunctionId;
use super::{Program, Result};
use crate::syntax::ast::{Instruction, OperandKind, Statement};
use crate::syntax::{self, Diagnostic, MAX_STATEMENTS, SourceMap, Span};

/// Beyond this, drivers take many seconds over the copies.
const MAX_GROUPED_STATEMENTS: usize = 5000;

#[derive(Clone, Default)]
struct Node<'a> {
    reached: bool,
    body: Vec<Statement<'a>>,
    callees: Vec<FunctionId>,
    callers: Vec<FunctionId>,
    direct_calls: Vec<(FunctionId, Span)>,
    indirect_calls: usize,
    /// Whether a call through a pointer may lead here.
    is_candidate: bool,
    /// The function that stands for all those that this one both reaches and is reached by.
    component: Option<FunctionId>,
    is_recursive: bool,
}

pub struct CallGraph<'a> {
    program: &'a Program,
    sources: &'a SourceMap,
    nodes: SecondaryMap<FunctionId, Node<'a>>,
    address_taken: OnceCell<Vec<FunctionId>>,
    needs_one_group: bool,
}

impl<'a> CallGraph<'a> {
    /// Finds strongly connected components as Kosaraju does, with explicit stacks.
    pub fn new(program: &'a Program, sources: &'a SourceMap, kernel: FunctionId) -> Result<Self> {
        let nodes = SecondaryMap::new();
        let mut graph = Self {
            program,
            sources,
            nodes,
            address_taken: OnceCell::new(),
            needs_one_group: false,
        };
        let mut postorder = Vec::new();
        graph.visit(kernel)?;
        let mut path = vec![(kernel, 0)];
        while let Some((function, next)) = path.pop() {
            let Some(&callee) = graph.nodes[function].callees.get(next) else {
                postorder.push(function);
                continue;
            };
            path.push((function, next + 1));
            graph.nodes[callee].callers.push(function);
            if !graph.nodes[callee].reached {
                graph.visit(callee)?;
                path.push((callee, 0));
            }
        }
        for &root in postorder.iter().rev() {
            let mut work = vec![root];
            while let Some(function) = work.pop() {
                let node = &mut graph.nodes[function];
                if node.component.is_none() {
                    node.component = Some(root);
                    work.extend(&node.callers);
                }
            }
        }
        for &function in &postorder {
            let callees = &graph.nodes[function].callees;
            let is_recursive = callees.iter().any(|&callee| graph.calls_back(function, callee));
            graph.nodes[function].is_recursive = is_recursive;
        }
        graph.needs_one_group = graph.grouped_statements(&postorder) > MAX_GROUPED_STATEMENTS;
        graph.check_growth(&postorder)?;
        Ok(graph)
    }

    /// About how much a [group](super::call) for each call through a pointer would inline.
    fn grouped_statements(&self, functions: &[FunctionId]) -> usize {
        let nodes = functions.iter().map(|&function| &self.nodes[function]);
        let (inside, outside): (Vec<_>, Vec<_>) = nodes.partition(|node| node.is_candidate);
        let groups: usize = outside.iter().map(|node| node.indirect_calls).sum();
        groups.saturating_mul(inside.iter().map(|node| node.body.len()).sum())
    }

    /// Whether all calls through pointers should share their callees, which is slower to run.
    pub fn needs_one_group(&self) -> bool {
        self.needs_one_group
    }

    /// Refuses, before any work is done, a kernel whose direct calls alone inline too much.
    fn check_growth(&self, postorder: &[FunctionId]) -> Result {
        let mut sizes = SecondaryMap::<FunctionId, usize>::new();
        for &function in postorder {
            let mut inlined = 0;
            for &(callee, span) in &self.nodes[function].direct_calls {
                inlined += if self.calls_back(function, callee) { 0 } else { sizes[callee] };
                if inlined > MAX_STATEMENTS {
                    return Err(inlines_too_much(span));
                }
            }
            sizes[function] = inlined + self.body(function).len();
        }
        Ok(())
    }

    pub fn body(&self, function: FunctionId) -> &[Statement<'a>] {
        &self.nodes[function].body
    }

    /// Whether `callee`, which `caller` calls, may in turn call `caller`.
    pub fn calls_back(&self, caller: FunctionId, callee: FunctionId) -> bool {
        self.nodes[caller].component == self.nodes[callee].component
    }

    pub fn is_recursive(&self, function: FunctionId) -> bool {
        self.nodes[function].is_recursive
    }

    /// The functions that an indirect call may reach, going by its numbers of operands.
    pub fn candidates(&self, site: &CallSite) -> Vec<FunctionId> {
        let fits = |&id: &FunctionId| {
            let function = &self.program.links.functions[id];
            function.body.is_some() && !function.is_kernel && site.fits(function)
        };
        let address_taken = self.address_taken.get_or_init(|| self.find_address_taken());
        address_taken.iter().copied().filter(fits).collect()
    }

    fn visit(&mut self, id: FunctionId) -> Result {
        let function = &self.program.links.functions[id];
        let body = function.body.map(|body| syntax::parse_body(self.sources, body));
        let body = body.transpose()?.unwrap_or_default();
        let (mut callees, mut direct_calls) = (Vec::new(), Vec::new());
        let mut signatures = FxHashSet::default();
        for call in instructions(&body).filter(|instruction| instruction.opcode == "call") {
            let site = CallSite::new(&call.operands, call.span)?;
            if !site.is_indirect {
                let callee = self.program.links.function(function.file, site.name);
                direct_calls.extend(callee.map(|callee| (callee, call.span)));
                callees.extend(callee);
                continue;
            }
            self.nodes[id].indirect_calls += 1;
            if signatures.insert((site.results.len(), site.arguments.len())) {
                for callee in self.candidates(&site) {
                    self.nodes[callee].is_candidate = true;
                    callees.push(callee);
                }
            }
        }
        callees.sort();
        callees.dedup();
        let node = &mut self.nodes[id];
        (node.reached, node.body, node.callees) = (true, body, callees);
        node.direct_calls = direct_calls;
        Ok(())
    }

    /// Looks through the whole program, since one kernel may call a pointer that another stored.
    fn find_address_taken(&self) -> Vec<FunctionId> {
        let links = &self.program.links;
        let mut taken = self.program.data.function_pointers.clone();
        for function in links.functions.values() {
            // A body that does not parse never runs, so it takes no address.
            let body = function.body.and_then(|body| syntax::parse_body(self.sources, body).ok());
            for instruction in instructions(&body.unwrap_or_default()) {
                let is_value = instruction.opcode != "call";
                taken.extend(instruction.operands.iter().filter_map(
                    |operand| match operand.kind {
                        OperandKind::Name { name, .. } if is_value => {
                            links.function(function.file, name)
                        }
                        _ => None,
                    },
                ));
            }
        }
        taken.sort();
        taken.dedup();
        taken
    }
}

pub fn inlines_too_much(call: Span) -> Diagnostic {
    Diagnostic::new(call, format!("inlining adds over {MAX_STATEMENTS} statements to the kernel"))
}

fn instructions<'b, 'a>(body: &'b [Statement<'a>]) -> impl Iterator<Item = &'b Instruction<'a>> {
    body.iter().filter_map(|statement| match statement {
        Statement::Instruction(instruction) => Some(instruction),
        _ => None,
    })
}
