//! Tensor maps.

use abi::{In, Out, Status, entry_points, unsupported};
use anywarp::{Swizzle, TensorElement, TensorLayout, TensorMap};

use crate::{require, status};

/// C aligns a map less surely than Rust would like.
type Bytes = [u8; size_of::<TensorMap>()];

entry_points! {
    fn cuTensorMapEncodeTiled(
        map: Out<Bytes>, element: u32, rank: u32, address: u64, dims: In<u64>, strides: In<u64>,
        tile: In<u32>, steps: In<u32>, interleave: u32, swizzle: u32, cache_hint: u32, fill: u32,
    ) {
        use Swizzle::*;
        require((1..=5).contains(&rank) && cache_hint < 4 && fill < 2)?;
        let element = TensorElement::ALL.into_iter().find(|it| it.cuda_number() == element);
        let swizzles = [None, Bytes32, Bytes64, Bytes128, Bytes128Atom32, Bytes128Atom64];
        let swizzle = swizzles.into_iter().find(|&it| it as u32 == swizzle);
        let (Some(element), Some(swizzle), 0) = (element, swizzle, interleave) else {
            return unsupported("a tensor map of this type, swizzle or interleave");
        };
        let rank = rank as usize;
        // SAFETY: the caller gave a number for each axis, but no stride for the first.
        let (dims, strides, tile, element_strides) = unsafe {
            (dims.slice(rank)?, strides.slice(rank - 1)?, tile.slice(rank)?, steps.slice(rank)?)
        };
        let fills_with_nan = fill == 1;
        let layout = TensorLayout {
            element, address, dims, strides, tile, element_strides, swizzle, fills_with_nan,
        };
        map.set(bytemuck::cast(TensorMap::tiled(&layout).map_err(status)?))
    }

    fn cuTensorMapReplaceAddress(bytes: Option<&mut Bytes>, address: u64) {
        let bytes = bytes.ok_or(Status::INVALID_VALUE)?;
        let mut map: TensorMap = bytemuck::cast(*bytes);
        map.replace_address(address).map(|()| *bytes = bytemuck::cast(map)).map_err(status)
    }
}
