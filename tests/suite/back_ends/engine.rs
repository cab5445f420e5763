//! An engine that knows of a shader only what `docs/translated-shaders.md` says.

use std::cell::RefCell;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use anywarp::internal::launch::{self, Driver, Launch};
use anywarp::{LaunchConfig, TensorLayout, TensorMap};
use serde_json::Value;
use wgpu::BufferBindingType;

use super::gpu::{Code, GPU};

const FAULT: usize = 0;
const PROGRESS: usize = 2;
const SUSPENDED: u32 = 1;
const MOVED: u32 = 2;

pub struct Engine<'a> {
    description: &'a Value,
    pipeline: wgpu::ComputePipeline,
    /// Whether the immediates are a constant buffer, after the other bindings.
    binds_immediates: bool,
    /// As far as it is allocated. It is on the device only during a launch.
    heap: RefCell<Vec<u8>>,
}

pub fn number(value: &Value) -> usize {
    value.as_u64().expect("a number") as usize
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().expect("a list")
}

fn text(value: &Value) -> &str {
    value.as_str().expect("text")
}

impl<'a> Engine<'a> {
    pub fn new(description: &'a Value, code: Code) -> Result<Self> {
        let binds_immediates = description["language"] == "hlsl";
        let ty =
            |it: &Value| BufferBindingType::Storage { read_only: it["resource"] == "arguments" };
        let mut bindings: Vec<_> = list(&description["bindings"]).iter().map(ty).collect();
        let mut immediate_bytes = 4 * list(&description["immediates"]).len() as u32;
        if binds_immediates {
            bindings.push(BufferBindingType::Uniform);
            immediate_bytes = 0;
        }
        let entry_point = text(&description["entry_point"]);
        let pipeline = GPU.pipeline(code, entry_point, &bindings, immediate_bytes)?;

        let mut heap = vec![0; number(&description["heap"]["first_free"])];
        for contents in list(&description["heap"]["contents"]) {
            let digits = text(&contents["hex"]).as_bytes().chunks(2);
            for (byte, digits) in heap[number(&contents["offset"])..].iter_mut().zip(digits) {
                *byte = u8::from_str_radix(str::from_utf8(digits)?, 16)?;
            }
        }
        Ok(Self { description, pipeline, binds_immediates, heap: RefCell::new(heap) })
    }

