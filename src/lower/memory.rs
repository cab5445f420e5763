//! Loads, stores and fences.

use smallvec::smallvec;

use super::address::Segment;
use super::copy::mark;
use super::{Context, Family, Result, Ty, immediate, packed, plain, typed};
use crate::ir::asynchronous::Async;
use crate::ir::memory::{Access, AtomicOp, Order, Scope};
use crate::ir::{Op, Value, Values};
use crate::syntax::ast::{Operand, OperandKind};

const TYPES: &[Ty] = {
    use Ty::*;
    &[B8, B16, B32, B64, B128, U8, U16, U32, U64, S8, S16, S32, S64, F16, F16x2, F32, F64]
};

pub static FAMILY: Family = Family {
    title: "Loads, stores and fences",
    entries: &[
        typed("ld", TYPES, ld),
        typed("ldu", TYPES, ld),
        typed("st", TYPES, st),
        typed("st.async", TYPES, |cx, ty| cx.counted_on_mbarrier(ty, st_async)),
        plain("membar", fence),
        plain("fence", fence),
        plain("membar.proxy", proxy_fence),
        plain("fence.proxy", proxy_fence),
    ],
};

/// The widest access that the IR has.
const MAX_ACCESS_BYTES: usize = 16;

/// What limits a fence to some accesses. A fence without it does as well.
const RESTRICTIONS: &[&str] = &[
    "sync_restrict::shared::cta",
    "sync_restrict::shared::cluster",
    "sync_restrict::shared::cluster::read",
];

/// How an instruction orders its access among others.
#[derive(Clone, Copy)]
pub struct Ordering {
    pub order: Order,
    pub release: Option<Scope>,
    pub acquire: Option<Scope>,
}

impl Ordering {
    pub fn unfenced(order: Order) -> Self {
        Self { order, release: None, acquire: None }
    }

    pub fn access(self, segment: Segment, bytes: usize) -> Access {
        let order = match (segment, self.order) {
            (Segment::Const | Segment::Param, _) => Order::Invariant,
            (Segment::Local, _) => Order::Weak,
            (Segment::Shared, Order::Relaxed(_)) => Order::Relaxed(Scope::Block),
            (_, order) => order,
        };
        Access { order, ..Access::weak(segment.space(), bytes as u8) }
    }
}

impl Context<'_> {
    pub(super) fn take_scope(&mut self) -> Option<Scope> {
        let device = ["cluster", "gpu", "gl", "sys"];
        self.choose(&[("cta", Scope::Block)])
            .or_else(|| self.take_any(&device).then_some(Scope::Device))
    }

    /// Takes the scope of a fence.
    pub(super) fn require_scope(&mut self) -> Result<Scope> {
        self.take_scope().ok_or_else(|| self.error("a fence needs a scope"))
    }

    /// Takes the scope, and whichever of `semantics` is there. Gives `None` if none is.
    pub(super) fn take_ordering(&mut self, semantics: &[&str]) -> Option<Ordering> {
        let word = self.take_with(|word| semantics.contains(&word).then_some(word))?;
        let scope = self.take_scope().unwrap_or(Scope::Device);
        Some(Ordering {
            order: Order::Relaxed(scope),
            release: matches!(word, "release" | "acq_rel").then_some(scope),
            acquire: matches!(word, "acquire" | "acq_rel").then_some(scope),
        })
    }

    /// Takes the scope of an atomic that names no semantics.
    pub(super) fn take_relaxed(&mut self) -> Ordering {
        Ordering::unfenced(Order::Relaxed(self.take_scope().unwrap_or(Scope::Device)))
    }

    pub(super) fn fence(&mut self, scope: Option<Scope>) {
        if let Some(scope) = scope {
            self.inst(Op::Fence(scope), &[]);
        }
    }

    /// Takes what only advises the caches. Call it once the other operands are taken.
    pub(super) fn take_cache_hints(&mut self) -> Result {
        self.take_any(&["ca", "cg", "cs", "lu", "wb", "wt"]);
        self.take_any(&["L2::64B", "L2::128B", "L2::256B"]);
        self.take_any(&["L1::evict_normal", "L1::evict_unchanged", "L1::evict_first"]);
        self.take_any(&["L1::evict_last", "L1::no_allocate"]);
        self.take_any(&["L2::evict_normal", "L2::evict_first", "L2::evict_last"]);
        if self.take("L2::cache_hint") {
            self.source(Ty::B64)?;
        }
        Ok(())
    }
}

/// What `ld` and `st` have in common. `fenced` is `acquire` or `release`.
fn take_form(cx: &mut Context, fenced: &str) -> (Segment, Ordering, usize) {
    let is_functions_own = !cx.function().is_kernel && cx.take("param");
    let segment = if is_functions_own { Segment::Local } else { cx.take_segment() };
    cx.take("mmio");
    let ordering = cx.take_ordering(&["relaxed", fenced]).unwrap_or_else(|| {
        let order = cx.choose(&[("volatile", Order::Volatile), ("weak", Order::Weak)]);
        Ordering::unfenced(order.unwrap_or(Order::Weak))
    });
    (segment, ordering, cx.take_vector())
}

