//! The typed arrays through which a shader sees each space.
//!
//! Where views may overlap, each access takes the one that fits it. Elsewhere a space has a single
//! view, whose element suits every access that the kernel makes to it.

use std::num::NonZeroU32;

use naga::{
    AddressSpace, ArraySize, BinaryOperator, Expression, Handle, MemoryDecorations, Scalar,
    StorageAccess, TypeInner,
};
use rustc_hash::FxHashMap;

use super::builder::Expr;
use super::{Emitter, Resource};
use crate::ir::memory::{Access, Order, Scope, Space};
use crate::ir::sync::SubgroupOp;
use crate::ir::{Function, Op};
use crate::target::Target;

/// Ends the name of a view of bytes. naga has no 8-bit type, so the view is declared with 16-bit
/// elements, and finishing narrows them.
pub const BYTE_VIEW_SUFFIX: &str = "_bytes";

/// Starts the name of a view of shared memory. If there are several, finishing overlaps them.
pub const SHARED_VIEW_PREFIX: &str = "shared_memory";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Element {
    /// This many bytes: an integer, or a vector of words.
    Plain(u8),
    Atomic(Scalar),
}

impl Element {
    pub fn bytes(self) -> u8 {
        match self {
            Self::Plain(bytes) => bytes,
            Self::Atomic(scalar) => scalar.width,
        }
    }

    pub fn scalar(self) -> Scalar {
        match self {
            Self::Plain(1 | 2) => Scalar::U16,
            Self::Plain(_) => Scalar::U32,
            Self::Atomic(scalar) => scalar,
        }
    }

