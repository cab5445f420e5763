//! `wmma`, as tilings of `mma`. PTX leaves its fragments' layouts open, and these are the H100's.

use super::form::{take_row_major, take_shape, take_sync};
use super::tiles::Transfer;
use super::{Context, Form, Result, register_type, synchronized};
use crate::ir::matrix::{Element, Fragment, Product, TILE_LINES};
use crate::ir::memory::Space;
use crate::ir::{Builder, Type, Value, Values};
use crate::lower::Ty;
use crate::lower::warp::sync_whole_warp;
use crate::syntax::ast::Operand;

/// A fragment of f16 factors is repeated to fill this many registers.
const HALF_REGISTERS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    A,
    B,
    Sums,
}

#[derive(Clone, Copy)]
struct Matrix {
    role: Role,
    shape: [u32; 3],
    element: Element,
}

/// A product with fewer rows than columns is computed transposed, as `Bt * At`.
fn is_transposed([m, n, _]: [u32; 3]) -> bool {
    m < n
}

impl Matrix {
    fn exists(self) -> bool {
        use Element::{B1, Bf16, F16, F32, F64, S4, S8, S32, Tf32, U4, U8};
        let (factors, sums): (&[Element], &[Element]) = match self.shape {
            [16, 16, 16] | [8, 32, 16] | [32, 8, 16] => (&[F16, Bf16, S8, U8], &[F16, F32, S32]),
            [16, 16, 8] => (&[Tf32], &[F32]),
            [8, 8, 4] => (&[F64], &[F64]),
            [8, 8, 32] => (&[S4, U4], &[S32]),
            [8, 8, 128] => (&[B1], &[S32]),
            _ => return false,
        };
        (if self.role == Role::Sums { sums } else { factors }).contains(&self.element)
    }

    /// The number of lines, their length, and whether they are the matrix's rows.
    fn lines(self) -> (u32, u32, bool) {
        let [m, n, k] = self.shape;
        match self.role {
            Role::A => (m, k, true),
            Role::B => (n, k, false),
            Role::Sums if is_transposed(self.shape) => (n, m, false),
            Role::Sums => (m, n, true),
        }
    }

    fn fragment(self) -> Fragment {
        let (lines, length, _) = self.lines();
        let is_right = self.role == if is_transposed(self.shape) { Role::A } else { Role::B };
        let stack = if is_right || lines == TILE_LINES { 1 } else { 2 };
        match self.role {
            Role::Sums => Fragment::sums(stack, length),
            _ => Fragment::factor(stack, length, self.element.bits()),
        }
    }

    /// The registers that hold each element once, and those that the instruction names.
    fn registers(self) -> (usize, usize) {
        let bits = self.fragment().elements(self.lines().0) * self.element.bits();
        let distinct = (bits / register_type(self.element).bits()) as usize;
        let repeats = self.element == Element::F16 && self.role != Role::Sums;
        (distinct, if repeats { HALF_REGISTERS } else { distinct })
    }

