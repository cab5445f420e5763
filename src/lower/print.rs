//! The device's half of `vprintf` and `__assertfail`: it copies all that the host needs into a
//! record of the [print buffer](crate::ir::service).

use smallvec::smallvec;

use super::compare::is_among;
use crate::ir::memory::{Access, AtomicOp, Space};
use crate::ir::service::{self, Service};
use crate::ir::{Axis, Builder, FaultKind, Input, Operand, Special, Type, Value, Values, Var};

/// The words of the buffer that follow its counter.
const CAPACITY: u32 = Service::Print.bytes() / 4 - 1;
const NO_LIMIT: u32 = u32::MAX;

/// Appends words to a record.
#[derive(Clone, Copy)]
struct Writer {
    buffer: Value,
    position: Var,
    /// The position from which words are only counted.
    limit: Value,
}

impl Writer {
    fn word(self, b: &mut Builder, word: Value) {
        let position = b.get(self.position);
        let (fits, next) = (b.lt_u(position, self.limit), b.add(position, 1));
        b.set(self.position, next);
        b.if_then(fits, |b| {
            let offset = b.shl(next, 2);
            let offset = b.zero_extend(offset);
            let address = b.add(self.buffer, offset);
            b.store(Access::weak(Space::Global, 4), address, &[word]);
        });
    }

    /// Copies at most `limit` bytes of a text and then a zero, and calls `after` behind each.
    fn text(
        self,
        b: &mut Builder,
        start: Value,
        limit: impl Operand,
        after: impl FnOnce(&mut Builder, Value),
    ) {
        let limit = b.b32(limit);
        b.repeat(&[start, limit], |b, carried| {
            let (address, left) = (carried[0], carried[1]);
            let goes_on = b.ne(left, 0);
            let load = |b: &mut Builder| b.load(Access::weak(Space::Generic, 1), address);
            let byte = b.if_else(goes_on, load, |b| smallvec![b.b32(0)])[0];
            self.word(b, byte);
            after(b, byte);
            (b.ne(byte, 0), smallvec![b.add(address, 1), b.sub(left, 1)])
        });
    }
}

/// Runs `contents` twice: to count the record's words and, having claimed them, to write them.
fn record(b: &mut Builder, kind: u32, contents: impl FnOnce(&mut Builder, Writer)) {
    let buffer = b.input64(|half| Input::Service(Service::Print, half));
    let (position, zero) = (b.var(Type::B32), b.b32(0));
    b.set(position, zero);
    b.repeat(&[zero, zero], |b, carried| {
        let (limit, length) = (carried[0], carried[1]);
        let (writer, kind) = (Writer { buffer, position, limit }, b.b32(kind));
        writer.word(b, length);
        writer.word(b, kind);
        contents(b, writer);
        let (was_counting, length) = (b.eq(limit, 0), b.get(position));
        b.if_then(was_counting, |b| {
            let start = claim(b, buffer, length);
            b.set(position, start);
        });
        (was_counting, smallvec![b.b32(CAPACITY), length])
    });
}

/// Returns the position of `length` new words. A full buffer's counter stays put, lest it wrap.
fn claim(b: &mut Builder, buffer: Value, length: Value) -> Value {
    let counter = Access::relaxed_global(4);
    let used = b.load(counter, buffer)[0];
    let has_room = b.le_u(used, CAPACITY);
    let length = b.select(has_room, length, 0);
    b.atomic(AtomicOp::Add, counter, buffer, &[length])
}

/// Where the scan of a format stands.
#[derive(Clone, Copy)]
struct Scan {
    in_specifier: Var,
    is_long: Var,
    /// A text need not end within this many bytes.
    precision: Var,
    next_argument: Var,
    arguments: Var,
}

/// Returns the number of arguments, or -1 for a null format, as CUDA does.
pub fn printf(b: &mut Builder, format: Value, list: Value) -> Value {
    let scan = Scan {
        in_specifier: b.var(Type::Pred),
        is_long: b.var(Type::Pred),
        precision: b.var(Type::B32),
        next_argument: b.var(Type::B64),
        arguments: b.var(Type::B32),
    };
    b.set(scan.arguments, -1);
    let has_format = b.ne(format, 0);
    b.if_then(has_format, |b| {
        record(b, service::PRINTF_RECORD, |b, writer| {
            b.set(scan.in_specifier, false);
            b.set(scan.next_argument, list);
            b.set(scan.arguments, 0);
            writer.text(b, format, NO_LIMIT, |b, byte| scan.step(b, writer, byte));
        });
    });
    b.get(scan.arguments)
}

