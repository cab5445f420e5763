//! One warp's share of a product, in terms of the matrix primitive.
//!
//! Whatever the instruction descriptor leaves open until run time becomes a branch, which the whole
//! block takes together.

use super::patch::{Extent, MAX_SUMS, Patch, TILE_ROWS, TILE_SUMS, Warps};
use crate::ir::float::{self, Format, Layout};
use crate::ir::matrix::{
    Element, Product, QUAD, ScaleType, Scales, SharedFragments, TILE_LINES, sparse,
};
use crate::ir::sync::WARP_SIZE;
use crate::ir::tensor::{Cell, Field, Kind, Multiply, Operands};
use crate::ir::{Builder, Value, Values};

/// The most sums of a patch that goes back to memory anyway, where a tile's product is long. Drivers
/// take many seconds over more, and the loop over patches costs little beside such products.
const MAX_SUMS_OF_LONG: u32 = 32;

const FLAG: &[(u32, bool)] = &[(0, false), (1, true)];

/// Products that are added to the same sums, one after another.
pub(super) struct Chain {
    pub warps: Warps,
    pub form: Multiply,
    pub steps: Vec<Operands>,
}

impl Chain {
    /// Multiplies patch after patch, with the sums loaded from tensor memory and stored again.
    pub fn in_memory(&self, b: &mut Builder) {
        let operands = &self.steps[0];
        let is_short = self.warps.multiply_directly;
        let sums = if is_short { MAX_SUMS } else { MAX_SUMS_OF_LONG };
        let (extent, known) = Extent::within(b.func, self.warps, operands, sums);
        let count = match known {
            Some(count) => b.b32(count),
            None => extent.count(b, operands),
        };
        let (warp, zero) = (b.warp(), b.b32(0));
        b.for_range(zero, count, self.warps.count, |b, first| {
            let number = b.add(first, warp);
            let patch = extent.patch(b, operands, number);
            let cells = patch.load(b, operands[Field::D]);
            let cells = self.apply(b, &patch, &cells, is_short);
            patch.store(b, operands[Field::D], &cells);
        });
    }

    /// Takes the contents of the patch's cells, and gives their new contents. Unless it `unrolls`,
    /// the steps are trips of a loop.
    pub fn apply(&self, b: &mut Builder, patch: &Patch, cells: &[Value], unrolls: bool) -> Values {
        let (warps, form) = (self.warps, self.form);
        if unrolls || self.steps.len() == 1 {
            let step =
                |cells: Values, operands| Step { warps, form, operands, patch }.apply(b, &cells);
            return self.steps.iter().fold(cells.into(), step);
        }
        b.fold(self.steps.len() as u32, cells, |b, index, cells| {
            let mut operands = Operands(self.steps[0].0.clone());
            for (number, step) in (0..).zip(&self.steps) {
                let is_now = b.eq(index, number);
                for (chosen, &value) in operands.0.iter_mut().zip(&step.0) {
                    if *chosen != value {
                        *chosen = b.select(is_now, value, *chosen);
                    }
                }
            }
            Step { warps, form, operands: &operands, patch }.apply(b, cells)
        })
    }
}

/// Builds the option that `code` names, or all of them if that is not a constant. The last stands in
/// for any other code.
fn choose<T: Copy>(
    b: &mut Builder,
    code: Value,
    options: &[(u32, T)],
    build: &dyn Fn(&mut Builder, T) -> Values,
) -> Values {
    let ((first, option), others) = (options[0], &options[1..]);
    match b.func.as_const(code) {
        _ if others.is_empty() => build(b, option),
        Some(code) if code == first.into() => build(b, option),
        Some(_) => choose(b, code, others, build),
        None => {
            let is_first = b.eq(code, first);
            b.if_else(is_first, |b| build(b, option), |b| choose(b, code, others, build))
        }
    }
}

struct Step<'a> {
    warps: Warps,
    form: Multiply,
    operands: &'a Operands,
    patch: &'a Patch,
}

