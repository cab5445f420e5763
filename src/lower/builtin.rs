//! The functions that a module may call without defining them.

use super::call::CallSite;
use super::{Context, Result, Ty, grid_sync, malloc, print};
use crate::ir::{Axis, Input, Special, Value};

pub fn call<'a>(cx: &mut Context<'a>, site: &CallSite<'_, 'a>) -> Result {
    let name = site.name;
    let axis = |prefix: &str| match name.strip_prefix(prefix)? {
        "x" => Some(Axis::X),
        "y" => Some(Axis::Y),
        "z" => Some(Axis::Z),
        _ => None,
    };
    if let Some(axis) = axis("_optix_get_launch_index_") {
        let [] = arguments(cx, site, [])?;
        let (block, size) =
            (cx.special(Special::BlockId(axis)), cx.special(Special::BlockDim(axis)));
        let (first, thread) = (cx.mul(block, size), cx.special(Special::ThreadId(axis)));
        let index = cx.add(first, thread);
        return give(cx, site, Ty::U32, index);
    }
    if let Some(axis) = axis("_optix_get_launch_dimension_") {
        let [] = arguments(cx, site, [])?;
        let (blocks, size) = (cx.input(Input::GridDim(axis)), cx.special(Special::BlockDim(axis)));
        let threads = cx.mul(blocks, size);
        return give(cx, site, Ty::U32, threads);
    }
    match name {
        "vprintf" => {
            let [format, list] = arguments(cx, site, [Ty::B64; 2])?;
            let count = print::printf(cx, format, list);
            give(cx, site, Ty::S32, count)
        }
        "__assertfail" => {
            let types = [Ty::B64, Ty::B64, Ty::B32, Ty::B64, Ty::B64];
            let [condition, file, line, function, _char_size] = arguments(cx, site, types)?;
            print::fail_assertion(cx, line, [file, function, condition]);
            Ok(())
        }
        "malloc" => {
            let [bytes] = arguments(cx, site, [Ty::B64])?;
            let pointer = malloc::malloc(cx, bytes);
            give(cx, site, Ty::B64, pointer)
        }
        "free" => {
            let [pointer] = arguments(cx, site, [Ty::B64])?;
            malloc::free(cx, pointer);
            Ok(())
        }
        // CUDA has dropped every scope but the grid.
        "cudaCGGetIntrinsicHandle" => {
            let [_scope] = arguments(cx, site, [Ty::B32])?;
            let handle = grid_sync::handle(cx);
            give(cx, site, Ty::B64, handle)
        }
        "cudaCGSynchronize" => {
            let [handle, _flags] = arguments(cx, site, [Ty::B64, Ty::B32])?;
            grid_sync::synchronize(cx, handle);
            let success = cx.b32(0);
            give(cx, site, Ty::B32, success)
        }
        _ if name.starts_with("_optix_") || name.starts_with("_rt_") => Err(cx.error(format!(
            "`{name}` is not supported: of OptiX, only the launch index and dimensions are"
        ))),
        _ if name.starts_with("cuda") || name.starts_with("__cuda") => {
            Err(cx.error(format!("`{name}` is not supported (device-side launch and runtime)")))
        }
        _ => Err(cx.error(format!("no file defines the function `{name}`"))),
    }
}

fn arguments<'a, const N: usize>(
    cx: &mut Context<'a>,
    site: &CallSite<'_, 'a>,
    types: [Ty; N],
) -> Result<[Value; N]> {
    if site.arguments.len() != N {
        return Err(cx.error(format!("`{}` takes {N} arguments", site.name)));
    }
    let values = site.arguments.iter().zip(types).map(|(it, ty)| cx.read_argument(it, ty, 1));
    let values = values.collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|index| values[index][0]))
}

fn give<'a>(cx: &mut Context<'a>, site: &CallSite<'_, 'a>, ty: Ty, value: Value) -> Result {
    match site.results {
        [] => Ok(()),
        [result] => cx.write_result(result, ty, &[value]),
        _ => Err(cx.error(format!("`{}` has one result", site.name))),
    }
}
