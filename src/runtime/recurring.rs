//! Chooses the scalar arguments that a kernel's shader is specialised for.
//!
//! The first launch must compile anyway, so it builds in every scalar and the grid's size. A later
//! launch gives up those that have changed. A kernel whose scalars keep changing gives up all, so it
//! compiles a bounded number of times.

use crate::ir::Input;

const MAX_RETREATS: u8 = 2;

#[derive(Default)]
pub struct Recurring {
    /// The inputs that every launch so far has agreed on, once there has been one.
    known: Option<Vec<(Input, u32)>>,
    retreats: u8,
}

impl Recurring {
    /// Takes in a launch's scalars, which are sorted, and returns what its shader may assume.
    pub fn observe(&mut self, scalars: impl Iterator<Item = (Input, u32)>) -> Vec<(Input, u32)> {
        let Some(known) = &mut self.known else {
            return self.known.insert(scalars.collect()).clone();
        };
        let (count, scalars) = (known.len(), scalars.collect::<smallvec::SmallVec<[_; 32]>>());
        known.retain(|scalar| scalars.binary_search(scalar).is_ok());
        self.retreats += u8::from(known.len() < count);
        if self.retreats > MAX_RETREATS {
            known.clear();
        }
        known.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_up_what_changes_and_in_the_end_everything() {
        let mut recurring = Recurring::default();
        let mut launch = |words: [u32; 4]| -> Vec<u32> {
            let scalars = (0..).step_by(4).map(Input::Param).zip(words);
            recurring.observe(scalars).into_iter().map(|(_, word)| word).collect()
        };
        assert_eq!(launch([1, 2, 3, 4]), [1, 2, 3, 4]);
        assert_eq!(launch([9, 2, 3, 4]), [2, 3, 4]);
        assert_eq!(launch([1, 2, 3, 4]), [2, 3, 4]);
        assert_eq!(launch([1, 9, 3, 4]), [3, 4]);
        assert_eq!(launch([1, 2, 9, 4]), [0; 0]);
    }
}
