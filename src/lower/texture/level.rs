//! Chooses the levels of a mipmap.

use std::mem::offset_of;

use smallvec::smallvec;

use super::routine;
use super::sample::Request;
use crate::ir::texture::{Descriptor, mode};
use crate::ir::{Builder, FaultKind, Op, Routine, Value};

static LEVEL: Routine = routine("texture_level", 5, 2);
static DETAIL: Routine = routine("texture_detail", 9, 1);
static FACE_GRADIENT: Routine = routine("texture_face_gradient", 7, 2);

/// The level of detail of an instruction that gives none. No bias lifts it above zero.
const BASE_DETAIL: f32 = -32.0;

/// How an instruction gives the level of detail.
pub enum Detail {
    Base,
    /// A number of the coordinates' type.
    Level(Value),
    /// How the coordinates change along the screen's two axes.
    Gradients([[Value; 3]; 2]),
}

impl Request {
    /// The first level to read, and the share of the next one.
    pub fn choose_level(&self, b: &mut Builder, detail: &Detail) -> (Value, Value) {
        if matches!(detail, Detail::Gradients(_)) {
            let is_anisotropic = self.mode.has(b, mode::ANISOTROPIC);
            b.fault_if(is_anisotropic, FaultKind::Anisotropy);
        }
        let is_mipmapped = self.mode.has(b, mode::MIPMAPPED);
        let choose = |b: &mut Builder| {
            let detail = match *detail {
                Detail::Base => b.b32(BASE_DETAIL.to_bits()),
                Detail::Level(level) => level,
                Detail::Gradients(gradients) => self.detail_of(b, gradients),
            };
            let flags = self.mode.only(b, mode::LINEAR_LEVELS | mode::NARROW_BLEND);
            let limits = self.object.words(b, offset_of!(Descriptor, level_bias), 4);
            b.inst(Op::Call(&LEVEL), &[&[flags, detail], &limits[..3]].concat())
        };
        let chosen = b.if_else(is_mipmapped, choose, |b| smallvec![b.b32(0); 2]);
        (chosen[0], chosen[1])
    }

    fn detail_of(&self, b: &mut Builder, mut gradients: [[Value; 3]; 2]) -> Value {
        if self.geometry.is_cube() {
            gradients = gradients.map(|gradient| {
                let args = [&[self.face][..], &self.given, &gradient].concat();
                let on_face = b.inst(Op::Call(&FACE_GRADIENT), &args);
                [on_face[0], on_face[1], b.b32(0)]
            });
        }
        let size = self.object.first_level(b).size;
        b.call(&DETAIL, &[gradients[0], gradients[1], size].concat())
    }
}