impl Step<'_> {
    fn apply(&self, b: &mut Builder, cells: &[Value]) -> Values {
        let (left, right) = (self.left(b), self.right(b));
        let sums = self.first_sums(b, cells);
        let sums = self.with_product(b, &|b, product| match self.form.blocks {
            0 => self.each_tile([&left, &right, &sums], |_, [left, right, sums]| {
                product.apply(b, left, right, sums)
            }),
            blocks => {
                let types = [(0, ScaleType::Ue4m3), (1, ScaleType::Ue8m0)];
                choose(b, self.operands[Field::HasUe8m0Scales], &types, &|b, ty| {
                    let (rows, columns) = (self.row_scales(b), self.column_scales(b));
                    self.each_tile([&left, &right, &sums], |(down, across), [left, right, sums]| {
                        let (rows, columns) = (rows[down], columns[across]);
                        let scales = Scales { ty, blocks: blocks.into(), rows, columns };
                        product.apply_scaled(b, left, right, sums, scales)
                    })
                })
            }
        });
        let narrow = Format::F16.op(float::Kind::Convert(Format::F32));
        let results = choose(b, self.operands[Field::HasF16Sums], FLAG, &|b, is_f16| {
            sums.iter().map(|&sum| if is_f16 { b.float(narrow, &[sum]) } else { sum }).collect()
        });
        self.keep_disabled_lanes(b, cells, &results)
    }

    fn each_tile(
        &self,
        [left, right, sums]: [&[Value]; 3],
        mut multiply: impl FnMut((usize, usize), [&[Value]; 3]) -> Values,
    ) -> Values {
        let Extent { down, across } = self.patch.extent;
        let rows = left.chunks(left.len() / down as usize).enumerate();
        let columns = right.chunks(right.len() / across as usize).enumerate();
        let tiles = rows.flat_map(|row| columns.clone().map(move |column| (row, column)));
        (tiles.zip(sums.chunks(TILE_SUMS as usize)))
            .flat_map(|((row, column), sums)| multiply((row.0, column.0), [row.1, column.1, sums]))
            .collect()
    }

    fn with_product(
        &self,
        b: &mut Builder,
        build: &dyn Fn(&mut Builder, Product) -> Values,
    ) -> Values {
        let product = |a, b| Product::new(a, b).expect("the types of one kind go together");
        let (operands, elements) = (self.operands, self.form.kind.elements());
        match self.form.kind {
            Kind::F8f6f4 => build(b, product(Element::F16, Element::F16)),
            Kind::I8 => choose(b, operands[Field::AType], elements, &|b, left| {
                choose(b, operands[Field::BType], elements, &|b, right| {
                    choose(b, operands[Field::Saturates], FLAG, &|b, saturates| {
                        let mut product = product(left, right);
                        product.saturates = saturates;
                        build(b, product)
                    })
                })
            }),
            _ => choose(b, operands[Field::AType], elements, &|b, it| build(b, product(it, it))),
        }
    }

    /// The fragments of A for each tile down the patch.
    fn left(&self, b: &mut Builder) -> Values {
        let (operands, patch) = (self.operands, self.patch);
        choose(b, operands[Field::AType], self.form.kind.elements(), &|b, element| {
            let stored = match self.form.is_a_shared {
                true => self.shared(b, [Field::A, Field::TransposesA], element, patch.first_row),
                false => self.left_in_tensor_memory(b),
            };
            let signs = b.mul(operands[Field::Negates], element.signs());
            let tile = |(tile, stored): (u32, &[Value])| {
                let mut words: Values = stored.iter().map(|&word| b.xor(word, signs)).collect();
                if self.form.is_sparse {
                    let metadata = self.metadata(b, element, tile);
                    words = sparse::expand(b, element, &words, metadata, 0);
                }
                self.widen(b, element, &words, 2)
            };
            (0..).zip(stored.chunks(4)).flat_map(tile).collect()
        })
    }

    /// The fragments of B for each tile across the patch.
    fn right(&self, b: &mut Builder) -> Values {
        choose(b, self.operands[Field::BType], self.form.kind.elements(), &|b, element| {
            let first = self.patch.first_column;
            let words = self.shared(b, [Field::B, Field::TransposesB], element, first);
            self.widen(b, element, &words, 1)
        })
    }

    fn shared(
        &self,
        b: &mut Builder,
        [matrix, transposes]: [Field; 2],
        element: Element,
        first_line: Value,
    ) -> Values {
        let Extent { down, across } = self.patch.extent;
        let (tiles, stack, depth) = match matrix {
            Field::A => (down, 2, 2),
            _ => (across, 1, if self.form.is_sparse { 4 } else { 2 }),
        };
        let descriptor = self.operands.descriptor(matrix);
        choose(b, self.operands[transposes], FLAG, &|b, transposed| {
            let by_rows = self.warps.load_tiles;
            SharedFragments { descriptor, element, transposed, first_line, stack, depth, by_rows }
                .load(b, 0..tiles)
        })
    }

    fn left_in_tensor_memory(&self, b: &mut Builder) -> Values {
        let (_, member) = b.quad_place();
        let tile = |tile| {
            let first = self.patch.row(b, self.operands[Field::A], tile, member);
            let places = [(0, 0), (TILE_LINES, 0), (0, QUAD), (TILE_LINES, QUAD)];
            places.map(|(lanes, columns)| first.moved(b, lanes, columns).load(b))
        };
        (0..self.patch.extent.down).flat_map(tile).collect()
    }

    /// Makes f16 of a kind whose A and B may differ, so that one product serves every pair of types.
    fn widen(&self, b: &mut Builder, element: Element, words: &[Value], stack: usize) -> Values {
        if self.form.kind != Kind::F8f6f4 {
            return words.into();
        }
        let widen_stack = |stack: &[Value]| {
            let parts: Vec<Values> = stack.iter().map(|&word| element.widen(b, word)).collect();
            (0..2).flat_map(|part| parts.iter().map(move |it| it[part])).collect::<Values>()
        };
        words.chunks(stack).flat_map(widen_stack).collect()
    }

    /// The word that `mma.sp` would have the caller hold.
    fn metadata(&self, b: &mut Builder, element: Element, tile: u32) -> Value {
        let (_, member) = b.quad_place();
        let column = if element.bits() <= 8 { b.shr_u(member, 1) } else { b.b32(0) };
        let (first, odd) =
            (self.patch.row(b, self.operands[Field::Metadata], tile, column), b.and(member, 1));
        let lanes = b.mul(odd, TILE_LINES);
        first.moved(b, lanes, 0).load(b)
    }

    /// The scales of line `32 * i + j` lie in column `i`, and in lane `j` of every quarter.
    fn scales(&self, b: &mut Builder, [matrix, byte]: [Field; 2], line: Value) -> Value {
        let (lane, column) = (b.rem_u(line, WARP_SIZE), b.div_u(line, WARP_SIZE));
        let word = Cell::at(b, self.operands[matrix]).moved(b, lane, column).load(b);
        let shift = b.mul(self.operands[byte], 8);
        b.shr_u(word, shift)
    }

    fn row_scales(&self, b: &mut Builder) -> Vec<[Value; 2]> {
        let (row, _) = Patch::sums_layout().first_place(b);
        let first = b.add(self.patch.first_row, row);
        let tile = |tile| {
            [0, TILE_LINES].map(|skip| {
                let row = b.add(first, tile * TILE_ROWS + skip);
                self.scales(b, [Field::AScales, Field::AScaleByte], row)
            })
        };
        (0..self.patch.extent.down).map(tile).collect()
    }

    fn column_scales(&self, b: &mut Builder) -> Vec<[Value; 2]> {
        let (_, column) = Patch::sums_layout().first_place(b);
        let first = b.add(self.patch.first_column, column);
        let tile = |tile| {
            [0, 1].map(|skip| {
                let column = b.add(first, tile * TILE_LINES + skip);
                self.scales(b, [Field::BScales, Field::BScaleByte], column)
            })
        };
        (0..self.patch.extent.across).map(tile).collect()
    }

    /// What the product is added to.
    fn first_sums(&self, b: &mut Builder, cells: &[Value]) -> Values {
        let adds = b.ne(self.operands[Field::Adds], 0);
        let scale = b.b32(Layout::F32.power(-i32::from(self.form.halvings)));
        choose(b, self.operands[Field::HasF16Sums], FLAG, &|b, is_f16| {
            let sum = |&cell: &Value| {
                let mut sum = if is_f16 { b.f16_to_f32(cell) } else { cell };
                if self.form.halvings > 0 {
                    sum = b.float(Format::F32.op(float::Kind::Mul), &[sum, scale]);
                }
                b.select(adds, sum, 0)
            };
            cells.iter().map(sum).collect()
        })
    }

    fn keep_disabled_lanes(&self, b: &mut Builder, old: &[Value], new: &[Value]) -> Values {
        let masks: [Value; 4] = self.operands.words(Field::DisabledLanes);
        let first = b.shr_u(self.operands[Field::D], 16);
        let row_sums = (self.patch.extent.across * TILE_SUMS) as usize;
        let mut cells = Values::new();
        for (tile, (old, new)) in (0..).zip(old.chunks(row_sums).zip(new.chunks(row_sums))) {
            let lane =
                self.patch.lanes_to(b, tile).into_iter().fold(first, |sum, it| b.add(sum, it));
            let (quarter, within) = (b.field(lane, 5, 2), b.and(lane, WARP_SIZE - 1));
            let mask = (1..).zip(&masks[1..]).fold(masks[0], |mask, (index, &other)| {
                let is_here = b.eq(quarter, index);
                b.select(is_here, other, mask)
            });
            let bits = b.shr_u(mask, within);
            for (index, (&old, &new)) in (0..).zip(old.iter().zip(new)) {
                let (row, _) = Patch::sums_layout().place(0, index % TILE_SUMS);
                let bit = b.field(bits, row, 1);
                let is_disabled = b.ne(bit, 0);
                cells.push(b.select(is_disabled, old, new));
            }
        }
        cells
    }
}
