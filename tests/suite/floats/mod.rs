//! Float instructions on edge and random operands, against exact arithmetic on the host.

mod chains;
mod forms;
mod operands;
mod oracle;
mod steps;
mod trees;
mod walks;

use std::fmt::Write;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, ensure};
use anywarp::internal::target::{Finishing, Floats};
use anywarp::{Device, DeviceOptions, LaunchConfig};
use libtest_mimic::Trial;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use self::forms::{Expect, Form, Ty};
use self::oracle::decode;
use crate::trial;

/// Only the first runs by default.
const SEEDS: u64 = 64;
const SEEDED: [Seeded; 2] = [("trees", trees::check), ("walks", walks::check_random)];
const BLOCK: u32 = 64;
const SAMPLES: u32 = 32 * BLOCK;

/// Three operands and a place for the result.
type Sample = [u64; 4];
type Seeded = (&'static str, fn(&Device, u64) -> Result<()>);
type Configuration = (&'static str, fn(&mut DeviceOptions));

/// The device as it is, and as ever lesser ones.
const CONFIGURATIONS: [Configuration; 4] = [
    ("default", |_| {}),
    ("no-finish", |options| options.compile.force.no_finish = true),
    ("unfused", |options| options.restrict = Some(|target| target.floats = Floats::default())),
    ("no-f64", |options| {
        options.restrict = Some(|target| {
            target.floats =
                Floats { f32_fused_fma: target.floats.f32_fused_fma, ..Floats::default() };
            (target.f64, target.f16) = (false, false);
            target.finishing = target.finishing.map(Finishing::flushing_f32);
        });
    }),
];

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for &(group, forms) in forms::GROUPS {
        let table = Arc::new(OnceLock::new());
        for (name, configure) in CONFIGURATIONS {
            let table = Arc::clone(&table);
            trials.push(trial(format!("floats::{group}::{name}"), move || {
                table.get_or_init(|| Table::new(forms())).check(&open(configure)?)
            }));
        }
    }
    for &(name, configure) in &CONFIGURATIONS[..2] {
        trials.push(trial(format!("floats::chains::{name}"), move || {
            chains::check(&open(configure)?)
        }));
        trials.push(trial(format!("floats::walks::{name}::conversions"), move || {
            walks::check_conversions(&open(configure)?)
        }));
        for (group, check) in SEEDED {
            for seed in 0..SEEDS {
                let test = move || check(&open(configure)?, seed);
                let test = trial(format!("floats::{group}::{name}::{seed:02}"), test);
                trials.push(test.with_ignored_flag(seed > 0));
            }
        }
    }
    trials
}

fn open(configure: fn(&mut DeviceOptions)) -> Result<Device> {
    let mut options = DeviceOptions::from_env()?;
    configure(&mut options);
    Ok(Device::with_options(&options)?)
}

impl Ty {
    fn bits(self) -> u32 {
        match self {
            Self::Float(layout) => layout.sign().ilog2() + 1,
            Self::Int { bits } => bits,
        }
    }

    fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }

    fn accepts(self, expect: &Expect, got: u64) -> bool {
        match (self, expect) {
            (Self::Float(layout), &Expect::Bits(bits)) if decode(layout, bits).is_nan() => {
                decode(layout, got).is_nan()
            }
            (Self::Float(layout), &Expect::Near { value, within }) => {
                let (got, largest) = (decode(layout, got), decode(layout, layout.max_finite()));
                let overflowed =
                    got == f64::INFINITY.copysign(value) && value.abs() + within > largest;
                overflowed || within.is_infinite() || (got - value).abs() <= within
            }
            (_, expect) => matches!(expect, &Expect::Bits(bits) if bits == got),
        }
    }
}

/// Forms, with [`SAMPLES`] samples and expectations for each.
struct Table {
    forms: Vec<Form>,
    samples: Vec<Sample>,
    expected: Vec<Expect>,
}

impl Table {
    fn new(forms: Vec<Form>) -> Self {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        let (mut samples, mut expected) = (Vec::new(), Vec::new());
        for form in &forms {
            for _ in 0..SAMPLES {
                let [a, b, c] = match form.source {
                    Ty::Float(layout) => operands::related(&mut rng, layout),
                    int => [operands::integer(&mut rng) & int.mask(), 0, 0],
                };
                samples.push([a, b, c, 0]);
                expected.push((form.expect)([a, b, c]));
            }
        }
        Self { forms, samples, expected }
    }

    fn ptx(&self) -> Result<String> {
        let mut ptx = format!(
            ".version 8.7\n.target sm_100a\n.address_size 64
            .visible .entry forms(.param .u64 samples) {{
                .reg .b32 %block, %thread;
                .reg .b64 %at;
                .reg .pred %p;
                ld.param.u64 %at, [samples];
                mov.b32 %block, %ctaid.x;
                mov.b32 %thread, %tid.x;
                mad.lo.u32 %thread, %block, {BLOCK}, %thread;
                mad.wide.u32 %at, %thread, 32, %at;\n"
        );
        for form in &self.forms {
            let (source, result) = (form.source.bits(), form.result.bits());
            writeln!(ptx, "{{ .reg .b{source} %a, %b, %c; .reg .b{result} %d;")?;
            for (register, offset) in [("a", 0), ("b", 8), ("c", 16)] {
                writeln!(ptx, "ld.global.b{source} %{register}, [%at+{offset}];")?;
            }
            writeln!(ptx, "{}\nst.global.b{result} [%at+24], %d; }}", form.ptx)?;
            writeln!(ptx, "add.u64 %at, %at, {};", SAMPLES as usize * size_of::<Sample>())?;
        }
        Ok(ptx + "}")
    }

    fn check(&self, device: &Device) -> Result<()> {
        let kernel = device.load_module("forms.ptx", &self.ptx()?)?.kernel("forms")?;
        let stream = device.stream();
        let buffer = stream.upload(&self.samples)?;
        stream.launch(
            &kernel,
            &LaunchConfig::new([SAMPLES / BLOCK, 1, 1], [BLOCK, 1, 1]),
            &[&buffer],
        )?;
        let samples = stream.download(&buffer)?;

        let mut report = String::new();
        let mut results = samples.iter().zip(&self.expected);
        for form in &self.forms {
            let own = results.by_ref().take(SAMPLES as usize);
            let wrong: Vec<_> =
                own.filter(|(it, expect)| !form.result.accepts(expect, it[3])).collect();
            for ([a, b, c, got], expect) in wrong.iter().take(2) {
                let (ptx, count) = (&form.ptx, wrong.len());
                writeln!(
                    report,
                    "{ptx} ({count} wrong) of {a:x} {b:x} {c:x} gave {got:x}, not {expect:x?}"
                )?;
            }
        }
        ensure!(report.is_empty(), "{report}");
        Ok(())
    }
}
