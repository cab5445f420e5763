//! From coordinates to the places of texels.

use super::descriptor::Level;
use super::routine;
use super::sample::Request;
use crate::ir::float::{Estimate, Format, Kind, Layout};
use crate::ir::texture::{AddressMode, mode};
use crate::ir::{Builder, Op, Routine, Value, Values};

static POSITION: Routine = routine("texture_position", 4, 2);
static CONFINE: Routine = routine("texture_confine", 3, 1);
static WEIGHTS: Routine = routine("texture_weights", 3, 4);
static CORNER_WEIGHTS: Routine = routine("texture_corner_weights", 5, 4);
static FACE: Routine = routine("texture_face", 3, 3);
static CROSS_EDGE: Routine = routine("texture_cross_edge", 4, 3);

/// A texel to read. Where the border's colour stands in for it, its place is still inside.
pub struct Tap {
    pub place: [Value; 3],
    pub is_outside: Value,
}

/// A square of texels, row by row.
pub struct Footprint {
    pub taps: [Tap; 4],
    /// How far the sample lies toward the second texel along each axis, in 256ths.
    pub fractions: [Value; 3],
    /// For a cube, the number of the tap that lies beyond a corner, or else 4.
    pub corner: Option<Value>,
}

/// The face that a direction points at, and the coordinates on it.
pub fn project(b: &mut Builder, direction: [Value; 3]) -> (Value, [Value; 3]) {
    let op = |kind| Format::F32.op(kind).flushing_if(true);
    let [x, y, z] = direction.map(|it| b.magnitude(Layout::F32, it));
    let longer = b.float(op(Kind::Max), &[x, y]);
    let longest = b.float(op(Kind::Max), &[longer, z]);
    let scale = b.float(op(Kind::Estimate(Estimate::Rcp)), &[longest]);
    let point = direction.map(|it| b.float(op(Kind::Mul), &[it, scale]));
    let found = b.inst(Op::Call(&FACE), &point);
    (found[0], [found[1], found[2], b.b32(0)])
}

impl Request {
    /// The texel at integer coordinates, which may be clamped, and whether there is one.
    pub fn numbered_tap(&self, b: &mut Builder, level: &Level, clamps: bool) -> (Tap, Value) {
        let mut place = [0, 1, 2].map(|axis| b.add(self.coordinates[axis], self.offsets[axis]));
        if self.geometry.is_layered() {
            place[2] = self.layer;
        }
        let (clamp, mut exists) = (b.b32(AddressMode::Clamp as u32), b.pred(true));
        for (index, size) in place.iter_mut().zip(level.size) {
            if clamps {
                *index = b.call(&CONFINE, &[clamp, *index, size]);
            }
            let is_within = b.lt_u(*index, size);
            exists = b.and(exists, is_within);
        }
        (Tap { place, is_outside: b.pred(false) }, exists)
    }

    pub fn nearest_tap(&self, b: &mut Builder, level: &Level) -> Tap {
        let (indices, _) = self.position(b, level, 0);
        self.tap(b, level, indices, self.face)
    }

    /// The square around the coordinates, in the near or the far slice of a volume.
    pub fn footprint(&self, b: &mut Builder, level: &Level, is_far: Value) -> Footprint {
        let (([x, y, z], fractions), step) =
            (self.position(b, level, mode::LINEAR), b.select32(is_far, 1, 0));
        let (columns, rows, z) = ([x, b.add(x, 1)], [y, b.add(y, 1)], b.add(z, step));
        let square = [0, 1, 2, 3].map(|tap| [columns[tap % 2], rows[tap / 2]]);
        if !self.geometry.is_cube() {
            let taps = square.map(|[x, y]| self.tap(b, level, [x, y, z], self.face));
            return Footprint { taps, fractions, corner: None };
        }
        let (is_seamless, size) =
            (self.mode.has_all(b, mode::SEAMLESS | mode::LINEAR), level.size[0]);
        let taps = square.map(|[x, y]| {
            let cross = |b: &mut Builder| b.inst(Op::Call(&CROSS_EDGE), &[x, y, self.face, size]);
            let moved = b.if_else(is_seamless, cross, |_| Values::from_slice(&[x, y, self.face]));
            self.tap(b, level, [moved[0], moved[1], z], moved[2])
        });
        let corner = (0u32..).zip(square).fold(b.b32(4), |corner, (tap, [x, y])| {
            let nearer = b.min_u(x, y);
            let is_beyond = b.ge_u(nearer, size);
            let is_corner = b.and(is_seamless, is_beyond);
            b.select32(is_corner, tap, corner)
        });
        Footprint { taps, fractions, corner: Some(corner) }
    }

