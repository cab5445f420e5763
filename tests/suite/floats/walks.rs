//! Short runs of instructions that wander among the types, each beside a twin whose values are hidden
//! between the steps. An optimiser, ours or a driver's, can merge the steps of only one of the two.

use std::fmt::Write;

use anyhow::{Result, ensure};
use anywarp::internal::ir::float::Layout;
use anywarp::{Device, LaunchConfig};
use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};

use super::forms::{Expect, Ty};
use super::operands;
use super::steps::{self, Step};

const WALKS_IN_KERNEL: usize = 32;
const THREADS: u32 = 256;

/// An operand, a zero that no compiler knows, and places for the two results.
type Sample = [u64; 4];

/// How a value comes from one step to the next.
#[derive(Clone, Copy)]
enum Link {
    Direct,
    Hidden,
    Selected,
    Shared,
    /// Round a loop of two trips, which a driver will unroll.
    Carried,
}

const OPEN_LINKS: [Link; 4] = [Link::Direct, Link::Selected, Link::Shared, Link::Carried];

struct Walk<'a> {
    steps: Vec<&'a Step>,
    link: Link,
}

impl<'a> Walk<'a> {
    /// Each step is as likely to come from one family as from another that has steps for its type.
    fn random(rng: &mut Rng, mut ty: Ty, families: &[&'a [Step]]) -> Self {
        let mut steps = Vec::new();
        for _ in 0..rng.random_range(2..5) {
            let offer = |family: &&'a [Step]| family.iter().filter(|it| it.from == ty).choose(rng);
            let offers: Vec<_> = families.iter().filter_map(offer).collect();
            let step = *offers.choose(rng).expect("a step from each type");
            steps.push(step);
            ty = step.to;
        }
        let link = *OPEN_LINKS.choose(rng).expect("some links");
        Self { steps, link: if rng.random() { Link::Direct } else { link } }
    }

    /// Statements that take `%v0` to the register with the number of the steps.
    fn ptx(&self, link: Link) -> String {
        let mut statements = Vec::new();
        for (index, step) in self.steps.iter().enumerate() {
            let (from, to, bits) =
                (format!("%v{index}"), format!("%v{}", index + 1), step.to.bits());
            let hide = match link {
                Link::Hidden => format!("xor.b{bits} %k, %k, %zero{bits};"),
                _ => String::new(),
            };
            let own = step.ptx.replace("%from", &from).replace("%to", &to).replace("HIDE", &hide);
            let onward = match link {
                Link::Direct | Link::Carried => String::new(),
                Link::Hidden => format!("xor.b{bits} {to}, {to}, %zero{bits};"),
                Link::Selected => format!("selp.b{bits} {to}, 0, {to}, %never;"),
                Link::Shared => {
                    format!("st.shared.b{bits} [%own], {to}; ld.shared.b{bits} {to}, [%own];")
                }
            };
            statements.push(format!("{{ {own} }} {onward}"));
        }
        if !matches!(link, Link::Carried) {
            return statements.join(" ");
        }
        let (first, rest, bits) =
            (&statements[0], statements[1..].join(" "), self.steps[0].to.bits());
        format!(
            "mov.b{bits} %v1, %zero{bits}; mov.u32 %trip, 0; AGAIN: {rest} {first} \
            add.u32 %trip, %trip, 1; setp.lt.u32 %p, %trip, 2; @%p bra AGAIN;"
        )
    }

    fn source(&self) -> Ty {
        self.steps[0].from
    }

    fn result(&self) -> Ty {
        self.steps[self.steps.len() - 1].to
    }
}

fn ptx(walks: &[Walk], flushes: bool) -> Result<String> {
    let mut ptx = format!(
        ".version 8.0\n.target sm_80\n.address_size 64
        .visible .entry walks(.param .u64 samples) {{
            .shared .align 8 .b64 words[{THREADS}];
            .reg .b16 %zero16;
            .reg .b32 %zero32, %thread, %own, %trip;
            .reg .b64 %zero64, %at;
            .reg .pred %p, %never;
            ld.param.u64 %at, [samples];
            mov.u32 %thread, %tid.x;
            mov.u32 %own, words;
            mad.lo.u32 %own, %thread, 8, %own;
            mad.wide.u32 %at, %thread, 32, %at;
            ld.global.b16 %zero16, [%at+8];
            ld.global.b32 %zero32, [%at+8];
            ld.global.b64 %zero64, [%at+8];
            setp.ne.u32 %never, %zero32, 0;\n"
    );
    if flushes {
        // A kernel runs in the device's flushing mode if most of its sums ask for it.
        let sums = "add.ftz.f32 %unused, %zero32, %zero32;\n".repeat(1000);
        write!(ptx, ".reg .b32 %unused; {sums}")?;
    }
    for walk in walks {
        for (link, offset) in [(walk.link, 16), (Link::Hidden, 24)] {
            let (source, result, last) =
                (walk.source().bits(), walk.result().bits(), walk.steps.len());
            write!(ptx, "{{ .reg .b{source} %v0;")?;
            for (step, number) in walk.steps.iter().zip(1..) {
                write!(ptx, " .reg .b{} %v{number};", step.to.bits())?;
            }
            writeln!(ptx, "\nld.global.b{source} %v0, [%at]; {}", walk.ptx(link))?;
            writeln!(ptx, "st.global.b{result} [%at+{offset}], %v{last}; }}")?;
        }
        writeln!(ptx, "add.u64 %at, %at, {};", THREADS as usize * size_of::<Sample>())?;
    }
    Ok(ptx + "}")
}

fn check(device: &Device, rng: &mut Rng, walks: &[Walk], flushes: bool) -> Result<()> {
    let (stream, mut report) = (device.stream(), String::new());
    for walks in walks.chunks(WALKS_IN_KERNEL) {
        let sources = walks.iter().flat_map(|walk| [walk.source(); THREADS as usize]);
        let sample = |source: Ty| match source {
            Ty::Float(layout) => [operands::float(rng, layout), 0, 0, 0],
            Ty::Int { .. } => [operands::integer(rng) & source.mask(), 0, 0, 0],
        };
        let buffer = stream.upload(&sources.map(sample).collect::<Vec<Sample>>())?;
        let kernel = device.load_module("walks.ptx", &ptx(walks, flushes)?)?.kernel("walks")?;
        stream.launch(&kernel, &LaunchConfig::new([1; 3], [THREADS, 1, 1]), &[&buffer])?;

        for (walk, samples) in walks.iter().zip(stream.download(&buffer)?.chunks(THREADS as usize))
        {
            let is_wrong = |it: &&Sample| !walk.result().accepts(&Expect::Bits(it[3]), it[2]);
            if let Some([given, _, open, hidden]) = samples.iter().find(is_wrong) {
                let ptx = walk.ptx(walk.link);
                writeln!(report, "{ptx} of {given:x} gave {open:x}, and step by step {hidden:x}")?;
            }
        }
    }
    ensure!(report.is_empty(), "{report}");
    Ok(())
}

/// Each conversion after each that can feed it. The links take turns.
pub fn check_conversions(device: &Device) -> Result<()> {
    let (conversions, mut walks) = (steps::conversions(), Vec::new());
    for (first, link) in conversions.iter().zip(OPEN_LINKS.into_iter().cycle()) {
        for second in conversions.iter().filter(|it| it.from == first.to) {
            walks.push(Walk { steps: vec![first, second], link });
        }
    }
    check(device, &mut Rng::seed_from_u64(0), &walks, false)
}

/// Random walks: through every type, through f32 alone, and through the integers.
pub fn check_random(device: &Device, seed: u64) -> Result<()> {
    let mut rng = Rng::seed_from_u64(seed);
    let (conversions, [unary, binary], integers) =
        (steps::conversions(), steps::on_floats(), steps::on_integers());
    let mut walks = Vec::new();
    for _ in 0..WALKS_IN_KERNEL {
        let anywhere = conversions.choose(&mut rng).expect("some conversions").from;
        walks.push(Walk::random(&mut rng, anywhere, &[&conversions, &unary, &binary]));
        walks.push(Walk::random(&mut rng, Ty::Float(Layout::F32), &[&unary, &binary, &binary]));
        let bits = 16 << rng.random_range(0..3);
        walks.push(Walk::random(
            &mut rng,
            Ty::Int { bits },
            &integers.each_ref().map(Vec::as_slice),
        ));
    }
    let (keeping, flushing) = walks.split_at(2 * WALKS_IN_KERNEL);
    check(device, &mut rng, keeping, false)?;
    check(device, &mut rng, flushing, true)
}
