//! Forms, and the kernel that runs several of them at once.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::kind::Kind;
use super::operands::{self, ROWS};
use crate::LaunchConfig;
use crate::launch::{Address, Array, Buffer, Driver, Dtype, Field, Launch, Prepared, Result};

const FRAME: &str = include_str!("../../../tests/sweep/frame.ptx");
const BLOCK_THREADS: u32 = 128;
const OPERAND_ROLES: &str = "abce";
const RESULT_ROLES: &str = "dpq";

/// A register of a form, whose name is a role, perhaps a number, and a kind: `a_f32`, `d1_b64`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Register<'a> {
    pub name: &'a str,
    role: char,
    number: usize,
    pub kind: Kind,
}

impl<'a> Register<'a> {
    fn parse(name: &'a str) -> Option<Self> {
        let (head, kind) = name.split_once('_')?;
        let mut head = head.chars();
        let role = head.next()?;
        let number = if head.as_str().is_empty() { 0 } else { head.as_str().parse().ok()? };
        Some(Self { name, role, number, kind: Kind::named(kind)? })
    }

    /// The value in each row, if this is an operand.
    pub fn values(self) -> Option<Vec<u64>> {
        Some(operands::column(self.kind, OPERAND_ROLES.find(self.role)?, self.number))
    }

    fn declaration(self) -> String {
        match self.kind.bits() {
            1 => format!(".reg .pred {};", self.name),
            bits => format!(".reg .b{bits} {};", self.name),
        }
    }

    // Columns are read and written 32 or 64 bits at a time, to lean on as little as possible.
    fn load(self, column: usize) -> String {
        let (name, at) = (self.name, format!("[%operands+{}]", column * ROWS * 8));
        match self.kind.bits() {
            1 => format!("ld.global.b32 %narrow, {at}; setp.ne.u32 {name}, %narrow, 0;"),
            bits @ ..32 => format!("ld.global.b32 %narrow, {at}; cvt.u{bits}.u32 {name}, %narrow;"),
            bits => format!("ld.global.b{bits} {name}, {at};"),
        }
    }

    fn store(self, column: usize) -> String {
        let (name, at) = (self.name, format!("[%results+{}]", column * ROWS * 8));
        match self.kind.bits() {
            1 => format!("selp.u32 %narrow, 1, 0, {name}; st.global.b32 {at}, %narrow;"),
            bits @ ..32 => format!("cvt.u32.u{bits} %narrow, {name}; st.global.b32 {at}, %narrow;"),
            bits => format!("st.global.b{bits} {at}, {name};"),
        }
    }
}

/// The distinct registers of some PTX, in order of appearance.
fn registers(text: &str) -> Vec<Register<'_>> {
    let mut found = Vec::new();
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
    for register in words.filter_map(Register::parse) {
        if !found.contains(&register) {
            found.push(register);
        }
    }
    found
}

/// A line of a family's file: the instruction under test, with any that set it up or read it back.
#[derive(Clone, Serialize, Deserialize)]
pub struct Form {
    /// The [`digest`](Self::digest) of CUDA's results.
    pub recorded: String,
    pub text: String,
    /// The text with its repeats written out.
    code: String,
}

/// Turns each `<3, d#_f32>` into `d0_f32, d1_f32, d2_f32`, and likewise with a semicolon.
fn write_out(text: &str) -> String {
    let repeat = |part: &str| {
        let (inside, rest) = part.split_once('>')?;
        let (count, pattern) = inside.split_at(inside.find([',', ';'])?);
        let copy = |index: u32| pattern.replace('#', &index.to_string());
        Some((0..count.parse().ok()?).map(copy).collect::<String>()[1..].to_owned() + rest)
    };
    text.split('<').map(|part| repeat(part).unwrap_or_else(|| part.to_owned())).collect()
}

impl Form {
    pub fn new(recorded: &str, text: &str) -> Self {
        Self { recorded: recorded.to_owned(), text: text.to_owned(), code: write_out(text) }
    }

    pub fn operands(&self) -> Vec<Register<'_>> {
        registers(&self.code).into_iter().filter(|r| OPERAND_ROLES.contains(r.role)).collect()
    }

    pub fn results(&self) -> Vec<Register<'_>> {
        registers(&self.code).into_iter().filter(|r| RESULT_ROLES.contains(r.role)).collect()
    }

    /// The columns of this form's results, with all NaNs made alike.
    pub fn canonical(&self, results: &[u64]) -> Vec<u64> {
        let columns = self.results().into_iter().zip(results.chunks(ROWS));
        columns.flat_map(|(r, column)| column.iter().map(move |&v| r.kind.canonical(v))).collect()
    }

    pub fn digest(&self, results: &[u64]) -> String {
        crate::conform::digest(self.canonical(results))
    }

    /// The operands of a row, for a message.
    pub fn show_row(&self, row: usize) -> String {
        let show = |r: Register| Some(format!("{} = {:#x}", r.name, r.values()?[row]));
        self.operands().into_iter().filter_map(show).collect::<Vec<_>>().join(", ")
    }
}

/// Runs forms in one kernel, and returns each one's columns of results.
pub fn run(driver: &impl Driver, forms: &[Form]) -> Result<Vec<Vec<u64>>> {
    let (ptx, operands) = kernel(forms);
    let counts: Vec<_> = forms.iter().map(|form| form.results().len() * ROWS).collect();
    let buffers = vec![
        buffer("operands", &operands),
        buffer("results", &vec![0; counts.iter().sum()]),
        buffer("cells", &[0; 2 * ROWS]),
    ];
    let address = |b: &Buffer| Field::Address(Address { buffer: b.name.clone(), offset: 0 });
    let word = Field::Scalar(Dtype::U64, 0x8091_7f02_fe83_45c6);
    let launch = Launch {
        ptx_path: "sweep.ptx".into(),
        ptx,
        entry: None,
        config: LaunchConfig::new([ROWS as u32 / BLOCK_THREADS, 1, 1], [BLOCK_THREADS, 1, 1]),
        args: buffers.iter().map(address).chain([word]).collect(),
        globals: BTreeMap::new(),
        buffers,
        inputs: Vec::new(),
    };

    let outputs = Prepared::new(driver, &launch)?.run()?;
    let mut results = bytemuck::pod_collect_to_vec(&outputs[1].bytes).into_iter();
    Ok(counts.into_iter().map(|count| results.by_ref().take(count).collect()).collect())
}

fn buffer(name: &str, values: &[u64]) -> Buffer {
    let bytes = bytemuck::cast_slice(values).to_vec();
    Buffer {
        name: name.to_owned(),
        contents: Array { dtype: Dtype::U64, shape: vec![values.len()], bytes },
        pointers: Vec::new(),
        expected: None,
        tolerance: None,
    }
}

/// The PTX that runs these forms, and the columns of operands that it loads.
pub fn kernel(forms: &[Form]) -> (String, Vec<u64>) {
    let text = forms.iter().map(|form| form.code.as_str()).collect::<Vec<_>>().join("\n");
    let registers = registers(&text);
    let mut lines: Vec<_> = registers.iter().map(|register| register.declaration()).collect();

    let mut operands = Vec::new();
    for register in registers {
        if let Some(values) = register.values() {
            lines.push(register.load(operands.len() / ROWS));
            operands.extend(values);
        }
    }

    let mut columns = 0..;
    for form in forms {
        lines.push(format!("{};", form.code));
        lines.extend(form.results().iter().zip(&mut columns).map(|(r, column)| r.store(column)));
    }
    (FRAME.replace("// FORMS", &lines.join("\n    ")), operands)
}