    fn read<'a>(self, cx: &mut Context<'a>, operand: &Operand<'a>) -> Result<Values> {
        let (distinct, named) = self.registers();
        Ok(cx.read_vector(operand, register_type(self.element), named)?[..distinct].into())
    }

    /// Takes the modifiers and the stride of a load or store at `p`.
    fn take_in_memory<'a>(
        cx: &mut Context<'a>,
        role: Role,
        p: &Operand<'a>,
    ) -> Result<(Self, Transfer, impl Fn(&mut Builder, Value) -> Value + use<>)> {
        take_sync(cx)?;
        let (row_major, shape) = (take_row_major(cx)?, take_shape(cx)?);
        let matrix = cx.take_with(Element::parse).map(|element| Self { role, shape, element });
        let matrix = matrix
            .filter(|it| it.exists() && (it.element.bits() >= 8 || row_major == it.lines().2));
        let matrix = matrix.ok_or_else(|| cx.error("`wmma` has no such matrix"))?;
        let named = cx.take_segment();
        let (segment, base) = cx.address(p, named)?;
        if !segment.is_common() {
            return Err(cx.error("a matrix must lie in global or shared memory"));
        }

        let ((lines, length, are_rows), bits) = (matrix.lines(), matrix.element.bits());
        let transposed = are_rows != row_major;
        let mut stride = match cx.optional_operand() {
            Some(stride) => cx.read(stride, Ty::U32)?,
            None => cx.b32(if transposed { lines } else { length }),
        };
        let is_wide = cx.ty(base) == Type::B64;
        if is_wide {
            stride = cx.zero_extend(stride);
        }
        let stride = if bits < 8 { cx.div_u(stride, 8 / bits) } else { cx.mul(stride, bits / 8) };
        let rows = move |b: &mut Builder, row| {
            let row = if is_wide { b.zero_extend(row) } else { row };
            let offset = b.mul(row, stride);
            b.add(base, offset)
        };
        let (fragment, space) = (matrix.fragment(), segment.space());
        Ok((matrix, Transfer { fragment, lines, bits, stored_bits: bits, transposed, space }, rows))
    }
}

pub(super) fn load(cx: &mut Context) -> Result {
    let role = cx.require(&[("a", Role::A), ("b", Role::B), ("c", Role::Sums)])?;
    let [r, p] = cx.operands()?;
    let (matrix, transfer, rows) = Matrix::take_in_memory(cx, role, p)?;
    let words = synchronized(cx, |cx| transfer.load_aligned(cx, &rows));
    let (ty, (distinct, named)) = (register_type(matrix.element), matrix.registers());
    let registers = cx.split_words(&words, ty, distinct);
    cx.write_vector(r, ty, &registers.repeat(named / distinct))
}

pub(super) fn store(cx: &mut Context) -> Result {
    cx.expect("d")?;
    let [p, r] = cx.operands()?;
    let (matrix, transfer, rows) = Matrix::take_in_memory(cx, Role::Sums, p)?;
    let registers = matrix.read(cx, r)?;
    let words = cx.join_words(&registers, register_type(matrix.element));
    synchronized(cx, |cx| transfer.store(cx, &rows, &words));
    if transfer.space != Space::Shared {
        sync_whole_warp(cx);
    }
    Ok(())
}

pub(super) fn mma(cx: &mut Context) -> Result {
    let form = Form::take(cx, false)?;
    let (shape, product) = (form.shape, form.product);
    let factors = [(Role::A, product.a), (Role::B, product.b)];
    let [left, right] = factors.map(|(role, element)| Matrix { role, shape, element });
    if !left.exists()
        || product.a != product.b
        || (product.a.bits() < 8 && form.row_major != [true, false])
    {
        return Err(form.unknown(cx));
    }
    let [d, a, b, c] = cx.operands()?;
    let mut factors = [left.read(cx, a)?, right.read(cx, b)?];
    if is_transposed(shape) {
        factors.reverse();
    }
    let sums = form.read_sums(cx, c)?;
    let sums = match &factors.each_ref().map(|it| &it[..]) {
        [[left], [right]] => product.apply_to_tile(cx, *left, *right, &sums),
        [rows, columns] => {
            tiled(cx, product, left.fragment().stacks as usize, rows, columns, &sums)
        }
    };
    form.write_sums(cx, d, &sums)
}

/// Multiplies each 16 rows by each 8 columns. A line fills `depth` registers.
fn tiled(
    b: &mut Builder,
    product: Product,
    depth: usize,
    rows: &[Value],
    columns: &[Value],
    sums: &[Value],
) -> Values {
    let pairs = rows
        .chunks(2 * depth)
        .flat_map(|left| columns.chunks(depth).map(move |right| (left, right)));
    pairs
        .zip(sums.chunks(4))
        .flat_map(|((left, right), sums)| product.apply(b, left, right, sums))
        .collect()
}
