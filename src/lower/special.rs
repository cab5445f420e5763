//! Special registers.

use super::address::RESERVED_SHARED_BYTES;
use super::operand::lane_of;
use super::{Context, Ty};
use crate::ir::service::Service;
use crate::ir::sync::WARP_SIZE;
use crate::ir::{Axis, Half, Input, Special, Value, cluster};

/// How far each read moves a thread's clocks on. It is large, so that timed waits end soon.
const CLOCK_STEP: u64 = 1024;

/// `%nwarpid`, as on an H100.
const WARPS_PER_MULTIPROCESSOR: u32 = 64;

/// The value of a special register, if there is one of this name.
pub fn read(cx: &mut Context, name: &str, selector: Option<&str>) -> Option<Value> {
    let name = name.strip_prefix('%')?;
    let Some(selector) = selector else { return scalar(cx, name) };
    match Axis::ALL.get(lane_of(selector)?) {
        Some(&axis) => component(cx, name, axis),
        None => component(cx, name, Axis::X).map(|_| cx.b32(0)),
    }
}

fn component(cx: &mut Context, name: &str, axis: Axis) -> Option<Value> {
    Some(match name {
        "tid" => cx.special(Special::ThreadId(axis)),
        "ntid" => cx.special(Special::BlockDim(axis)),
        "ctaid" => cx.special(Special::BlockId(axis)),
        "nctaid" => cx.input(Input::GridDim(axis)),
        "clusterid" => cx.special(Special::ClusterId(axis)),
        "cluster_nctaid" => cx.special(Special::ClusterDim(axis)),
        "nclusterid" => {
            let (blocks, size) =
                (cx.input(Input::GridDim(axis)), cx.special(Special::ClusterDim(axis)));
            cx.div_u(blocks, size)
        }
        "cluster_ctaid" => {
            let [block, size] =
                [Special::BlockId(axis), Special::ClusterDim(axis)].map(|it| cx.special(it));
            cx.rem_u(block, size)
        }
        _ => return None,
    })
}

fn scalar(cx: &mut Context, name: &str) -> Option<Value> {
    let is_numbered = |prefix: &str, suffix: &str, count: u32| {
        let number = name.strip_prefix(prefix).and_then(|rest| rest.strip_suffix(suffix));
        number.and_then(|number| number.parse::<u32>().ok()).is_some_and(|number| number < count)
    };
    Some(match name {
        "laneid" => cx.lane(),
        "warpid" => {
            let index = cx.special(Special::ThreadIndex);
            cx.shr_u(index, WARP_SIZE.ilog2())
        }
        "nwarpid" => cx.b32(WARPS_PER_MULTIPROCESSOR),
        "lanemask_eq" => from_lane(cx, 1),
        "lanemask_ge" => from_lane(cx, !0),
        "lanemask_gt" => from_lane(cx, !1),
        "lanemask_lt" | "lanemask_le" => {
            let others = from_lane(cx, if name == "lanemask_lt" { !0 } else { !1 });
            cx.not(others)
        }
        "smid" => multiprocessor(cx),
        "nsmid" => cx.input(Input::MultiprocessorCount),
        "gridid" => cx.input(Input::LaunchId),
        "clock" | "globaltimer_lo" => {
            let now = tick(cx);
            cx.resize(now, Ty::U32)
        }
        "clock_hi" | "globaltimer_hi" => {
            let now = tick(cx);
            cx.high(now)
        }
        "clock64" | "globaltimer" => tick(cx),
        "dynamic_smem_size" => cx.input(Input::DynamicSharedBytes),
        "total_smem_size" | "aggr_smem_size" => {
            let start = cx.shared.dynamic_start;
            let (fixed, dynamic) = (cx.get(start), cx.input(Input::DynamicSharedBytes));
            cx.add(fixed, dynamic)
        }
        "envreg1" => cx.input(Input::Service(Service::Cooperative, Half::High)),
        "envreg2" => cx.input(Input::Service(Service::Cooperative, Half::Low)),
        "is_explicit_cluster" => {
            let has_clusters = cx.special(Special::HasClusters);
            cx.ne(has_clusters, 0)
        }
        "cluster_nctarank" => cluster::size(cx),
        "cluster_ctarank" => cx.special(Special::ClusterRank),
        "current_graph_exec" => cx.b32(0),
        "reserved_smem_offset_begin" | "reserved_smem_offset_0" | "reserved_smem_offset_1" => {
            cx.reserved_shared_memory()
        }
        "reserved_smem_offset_end" => {
            let start = cx.reserved_shared_memory();
            cx.add(start, RESERVED_SHARED_BYTES)
        }
        "reserved_smem_offset_cap" => cx.b32(RESERVED_SHARED_BYTES),
        _ if is_numbered("envreg", "", 32) => cx.b32(0),
        _ if is_numbered("pm", "", 8) || is_numbered("pm", "_64", 8) => cx.b32(0),
        _ => return None,
    })
}

/// `bits`, shifted up to start at the thread's lane.
fn from_lane(cx: &mut Context, bits: u32) -> Value {
    let (bits, lane) = (cx.b32(bits), cx.lane());
    cx.shl(bits, lane)
}

/// Deals the blocks out to the multiprocessors in turn.
fn multiprocessor(cx: &mut Context) -> Value {
    let index = Axis::ALL.into_iter().rev().fold(cx.b32(0), |index, axis| {
        let (length, id) = (cx.input(Input::GridDim(axis)), cx.special(Special::BlockId(axis)));
        let row = cx.mul(index, length);
        cx.add(row, id)
    });
    let count = cx.input(Input::MultiprocessorCount);
    cx.rem_u(index, count)
}

fn tick(cx: &mut Context) -> Value {
    let clock = cx.clock;
    let before = cx.get(clock);
    let now = cx.add(before, CLOCK_STEP);
    cx.set(clock, now);
    now
}
