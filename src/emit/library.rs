//! Copies functions from the WGSL library in `shaders/` into the module being built.

use std::sync::OnceLock;

use naga::{Expression, Function, Handle, Module, Span, Statement, TypeInner};
use rustc_hash::FxHashMap;

static LIBRARIES: [Library; 4] = [
    Library::new(&[include_str!("../../shaders/dot.wgsl")]),
    Library::new(&[include_str!("../../shaders/pairs.wgsl")]),
    Library::new(&[include_str!("../../shaders/soft_float.wgsl")]),
    Library::new(&[
        include_str!("../../shaders/texture/coordinates.wgsl"),
        include_str!("../../shaders/texture/cube.wgsl"),
        include_str!("../../shaders/texture/decode.wgsl"),
        include_str!("../../shaders/texture/filter.wgsl"),
        include_str!("../../shaders/texture/level.wgsl"),
        include_str!("../../shaders/texture/mode.wgsl"),
    ]),
];

/// Files that call one another. Parsing them all takes longer than compiling most kernels, so each
/// set waits until it is needed.
struct Library {
    sources: &'static [&'static str],
    module: OnceLock<Module>,
}

impl Library {
    const fn new(sources: &'static [&'static str]) -> Self {
        Self { sources, module: OnceLock::new() }
    }

    fn module(&self) -> &Module {
        self.module.get_or_init(|| {
            let source = self.sources.concat();
            naga::front::wgsl::parse_str(&source)
                .unwrap_or_else(|error| panic!("{}", error.emit_to_string(&source)))
        })
    }

    /// The module that has a function whose declaration starts like this.
    fn declaring(start: &str) -> &'static Module {
        let text = format!("fn {start}");
        let found = LIBRARIES.iter().find(|it| it.sources.iter().any(|file| file.contains(&text)));
        found.unwrap_or_else(|| panic!("shaders/ has no {text}")).module()
    }
}

/// Remembers what one module has been given.
#[derive(Default)]
pub(super) struct Importer {
    functions: FxHashMap<&'static str, Handle<Function>>,
    constants: FxHashMap<&'static Option<String>, Handle<naga::Constant>>,
}

impl Importer {
    /// The functions whose names start with `prefix`, which lie in one library.
    pub fn names(prefix: &'static str) -> impl Iterator<Item = &'static str> {
        let functions = Library::declaring(prefix).functions.iter();
        functions.filter_map(move |(_, it)| it.name.as_deref().filter(|it| it.starts_with(prefix)))
    }

    /// Gives `module` the function of this name, and all that it uses.
    pub fn import(&mut self, name: &str, module: &mut Module) -> Handle<Function> {
        if let Some(&imported) = self.functions.get(name) {
            return imported;
        }
        let library = Library::declaring(&format!("{name}("));
        let found = library.functions.fetch_if(|function| function.name.as_deref() == Some(name));
        Import { library, module, given: self }.function(found.expect("its text declares it"))
    }
}

/// Copies from one library.
struct Import<'a> {
    library: &'static Module,
    module: &'a mut Module,
    given: &'a mut Importer,
}

impl Import<'_> {
    fn function(&mut self, original: Handle<Function>) -> Handle<Function> {
        let original = &self.library.functions[original];
        let name = original.name.as_deref().unwrap_or_default();
        if let Some(&imported) = self.given.functions.get(name) {
            return imported;
        }
        let mut function = original.clone();
        let arguments = function.arguments.iter_mut().map(|argument| &mut argument.ty);
        let locals = function.local_variables.iter_mut().map(|(_, local)| &mut local.ty);
        for ty in arguments.chain(locals).chain(function.result.as_mut().map(|it| &mut it.ty)) {
            *ty = self.ty(*ty);
        }
        for (_, expression) in function.expressions.iter_mut() {
            self.expression(expression);
        }
        self.block(&mut function.body);
        function.diagnostic_filter_leaf = None;
        let imported = self.module.functions.append(function, Span::UNDEFINED);
        self.given.functions.insert(name, imported);
        imported
    }

    /// Redirects an expression's handles into the library's module-wide arenas.
    fn expression(&mut self, expression: &mut Expression) {
        match expression {
            Expression::ZeroValue(ty)
            | Expression::Compose { ty, .. }
            | Expression::Bitcast { ty, .. } => *ty = self.ty(*ty),
            Expression::Constant(constant) => *constant = self.constant(*constant),
            Expression::CallResult(function) => *function = self.function(*function),
            _ => {}
        }
    }

    fn block(&mut self, block: &mut naga::Block) {
        for statement in block.iter_mut() {
            if let Statement::Call { function, .. } = statement {
                *function = self.function(*function);
            }
            inner_blocks(statement).for_each(|inner| self.block(inner));
        }
    }

    fn constant(&mut self, original: Handle<naga::Constant>) -> Handle<naga::Constant> {
        let original = &self.library.constants[original];
        if let Some(&imported) = self.given.constants.get(&original.name) {
            return imported;
        }
        let naga::Constant { name, ty, init } = original.clone();
        let (ty, init) = (self.ty(ty), self.initializer(init));
        let imported =
            self.module.constants.append(naga::Constant { name, ty, init }, Span::UNDEFINED);
        self.given.constants.insert(&original.name, imported);
        imported
    }

    fn initializer(&mut self, original: Handle<Expression>) -> Handle<Expression> {
        let mut expression = self.library.global_expressions[original].clone();
        self.expression(&mut expression);
        let operands = match &mut expression {
            Expression::Compose { components, .. } => &mut components[..],
            Expression::Splat { value, .. } => std::slice::from_mut(value),
            _ => &mut [],
        };
        for operand in operands {
            *operand = self.initializer(*operand);
        }
        self.module.global_expressions.append(expression, Span::UNDEFINED)
    }

    fn ty(&mut self, original: Handle<naga::Type>) -> Handle<naga::Type> {
        let mut ty = self.library.types[original].clone();
        match &mut ty.inner {
            TypeInner::Pointer { base, .. } | TypeInner::Array { base, .. } => {
                *base = self.ty(*base);
            }
            TypeInner::Struct { members, .. } => {
                members.iter_mut().for_each(|member| member.ty = self.ty(member.ty));
            }
            _ => {}
        }
        self.module.types.insert(ty, Span::UNDEFINED)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_function_imports_into_a_valid_module() {
        let (mut importer, mut module) = (Importer::default(), Module::default());
        let functions = || LIBRARIES.iter().flat_map(|it| it.module().functions.iter().rev());
        for (_, function) in functions() {
            importer.import(function.name.as_ref().unwrap(), &mut module);
        }
        // Functions and constants are known by name, so no two libraries may share one.
        assert_eq!(module.functions.len(), functions().count());
        let constants = || LIBRARIES.iter().flat_map(|it| it.module().constants.iter());
        let names: rustc_hash::FxHashSet<_> = constants().map(|(_, it)| &it.name).collect();
        assert_eq!(names.len(), constants().count());
        crate::emit::write::validate(&module).unwrap();
    }
}