    /// The element that fits an access exactly.
    fn fitting(access: Access) -> Self {
        match access.bytes {
            4 if !access.is_plain() => Self::Atomic(Scalar::U32),
            8 if !access.is_plain() => Self::Atomic(Scalar::U64),
            bytes => Self::Plain(bytes),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct View {
    space: Space,
    array: Handle<Expression>,
    pub element: Element,
}

pub(super) struct Views {
    /// The element of each space that has only one view.
    single: FxHashMap<Space, Element>,
    /// Whether plain accesses must be seen by other blocks, because a fence orders them.
    coherent: bool,
    loads_tiles: bool,
    /// By space, element and whether it is read-only.
    declared: FxHashMap<(Space, Element, bool), View>,
    /// The bindings after the interface's own, each a further view of a window.
    pub repeated_bindings: Vec<Resource>,
}

impl Views {
    pub fn new(func: &Function, target: &Target) -> Self {
        let coherent = func.any_op(|op| op == Op::Fence(Scope::Device));
        let is_published = target.publishes_by_atomics(func);
        let mut uses = FxHashMap::<Space, Uses>::default();
        for op in func.reachable_insts().map(|inst| func.insts[inst].op) {
            if let Some(access) = op.access() {
                uses.entry(access.space).or_default().add(op, access);
            }
        }
        let element = |(space, uses): (Space, Uses)| {
            let is_storage = matches!(space, Space::Window(_) | Space::Scratch);
            let element = if uses.has_atomics || (is_storage && is_published) {
                Element::Atomic(Scalar::U32)
            } else if is_storage {
                // A load can take part of an element, but a store to a part may rewrite the rest.
                Element::Plain(uses.narrowest_store.unwrap_or(uses.widest))
            } else {
                Element::Plain(uses.narrowest.unwrap_or(uses.widest))
            };
            (!target.has_overlapping_views(space)).then_some((space, element))
        };
        let mut single: FxHashMap<_, _> = uses.into_iter().filter_map(element).collect();
        single.insert(Space::Param, Element::Plain(4));
        let loads_tiles = func.any_op(|op| matches!(op, Op::Subgroup(SubgroupOp::LoadMatrix(..))));
        Self {
            single,
            coherent,
            loads_tiles,
            declared: FxHashMap::default(),
            repeated_bindings: Vec::new(),
        }
    }
}

/// The accesses to one space, with their sizes in bytes.
#[derive(Default)]
struct Uses {
    has_atomics: bool,
    widest: u8,
    narrowest: Option<u8>,
    narrowest_store: Option<u8>,
}

impl Uses {
    fn add(&mut self, op: Op, access: Access) {
        let narrow =
            |least: &mut Option<u8>| *least = Some(access.bytes.min(least.unwrap_or(u8::MAX)));
        self.has_atomics |= matches!(op, Op::Atomic(..)) || !access.is_plain();
        self.widest = self.widest.max(access.bytes);
        narrow(&mut self.narrowest);
        if matches!(op, Op::Store(_)) {
            narrow(&mut self.narrowest_store);
        }
    }
}

impl Emitter<'_> {
    /// The view for a load or a store. Its element is never larger than a store.
    pub(super) fn view(&mut self, access: Access) -> View {
        match self.views.single.get(&access.space) {
            Some(&element) => self.view_of(access.space, element, access.space == Space::Param),
            None => {
                let element = Element::fitting(access);
                // Stock wgpu lets no buffer be both read-only and writable.
                let read_only = access.order == Order::Invariant && self.target.finishing.is_some();
                self.view_of(access.space, element, read_only)
            }
        }
    }

    pub(super) fn view_of(&mut self, space: Space, element: Element, read_only: bool) -> View {
        let key = (space, element, read_only);
        if let Some(&view) = self.views.declared.get(&key) {
            return view;
        }
        let view = View { space, array: self.declare_view(space, element, read_only), element };
        self.views.declared.insert(key, view);
        view
    }

    fn declare_view(
        &mut self,
        space: Space,
        element: Element,
        read_only: bool,
    ) -> Handle<Expression> {
        let base = match element {
            Element::Plain(bytes) => self.b.vector_ty(element.scalar(), bytes.div_ceil(4).into()),
            Element::Atomic(scalar) => self.b.ty(TypeInner::Atomic(scalar)),
        };
        let bytes = u32::from(element.bytes());
        let fixed = |total: u32| {
            ArraySize::Constant(NonZeroU32::new(total.div_ceil(bytes)).unwrap_or(NonZeroU32::MIN))
        };
        let size = match space {
            Space::Shared => fixed(self.func.shared_bytes),
            Space::Local => fixed(self.func.local_bytes),
            _ => ArraySize::Dynamic,
        };
        let ty = self.b.ty(TypeInner::Array { base, size, stride: bytes.max(2) });
        if space == Space::Local {
            return self.b.variable(ty);
        }

        let number = self.views.declared.keys().filter(|key| key.0 == space).count() as u32;
        let binding = self.interface.binding(space).map(|first| self.bind_view(first, number));
        let access = StorageAccess::LOAD
            | if read_only { StorageAccess::empty() } else { StorageAccess::STORE };
        let is_atomic = matches!(element, Element::Atomic(_));
        // The memory model of naga's matrices forbids the decoration, and its atomics need none.
        let is_allowed = self.target.coherent_bindings
            && (self.func.staging.is_none() || self.target.finishing.is_some());
        // Atomics are coherent anyway, and naga's MSL passes them to functions that do not say so.
        let is_wanted =
            if is_atomic { self.target.finishing.is_some() } else { self.views.coherent };
        let coherent = is_allowed && is_wanted && binding.is_some() && !read_only;
        let name = match space {
            Space::Window(slot) => format!("window{slot}"),
            Space::Shared => SHARED_VIEW_PREFIX.into(),
            _ => format!("{space:?}").to_lowercase(),
        };
        let suffix = if bytes == 1 { BYTE_VIEW_SUFFIX } else { "" };
        self.b.global(naga::GlobalVariable {
            name: Some(format!("{name}_view{number}{suffix}")),
            space: binding.map_or(AddressSpace::WorkGroup, |_| AddressSpace::Storage { access }),
            binding,
            ty,
            init: None,
            memory_decorations: match coherent {
                true => MemoryDecorations::COHERENT,
                false => MemoryDecorations::empty(),
            },
        })
    }

    /// The binding of a buffer's view of this number.
    fn bind_view(&mut self, first: u32, number: u32) -> naga::ResourceBinding {
        if number == 0 || self.target.finishing.is_some() {
            // Finishing folds the groups into group 0.
            return naga::ResourceBinding { group: number, binding: first };
        }
        let (own, repeated) = (&self.interface.bindings, &mut self.views.repeated_bindings);
        let binding = (own.len() + repeated.len()) as u32;
        repeated.push(own[first as usize]);
        naga::ResourceBinding { group: 0, binding }
    }

    /// A pointer to the word at `address + offset`, in a view of vectors.
    pub(super) fn word(&mut self, view: View, address: Expr, offset: u32) -> Handle<Expression> {
        let [offset, two, last] =
            [offset, 2, u32::from(view.element.bytes()) / 4 - 1].map(|it| self.b.u32(it));
        let address = self.b.binary(BinaryOperator::Add, address, offset);
        let base = self.element(view, address, 0);
        let word = self.b.binary(BinaryOperator::ShiftRight, address, two);
        let index = self.b.binary(BinaryOperator::And, word, last).handle;
        self.b.append(Expression::Access { base, index })
    }

    /// A pointer to the element at `address + offset`, in bytes.
    pub(super) fn element(&mut self, view: View, address: Expr, offset: u32) -> Handle<Expression> {
        let shift = view.element.bytes().ilog2();
        let mut index = address;
        // Drivers fold a constant that is added last into the access. Without a mask, which changes
        // nothing, NVIDIA's adds it first and then clears the low bits of each address in a ring of
        // tiles. Elsewhere it sees the alignment, and the mask would only be in its way.
        let is_masked = view.space == Space::Shared && shift > 2 && offset != 0;
        let mask = match is_masked && self.views.loads_tiles {
            true => (self.target.max_shared_bytes.next_power_of_two() - 1) >> shift,
            false => 0,
        };
        for (op, operand) in [
            (BinaryOperator::ShiftRight, shift),
            (BinaryOperator::And, mask),
            (BinaryOperator::Add, offset >> shift),
        ] {
            if operand != 0 {
                let operand = self.b.u32(operand);
                index = self.b.binary(op, index, operand);
            }
        }
        self.b.append(Expression::Access { base: view.array, index: index.handle })
    }
}
