//! Chooses which of a kernel's shaders a launch runs, and the scalars that new ones build in.
//!
//! The first launch must compile anyway, so it builds in every scalar and the grid's size. The
//! first launch that this does not suit gives up those that have changed, and the next gives up
//! all, so scalars make a caller wait at most twice. Scalars that recur after that earn a shader of
//! their own, which is compiled in the background.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::compile::Shape;
use crate::ir::Input;

/// Past this many shapes, a kernel's new shaders are not specialised for its pointers.
const MAX_SHAPES: usize = 32;
/// The most shaders that a kernel compiles in the background.
const MAX_WISHES: u32 = 8;
/// The launches that earn the first of those. Each later one takes as many more.
const RECURRENCES: u32 = 64;
/// The most sets of scalars that are counted at once.
const MAX_COUNTED: usize = 256;

/// Sorted, as in [`Shape::known`].
type Scalars = Vec<(Input, u32)>;

pub struct Shaders<S> {
    /// For each shape with no scalars, its shaders and what they assume, those that assume most
    /// first.
    built: FxHashMap<Shape, Vec<(Scalars, S)>>,
    /// The scalars that every launch so far has agreed on, once there has been one.
    steady: Option<Scalars>,
    /// How often changed scalars have made a caller wait.
    retreats: u32,
    /// By a hash of a shape and scalars, the launches that a shader for just those would have
    /// served.
    counts: FxHashMap<u64, u32>,
    wishes: u32,
}

pub enum Choice<S> {
    /// A shader that suits the launch, and perhaps the shape of a better one for later launches.
    Run(S, Option<Shape>),
    Build(Shape),
}

impl<S> Default for Shaders<S> {
    fn default() -> Self {
        let (built, steady, counts) = Default::default();
        Self { built, steady, retreats: 0, counts, wishes: 0 }
    }
}

fn all_among(some: &[(Input, u32)], all: &[(Input, u32)]) -> bool {
    let mut all = all.iter();
    some.iter().all(|scalar| all.any(|other| other == scalar))
}

impl<S: Clone> Shaders<S> {
    /// Takes a launch's shape, which knows no scalars yet, and its scalars.
    pub fn choose(&mut self, mut shape: Shape, scalars: &[(Input, u32)]) -> Choice<S> {
        let steady = self.steady.get_or_insert_with(|| scalars.to_vec());
        if !all_among(steady, scalars) {
            steady.retain(|scalar| scalars.binary_search(scalar).is_ok());
        }
        if self.built.len() >= MAX_SHAPES
            && !shape.heap.needs_roots
            && !self.built.contains_key(&shape)
        {
            shape.heap.roots.clear();
        }
        let built = self.built.get(&shape).map_or(&[][..], Vec::as_slice);
        let Some((assumed, shader)) = built.iter().find(|(it, _)| all_among(it, scalars)) else {
            self.retreats += u32::from(!built.is_empty());
            let known = if self.retreats > 1 { Vec::new() } else { steady.clone() };
            return Choice::Build(Shape { known, ..shape });
        };

        if self.counts.len() >= MAX_COUNTED {
            // Scalars that came once make room. If that frees too little, counting starts again.
            self.counts.retain(|_, count| *count > 1);
            if self.counts.len() > MAX_COUNTED / 2 {
                self.counts.clear();
            }
        }
        let earned = [steady, scalars].into_iter().find(|better| {
            self.wishes < MAX_WISHES && better.len() > assumed.len() && {
                let count =
                    self.counts.entry(FxBuildHasher.hash_one((&shape, better))).or_default();
                let due = RECURRENCES * (self.wishes + 1);
                // One that has been asked for stays at the top, and is not asked for again.
                let is_due = (due..u32::MAX).contains(&count.saturating_add(1));
                *count = if is_due { u32::MAX } else { count.saturating_add(1) };
                is_due
            }
        });
        self.wishes += u32::from(earned.is_some());
        Choice::Run(shader.clone(), earned.map(|known| Shape { known: known.to_vec(), ..shape }))
    }

    pub fn insert(&mut self, mut shape: Shape, shader: S) {
        let assumed = std::mem::take(&mut shape.known);
        shape.rooms.clear();
        let built = self.built.entry(shape).or_default();
        if built.iter().all(|(other, _)| *other != assumed) {
            let place = built.partition_point(|(other, _)| other.len() >= assumed.len());
            built.insert(place, (assumed, shader));
        }
    }

    pub fn retain(&mut self, keeps: impl Fn(&S) -> bool) {
        self.built.values_mut().for_each(|built| built.retain(|(_, shader)| keeps(shader)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A shader here is the list of the words that it assumes.
    #[derive(Default)]
    struct Program {
        shaders: Shaders<Vec<u32>>,
        waits: u32,
        wishes: u32,
    }

    impl Program {
        fn launch(&mut self, words: [u32; 3]) -> Vec<u32> {
            let scalars: Vec<_> = (0..).step_by(4).map(Input::Param).zip(words).collect();
            match self.shaders.choose(Shape::default(), &scalars) {
                Choice::Build(shape) => {
                    self.waits += 1;
                    self.build(shape);
                    self.launch(words)
                }
                Choice::Run(shader, wish) => {
                    self.wishes += u32::from(wish.is_some());
                    wish.into_iter().for_each(|shape| self.build(shape));
                    shader
                }
            }
        }

        fn build(&mut self, shape: Shape) {
            let words = shape.known.iter().map(|&(_, word)| word).collect();
            self.shaders.insert(shape, words);
        }
    }

    #[test]
    fn gives_up_what_changes_and_then_everything() {
        let mut program = Program::default();
        assert_eq!(program.launch([1, 2, 3]), [1, 2, 3]);
        assert_eq!(program.launch([9, 2, 3]), [2, 3]);
        assert_eq!(program.launch([1, 2, 3]), [1, 2, 3]);
        assert_eq!(program.launch([1, 9, 3]), [0; 0]);
        assert_eq!(program.launch([7, 8, 9]), [0; 0]);
        assert_eq!((program.waits, program.wishes), (3, 0));
    }

    #[test]
    fn a_decode_loop_compiles_twice() {
        let mut program = Program::default();
        for position in 1..2000 {
            (0..48).for_each(|_layer| _ = program.launch([768, position, 12]));
        }
        assert_eq!(program.launch([768, 0, 12]), [768, 12]);
        assert_eq!((program.waits, program.wishes), (2, 0));
    }

    #[test]
    fn recurring_scalars_earn_a_bounded_number_of_shaders() {
        let mut program = Program::default();
        let sizes = [[1, 1, 5], [2, 1, 5], [2, 2, 5], [3, 3, 5]];
        for _ in 0..5 * RECURRENCES {
            sizes.into_iter().for_each(|words| _ = program.launch(words));
        }
        assert_eq!(sizes.map(|words| program.launch(words)), sizes);
        assert_eq!(program.launch([9, 9, 5]), [5]);

        for size in 10..30 {
            (0..10 * RECURRENCES).for_each(|_| _ = program.launch([size; 3]));
        }
        assert_eq!((program.waits, program.wishes), (3, MAX_WISHES));
    }
}
