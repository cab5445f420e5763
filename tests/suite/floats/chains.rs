//! Random loops of f32 sums and products, against the host's. The operands crowd at the sizes where
//! a run of operations starts to meet subnormals, and many of them cancel.

use std::fmt::Write;

use anyhow::{Result, ensure};
use anywarp::{Device, LaunchConfig};
use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::trees::bits;

const LOOPS: u64 = 12;
const THREADS: u32 = 16384;
const REGISTERS: usize = 6;
const STEPS: usize = 7;
const TRIPS: usize = 2;
const NAMES: [&str; 7] = ["add.rn", "sub.rn", "mul.rn", "mul.rn", "fma.rn", "fma.rn", "max"];
const CONSTANTS: [f32; 6] = [0.0, 1.0, -0.3, 1e-9, 3e-32, 12_582_912.0];
const EXPONENTS: [i32; 12] = [0, 0, -12, -24, -40, -51, -63, -75, -103, -110, -126, -140];

#[derive(Clone, Copy)]
enum Operand {
    Register(usize),
    Constant(f32),
}

struct Step {
    name: &'static str,
    result: usize,
    operands: Vec<Operand>,
}

impl Step {
    fn new(rng: &mut Rng) -> Self {
        let name = *NAMES.choose(rng).expect("some names");
        let operand = |_| match rng.random_ratio(1, 8) {
            true => Operand::Constant(*CONSTANTS.choose(rng).expect("some constants")),
            false => Operand::Register(rng.random_range(0..REGISTERS)),
        };
        let operands = (0..if name == "fma.rn" { 3 } else { 2 }).map(operand).collect();
        Self { name, operands, result: rng.random_range(0..REGISTERS) }
    }

    fn run(&self, registers: &mut [f32; REGISTERS]) {
        let read = |index: usize| match self.operands[index] {
            Operand::Register(register) => registers[register],
            Operand::Constant(number) => number,
        };
        registers[self.result] = match self.name {
            "add.rn" => read(0) + read(1),
            "sub.rn" => read(0) - read(1),
            "mul.rn" => read(0) * read(1),
            "fma.rn" => read(0).mul_add(read(1), read(2)),
            _ if read(0) == read(1) => std::cmp::max_by(read(0), read(1), f32::total_cmp),
            _ => read(0).max(read(1)),
        };
    }
}

/// A loop that stores as it goes cannot be run twice, and so is tested trip by trip.
fn ptx(steps: &[Step], stores: bool) -> Result<String> {
    let mut ptx = format!(
        ".version 8.0\n.target sm_80\n.address_size 64
        .visible .entry chain(.param .u64 numbers) {{
            .reg .b32 %block, %thread, %trip, %r<{REGISTERS}>;
            .reg .b64 %at;
            .reg .pred %p;
            ld.param.u64 %at, [numbers];
            mov.b32 %block, %ctaid.x;
            mov.b32 %thread, %tid.x;
            mad.lo.u32 %thread, %block, 256, %thread;
            mad.wide.u32 %at, %thread, {}, %at;\n",
        4 * REGISTERS
    );
    (0..REGISTERS).try_for_each(|it| writeln!(ptx, "ld.global.b32 %r{it}, [%at+{}];", 4 * it))?;
    ptx += "again:\n";
    for Step { name, result, operands } in steps {
        write!(ptx, "{name}.f32 %r{result}")?;
        operands.iter().try_for_each(|operand| match operand {
            Operand::Register(register) => write!(ptx, ", %r{register}"),
            Operand::Constant(number) => write!(ptx, ", 0f{:08x}", number.to_bits()),
        })?;
        ptx += ";\n";
    }
    if stores {
        ptx += "st.global.b32 [%at], %trip;\n";
    }
    writeln!(ptx, "add.u32 %trip, %trip, 1; setp.lt.u32 %p, %trip, {TRIPS}; @%p bra again;")?;
    (0..REGISTERS).try_for_each(|it| writeln!(ptx, "st.global.b32 [%at+{}], %r{it};", 4 * it))?;
    Ok(ptx + "}")
}

/// Numbers of two sizes.
fn operands(rng: &mut Rng) -> [f32; REGISTERS] {
    let mut size = || EXPONENTS.choose(rng).expect("some exponents") + rng.random_range(-1..=1);
    let exponents = [size(), size()];
    std::array::from_fn(|_| {
        let last_bits =
            if rng.random() { rng.random_range(0..4) } else { rng.random::<u32>() >> 9 };
        let significand = f64::from(f32::from_bits(1f32.to_bits() | last_bits));
        let sign = [-1.0, -1.0, 0.0, 1.0, 1.0][rng.random_range(0..5)];
        (sign * significand * 2f64.powi(exponents[rng.random_range(0..2)])) as f32
    })
}

pub fn check(device: &Device) -> Result<()> {
    let stream = device.stream();
    for seed in 0..LOOPS {
        let mut rng = Rng::seed_from_u64(seed);
        let steps: Vec<_> = (0..STEPS).map(|_| Step::new(&mut rng)).collect();
        let given: Vec<_> = (0..THREADS).map(|_| operands(&mut rng)).collect();
        let (ptx, buffer) = (ptx(&steps, seed % 2 == 1)?, stream.upload(&given)?);
        let kernel = device.load_module("chain.ptx", &ptx)?.kernel("chain")?;
        stream.launch(&kernel, &LaunchConfig::for_elements(THREADS), &[&buffer])?;
        for (given, got) in given.into_iter().zip(stream.download(&buffer)?) {
            let mut expected = given;
            (0..TRIPS).flat_map(|_| &steps).for_each(|step| step.run(&mut expected));
            ensure!(
                got.map(bits) == expected.map(bits),
                "{given:?} gave {got:?}, not {expected:?}, in\n{ptx}"
            );
        }
    }
    Ok(())
}