    fn run(&self, config: &LaunchConfig, args: &[Vec<u8>]) -> Result<()> {
        let description = self.description;
        let guard = vec![0; number(&description["heap"]["guard_bytes"])];
        let heap = GPU.upload(&[&self.heap.borrow()[..], &guard].concat());
        let mut parameters = Vec::new();
        for (parameter, bytes) in list(&description["parameters"]).iter().zip(args) {
            parameters.resize(number(&parameter["offset"]), 0);
            parameters.extend(bytes);
        }
        parameters.resize(parameters.len().next_multiple_of(16), 0);

        let cluster = [0, 1, 2].map(|axis| number(&description["cluster"][axis]) as u32);
        let unit = if description["grid_counts_clusters"] == true { cluster } else { [1; 3] };
        let grid = [0, 1, 2].map(|axis| config.grid[axis] * unit[axis]);
        let mut workgroups = [0, 1, 2].map(|axis| grid[axis] / cluster[axis]);
        workgroups[0] *= cluster.iter().product::<u32>();
        let scratch = list(&description["bindings"]).iter().find(|it| it["resource"] == "scratch");
        let scratch = scratch.map_or(0, |it| number(&it["bytes_per_workgroup"]));
        let scratch = GPU.upload(&vec![0; scratch * workgroups.iter().product::<u32>() as usize]);

        let mut resumed = 0;
        loop {
            let word = |word: &Value| match text(&word["word"]) {
                "constant" => number(&word["value"]) as u32,
                "parameter" => {
                    bytemuck::pod_read_unaligned(&parameters[number(&word["offset"])..][..4])
                }
                "grid" => grid[number(&word["axis"])],
                "first_workgroup" => 0,
                "workgroups" => workgroups[number(&word["axis"])],
                "dynamic_shared_bytes" => config.shared_bytes,
                "heap_bytes" => heap.size() as u32,
                "resumed" => resumed,
                other => panic!("the manual has no word `{other}`"),
            };
            let words = |words: &Value| -> Vec<u8> {
                list(words).iter().flat_map(|it| word(it).to_le_bytes()).collect()
            };
            let padded = |mut bytes: Vec<u8>| {
                bytes.resize(bytes.len().next_multiple_of(16).max(16), 0);
                GPU.upload(&bytes)
            };
            let mut status = None;
            let buffer = |binding: &Value| match text(&binding["resource"]) {
                "heap" => heap.clone(),
                "scratch" => scratch.clone(),
                "status" => status.insert(padded(vec![0; number(&binding["bytes"])])).clone(),
                "arguments" => {
                    assert_eq!(parameters.len(), number(&binding["parameter_bytes"]));
                    padded([parameters.clone(), words(&binding["words"])].concat())
                }
                other => panic!("the manual has no resource `{other}`"),
            };
            let mut buffers: Vec<_> = list(&description["bindings"]).iter().map(buffer).collect();
            let mut immediates = words(&description["immediates"]);
            if self.binds_immediates {
                buffers.push(padded(std::mem::take(&mut immediates)));
            }
            GPU.dispatch(&self.pipeline, &buffers, &immediates, workgroups);

            let Some(status) = status else { break };
            let status: Vec<u32> = bytemuck::pod_collect_to_vec(&GPU.download(&status)?);
            if let Some(index) = status[FAULT].checked_sub(1) {
                bail!("the kernel failed: {}", description["faults"][index as usize]);
            }
            if status[PROGRESS] & SUSPENDED == 0 {
                break;
            }
            resumed = if status[PROGRESS] & MOVED != 0 { 1 } else { resumed + 1 };
        }
        let allocated = self.heap.borrow().len();
        self.heap.borrow_mut().copy_from_slice(&GPU.download(&heap)?[..allocated]);
        Ok(())
    }
}

impl Driver for Engine<'_> {
    type Loaded = ();
    type Memory = Range<usize>;

    fn load(&self, _: &Launch) -> launch::Result<()> {
        Ok(())
    }

    fn variable(&self, (): &(), name: &str, bytes: usize) -> launch::Result<Range<usize>> {
        let variables = list(&self.description["heap"]["variables"]);
        let variable = variables.iter().find(|it| it["name"] == name).expect("a variable's name");
        Ok(number(&variable["offset"])..number(&variable["offset"]) + bytes)
    }

    fn allocate(&self, bytes: usize) -> launch::Result<Range<usize>> {
        let mut heap = self.heap.borrow_mut();
        let start = heap.len();
        heap.resize(start + bytes.next_multiple_of(256), 0);
        Ok(start..start + bytes)
    }

    fn address(&self, memory: &Range<usize>) -> u64 {
        (number(&self.description["heap"]["address"]) + memory.start) as u64
    }

    fn write(&self, bytes: &[u8], memory: &Range<usize>) -> launch::Result<()> {
        self.heap.borrow_mut()[memory.clone()].copy_from_slice(bytes);
        Ok(())
    }

    fn read(&self, memory: &Range<usize>) -> launch::Result<Vec<u8>> {
        Ok(self.heap.borrow()[memory.clone()].to_vec())
    }

    fn tensor_map(&self, layout: &TensorLayout) -> launch::Result<Vec<u8>> {
        Ok(bytemuck::bytes_of(&TensorMap::tiled(layout)?).to_vec())
    }

    fn launch(&self, (): &(), config: &LaunchConfig, args: &[Vec<u8>]) -> launch::Result<()> {
        self.run(config, args).map_err(|error| anywarp::Error::Device(format!("{error:#}")).into())
    }

    fn synchronize(&self) -> launch::Result<()> {
        Ok(())
    }

    fn time(&self, work: impl FnOnce() -> launch::Result<()>) -> launch::Result<Duration> {
        let started = Instant::now();
        work().map(|()| started.elapsed())
    }
}
