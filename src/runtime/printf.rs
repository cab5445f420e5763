//! The host's half of `vprintf` and `__assertfail`: it turns the records of the
//! [print buffer](crate::ir::service) into text, as the C library would format it.

use fish_printf::Arg;

use crate::ir::service;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Output {
    pub stdout: Vec<u8>,
    /// The failed assertions, and a warning if the buffer overflowed.
    pub stderr: String,
}

/// Decodes the words that follow the buffer's counter.
pub fn decode(mut words: &[u32]) -> Output {
    let mut output = Output::default();
    while let Some(&length) = words.first() {
        let complete = match words.split_off(..length as usize) {
            Some([_, service::PRINTF_RECORD, rest @ ..]) => Record(rest).printf(&mut output.stdout),
            Some([_, service::ASSERTION_RECORD, rest @ ..]) => {
                Record(rest).assertion().map(|message| output.stderr += &message)
            }
            _ => None,
        };
        if complete.is_none() {
            output.stderr += "anywarp: the printf buffer is full, and some output was lost\n";
            break;
        }
    }
    output
}

/// The rest of a record. Each method gives `None` if the record ends too soon.
struct Record<'a>(&'a [u32]);

impl Record<'_> {
    fn word(&mut self) -> Option<u32> {
        self.0.split_off_first().copied()
    }

    fn argument(&mut self) -> Option<u64> {
        Some(u64::from(self.word()?) | u64::from(self.word()?) << 32)
    }

    fn text(&mut self) -> Option<Vec<u8>> {
        let length = self.0.iter().position(|&word| word == 0)?;
        let words = self.0.split_off(..=length)?;
        Some(words[..length].iter().map(|&word| word as u8).collect())
    }

    /// In the words of NVIDIA's driver.
    fn assertion(mut self) -> Option<String> {
        let mut index = || Some(format!("[{},{},{}]", self.word()?, self.word()?, self.word()?));
        let (block, thread, line) = (index()?, index()?, self.word()?);
        let mut text = || Some(String::from_utf8_lossy(&self.text()?).into_owned());
        let (file, function, condition) = (text()?, text()?, text()?);
        Some(format!(
            "{file}:{line}: {function}: block: {block}, thread: {thread} \
             Assertion `{condition}` failed.\n"
        ))
    }

    fn printf(mut self, out: &mut Vec<u8>) -> Option<()> {
        loop {
            match self.word()? as u8 {
                0 => return Some(()),
                b'%' => self.specifier(out)?,
                byte => out.push(byte),
            }
        }
    }

    /// Formats what follows a `%`. A specifier that means nothing is printed as it stands.
    fn specifier(&mut self, out: &mut Vec<u8>) -> Option<()> {
        let mut specifier = String::from("%");
        let mut args = Vec::new();
        let conversion = loop {
            let byte = *self.0.first()? as u8;
            if byte == 0 {
                out.extend(specifier.bytes());
                return Some(());
            }
            self.word();
            if !service::SPECIFIER_BYTES.contains(&byte) {
                break byte;
            }
            specifier.push(byte.into());
            if byte == b'*' {
                args.push(Arg::SInt((self.argument()? as i32).into(), 32));
            }
        };
        let is_integer = service::INTEGER_CONVERSIONS.contains(&conversion);
        let formatted = if is_integer || service::WIDE_CONVERSIONS.contains(&conversion) {
            let bits = self.argument()?;
            let text = match (conversion, bits) {
                (b'c', _) => Some(vec![bits as u8]),
                (b'p', 0) => Some(b"(nil)".to_vec()),
                (b's', 0) => Some(b"(null)".to_vec()),
                (b's', _) => Some(self.text()?),
                _ => None,
            };
            match text {
                Some(text) => format_text(&specifier, args, &text),
                None => format_number(&specifier, args, conversion, bits),
            }
        } else {
            (conversion == b'%').then(|| vec![b'%'])
        };
        out.extend(formatted.unwrap_or_else(|| specifier.bytes().chain([conversion]).collect()));
        Some(())
    }
}

fn format(specifier: &str, conversion: u8, args: &mut [Arg]) -> Option<Vec<u8>> {
    let is_length = |letter: char| letter.is_ascii_alphabetic();
    let specifier = format!("{}{}", specifier.replace(is_length, ""), char::from(conversion));
    let mut text = String::new();
    fish_printf::printf_c_locale(&mut text, specifier.as_str(), args).ok()?;
    Some(text.into_bytes())
}

