//! Holds approximate instructions to the manual's error bounds, against the host's f64 functions.

use std::f64::consts::PI;

use super::batch::Form;
use super::kind::{Element, Format};

/// How far a result may lie from the true value.
enum Bound {
    /// Steps of the format from the correctly rounded result.
    Ulps(f64),
    /// A power of two, times the true value.
    Relative(f64),
    /// A power of two.
    Absolute(f64),
    Exact,
    /// The manual promises nothing for this input.
    Open,
}

pub fn is_approximate(form: &Form) -> bool {
    form.text.contains(".approx") || form.text.contains(".full")
}

/// Describes the results that are out of bounds, if there are any.
pub fn check(form: &Form, results: &[u64]) -> Option<String> {
    let kind = form.results()[0].kind;
    let Element::Float(format) = kind.element else { panic!("`{}` gives no float", form.text) };
    let operands: Vec<_> = form.operands().iter().filter_map(|r| r.values()).collect();
    let (a, b) = (&operands[0], &operands[operands.len() - 1]);
    let instruction = Instruction { text: &form.text, format, flushes: form.text.contains(".ftz") };

    let mut wrong = (0..results.len()).filter(|&row| {
        let mut lanes = kind.split(results[row]).zip(kind.split(a[row]).zip(kind.split(b[row])));
        !lanes.all(|(got, (a, b))| instruction.allows(got, a, b))
    });
    let row = wrong.next()?;
    let (count, shown) = (wrong.count() + 1, form.show_row(row));
    Some(format!("{count} results are out of bounds; {shown} gives {:#x}", results[row]))
}

struct Instruction<'a> {
    text: &'a str,
    format: Format,
    flushes: bool,
}

impl Instruction<'_> {
    fn allows(&self, got: u64, a: u64, b: u64) -> bool {
        let format = self.format;
        let smallest_normal = format.value(1 << format.mantissa);
        // The flushing f64 forms work on high words alone.
        let ignored = if format == Format::F64 && self.flushes { 0xffff_ffff } else { 0 };
        let flush = |x: f64| if self.flushes && x.abs() < smallest_normal { 0.0 * x } else { x };
        let (want, bound) = self.truth(flush(format.value(a & !ignored)), flush(format.value(b)));
        if got & ignored != 0 {
            return false;
        }

        let got = format.value(got);
        let binade = f64::from_bits(want.to_bits() & Format::F64.infinity()).max(smallest_normal);
        let step = binade * 0.5_f64.powi(format.mantissa as i32);
        let error = match bound {
            Bound::Open => return true,
            _ if want.is_nan() || got.is_nan() => return want.is_nan() && got.is_nan(),
            Bound::Exact => return got.to_bits() == want.to_bits(),
            Bound::Ulps(ulps) => (ulps + 0.5) * step,
            // Among subnormals a step is a greater share of the value than any bound allows for.
            Bound::Relative(power) => (want.abs() * power.exp2()).max(format.value(1)),
            Bound::Absolute(power) => power.exp2(),
        };
        let same_sign = got.is_sign_negative() == want.is_sign_negative();
        let overflows = want.abs() + error > format.value(format.infinity() - 1);
        let underflows = self.flushes && want.abs() - error < smallest_normal;
        ((got - want).abs() <= error && flush(got) == got)
            || (same_sign && overflows && got.is_infinite())
            || (same_sign && underflows && got == 0.0)
    }

    fn truth(&self, a: f64, b: f64) -> (f64, Bound) {
        use Bound::{Absolute, Exact, Open, Relative, Ulps};
        let opcode = self.text.split('.').next().unwrap_or_default();
        let fast_division = self.text.starts_with("div.approx");
        let periodic = match a.abs() / PI {
            ..=2.0 => Absolute(-20.5),
            ..=100.0 => Absolute(-14.7),
            _ => Open,
        };
        let (want, bound) = match (opcode, self.format) {
            ("div", _) if fast_division && b.abs() > 2_f64.powi(126) => {
                (a * 0.0_f64.copysign(b), Exact)
            }
            ("div", _) if fast_division && b != 0.0 && b.abs() < 2_f64.powi(-126) => {
                return (a / b, Open);
            }
            ("div", _) => (a / b, Ulps(2.0)),
            // The manual gives the f64 forms no bound. These are what their formats can hold.
            ("rcp", Format::F64) => (a.recip(), Relative(-19.0)),
            ("rsqrt", Format::F64) if self.flushes => (a.sqrt().recip(), Relative(-19.0)),
            ("rsqrt", Format::F64) => (a.sqrt().recip(), Ulps(2.0)),
            ("rcp", _) => (a.recip(), Ulps(1.0)),
            ("sqrt", _) => (a.sqrt(), Relative(-23.0)),
            ("rsqrt", _) => (a.sqrt().recip(), Relative(-22.9)),
            ("sin", _) => (a.sin(), periodic),
            ("cos", _) => (a.cos(), periodic),
            ("lg2", _) if 0.5 < a && a < 2.0 => (a.log2(), Absolute(-22.0)),
            ("lg2", _) => (a.log2(), Relative(-22.0)),
            ("ex2", Format::F16) => (a.exp2(), Relative(-9.9)),
            ("ex2", Format::BF16) => (a.exp2(), Relative(-7.0)),
            ("ex2", _) => (a.exp2(), Ulps(2.0)),
            ("tanh", Format::F16) => (a.tanh(), Absolute(-10.987)),
            ("tanh", Format::BF16) => (a.tanh(), Absolute(-8.0)),
            ("tanh", _) => (a.tanh(), Relative(-11.0)),
            _ => panic!("`{}` has no bound", self.text),
        };
        // The manual's tables give the results for zeros, infinities and NaN.
        let special = |x: f64| x == 0.0 || !x.is_finite();
        (want, if special(a) || (opcode == "div" && special(b)) { Exact } else { bound })
    }
}
