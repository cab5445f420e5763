//! `--arg`: a launch file's argument and buffer, in one word.

use std::path::Path;

use anywarp::internal::launch::{Address, BufferSpec, Dtype, Field, Spec};
use serde::Deserialize;

pub const HELP: &str = "\
The next argument of the kernel

  u32:7, f32:2.5          a number
  x.npy, NAME=x.npy       a buffer that holds a file
  NAME=f32[4,128]         a buffer of zeros; add :1.5, :normal, :uniform or :bits to fill it
  NAME                    an earlier argument's buffer
  hex:00ff                raw bytes
  '{ struct = [...] }'    any field of a launch file";

/// Adds an argument to `spec`, and its buffer if it makes one.
pub fn add(spec: &mut Spec, text: &str) -> Result<(), String> {
    let field = if text.starts_with('{') {
        let field = toml::de::ValueDeserializer::parse(text).and_then(Field::deserialize);
        field.map_err(|error| error.message().to_owned())?
    } else if spec.buffers.contains_key(text) {
        address(text)
    } else if text.ends_with(".npy") || text.contains('[') {
        let (name, buffer) = buffer(text, spec.args.len())?;
        if *spec.buffers.entry(name.clone()).or_insert_with(|| buffer.clone()) != buffer {
            return Err(format!("another buffer is called `{name}`; name this one with NAME="));
        }
        address(&name)
    } else {
        match text.split_once(':') {
            Some(("hex", digits)) => Field::from_hex(digits)?,
            Some((dtype, number)) => {
                let dtype = parse_dtype(dtype)?;
                Field::Scalar(dtype, dtype.bits_of(number.parse()?)?)
            }
            None => return Err("expected a form such as u32:7, x.npy or y=f32[128]".to_owned()),
        }
    };
    spec.args.push(field);
    Ok(())
}

fn address(buffer: &str) -> Field {
    Field::Address(Address { buffer: buffer.to_owned(), offset: 0 })
}

/// A buffer with no name takes its file's, or else that of its position.
fn buffer(text: &str, position: usize) -> Result<(String, BufferSpec), String> {
    let is_name = |name: &str| !name.is_empty() && !name.contains(std::path::is_separator);
    let (name, contents) = match text.split_once('=') {
        Some((name, contents)) if is_name(name) => (Some(name.to_owned()), contents),
        _ => (None, text),
    };
    if contents.ends_with(".npy") {
        let stem = Path::new(contents).file_stem().unwrap_or_default().to_string_lossy();
        let buffer = BufferSpec { file: Some(contents.into()), ..BufferSpec::default() };
        return Ok((name.unwrap_or_else(|| stem.into_owned()), buffer));
    }
    let malformed = "expected a .npy file, or a form such as f32[4,128]";
    let (dtype, rest) = contents.split_once('[').ok_or(malformed)?;
    let (shape, fill) = rest.split_once(']').ok_or(malformed)?;
    let shape: Result<_, _> = shape.split(',').map(|extent| extent.trim().parse()).collect();
    let fill = match fill {
        "" => None,
        fill => Some(fill.strip_prefix(':').ok_or(malformed)?.parse()?),
    };
    let (dtype, shape) = (Some(parse_dtype(dtype)?), Some(shape.map_err(|_| malformed)?));
    let buffer = BufferSpec { dtype, shape, fill, ..BufferSpec::default() };
    Ok((name.unwrap_or_else(|| format!("arg{position}")), buffer))
}

fn parse_dtype(name: &str) -> Result<Dtype, String> {
    name.parse::<Dtype>().map_err(|error| error.to_string())
}
