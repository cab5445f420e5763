//! NumPy's `.npy` files. `npyz` handles the header, and the elements stay raw bytes.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar, TypeStr, WriteOptions, WriterBuilder};

use super::{Array, Dtype, Result, at, write_atomically};

impl Array {
    /// Reads a file of either byte order and either memory order. A complex array becomes an array
    /// of floats with a last axis of 2.
    pub fn read(path: &Path) -> Result<Self> {
        fs::read(path).and_then(read).map_err(at(path.display()))
    }

    /// Writes a file, atomically. Types that NumPy lacks are written as their bits.
    pub fn write(&self, path: &Path) -> Result<()> {
        write_atomically(path, |file| write(self, file))
    }
}

/// Refuses the headers that `npyz` cannot be given: it recurses on brackets, and multiplies extents
/// unchecked.
fn screen_header(file: &[u8]) -> Result<(), &'static str> {
    const MAX_BRACKETS: usize = 8;
    let header = match file.strip_prefix(b"\x93NUMPY") {
        Some(&[1, _, a, b, ref rest @ ..]) => rest.get(..u16::from_le_bytes([a, b]).into()),
        Some(&[_, _, a, b, c, d, ref rest @ ..]) => {
            rest.get(..u32::from_le_bytes([a, b, c, d]) as usize)
        }
        Some(_) => None,
        None => return Ok(()),
    };
    let header = String::from_utf8_lossy(header.ok_or("its header is cut short")?);
    if header.matches(['(', '[', '{']).count() > MAX_BRACKETS {
        return Err("its header is not that of an array of numbers");
    }
    let shape = header.split_once('(').map_or("", |(_, shape)| shape);
    let mut extents = shape.split(|c: char| !c.is_ascii_digit()).filter_map(|it| it.parse().ok());
    let elements =
        extents.try_fold(1_u64, |product, extent: u64| product.checked_mul(extent.max(1)));
    elements.map(drop).ok_or("its shape is too large")
}

fn read(mut bytes: Vec<u8>) -> io::Result<Array> {
    screen_header(&bytes).map_err(io::Error::other)?;
    let mut data = &bytes[..];
    let header = NpyHeader::from_reader(&mut data)
        .map_err(|error| io::Error::other(format!("not a .npy file: {error}")))?;
    bytes.drain(..bytes.len() - data.len());
    let unsupported = || {
        let descr = header.dtype().descr();
        io::Error::other(format!("dtype {descr} is not supported; save it with `.view(np.uint8)`"))
    };
    let DType::Plain(ty) = header.dtype() else { return Err(unsupported()) };
    let (dtype, parts) = element_type(&ty).ok_or_else(unsupported)?;
    let mut shape: Vec<_> = header.shape().iter().map(|&extent| extent as usize).collect();

    if Array::size(dtype, &shape).and_then(|size| size.checked_mul(parts)) != Some(bytes.len()) {
        let (descr, size) = (header.dtype().descr(), bytes.len());
        let message =
            format!("{size} bytes of data are not an array of {descr} and shape {shape:?}");
        return Err(io::Error::other(message));
    }
    if ty.endianness() == Endianness::Big {
        bytes.chunks_exact_mut(dtype.bytes()).for_each(<[u8]>::reverse);
    }
    if header.order() == Order::Fortran {
        bytes = to_row_major(&bytes, &header, dtype.bytes() * parts);
    }
    shape.extend((parts > 1).then_some(parts));
    Ok(Array { dtype, shape, bytes })
}

/// Our type for NumPy's, and how many of ours make one.
fn element_type(ty: &TypeStr) -> Option<(Dtype, usize)> {
    let (kind, parts) = match ty.type_char() {
        TypeChar::Bool => return Some((Dtype::Bool, 1)),
        // `ml_dtypes` saves bfloat16 and float8 arrays as raw data.
        TypeChar::Uint | TypeChar::RawData => ('u', 1),
        TypeChar::Int => ('i', 1),
        TypeChar::Float => ('f', 1),
        TypeChar::Complex => ('f', 2),
        _ => return None,
    };
    let bits = ty.num_bytes()?.checked_mul(8)? / parts;
    Some((format!("{kind}{bits}").parse().ok()?, parts))
}

fn to_row_major(bytes: &[u8], header: &NpyHeader, width: usize) -> Vec<u8> {
    let mut rows = Vec::with_capacity(bytes.len());
    for position in 0..header.len() {
        let axes = header.shape().iter().zip(header.strides()).rev();
        let (_, source) = axes.fold((position, 0), |(rest, source), (extent, stride)| {
            (rest / extent, source + rest % extent * stride)
        });
        rows.extend_from_slice(&bytes[source as usize * width..][..width]);
    }
    rows
}