impl Scan {
    fn step(self, b: &mut Builder, writer: Writer, byte: Value) {
        let in_specifier = b.get(self.in_specifier);
        b.if_else(
            in_specifier,
            |b| {
                self.specifier_byte(b, writer, byte);
                Values::new()
            },
            |b| {
                let opens = is_among(b, byte, b"%");
                b.set(self.in_specifier, opens);
                b.set(self.is_long, false);
                b.set(self.precision, NO_LIMIT);
                Values::new()
            },
        );
    }

    fn specifier_byte(self, b: &mut Builder, writer: Writer, byte: Value) {
        let goes_on = is_among(b, byte, service::SPECIFIER_BYTES);
        b.set(self.in_specifier, goes_on);
        let (was_long, lengthens) = (b.get(self.is_long), is_among(b, byte, service::LONG_BYTES));
        let is_long = b.or(was_long, lengthens);
        b.set(self.is_long, is_long);
        self.precision_byte(b, byte);

        let is_integer = is_among(b, byte, service::INTEGER_CONVERSIONS);
        let is_wide = is_among(b, byte, service::WIDE_CONVERSIONS);
        let (is_star, converts) = (is_among(b, byte, b"*"), b.or(is_integer, is_wide));
        let takes_argument = b.or(converts, is_star);
        b.if_then(takes_argument, |b| {
            let is_long = b.and(is_integer, is_long);
            let is_wide = b.or(is_wide, is_long);
            let argument = self.copy_argument(b, writer, is_wide);
            let precision = b.get(self.precision);
            let (is_text, is_valid) = (is_among(b, byte, b"s"), b.ne(argument, 0));
            let has_text = b.and(is_text, is_valid);
            b.if_then(has_text, |b| writer.text(b, argument, precision, |_, _| {}));
            // Only a `*` leaves the specifier open. A negative precision is as good as none.
            let (follows_dot, number) = (b.ne(precision, NO_LIMIT), b.low(argument));
            let precision = b.select(follows_dot, number, precision);
            b.set(self.precision, precision);
        });
    }

    fn precision_byte(self, b: &mut Builder, byte: Value) {
        let (precision, digit) = (b.get(self.precision), b.sub(byte, u32::from(b'0')));
        let (follows_dot, is_digit) = (b.ne(precision, NO_LIMIT), b.lt_u(digit, 10));
        let (grows, tens) = (b.and(follows_dot, is_digit), b.mul(precision, 10));
        let grown = b.add(tens, digit);
        let precision = b.select(grows, grown, precision);
        let (is_dot, zero) = (is_among(b, byte, b"."), b.b32(0));
        let precision = b.select(is_dot, zero, precision);
        b.set(self.precision, precision);
    }

    /// Copies the next argument, which is aligned to its size, and returns it.
    fn copy_argument(self, b: &mut Builder, writer: Writer, is_wide: Value) -> Value {
        let extra = b.select32(is_wide, 4, 0);
        let (extra, next) = (b.zero_extend(extra), b.get(self.next_argument));
        let padding = b.and(next, extra);
        let first = b.add(next, padding);
        let last = b.add(first, extra);
        let [low, high] = [first, last].map(|at| b.load(Access::weak(Space::Generic, 4), at)[0]);
        let high = b.select(is_wide, high, 0);
        writer.word(b, low);
        writer.word(b, high);
        let (next, count) = (b.add(last, 4), b.get(self.arguments));
        let count = b.add(count, 1);
        b.set(self.next_argument, next);
        b.set(self.arguments, count);
        b.pack(low, high)
    }
}

/// Takes the texts in the record's order, and leaves the builder in a block that nothing reaches.
pub fn fail_assertion(b: &mut Builder, line: Value, texts: [Value; 3]) {
    record(b, service::ASSERTION_RECORD, |b, writer| {
        for special in [Axis::ALL.map(Special::BlockId), Axis::ALL.map(Special::ThreadId)].concat()
        {
            let index = b.special(special);
            writer.word(b, index);
        }
        writer.word(b, line);
        texts.into_iter().for_each(|text| writer.text(b, text, NO_LIMIT, |_, _| {}));
    });
    b.abort(FaultKind::Assert);
    b.block = b.func.add_block();
}
