//! Finds the PTX in what CUDA's tools make: fat binaries, cubins, executables and libraries.
//!
//! An image holds one or more *units*, which load independently. A unit is PTX text, and stands for
//! several files that are linked together if it was made by [`link`].

use std::borrow::Cow;
use std::io::Read;

use object::{Object, ObjectSection};

use crate::syntax::{SourceMap, TooLarge};

/// The compute capability that chooses among a fat binary's versions, unless another is asked for.
pub const DEFAULT_CAPABILITY: u32 = 80;
pub const FAT_MAGIC: &[u8] = &0xba55_ed50_u32.to_le_bytes();
pub const ELF_MAGIC: &[u8] = b"\x7fELF";

const NEXT_FILE: &str = "\n// anywarp: next file\n";
/// Where executables keep fat binaries: ELF's sections, and PE's.
const FAT_SECTIONS: [&str; 3] = [".nv_fatbin", "__nv_relfatbin", ".nv_fatb"];
/// Where a cubin with line information keeps its PTX, with NUL for newline.
const PTX_SECTION: &str = ".nv_debug_ptx_txt";
/// A cubin's `e_machine`.
const EM_CUDA: u64 = 190;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(
        "it holds only NVIDIA machine code, and anywarp needs PTX: build with `-arch=compute_80`, \
         or with `-lineinfo`, which keeps the PTX in a cubin"
    )]
    MachineCode,
    #[error("it holds no CUDA code")]
    NoDeviceCode,
    #[error("the image is damaged: {0}")]
    Damaged(String),
    #[error("unpacked, {0}")]
    TooLarge(#[from] TooLarge),
}

type Result<T> = std::result::Result<T, Error>;

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::Damaged(cause.to_string())
}

/// The units of an image, of which there is at least one. Bytes of no known format are text.
///
/// Of PTX for several architectures this takes the newest that `capability` (as in 80) can run, and
/// else the oldest.
pub fn units(image: &[u8], capability: u32) -> Result<Vec<String>> {
    let units = if image.starts_with(FAT_MAGIC) {
        fat_units(image, capability)?
    } else if image.starts_with(ELF_MAGIC) || image.starts_with(b"MZ") {
        object_units(image, capability)?
    } else {
        vec![text(image)]
    };
    if units.is_empty() { Err(Error::MachineCode) } else { Ok(units) }
}

/// Makes one unit of several.
pub fn link(units: &[String]) -> String {
    units.join(NEXT_FILE)
}

/// The files of a unit, each with the name that errors show.
pub fn files<'a>(name: &str, unit: &'a str) -> Vec<(String, &'a str)> {
    let name_of = |index| if index == 0 { name.to_owned() } else { format!("{name}#{index}") };
    unit.split(NEXT_FILE).enumerate().map(|(index, text)| (name_of(index), text)).collect()
}

/// How long a fat binary or a cubin is, given a way to read any number of its first bytes.
pub fn length<'a>(prefix: impl Fn(usize) -> &'a [u8]) -> Result<usize> {
    if prefix(4) == FAT_MAGIC {
        let header = prefix(16);
        return Ok(number(header, 6, 2)?.saturating_add(number(header, 8, 8)?) as usize);
    }
    // A cubin ends with its table of sections or of segments.
    let header = prefix(64);
    let end = |offset, entries| -> Result<usize> {
        let bytes = number(header, entries, 2)? * number(header, entries + 2, 2)?;
        Ok(number(header, offset, 8)?.saturating_add(bytes) as usize)
    };
    Ok(end(32, 54)?.max(end(40, 58)?))
}

/// Old compilers leave bytes that are not UTF-8 in comments, and containers pad with NUL.
pub(crate) fn text(bytes: &[u8]) -> String {
    // Checking first is several times faster than replacing.
    let text = str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::from);
    text.trim_start_matches('\u{feff}').trim_end_matches('\0').to_owned()
}

fn part(bytes: &[u8], start: u64, length: u64) -> Result<&[u8]> {
    let rest = bytes.get(start as usize..);
    rest.and_then(|rest| rest.get(..length as usize)).ok_or_else(|| damaged("it is cut short"))
}

