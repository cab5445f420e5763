//! Tiles of tensors, against a model that moves one element at a time.

use anyhow::Result;
use anywarp::{Device, LaunchConfig, Swizzle, TensorElement, TensorLayout, TensorMap};

use super::{noise, tests};
use crate::devices::{DEFAULT, NO_OPT, ONE_SUBGROUP, SMALL_BLOCK};

tests![loads, stores, reductions, maps_that_the_shader_reads, elected_lanes_keep_subgroups];

const IMAGE_BYTES: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Load,
    Store,
    Xor,
}

#[derive(Clone, Copy)]
struct Tile {
    element: TensorElement,
    swizzle: Swizzle,
    /// The tensor's size, the box's size, the element stride and the box's start along each axis.
    axes: &'static [(u64, u32, u32, i64)],
}

const TILES: [Tile; 7] = {
    use Swizzle::*;
    use TensorElement::*;
    [
        Tile { element: U8, swizzle: None, axes: &[(101, 64, 1, 48)] },
        Tile { element: F16, swizzle: Bytes32, axes: &[(37, 16, 1, 24), (9, 12, 1, -2)] },
        Tile { element: U32, swizzle: Bytes64, axes: &[(30, 16, 1, -4), (40, 24, 1, 20)] },
        Tile {
            element: U64,
            swizzle: Bytes128,
            axes: &[(21, 16, 1, 8), (5, 6, 1, 1), (4, 5, 2, 1)],
        },
        Tile { element: U32, swizzle: Bytes128Atom32, axes: &[(32, 32, 1, 0), (8, 8, 1, 0)] },
        Tile {
            element: U16,
            swizzle: None,
            axes: &[(24, 24, 1, 0), (7, 5, 2, 3), (6, 4, 3, 1), (3, 2, 1, 2)],
        },
        Tile {
            element: I32,
            swizzle: Bytes32,
            axes: &[(8, 8, 1, 0), (3, 2, 1, 2), (4, 3, 2, -1), (3, 2, 1, 1), (2, 2, 1, 0)],
        },
    ]
};

impl Tile {
    fn element_bytes(self) -> usize {
        self.element.bits() as usize / 8
    }

    /// The stride of each axis, and then the tensor's bytes. Rows are padded.
    fn strides(self) -> Vec<u64> {
        let mut strides = vec![self.element_bytes() as u64];
        for (axis, &(size, ..)) in self.axes.iter().enumerate() {
            strides.push((strides[axis] * size + 1).next_multiple_of(16));
        }
        strides
    }

    /// Where each element of the box lies in shared memory, and in the tensor if it does.
    /// A store goes on to the end of the 16 bytes in which a row ends.
    fn places(self, action: Action) -> Vec<(usize, Option<usize>)> {
        let (mut in_tensor, mut axes) = (vec![Some(0)], self.axes.to_vec());
        if action != Action::Load {
            axes[0].0 = axes[0].0.next_multiple_of(16 / self.element_bytes() as u64);
        }
        for (&(size, extent, step, start), stride) in axes.iter().zip(self.strides()) {
            let coordinates = (start..start + i64::from(extent)).step_by(step as usize);
            let along = coordinates.map(|it| u64::try_from(it).ok().filter(|&it| it < size));
            let layer =
                |at: Option<u64>| in_tensor.iter().map(move |&inner| Some(inner? + at? * stride));
            in_tensor = along.flat_map(layer).collect();
        }
        let (rows, unit) = match self.swizzle {
            Swizzle::None => (1, 16),
            Swizzle::Bytes32 => (2, 16),
            Swizzle::Bytes64 => (4, 16),
            Swizzle::Bytes128 => (8, 16),
            Swizzle::Bytes128Atom32 => (4, 32),
            Swizzle::Bytes128Atom64 => (2, 64),
        };
        let in_shared = (0..).step_by(self.element_bytes()).map(|at| at ^ (at / 128 % rows * unit));
        in_shared.zip(in_tensor.into_iter().map(|at| at.map(|at| at as usize))).collect()
    }

