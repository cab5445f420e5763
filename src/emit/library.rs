//! Copies functions from the WGSL library in `shaders/` into the module being built.

use std::sync::LazyLock;

use naga::{Expression, Function, Handle, Module, Span, Statement, TypeInner};
use rustc_hash::FxHashMap;

const SOURCES: &[&str] = &[
    include_str!("../../shaders/dot.wgsl"),
    include_str!("../../shaders/native.wgsl"),
    include_str!("../../shaders/pairs.wgsl"),
    include_str!("../../shaders/soft_float.wgsl"),
];

static LIBRARY: LazyLock<Module> = LazyLock::new(|| {
    let source = SOURCES.concat();
    naga::front::wgsl::parse_str(&source)
        .unwrap_or_else(|error| panic!("{}", error.emit_to_string(&source)))
});

/// Remembers what one module has been given.
#[derive(Default)]
pub(super) struct Importer {
    functions: FxHashMap<Handle<Function>, Handle<Function>>,
    constants: FxHashMap<Handle<naga::Constant>, Handle<naga::Constant>>,
}

impl Importer {
    /// The names of all the library's functions.
    pub fn names() -> impl Iterator<Item = &'static str> {
        LIBRARY.functions.iter().filter_map(|(_, function)| function.name.as_deref())
    }

    /// Gives `module` the function of this name, and all that it uses.
    pub fn import(&mut self, name: &str, module: &mut Module) -> Handle<Function> {
        let found = LIBRARY.functions.fetch_if(|function| function.name.as_deref() == Some(name));
        self.function(found.unwrap_or_else(|| panic!("shaders/ has no function {name}")), module)
    }

    fn function(&mut self, original: Handle<Function>, module: &mut Module) -> Handle<Function> {
        if let Some(&imported) = self.functions.get(&original) {
            return imported;
        }
        let mut function = LIBRARY.functions[original].clone();
        let arguments = function.arguments.iter_mut().map(|argument| &mut argument.ty);
        let locals = function.local_variables.iter_mut().map(|(_, local)| &mut local.ty);
        for ty in arguments.chain(locals).chain(function.result.as_mut().map(|it| &mut it.ty)) {
            *ty = import_type(*ty, module);
        }
        for (_, expression) in function.expressions.iter_mut() {
            self.expression(expression, module);
        }
        self.block(&mut function.body, module);
        function.diagnostic_filter_leaf = None;
        let imported = module.functions.append(function, Span::UNDEFINED);
        self.functions.insert(original, imported);
        imported
    }

    /// Redirects an expression's handles into the library's module-wide arenas.
    fn expression(&mut self, expression: &mut Expression, module: &mut Module) {
        match expression {
            Expression::ZeroValue(ty)
            | Expression::Compose { ty, .. }
            | Expression::Bitcast { ty, .. } => *ty = import_type(*ty, module),
            Expression::Constant(constant) => *constant = self.constant(*constant, module),
            Expression::CallResult(function) => *function = self.function(*function, module),
            _ => {}
        }
    }

    fn block(&mut self, block: &mut naga::Block, module: &mut Module) {
        for statement in block.iter_mut() {
            if let Statement::Call { function, .. } = statement {
                *function = self.function(*function, module);
            }
            inner_blocks(statement).for_each(|inner| self.block(inner, module));
        }
    }

    fn constant(
        &mut self,
        original: Handle<naga::Constant>,
        module: &mut Module,
    ) -> Handle<naga::Constant> {
        if let Some(&imported) = self.constants.get(&original) {
            return imported;
        }
        let naga::Constant { name, ty, init } = LIBRARY.constants[original].clone();
        let (ty, init) = (import_type(ty, module), self.initializer(init, module));
        let imported = module.constants.append(naga::Constant { name, ty, init }, Span::UNDEFINED);
        self.constants.insert(original, imported);
        imported
    }

    fn initializer(
        &mut self,
        original: Handle<Expression>,
        module: &mut Module,
    ) -> Handle<Expression> {
        let mut expression = LIBRARY.global_expressions[original].clone();
        self.expression(&mut expression, module);
        let operands = match &mut expression {
            Expression::Compose { components, .. } => &mut components[..],
            Expression::Splat { value, .. } => std::slice::from_mut(value),
            _ => &mut [],
        };
        for operand in operands {
            *operand = self.initializer(*operand, module);
        }
        module.global_expressions.append(expression, Span::UNDEFINED)
    }
}

/// The blocks that lie directly within a statement.
pub(super) fn inner_blocks(statement: &mut Statement) -> impl Iterator<Item = &mut naga::Block> {
    let blocks = match statement {
        Statement::Block(inner) => vec![inner],
        Statement::If { accept: first, reject: second, .. }
        | Statement::Loop { body: first, continuing: second, .. } => vec![first, second],
        Statement::Switch { cases, .. } => cases.iter_mut().map(|case| &mut case.body).collect(),
        _ => Vec::new(),
    };
    blocks.into_iter()
}

fn import_type(original: Handle<naga::Type>, module: &mut Module) -> Handle<naga::Type> {
    let mut ty = LIBRARY.types[original].clone();
    match &mut ty.inner {
        TypeInner::Pointer { base, .. } | TypeInner::Array { base, .. } => {
            *base = import_type(*base, module);
        }
        TypeInner::Struct { members, .. } => {
            members.iter_mut().for_each(|member| member.ty = import_type(member.ty, module));
        }
        _ => {}
    }
    module.types.insert(ty, Span::UNDEFINED)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_function_imports_into_a_valid_module() {
        let (mut importer, mut module) = (Importer::default(), Module::default());
        for (function, _) in LIBRARY.functions.iter().rev() {
            importer.function(function, &mut module);
        }
        assert_eq!(module.functions.len(), LIBRARY.functions.len());
        crate::emit::write::validate(&module).unwrap();
    }
}