fn number(bytes: &[u8], at: u64, width: u64) -> Result<u64> {
    Ok(part(bytes, at, width)?.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte)))
}

/// Splits off the header and the body of a fat binary or of one of its entries.
fn take_record<'a>(rest: &mut &'a [u8], header_bytes: u64) -> Result<(&'a [u8], &'a [u8])> {
    let header = part(rest, 0, header_bytes)?;
    let body = part(rest, header_bytes, number(header, 8, 8)?)?;
    *rest = &rest[header.len() + body.len()..];
    Ok((header, body))
}

fn object_units(image: &[u8], capability: u32) -> Result<Vec<String>> {
    let file = object::File::parse(image).map_err(damaged)?;
    if image.starts_with(ELF_MAGIC) && number(image, 18, 2)? == EM_CUDA {
        return Ok(Vec::from_iter(cubin_unit(image)?));
    }
    let sections: Vec<_> =
        FAT_SECTIONS.iter().filter_map(|name| file.section_by_name(name)).collect();
    if sections.is_empty() {
        return Err(Error::NoDeviceCode);
    }
    let mut units = Vec::new();
    for section in sections {
        units.extend(fat_units(section.data().map_err(damaged)?, capability)?);
    }
    Ok(units)
}

fn cubin_unit(image: &[u8]) -> Result<Option<String>> {
    let mut files = Vec::new();
    for section in object::File::parse(image).map_err(damaged)?.sections() {
        if section.name().is_ok_and(|name| name.starts_with(PTX_SECTION)) {
            files.push(text(section.data().map_err(damaged)?).replace('\0', "\n"));
        }
    }
    Ok((!files.is_empty()).then(|| link(&files)))
}

/// A unit for each of a run of fat binaries that has PTX.
fn fat_units(mut rest: &[u8], capability: u32) -> Result<Vec<String>> {
    let (mut units, mut room) = (Vec::new(), SourceMap::MAX_BYTES as u64);
    while let Some(padding) = rest.iter().position(|&byte| byte != 0) {
        rest = &rest[padding..];
        if !rest.starts_with(FAT_MAGIC) {
            return Err(damaged("expected a fat binary"));
        }
        let header_bytes = number(rest, 6, 2)?;
        units.extend(best_unit(take_record(&mut rest, header_bytes)?.1, capability, &mut room)?);
    }
    Ok(units)
}

/// `room` is how many more bytes may be unpacked.
fn best_unit(mut rest: &[u8], capability: u32, room: &mut u64) -> Result<Option<String>> {
    const PTX: u64 = 1;
    const CUBIN: u64 = 2;

    let mut entries = Vec::new();
    while !rest.is_empty() {
        let header_bytes = number(rest, 4, 4)?;
        let (header, payload) = take_record(&mut rest, header_bytes)?;
        entries.push((number(header, 0, 2)?, number(header, 28, 4)? as u32, header, payload));
    }
    entries.sort_by_key(|&(kind, sm, ..)| (kind, sm > capability, sm.abs_diff(capability)));
    for (kind, _, header, payload) in entries {
        let unit = match kind {
            PTX => Some(text(&unpack(header, payload, room)?)),
            CUBIN => cubin_unit(&unpack(header, payload, room)?)?,
            _ => None,
        };
        if unit.is_some() {
            return Ok(unit);
        }
    }
    Ok(None)
}

fn unpack<'a>(header: &[u8], payload: &'a [u8], room: &mut u64) -> Result<Cow<'a, [u8]>> {
    const LZ4: u64 = 0x2000;
    const ZSTD: u64 = 0x8000;

    let flags = number(header, 40, 8)?;
    if flags & (LZ4 | ZSTD) == 0 {
        return Ok(payload.into());
    }
    let (packed, bytes) = (part(payload, 0, number(header, 16, 4)?)?, number(header, 56, 8)?);
    *room = room.checked_sub(bytes).ok_or(TooLarge)?;
    let mut unpacked = Vec::new();
    if flags & LZ4 != 0 {
        // A byte of LZ4 stands for at most 255.
        unpacked.resize((bytes as usize).min(packed.len().saturating_mul(255)), 0);
        let filled = lz4_flex::block::decompress_into(packed, &mut unpacked).map_err(damaged)?;
        unpacked.truncate(filled);
    } else {
        let decoder = ruzstd::decoding::StreamingDecoder::new(packed).map_err(damaged)?;
        decoder.take(bytes).read_to_end(&mut unpacked).map_err(damaged)?;
    }
    if unpacked.len() as u64 != bytes {
        return Err(damaged(format_args!("an entry has {} of its {bytes} bytes", unpacked.len())));
    }
    Ok(unpacked.into())
}