/// The accesses that move `bytes`, each with its address.
fn pieces(cx: &mut Context, address: Value, bytes: usize) -> Values {
    (0..bytes as i64).step_by(MAX_ACCESS_BYTES).map(|offset| cx.displace(address, offset)).collect()
}

/// Only an atomic is indivisible at 16 bytes.
fn needs_atomic(access: Access, ty: Ty) -> bool {
    ty == Ty::B128 && matches!(access.order, Order::Relaxed(_))
}

fn ld(cx: &mut Context, ty: Ty) -> Result {
    let is_param = cx.names_param();
    let (segment, mut ordering, lanes) = take_form(cx, "acquire");
    if ordering.order == Order::Weak {
        let fresh = Order::Relaxed(Scope::Device);
        let order = cx.choose(&[("nc", Order::Invariant), ("cv", fresh)]);
        ordering.order = order.unwrap_or(Order::Weak);
    }
    let [d, a] = cx.operands()?;
    cx.take_cache_hints()?;
    let (segment, address) = cx.address(a, segment)?;
    let bytes = ty.bytes() as usize * lanes;
    let access = ordering.access(segment, bytes.min(MAX_ACCESS_BYTES));
    let mut words = Values::new();
    for address in pieces(cx, address, bytes) {
        if needs_atomic(access, ty) {
            let zero = cx.b64(0);
            let op = Op::Atomic(AtomicOp::CompareExchange, access);
            let halves = cx.inst(op, &[address, zero, zero, zero, zero]);
            words.extend(cx.join_words(&halves, ty));
        } else if is_param && cx.is_packed(a, access) {
            words.extend(packed::load(cx, access, address));
        } else {
            words.extend(cx.load(access, address));
        }
    }
    cx.fence(ordering.acquire);
    let values = cx.split_words(&words, ty, lanes);
    for (element, parts) in cx.elements(d, lanes)?.iter().zip(values.chunks(ty.parts())) {
        match *parts {
            [value] => cx.write_relaxed(element, ty, value)?,
            _ => cx.write_parts(element, ty, parts)?,
        }
    }
    Ok(())
}

fn st(cx: &mut Context, ty: Ty) -> Result {
    let is_param = cx.names_param();
    let (segment, ordering, lanes) = take_form(cx, "release");
    let [a, b] = cx.operands()?;
    cx.take_cache_hints()?;
    let (segment, address) = cx.address(a, segment)?;
    if segment.is_read_only() {
        return Err(cx.error("constants and a kernel's parameters are read-only"));
    }
    let elements = cx.elements(b, lanes)?;
    // A `_` leaves its element of memory as it is, so the others are stored one by one.
    let is_sink = |element: &Operand| element.kind == OperandKind::Sink;
    let group = if elements.iter().any(is_sink) && lanes > 1 { 1 } else { lanes };
    let bytes = ty.bytes() as usize * group;
    let access = ordering.access(segment, bytes.min(MAX_ACCESS_BYTES));
    cx.fence(ordering.release);
    for (index, elements) in elements.chunks(group).enumerate() {
        if group < lanes && is_sink(&elements[0]) {
            continue;
        }
        let mut values = Values::new();
        for element in elements {
            values.extend(match ty {
                Ty::B128 => cx.read_parts(element, ty)?,
                _ => smallvec![cx.read_relaxed(element, ty)?],
            });
        }
        let words = cx.join_words(&values, ty);
        let start = cx.displace(address, (index * bytes) as i64);
        for (address, words) in pieces(cx, start, bytes).into_iter().zip(words.chunks(4)) {
            if needs_atomic(access, ty) {
                let halves = cx.split_words(words, ty, 1);
                cx.inst(Op::Atomic(AtomicOp::Exchange, access), &[address, halves[0], halves[1]]);
            } else if is_param && cx.is_packed(a, access) {
                packed::store(cx, access, address, words);
            } else {
                cx.store(access, address, words);
            }
        }
    }
    Ok(())
}

fn st_async(cx: &mut Context, ty: Ty) -> Result {
    cx.take("cluster");
    st(cx, ty)
}

/// The IR's one fence is as strong as the strongest form.
fn fence(cx: &mut Context) -> Result {
    cx.take_any(&["sc", "acq_rel", "acquire", "release"]);
    if cx.take("mbarrier_init") {
        cx.expect("cluster")?;
        return mark(cx, Async::Release);
    }
    cx.take_any(RESTRICTIONS);
    let scope = cx.require_scope()?;
    cx.fence(Some(scope));
    Ok(())
}

/// Every access goes through the generic proxy, so there are no others to order it with.
fn proxy_fence(cx: &mut Context) -> Result {
    cx.require(&["alias", "async", "async::generic", "tensormap::generic"].map(|kind| (kind, ())))?;
    cx.take_any(&["global", "shared::cta", "shared::cluster"]);
    cx.take_any(RESTRICTIONS);
    cx.take_any(&["acquire", "release"]);
    cx.take_scope();
    if let Some(address) = cx.optional_operand() {
        cx.address(address, Segment::Generic)?;
        immediate(cx.operand()?)?;
    }
    Ok(())
}
