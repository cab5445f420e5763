//! Random f32 expressions, against the host's. Most values have one use, which is when a driver's
//! optimiser is keenest to regroup, factor or cancel them.

use std::fmt::Write;

use anyhow::{Result, ensure};
use anywarp::{Device, LaunchConfig};
use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

const TREES: usize = 96;
const THREADS: u32 = 256;
const VARIABLES: [&str; 4] = ["%w", "%x", "%y", "%z"];
const CONSTANTS: [f32; 9] = [0.0, -0.0, 1.0, -1.0, 2.0, 0.5, 0.3, -1.7, 12_582_912.0];

/// An instruction, its number of operands, and what it gives.
type Operation = (&'static str, usize, fn(&[f32]) -> f32);

const FMA: Operation = ("fma.rn", 3, |it| it[0].mul_add(it[1], it[2]));
const MUL: Operation = ("mul.rn", 2, |it| it[0] * it[1]);
const OPERATIONS: [Operation; 9] = [
    FMA,
    FMA,
    FMA,
    MUL,
    MUL,
    ("add.rn", 2, |it| it[0] + it[1]),
    ("sub.rn", 2, |it| it[0] - it[1]),
    ("neg", 1, |it| -it[0]),
    ("abs", 1, |it| it[0].abs()),
];

enum Tree {
    Variable(usize),
    Constant(f32),
    /// The first if `%w` is odd, and otherwise the second.
    Either(Box<[Self; 2]>),
    Apply(Operation, Vec<Self>),
}

impl Tree {
    fn new(rng: &mut Rng, depth: u32) -> Self {
        match rng.random_range(0..if depth == 0 { 4 } else { 10 + 2 * depth }) {
            0 => Self::Constant(*CONSTANTS.choose(rng).expect("some constants")),
            1..4 => Self::Variable(rng.random_range(0..VARIABLES.len())),
            4 => Self::Either(Box::new([(); 2].map(|()| Self::new(rng, depth - 1)))),
            _ => {
                let operation = *OPERATIONS.choose(rng).expect("some operations");
                Self::Apply(
                    operation,
                    (0..operation.1).map(|_| Self::new(rng, depth - 1)).collect(),
                )
            }
        }
    }

    fn value(&self, variables: &[f32; 4]) -> f32 {
        match self {
            Self::Variable(index) => variables[*index],
            Self::Constant(number) => *number,
            Self::Either(arms) => arms[!variables[0].to_bits() as usize & 1].value(variables),
            Self::Apply((.., function), operands) => {
                function(&Vec::from_iter(operands.iter().map(|it| it.value(variables))))
            }
        }
    }

    /// Appends the statements that compute it, and returns its operand.
    fn write(&self, statements: &mut Vec<String>) -> String {
        let (name, operands, predicate) = match self {
            Self::Variable(index) => return VARIABLES[*index].to_owned(),
            Self::Constant(number) => return format!("0f{:08x}", number.to_bits()),
            Self::Either(arms) => ("selp", &arms[..], ", %p"),
            Self::Apply((name, ..), operands) => (*name, &operands[..], ""),
        };
        let operands: Vec<_> = operands.iter().map(|it| it.write(statements)).collect();
        let result = format!("%t{}", statements.len());
        statements.push(format!("{name}.f32 {result}, {}{predicate};", operands.join(", ")));
        result
    }

    /// Statements that leave it in `%w`.
    fn ptx(&self) -> String {
        let mut statements = Vec::new();
        let result = self.write(&mut statements);
        format!("{} mov.f32 %w, {result};", statements.join(" "))
    }
}

/// Each tree replaces the first of four numbers that it has in each thread.
fn ptx(trees: &[Tree]) -> Result<String> {
    let mut ptx = String::from(
        ".version 8.0\n.target sm_80\n.address_size 64
        .visible .entry trees(.param .u64 numbers) {
            .reg .b32 %w, %x, %y, %z, %odd, %t<128>;
            .reg .b64 %at;
            .reg .pred %p;
            ld.param.u64 %at, [numbers];
            mad.wide.u32 %at, %tid.x, 16, %at;\n",
    );
    for (tree, offset) in trees.iter().zip((0..).step_by(16 * THREADS as usize)) {
        writeln!(ptx, "ld.global.v4.b32 {{%w, %x, %y, %z}}, [%at+{offset}];")?;
        writeln!(ptx, "and.b32 %odd, %w, 1; setp.ne.u32 %p, %odd, 0; {}", tree.ptx())?;
        writeln!(ptx, "st.global.b32 [%at+{offset}], %w;")?;
    }
    Ok(ptx + "}")
}

/// Any NaN matches any other.
pub fn bits(number: f32) -> Option<u32> {
    (!number.is_nan()).then(|| number.to_bits())
}

pub fn check(device: &Device, seed: u64) -> Result<()> {
    let mut rng = Rng::seed_from_u64(seed);
    let trees: Vec<_> = (0..TREES).map(|index| Tree::new(&mut rng, 2 + index as u32 % 2)).collect();
    let mut number = |()| match rng.random_ratio(1, 8) {
        true => CONSTANTS[rng.random_range(0..4)],
        false => rng.random_range(-3.0..3.0f64) as f32,
    };
    let given: Vec<_> = (0..TREES * THREADS as usize).map(|_| [(); 4].map(&mut number)).collect();
    let stream = device.stream();
    let (module, buffer) =
        (device.load_module("trees.ptx", &ptx(&trees)?)?, stream.upload(&given)?);
    stream.launch(
        &module.kernel("trees")?,
        &LaunchConfig::new([1; 3], [THREADS, 1, 1]),
        &[&buffer],
    )?;

    let results: Vec<_> = given.into_iter().zip(stream.download(&buffer)?).collect();
    let mut report = String::new();
    for (tree, results) in trees.iter().zip(results.chunks(THREADS as usize)) {
        let is_wrong = |(given, got): &&(_, [f32; 4])| bits(tree.value(given)) != bits(got[0]);
        if let Some((given, [got, ..])) = results.iter().find(is_wrong) {
            writeln!(
                report,
                "{} of {given:?} gave {got:?}, not {:?}",
                tree.ptx(),
                tree.value(given)
            )?;
        }
    }
    ensure!(report.is_empty(), "{report}");
    Ok(())
}
