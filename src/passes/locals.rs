//! Keeps local memory in registers, for each object whose every access is at a known offset.

use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::smallvec;

use super::facts::low_bits;
use super::ssa;
use crate::ir::memory::{Access, LocalObject, Space};
use crate::ir::{Binary, Builder, Def, Function, Inst, Op, Type, Unary, Value, Values, Var, cfg};

/// An object and a byte offset.
type Place = (LocalObject, u32);

/// Returns whether any access was replaced.
pub fn run(func: &mut Function) -> bool {
    if func.locals.is_empty() {
        return false;
    }
    let (places, pairs) = find_places(func);
    if places.is_empty() {
        return false;
    }
    let mut cells = Cells { vars: FxHashMap::default(), pairs };
    Builder::rewrite_effects(func, |b, inst, data| {
        let (place, access) = (*places.get(&inst)?, data.op.access()?);
        Some(match data.op {
            Op::Load(_) => cells.load(b, place, access),
            _ => {
                cells.store(b, place, access, &data.args[1..]);
                smallvec![]
            }
        })
    });
    ssa::run(func);
    true
}

/// Where each access to a promotable object lands, and where a B64 is read from one.
fn find_places(func: &Function) -> (FxHashMap<Inst, Place>, FxHashSet<Place>) {
    // The values whose low word is an address in an object.
    let mut pointers = SecondaryMap::<Value, Option<Place>>::new();
    let mut escaped = EntitySet::new();
    let (mut places, mut pairs) = (FxHashMap::default(), FxHashSet::default());
    for data in cfg::reverse_postorder(func).into_iter().map(|block| &func.blocks[block]) {
        for &inst in &data.insts {
            let (op, args) = (func.insts[inst].op, &func.insts[inst].args);
            let first = args.first().and_then(|&arg| pointers[arg]);
            let mut understood = 0;
            if let Op::LocalAddress(object) = op {
                pointers[func.insts[inst].results[0]] = Some((object, 0));
            } else if let Some(place) = first.and_then(|place| displace(func, op, args, place)) {
                pointers[func.insts[inst].results[0]] = Some(place);
                understood = 1;
            } else if let Some(place) = first.and_then(|place| accessed(func, op, place)) {
                places.insert(inst, place);
                understood = 1;
            } else if let (Op::Pack, Def::Result(load)) =
                (op, args.first().map_or(Def::Const(0), |&low| func.def(low)))
                && let Some(&(object, offset)) = places.get(&load)
                && let Some(pair) =
                    func.insts[load].results.chunks(2).position(|pair| *pair == **args)
            {
                pairs.insert((object, offset + 8 * pair as u32));
            }
            escaped.extend(args[understood..].iter().filter_map(|&arg| Some(pointers[arg]?.0)));
        }
        escaped.extend(data.terminator.uses().filter_map(|value| Some(pointers[value]?.0)));
    }
    places.retain(|_, &mut (object, _)| !escaped.contains(object));
    (places, pairs)
}

/// Where an operation's result points, given where its first argument does.
fn displace(func: &Function, op: Op, args: &[Value], (object, offset): Place) -> Option<Place> {
    let constant = || func.as_const(args[1]).map(|bits| bits as u32);
    let offset = match op {
        Op::Pack | Op::Unary(Unary::ZeroExtend | Unary::Low) => offset,
        Op::Binary(Binary::Add) => offset.wrapping_add(constant()?),
        Op::Binary(Binary::Or) => {
            offset | constant().filter(|&bits| bits < func.locals[object].align)?
        }
        _ => return None,
    };
    Some((object, offset))
}

/// Where a load or store at this address lands, if it is aligned and inside the object.
fn accessed(func: &Function, op: Op, (object, offset): Place) -> Option<Place> {
    let (Op::Load(access) | Op::Store(access)) = op else { return None };
    let (start, bytes) = (offset.checked_add(access.offset)?, u32::from(access.bytes));
    let inside = start.checked_add(bytes)? <= func.locals[object].bytes;
    (access.space == Space::Local && inside && start % bytes == 0).then_some((object, start))
}

/// A variable for each word of the objects. Two words that are read as a B64 share one, so that a
/// pointer stays whole, and traceable, around a loop.
struct Cells {
    vars: FxHashMap<Place, Var>,
    pairs: FxHashSet<Place>,
}

impl Cells {
    fn var(&mut self, b: &mut Builder, (object, offset): Place) -> Var {
        let paired = self.pairs.contains(&(object, offset & !7));
        let (ty, start) = if paired { (Type::B64, offset & !7) } else { (Type::B32, offset & !3) };
        *self.vars.entry((object, start)).or_insert_with(|| b.var(ty))
    }

    /// The word that holds the byte at `place`.
    fn read(&mut self, b: &mut Builder, place: Place) -> Value {
        let var = self.var(b, place);
        let cell = b.get(var);
        match (b.ty(cell), place.1 & 4) {
            (Type::B64, 0) => b.low(cell),
            (Type::B64, _) => b.high(cell),
            _ => cell,
        }
    }

    fn write(&mut self, b: &mut Builder, (object, offset): Place, mut word: Value) {
        let var = self.var(b, (object, offset));
        if b.func.vars[var] == Type::B64 {
            let other = self.read(b, (object, offset ^ 4));
            word = if offset & 4 == 0 { b.pack(word, other) } else { b.pack(other, word) };
        }
        b.set(var, word);
    }

    fn load(&mut self, b: &mut Builder, (object, offset): Place, access: Access) -> Values {
        let starts = (offset..).step_by(4).take(access.words());
        let mut words: Values = starts.map(|start| self.read(b, (object, start))).collect();
        if access.bytes < 4 {
            let shifted = b.shr_u(words[0], offset % 4 * 8);
            words[0] = b.and(shifted, low_bits(u32::from(access.bytes) * 8));
        }
        words
    }

    fn store(&mut self, b: &mut Builder, (object, offset): Place, access: Access, words: &[Value]) {
        if access.bytes < 4 {
            let shift = offset % 4 * 8;
            let field = low_bits(u32::from(access.bytes) * 8) << shift;
            let (old, new) = (self.read(b, (object, offset)), b.shl(words[0], shift));
            let (old, new) = (b.and(old, !field), b.and(new, field));
            let word = b.or(old, new);
            return self.write(b, (object, offset), word);
        }
        for (start, words) in (offset..).step_by(8).zip(words.chunks(2)) {
            let var = self.var(b, (object, start));
            if let (Type::B64, &[low, high]) = (b.func.vars[var], words) {
                let whole = b.pack(low, high);
                b.set(var, whole);
            } else {
                for (start, &word) in (start..).step_by(4).zip(words) {
                    self.write(b, (object, start), word);
                }
            }
        }
    }
}
