//! Reclaims the values, instructions and blocks that passes have left behind.

use std::mem::take;

use cranelift_entity::packed_option::PackedOption;
use cranelift_entity::{PrimaryMap, SecondaryMap};

use super::{Block, Def, Function, InstData, Value, cfg};

impl Function {
    /// Renumbers all that the entry reaches, in order, if a third of the instructions are unused.
    /// Every table that a pass keeps is as large as the highest number.
    pub fn compact(&mut self) {
        let order = cfg::reverse_postorder(self);
        let used: usize = order.iter().map(|&block| self.blocks[block].insts.len()).sum();
        if 2 * self.insts.len() <= 3 * used {
            return;
        }
        let mut new_blocks = SecondaryMap::<Block, PackedOption<Block>>::new();
        let mut blocks = std::mem::replace(&mut self.blocks, PrimaryMap::new());
        for &block in &order {
            new_blocks[block] = self.add_block().into();
        }
        let room = used + used / 2;
        let mut insts = std::mem::replace(&mut self.insts, PrimaryMap::with_capacity(room));
        let values = std::mem::replace(&mut self.values, PrimaryMap::with_capacity(room));
        self.constants.clear();

        let mut new_values = SecondaryMap::<Value, PackedOption<Value>>::new();
        new_values.resize(values.len());
        let mut renumber = |func: &mut Self, value: &mut Value, def: Option<Def>| {
            let new = match (def, values[*value]) {
                (Some(def), (ty, _)) => func.values.push((ty, def)),
                (None, (ty, Def::Const(bits))) if new_values[*value].is_none() => {
                    func.constant(ty, bits)
                }
                (None, _) => new_values[*value].expect("a definition dominates its uses"),
            };
            new_values[std::mem::replace(value, new)] = new.into();
        };
        for (old, block) in order.into_iter().zip(self.blocks.keys()) {
            let mut data = take(&mut blocks[old]);
            data.params.iter_mut().for_each(|it| renumber(self, it, Some(Def::Param(block))));
            for inst in &mut data.insts {
                let InstData { op, args, results, span } = &mut insts[*inst];
                let def = Def::Result(self.insts.next_key());
                args.iter_mut().for_each(|arg| renumber(self, arg, None));
                results.iter_mut().for_each(|result| renumber(self, result, Some(def)));
                let (args, results) = (take(args), take(results));
                *inst = self.insts.push(InstData { op: *op, args, results, span: *span });
            }
            data.terminator.map_uses(|mut value| {
                renumber(self, &mut value, None);
                value
            });
            for edge in data.terminator.edges_mut() {
                edge.block = new_blocks[edge.block].expect("the entry reaches it");
            }
            self.blocks[block] = data;
        }
        self.entry = Block::from_u32(0);
    }
}
