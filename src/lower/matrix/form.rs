//! The modifiers that `mma` and `wmma.mma` have in common.

use super::{Context, Result, register_type};
use crate::ir::float::Rounding;
use crate::ir::matrix::{Element, Product};
use crate::ir::sync::WARP_SIZE;
use crate::ir::{Value, Values};
use crate::lower::float::ROUNDINGS;
use crate::syntax::Diagnostic;
use crate::syntax::ast::Operand;

#[derive(Clone, Copy)]
pub(super) struct Form {
    /// M, N and K.
    pub shape: [u32; 3],
    /// For A and B.
    pub row_major: [bool; 2],
    pub product: Product,
    pub c: Element,
    pub d: Element,
}

/// Takes `.sync`, and `.aligned`, which early versions of PTX leave out.
pub(super) fn take_sync(cx: &mut Context) -> Result {
    cx.take("aligned");
    cx.expect("sync")
}

pub(super) fn take_row_major(cx: &mut Context) -> Result<bool> {
    cx.require(&[("row", true), ("col", false)])
}

/// Takes a shape whose sides are powers of two.
pub(super) fn take_shape(cx: &mut Context) -> Result<[u32; 3]> {
    take_shape_if(cx, u16::is_power_of_two)
}

pub(super) fn take_shape_if(cx: &mut Context, is_side: fn(u16) -> bool) -> Result<[u32; 3]> {
    let shape = cx.take_with(|word| {
        let (m, rest) = word.strip_prefix('m')?.split_once('n')?;
        let (n, k) = rest.split_once('k')?;
        let side = |text: &str| text.parse().ok().filter(|&it| is_side(it));
        Some([side(m)?, side(n)?, side(k)?].map(u32::from))
    });
    shape.ok_or_else(|| cx.error(format!("this `{}` needs a valid shape", cx.opcode())))
}

impl Form {
    /// `padded` tells whether an `.e2m1` takes a whole byte.
    pub fn take(cx: &mut Context, padded: bool) -> Result<Self> {
        use Element::{B1, E2m1, F16, F32, F64, PaddedE2m1, S32};
        take_sync(cx)?;
        let (shape, row_major) = (take_shape(cx)?, [take_row_major(cx)?, take_row_major(cx)?]);
        let types = std::iter::from_fn(|| cx.take_with(Element::parse));
        let types: Vec<_> =
            types.map(|it| if padded && it == E2m1 { PaddedE2m1 } else { it }).collect();
        let (d, product, c) = match types[..] {
            [d, a, b, c] => (d, Product::new(a, b), c),
            [d, c] if cx.opcode() == "wmma" => (d, Product::new(F16, F16), c),
            _ => return Err(cx.error(format!("this `{}` needs four types", cx.opcode()))),
        };
        let suits = |product: &Product| {
            let sums: &[Element] = match product.a {
                F64 => &[F64],
                a if a.is_integer() => &[S32],
                a if a == F16 || a.small_float().is_some() => &[F16, F32],
                _ => &[F32],
            };
            sums.contains(&c) && sums.contains(&d)
        };
        let mut product = product.filter(suits).ok_or_else(|| {
            cx.error(format!("`{}` does not take these types together", cx.opcode()))
        })?;
        match product.a {
            B1 => {
                product.xor = cx.require(&[("and", false), ("xor", true)])?;
                cx.expect("popc")?;
            }
            F64 => product.rounding = cx.choose(&ROUNDINGS).unwrap_or(Rounding::Nearest),
            _ => product.saturates = d == S32 && cx.take("satfinite"),
        }
        Ok(Self { shape, row_major, product, c, d })
    }

    pub fn unknown(self, cx: &Context) -> Diagnostic {
        cx.error(format!("`{}` has no form with this shape, layout and types", cx.opcode()))
    }

    /// Reads C, with one value for each element.
    pub fn read_sums<'a>(self, cx: &mut Context<'a>, c: &Operand<'a>) -> Result<Values> {
        let (ty, elements) = (register_type(self.c), self.shape[0] * self.shape[1] / WARP_SIZE);
        let registers = cx.read_vector(c, ty, (elements * self.c.bits() / ty.bits()) as usize)?;
        Ok(self.c.unpack_sums(cx, &registers))
    }

    pub fn write_sums<'a>(self, cx: &mut Context<'a>, d: &Operand<'a>, sums: &[Value]) -> Result {
        let registers = self.d.pack_sums(cx, sums);
        cx.write_vector(d, register_type(self.d), &registers)
    }
}