#[cfg(test)]
mod tests {
    use ruzstd::encoding::{CompressionLevel, compress_to_vec};

    use super::*;

    fn put(bytes: &mut [u8], at: usize, value: usize) {
        bytes[at..][..4].copy_from_slice(&(value as u32).to_le_bytes());
    }

    /// A fat binary of entries, each a kind, an architecture, flags and text.
    fn fat(entries: &[(usize, usize, usize, &str)]) -> Vec<u8> {
        let mut image = [FAT_MAGIC, &[1, 0, 16, 0], &[0; 8]].concat();
        for &(kind, sm, flags, text) in entries {
            let packed = match flags {
                0x2000 => [&[(text.len() as u8) << 4], text.as_bytes()].concat(),
                0x8000 => compress_to_vec(text.as_bytes(), CompressionLevel::Fastest),
                _ => text.into(),
            };
            let padded = packed.len().next_multiple_of(8);
            let mut entry = vec![0; 64 + padded];
            let fields = [kind, 64, padded, packed.len(), sm, flags, text.len()];
            for (at, value) in [0, 4, 8, 16, 28, 40, 56].into_iter().zip(fields) {
                put(&mut entry, at, value);
            }
            entry[64..][..packed.len()].copy_from_slice(&packed);
            image.extend(entry);
        }
        let bytes = image.len() - 16;
        put(&mut image, 8, bytes);
        image
    }

    fn versions() -> Vec<u8> {
        fat(&[(1, 90, 0x8000, "for 90"), (1, 52, 0, "for 52"), (1, 75, 0x2000, "for 75")])
    }

    #[test]
    fn the_capability_chooses_a_version() {
        for (capability, unit) in [(50, "for 52"), (80, "for 75"), (100, "for 90")] {
            assert_eq!(units(&versions(), capability).unwrap(), [unit]);
        }
    }

    #[test]
    fn a_fat_binary_without_ptx_is_an_error_only_alone() {
        let empty = fat(&[(8, 80, 0, "bitcode")]);
        assert_eq!(units(&empty, 80), Err(Error::MachineCode));
        assert_eq!(units(&[empty, vec![0; 8], versions()].concat(), 80).unwrap(), ["for 75"]);
    }

    #[test]
    fn damage_is_an_error() {
        let image = versions();
        assert_eq!(length(|bytes| &image[..bytes]), Ok(image.len()));
        for at in 4..image.len() {
            assert!(matches!(units(&image[..at], 80), Err(Error::Damaged(_))));
            let mut changed = image.clone();
            changed[at] ^= 0xff;
            assert!(units(&changed, 90).map_or(true, |units| units.len() == 1));
        }
    }

    #[test]
    fn an_entry_may_not_claim_more_than_it_holds() {
        for flags in [0x2000, 0x8000] {
            let mut image = fat(&[(1, 80, flags, "short")]);
            put(&mut image, 16 + 56, 1 << 30);
            assert_eq!(units(&image, 80), Err(damaged("an entry has 5 of its 1073741824 bytes")));
            put(&mut image, 16 + 56, 3 << 30);
            assert_eq!(units(&image, 80), Err(TooLarge.into()));
        }
    }

    #[test]
    fn linked_units_come_apart() {
        let unit = link(&["a".to_owned(), "b".to_owned()]);
        assert_eq!(files("k", &unit), [("k".to_owned(), "a"), ("k#1".to_owned(), "b")]);
    }
}
