//! Writes a launch as a case for `anywarp run`: its PTX, its arguments and the memory they reach.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use abi::{Result, Status, complain};
use anywarp::Buffer;
use anywarp::internal::launch::{Array, Dtype};
use toml::{Table, Value, toml};

use crate::context::Context;
use crate::launch::Launch;
use crate::memory;

fn failed(error: impl std::fmt::Display) -> Status {
    complain(Status::OPERATING_SYSTEM, format_args!("cannot write to ANYWARP_DUMP_DIR: {error}"))
}

/// The buffers that pointers have been found to, each named after its place here.
#[derive(Default)]
struct Reached(Vec<Buffer<u8>>);

impl Reached {
    /// The words of `bytes` that point into an allocation, each with its place.
    fn pointers(&mut self, bytes: &[u8]) -> Vec<(usize, Table)> {
        let pointer = |(index, &word)| {
            let address = u64::from_le_bytes(word);
            let buffer = memory::find(address)?.buffer?;
            let offset =
                address.checked_sub(buffer.address()).filter(|&it| it < buffer.len() as u64)?;
            let known = self.0.iter().position(|other| other.address() == buffer.address());
            let number = known.unwrap_or(self.0.len());
            self.0.extend(known.is_none().then_some(buffer));
            let (name, offset) = (format!("b{number}"), offset as i64);
            Some((8 * index, toml! { buffer = name offset = offset }))
        };
        bytes.as_chunks().0.iter().enumerate().filter_map(pointer).collect()
    }

    fn fields(&mut self, bytes: &[u8]) -> Vec<Table> {
        let hex = |bytes: &[u8]| {
            let digits: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
            (!bytes.is_empty()).then(|| toml! { hex = digits })
        };
        let (mut fields, mut done) = (Vec::new(), 0);
        for (at, pointer) in self.pointers(bytes) {
            fields.extend(hex(&bytes[done..at]).into_iter().chain([pointer]));
            done = at + 8;
        }
        fields.extend(hex(&bytes[done..]));
        fields
    }
}

pub fn write(root: &Path, launch: &Launch, context: &Arc<Context>) -> Result {
    static LAUNCHES: AtomicUsize = AtomicUsize::new(0);
    let number = LAUNCHES.fetch_add(1, Ordering::Relaxed);
    let folder = root.join(format!("{}-{number:05}", std::process::id()));
    fs::create_dir_all(&folder).map_err(failed)?;

    let Launch { function, config, .. } = launch;
    let download = |buffer: &Buffer<u8>| context.attempt(|| context.stream.download(buffer));
    let mut reached = Reached::default();
    let argument = |bytes: &[u8]| match <[Table; 1]>::try_from(reached.fields(bytes)) {
        Ok([only]) => only,
        Err(fields) => Table::from_iter([("struct".to_owned(), fields.into())]),
    };
    let args: Vec<_> = launch.arguments().map(argument).collect();

    let (module, mut globals) = (function.module.load(context)?, Table::new());
    for name in module.variable_names() {
        let contents = download(&context.attempt(|| module.variable(name))?)?;
        globals.insert(name.to_owned(), reached.fields(&contents).into());
    }

    let mut buffers = Table::new();
    while let Some(buffer) = reached.0.get(buffers.len()) {
        let (name, bytes) = (format!("b{}", buffers.len()), download(buffer)?);
        let pointers = reached.pointers(&bytes).into_iter().map(|(at, mut pointer)| {
            pointer.insert("at".to_owned(), Value::Integer(at as i64));
            pointer
        });
        let (file, pointers) = (format!("{name}.npy"), Vec::from_iter(pointers));
        let array = Array { dtype: Dtype::U8, shape: vec![bytes.len()], bytes };
        array.write(&folder.join(&file)).map_err(failed)?;
        buffers.insert(name, toml! { file = file pointers = pointers }.into());
    }

    let entry = function.kernel(context)?.signature().name.clone();
    let (grid, block) = (config.grid.to_vec(), config.block.to_vec());
    let (shared, cooperative) = (config.shared_bytes, config.cooperative);
    let mut case = toml! {
        ptx = "kernel.ptx"
        entry = entry
        grid = grid
        block = block
        shared = shared
        cooperative = cooperative
        args = args
        globals = globals
        buffers = buffers
    };
    case.extend(config.cluster.map(|cluster| ("cluster".to_owned(), cluster.to_vec().into())));
    fs::write(folder.join("kernel.ptx"), &function.module.ptx).map_err(failed)?;
    fs::write(folder.join("launch.toml"), case.to_string()).map_err(failed)
}