/// The text need not be UTF-8, so a stand-in of the same length is cut and padded in its place.
fn format_text(specifier: &str, mut args: Vec<Arg>, text: &[u8]) -> Option<Vec<u8>> {
    args.push(Arg::String("x".repeat(text.len())));
    let mut padded = format(specifier, b's', &mut args)?;
    let places = padded.iter_mut().filter(|byte| **byte == b'x');
    places.zip(text).for_each(|(place, &byte)| *place = byte);
    Some(padded)
}

fn format_number(
    specifier: &str,
    mut args: Vec<Arg>,
    conversion: u8,
    bits: u64,
) -> Option<Vec<u8>> {
    let is_long = specifier.bytes().any(|byte| service::LONG_BYTES.contains(&byte));
    let width = if is_long { 64 } else { 32 >> specifier.matches('h').count().min(2) };
    let unused = 64 - width;
    args.push(match conversion {
        b'd' | b'i' => Arg::SInt((bits << unused) as i64 >> unused, width),
        b'o' | b'u' | b'x' | b'X' => Arg::UInt(bits << unused >> unused),
        b'p' => Arg::UInt(bits),
        _ => Arg::Float(f64::from_bits(bits)),
    });
    format(specifier, conversion, &mut args)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(text: &[u8]) -> Vec<u32> {
        text.iter().map(|&byte| byte.into()).collect()
    }

    fn argument(bits: u64) -> Vec<u32> {
        vec![bits as u32, (bits >> 32) as u32]
    }

    fn record(kind: u32, parts: &[Vec<u32>]) -> Vec<u32> {
        let contents = parts.concat();
        [vec![contents.len() as u32 + 2, kind], contents].concat()
    }

    fn printed(parts: &[Vec<u32>]) -> Vec<u8> {
        let output = decode(&record(service::PRINTF_RECORD, &[parts.concat(), vec![0]]));
        assert_eq!(output.stderr, "");
        output.stdout
    }

    #[test]
    fn numbers_are_formatted_as_in_c() {
        let minus_five = u64::from(-5i32 as u32);
        for (specifier, bits, expected) in [
            ("%d", minus_five, "-5"),
            ("%u", minus_five, "4294967291"),
            ("%lld", minus_five, "4294967291"),
            ("%hhx", 0x1ff, "ff"),
            ("%hd", 0x1_8000, "-32768"),
            ("%+06d", 42, "+00042"),
            ("%#zx", 1 << 40, "0x10000000000"),
            ("%-3c", 65, "A  "),
            ("%p", 0x7f00, "0x7f00"),
            ("%p", 0, "(nil)"),
            ("%s", 0, "(null)"),
            ("%8.3lf", 2.5f64.to_bits(), "   2.500"),
            ("%g", 1e-5f64.to_bits(), "1e-05"),
            ("%E", (-1234.5f64).to_bits(), "-1.234500E+03"),
            ("%a", 3f64.to_bits(), "0x1.8p+1"),
            ("%f", f64::INFINITY.to_bits(), "inf"),
        ] {
            let got = printed(&[text(specifier.as_bytes()), argument(bits)]);
            assert_eq!(String::from_utf8_lossy(&got), expected, "{specifier}");
        }
    }

    #[test]
    fn texts_are_cut_and_padded_as_bytes() {
        let parts = [text(b"%*"), argument(4), text(b".2s"), argument(1), text(b"a\xc3\xa9\0|")];
        assert_eq!(printed(&parts), b"  a\xc3|");
    }

    #[test]
    fn meaningless_specifiers_stand() {
        assert_eq!(printed(&[text(b"100%% %5q %n %")]), b"100% %5q %n %");
    }

    #[test]
    fn an_assertion_reads_as_in_cuda() {
        let parts = [vec![1, 0, 0, 7, 2, 0, 12], text(b"a.cu\0void f()\0x > 0\0")];
        assert_eq!(
            decode(&record(service::ASSERTION_RECORD, &parts)).stderr,
            "a.cu:12: void f(): block: [1,0,0], thread: [7,2,0] Assertion `x > 0` failed.\n"
        );
    }

    #[test]
    fn a_record_that_did_not_fit_is_reported() {
        let words = record(service::PRINTF_RECORD, &[text(b"hi\0")]).repeat(2);
        let output = decode(&words[..words.len() - 1]);
        assert_eq!(output.stdout, b"hi");
        assert!(output.stderr.contains("output was lost"));
    }
}
