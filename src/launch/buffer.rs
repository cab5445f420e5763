//! A launch's buffer: what it holds before the kernel runs, and what it should hold after.

use std::path::Path;

use super::{Array, BufferSpec, Dtype, Expect, Fill, Mismatch, Number, Pointer, Tolerance};

#[derive(Clone, Debug)]
pub struct Buffer {
    pub name: String,
    /// The initial contents, before `pointers` are written into them.
    pub contents: Array,
    pub pointers: Vec<Pointer>,
    /// Of the same size as `contents`.
    pub expected: Option<Array>,
    pub tolerance: Option<Tolerance>,
}

impl Buffer {
    pub(super) fn new(name: &str, spec: &BufferSpec, folder: &Path) -> Result<Self, String> {
        let contents = contents(name, spec, folder)?;
        let size = contents.bytes.len();
        if let Some(pointer) = spec.pointers.iter().find(|p| p.at.saturating_add(8) > size) {
            return Err(format!("a pointer at byte {} does not fit in {size} bytes", pointer.at));
        }
        let expected = spec.expect.as_ref().map(|expect| expected(expect, &contents, folder));
        Ok(Self {
            name: name.to_owned(),
            expected: expected.transpose()?,
            contents,
            pointers: spec.pointers.clone(),
            tolerance: tolerance(spec)?,
        })
    }

    /// Compares the contents after a launch with `expected`, if there is one.
    pub fn check(&self, got: &Array) -> Option<Mismatch> {
        self.compare(got, self.expected.as_ref()?)
    }

    /// Compares two outcomes of this buffer, within its tolerance.
    pub fn compare(&self, got: &Array, want: &Array) -> Option<Mismatch> {
        Mismatch::find(&self.name, &got.bytes, want, self.tolerance)
    }
}

fn contents(name: &str, spec: &BufferSpec, folder: &Path) -> Result<Array, String> {
    let dtype = spec.dtype.ok_or("it needs a `file`, or a `dtype`");
    let array = match (&spec.file, &spec.values, spec.fill) {
        (Some(file), None, None) => {
            let array = read(&folder.join(file), spec.dtype)?;
            if let Some(dtype) = spec.dtype.filter(|&dtype| dtype != array.dtype) {
                return Err(format!("{} holds {}, not {dtype}", file.display(), array.dtype));
            }
            array
        }
        (None, Some(values), None) => from_values(dtype?, values)?,
        (None, None, fill) => {
            let dtype = dtype?;
            let shape = match (&spec.shape, &spec.expect) {
                (Some(shape), _) => shape.clone(),
                (None, Some(Expect::Values(values))) => vec![values.len()],
                (None, _) => return Err("it needs a `shape`".to_owned()),
            };
            return fill.unwrap_or(Fill::Constant(Number::Integer(0))).array(name, dtype, shape);
        }
        _ => return Err("give only one of `file`, `values` and `fill`".to_owned()),
    };
    match &spec.shape {
        Some(shape) if Array::size(array.dtype, shape) != Some(array.bytes.len()) => {
            Err(format!("its contents are {}, which is not of shape {shape:?}", array.layout()))
        }
        Some(shape) => Ok(Array { shape: shape.clone(), ..array }),
        None => Ok(array),
    }
}

fn expected(expect: &Expect, contents: &Array, folder: &Path) -> Result<Array, String> {
    let mut array = match expect {
        Expect::File(file) => read(&folder.join(file), Some(contents.dtype))?,
        Expect::Values(values) => from_values(contents.dtype, values)?,
    };
    if array.bytes.len() != contents.bytes.len() {
        return Err(format!("it is {}, but `expect` is {}", contents.layout(), array.layout()));
    }
    if array.dtype == contents.dtype {
        array.shape.clone_from(&contents.shape);
    }
    Ok(array)
}

/// Reads a file, as the bits of `dtype` if it holds unsigned integers of that width.
fn read(path: &Path, dtype: Option<Dtype>) -> Result<Array, String> {
    let mut array = Array::read(path).map_err(|error| error.to_string())?;
    array.dtype = dtype.filter(|dtype| dtype.unsigned() == array.dtype).unwrap_or(array.dtype);
    Ok(array)
}

fn from_values(dtype: Dtype, values: &[Number]) -> Result<Array, String> {
    let bits: Result<Vec<_>, _> = values.iter().map(|&value| dtype.bits_of(value)).collect();
    Ok(Array::from_bits(dtype, bits?))
}

fn tolerance(spec: &BufferSpec) -> Result<Option<Tolerance>, String> {
    let [relative, absolute] = [spec.rtol, spec.atol].map(Option::unwrap_or_default);
    if ![relative, absolute].iter().all(|limit| (0.0..f64::INFINITY).contains(limit)) {
        return Err("`rtol` and `atol` must be finite, and not negative".to_owned());
    }
    Ok(spec.rtol.or(spec.atol).map(|_| Tolerance { relative, absolute }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn buffer(spec: &str) -> Result<Buffer, String> {
        let folder = tempfile::tempdir().unwrap();
        Array::from_bits(Dtype::U16, [0x3f80, 0xc000]).write(&folder.path().join("x.npy")).unwrap();
        Buffer::new("x", &toml::from_str(spec).unwrap(), folder.path())
    }

    #[test]
    fn contents_come_from_a_file_a_list_or_a_fill() {
        for (spec, contents) in [
            ("file = 'x.npy'", "u16[2] = [16256, 49152]"),
            ("file = 'x.npy'\ndtype = 'bf16'", "bf16[2] = [1.0, -2.0]"),
            ("dtype = 'f32'\nvalues = [1, -inf, '0x1']", "f32[3] = [1.0, -inf, 1e-45]"),
            ("dtype = 'i8'\nshape = [1, 2]\nfill = -3", "i8[1, 2] = [-3, -3]"),
            ("dtype = 'u8'\nexpect = [7, 8]", "u8[2] = [0, 0]"),
        ] {
            assert_eq!(buffer(spec).unwrap().contents.to_string(), contents);
        }
    }

    #[test]
    fn contradictions_are_errors() {
        for (spec, message) in [
            ("file = 'x.npy'\ndtype = 'f32'", "x.npy holds u16, not f32"),
            ("file = 'x.npy'\nfill = 1", "only one of"),
            ("file = 'x.npy'\nshape = [3]", "not of shape [3]"),
            ("file = 'x.npy'\nexpect = [1]", "it is u16[2], but `expect` is u16[1]"),
            ("file = 'x.npy'\nrtol = nan", "must be finite"),
            ("file = 'x.npy'\npointers = [{ at = 0, buffer = 'x' }]", "does not fit in 4 bytes"),
            ("shape = [3]", "`dtype`"),
            ("dtype = 'u8'", "`shape`"),
        ] {
            let error = buffer(spec).unwrap_err();
            assert!(error.contains(message), "{error}");
        }
    }
}