fn write(array: &Array, mut writer: impl Write) -> io::Result<()> {
    let kind = match array.dtype {
        Dtype::Bool => 'b',
        Dtype::F16 | Dtype::F32 | Dtype::F64 => 'f',
        dtype if dtype.is_signed() => 'i',
        _ => 'u',
    };
    let order = if array.dtype.bytes() == 1 { '|' } else { '<' };
    let ty = format!("{order}{kind}{}", array.dtype.bytes()).parse().map_err(io::Error::other)?;
    let shape: Vec<_> = array.shape.iter().map(|&extent| extent as u64).collect();
    let header = WriteOptions::new_header_only().dtype(DType::Plain(ty)).shape(&shape);
    header.writer(&mut writer).write_header_only()?;
    writer.write_all(&array.bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A file as NumPy lays it out.
    fn file(version: u8, descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
        let header =
            format!("{{'descr': {descr}, 'fortran_order': {fortran}, 'shape': {shape}, }}\n");
        let length = (header.len() as u32).to_le_bytes();
        let length = &length[..if version == 1 { 2 } else { 4 }];
        [b"\x93NUMPY", &[version, 0][..], length, header.as_bytes(), data].concat()
    }

    fn shown(file: &[u8]) -> String {
        read(file.to_vec()).map_or_else(|error| error.to_string(), |array| array.to_string())
    }

    #[test]
    fn reads_every_version() {
        for version in 1..=3 {
            let file = file(version, "'<i2'", "False", "(2,)", &[1, 0, 0xfe, 0xff]);
            assert_eq!(shown(&file), "i16[2] = [1, -2]");
        }
    }

    #[test]
    fn reads_big_endian_columns() {
        let data = [0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 6];
        let file = file(1, "'>u2'", "True", "(2, 3)", &data);
        assert_eq!(shown(&file), "u16[2, 3] = [1, 2, 3, 4, 5, 6]");
    }

    #[test]
    fn reads_odd_types_and_shapes() {
        assert_eq!(shown(&file(1, "'|b1'", "False", "()", &[1])), "bool[] = [1]");
        assert_eq!(shown(&file(1, "'<f8'", "True", "(3, 0)", &[])), "f64[3, 0] = []");
        assert_eq!(shown(&file(1, "'<V2'", "False", "(1,)", &[0, 1])), "u16[1] = [256]");
        let pair = [1f32.to_be_bytes(), 2f32.to_be_bytes()].concat();
        assert_eq!(shown(&file(1, "'>c8'", "False", "(1,)", &pair)), "f32[1, 2] = [1.0, 2.0]");
    }

    #[test]
    fn refuses_what_is_not_an_array_of_numbers() {
        assert!(shown(b"PK\x03\x04").starts_with("not a .npy file"));
        assert!(shown(&file(1, "'<f4'", "False", "(2,)", &[0; 7])).starts_with("7 bytes of data"));
        assert!(shown(&file(1, "'|O'", "False", "(1,)", &[])).contains("not supported"));
        assert!(
            shown(&file(1, "[('a', '<f4')]", "False", "()", &[0; 4])).contains("not supported")
        );
    }

    #[test]
    fn refuses_damaged_headers() {
        let huge = file(1, "'<f4'", "False", "(4294967296, 4294967296, 4)", &[]);
        assert_eq!(shown(&huge), "its shape is too large");
        assert_eq!(shown(&huge[..40]), "its header is cut short");
        let deep = file(2, &"[".repeat(100_000), "False", "(1,)", &[]);
        assert_eq!(shown(&deep), "its header is not that of an array of numbers");
    }

    #[test]
    fn any_damage_gives_an_array_or_an_error() {
        let whole = file(1, "'>c8'", "True", "(2, 3)", &[0; 48]);
        for at in 0..whole.len() {
            assert!(read(whole[..at].to_vec()).is_err());
            for byte in *b"\0\xff\\'-.,([ 09bUVj" {
                let mut damaged = whole.clone();
                damaged[at] = byte;
                if let Ok(Array { dtype, shape, bytes }) = read(damaged) {
                    assert_eq!(Array::size(dtype, &shape), Some(bytes.len()));
                }
            }
        }
    }

    #[test]
    fn reads_what_it_writes() {
        for dtype in [Dtype::Bool, Dtype::I8, Dtype::F16, Dtype::U32, Dtype::I64] {
            for shape in [vec![], vec![0], vec![3], vec![2, 2]] {
                let bytes = vec![1; Array::size(dtype, &shape).unwrap()];
                let (array, mut file) = (Array { dtype, shape, bytes }, Vec::new());
                write(&array, &mut file).unwrap();
                assert_eq!(read(file).unwrap(), array);
            }
        }
    }
}