    /// The first texel along each axis, and the fraction beyond it, given the filter's mode bit.
    fn position(&self, b: &mut Builder, level: &Level, filter: u32) -> ([Value; 3], [Value; 3]) {
        let shared = self.mode.only(b, filter | mode::NORMALIZED);
        let (across, deep) =
            (self.mode.only(b, mode::PRECISION), self.mode.field(b, mode::DEPTH_PRECISION));
        let deep = b.shl(deep, mode::PRECISION.trailing_zeros());
        let flags = [across, across, deep].map(|precision| b.or(shared, precision));
        let (mut indices, mut fractions) = ([b.b32(0); 3], [b.b32(0); 3]);
        for axis in 0..self.geometry.axes() {
            let address = self.mode.field(b, mode::ADDRESS[axis]);
            let args = [flags[axis], address, self.coordinates[axis], level.size[axis]];
            let position = b.inst(Op::Call(&POSITION), &args);
            indices[axis] = b.add(position[0], self.offsets[axis]);
            // The H100 clamps the coordinate, so it does not blend an edge with itself.
            let (clamps, last) =
                (b.eq(address, AddressMode::Clamp as u32), b.sub(level.size[axis], 1));
            let (is_beyond, is_seamless) =
                (b.ge_u(indices[axis], last), self.mode.has(b, mode::SEAMLESS));
            let (is_edge, has_edges) = (b.and(clamps, is_beyond), b.not(is_seamless));
            let is_edge = b.and(is_edge, has_edges);
            fractions[axis] = b.select32(is_edge, 0, position[1]);
        }
        (indices, fractions)
    }

    fn tap(&self, b: &mut Builder, level: &Level, indices: [Value; 3], face: Value) -> Tap {
        let (zero, mut is_outside) = (b.b32(0), b.pred(false));
        let mut place = [zero, zero, self.slice(b, level, face)];
        for axis in 0..self.geometry.axes() {
            let address = self.mode.field(b, mode::ADDRESS[axis]);
            place[axis] = b.call(&CONFINE, &[address, indices[axis], level.size[axis]]);
            let has_border = b.eq(address, AddressMode::Border as u32);
            let has_moved = b.ne(place[axis], indices[axis]);
            let is_border = b.and(has_border, has_moved);
            is_outside = b.or(is_outside, is_border);
        }
        Tap { place, is_outside }
    }

    /// The slice of a face of the layer, or of the last layer if there is no such.
    fn slice(&self, b: &mut Builder, level: &Level, face: Value) -> Value {
        let faces = self.geometry.faces();
        let layer = b.min_u(self.layer, u32::from(u16::MAX));
        let (first, last) = (b.mul(layer, faces), b.sub(level.size[2], faces));
        let first = b.min_u(first, last);
        b.add(first, face)
    }
}

impl Footprint {
    /// Divides a share of the whole among the taps.
    pub fn weights(&self, b: &mut Builder, share: Value) -> Values {
        let weights = b.inst(Op::Call(&WEIGHTS), &[share, self.fractions[0], self.fractions[1]]);
        self.without_corner(b, &weights)
    }

    /// Moves the weight of a tap beyond a cube's corner to the others.
    pub fn without_corner(&self, b: &mut Builder, weights: &[Value]) -> Values {
        match self.corner {
            Some(corner) => b.inst(Op::Call(&CORNER_WEIGHTS), &[&[corner], weights].concat()),
            None => weights.into(),
        }
    }
}