    fn instruction(self, action: Action) -> String {
        let starts: Vec<String> = self.axes.iter().map(|axis| axis.3.to_string()).collect();
        let (rank, tensor) = (starts.len(), format!("[%map, {{{}}}]", starts.join(", ")));
        let (kind, outward) =
            (format!("async.bulk.tensor.{rank}d"), "global.shared::cta.bulk_group");
        match action {
            Action::Load => format!(
                "cp.{kind}.shared::cluster.global.mbarrier::complete_tx::bytes [tile], {tensor}, [full]"
            ),
            Action::Store => format!("cp.{kind}.{outward} {tensor}, [tile]"),
            Action::Xor => format!("cp.reduce.{kind}.{outward}.xor {tensor}, [tile]"),
        }
    }

    fn check(self, device: &Device, action: Action) -> Result<()> {
        let (stream, strides, places) = (device.stream(), self.strides(), self.places(action));
        let (mut tensor, mut image) =
            (noise(strides[self.axes.len()] as usize, 1), noise(IMAGE_BYTES, 2));
        let buffers = [stream.upload(&tensor)?, stream.upload(&image)?];
        let map = TensorMap::tiled(&TensorLayout {
            element: self.element,
            address: buffers[0].address(),
            dims: &self.axes.iter().map(|axis| axis.0).collect::<Vec<_>>(),
            strides: &strides[1..self.axes.len()],
            tile: &self.axes.iter().map(|axis| axis.1).collect::<Vec<_>>(),
            element_strides: &self.axes.iter().map(|axis| axis.2).collect::<Vec<_>>(),
            swizzle: self.swizzle,
            fills_with_nan: false,
        })?;
        let instruction = self.instruction(action);
        let ptx = include_str!("tile.ptx.in").replace("@COPY@", &instruction);
        let kernel = device.load_module("tile.ptx", &ptx)?.kernel("copy")?;
        let loaded = if action == Action::Load { places.len() * self.element_bytes() } else { 0 };
        let config = LaunchConfig::new([1; 3], [40, 1, 1]);
        stream.launch(&kernel, &config, &[&map, &buffers[1], &(loaded as u32)])?;

        for (shared, global) in places {
            for byte in 0..self.element_bytes() {
                let near = &mut image[shared + byte];
                match (action, global.map(|at| &mut tensor[at + byte])) {
                    (Action::Load, far) => *near = far.map_or(0, |far| *far),
                    (Action::Store, Some(far)) => *far = *near,
                    (Action::Xor, Some(far)) => *far ^= *near,
                    (_, None) => {}
                }
            }
        }
        assert!(stream.download(&buffers[0])? == tensor, "the tensor, after {instruction}");
        assert!(stream.download(&buffers[1])? == image, "shared memory, after {instruction}");
        Ok(())
    }
}

fn loads() -> Result<()> {
    TILES.iter().try_for_each(|tile| tile.check(&DEFAULT.device()?, Action::Load))
}

/// A store may not start before the tensor.
fn stores() -> Result<()> {
    let mut tiles = TILES.iter().filter(|tile| tile.axes.iter().all(|axis| axis.3 >= 0));
    tiles.try_for_each(|tile| tile.check(&DEFAULT.device()?, Action::Store))
}

fn reductions() -> Result<()> {
    TILES[3..5].iter().try_for_each(|tile| tile.check(&DEFAULT.device()?, Action::Xor))
}

/// Without optimisation, no field of the map is built into the shader.
fn maps_that_the_shader_reads() -> Result<()> {
    let mut actions = [Action::Load, Action::Store, Action::Xor].into_iter();
    actions.try_for_each(|action| TILES[3].check(&NO_OPT.device()?, action))
}

/// One lane blocks in a loop of its own, and its warp then shuffles.
fn elected_lanes_keep_subgroups() -> Result<()> {
    let device = ONE_SUBGROUP.device()?;
    let ptx = include_str!("../../filetests/copies/queue.ptx");
    let (stream, kernel) =
        (device.stream(), device.load_module("queue.ptx", ptx)?.kernel("queue")?);
    let (config, sums) =
        (LaunchConfig::new([1; 3], [SMALL_BLOCK, 1, 1]), stream.alloc_zeros::<u32>(5)?);
    stream.launch(&kernel, &config, &[&sums])?;
    assert_eq!(stream.download(&sums)?, [140, 80, 120, 160, SMALL_BLOCK]);
    let is_native = kernel.explain(&config)?.iter().any(|it| it.text.contains("native subgroup"));
    assert_eq!(is_native, device.target().subgroup_size.is_some_and(|size| size >= 32));
    Ok(())
}
