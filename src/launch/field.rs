//! The values that make up a kernel's arguments and a module's variables.

use std::fmt;

use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::{Array, Dtype, Error, Number, Result};
use crate::ir::tensor_map::Element;
use crate::lower::{Parameter, Signature};
use crate::{Swizzle, TensorLayout};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Field {
    /// A number's type and bits.
    Scalar(Dtype, u64),
    Address(Address),
    /// Fields in order, with no implied padding.
    Struct(Vec<Field>),
    /// This many zero bytes.
    Pad(u32),
    Bytes(Vec<u8>),
    TensorMap(TensorMap),
}

/// A buffer's address plus an offset in bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub buffer: String,
    pub offset: i64,
}

/// The arguments of `cuTensorMapEncodeTiled`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TensorMap {
    pub buffer: String,
    pub dtype: Dtype,
    /// Innermost first, as is `tile`.
    pub dims: Vec<u64>,
    /// In bytes, for all but the innermost axis.
    pub strides: Vec<u64>,
    #[serde(rename = "box")]
    pub tile: Vec<u32>,
    #[serde(default)]
    pub swizzle: u32,
    /// All ones if left out.
    pub element_strides: Option<Vec<u32>>,
    /// Whether elements outside the tensor load as NaN.
    #[serde(default)]
    pub nan_fill: bool,
    /// Whether loads round f32 elements to tf32.
    #[serde(default)]
    pub tf32: bool,
}

/// What fields need from whatever runs the launch.
pub(super) struct Encoder<'a> {
    pub address_of: &'a dyn Fn(&str) -> Result<u64>,
    pub tensor_map: &'a dyn Fn(&TensorLayout) -> Result<Vec<u8>>,
}

impl TensorMap {
    fn pack(&self, encoder: &Encoder) -> Result<Vec<u8>> {
        let element = match (self.dtype, self.tf32) {
            (Dtype::F32, true) => Element::Tf32,
            (_, true) => return Err(Error::Input("`tf32` goes with a tensor of f32".to_owned())),
            (Dtype::Bool | Dtype::U8 | Dtype::I8 | Dtype::E4m3 | Dtype::E5m2, _) => Element::U8,
            (Dtype::U16 | Dtype::I16, _) => Element::U16,
            (Dtype::U32, _) => Element::U32,
            (Dtype::I32, _) => Element::I32,
            (Dtype::U64, _) => Element::U64,
            (Dtype::I64, _) => Element::I64,
            (Dtype::F16, _) => Element::F16,
            (Dtype::Bf16, _) => Element::Bf16,
            (Dtype::F32, _) => Element::F32,
            (Dtype::F64, _) => Element::F64,
        };
        let swizzle = match self.swizzle {
            0 => Swizzle::None,
            32 => Swizzle::Bytes32,
            64 => Swizzle::Bytes64,
            128 => Swizzle::Bytes128,
            _ => return Err(Error::Input("a `swizzle` is 0, 32, 64 or 128".to_owned())),
        };
        (encoder.tensor_map)(&TensorLayout {
            element,
            address: (encoder.address_of)(&self.buffer)?,
            dims: &self.dims,
            strides: &self.strides,
            tile: &self.tile,
            element_strides: self.element_strides.as_ref().unwrap_or(&vec![1; self.dims.len()]),
            swizzle,
            fills_with_nan: self.nan_fill,
        })
    }
}

impl Field {
    /// Reads pairs of hexadecimal digits, with any spaces between.
    pub fn from_hex(text: &str) -> Result<Self, String> {
        let digits = text.chars().filter(|c| !c.is_whitespace()).map(|c| c.to_digit(16));
        let digits = digits.collect::<Option<Vec<_>>>().filter(|digits| digits.len() % 2 == 0);
        let digits = digits.ok_or("expected pairs of hexadecimal digits")?;
        Ok(Self::Bytes(digits.chunks(2).map(|pair| (pair[0] << 4 | pair[1]) as u8).collect()))
    }

    pub fn size(&self) -> usize {
        match self {
            Self::Scalar(dtype, _) => dtype.bytes(),
            Self::Address(_) => 8,
            Self::Struct(fields) => fields.iter().map(Self::size).sum(),
            Self::Pad(bytes) => *bytes as usize,
            Self::Bytes(bytes) => bytes.len(),
            Self::TensorMap(_) => size_of::<crate::TensorMap>(),
        }
    }

    /// The names of the buffers that this refers to.
    pub(super) fn buffers(&self) -> Vec<&str> {
        match self {
            Self::Address(Address { buffer, .. }) | Self::TensorMap(TensorMap { buffer, .. }) => {
                vec![buffer]
            }
            Self::Struct(fields) => fields.iter().flat_map(Self::buffers).collect(),
            Self::Scalar(..) | Self::Pad(_) | Self::Bytes(_) => Vec::new(),
        }
    }

    /// The field's bytes.
    pub(super) fn pack(&self, encoder: &Encoder) -> Result<Vec<u8>> {
        Ok(match self {
            Self::Scalar(dtype, bits) => Array::from_bits(*dtype, [*bits]).bytes,
            Self::Address(Address { buffer, offset }) => {
                (encoder.address_of)(buffer)?.wrapping_add_signed(*offset).to_le_bytes().to_vec()
            }
            Self::Struct(fields) => {
                let parts = fields.iter().map(|field| field.pack(encoder));
                parts.collect::<Result<Vec<_>>>()?.concat()
            }
            Self::Pad(_) => vec![0; self.size()],
            Self::Bytes(bytes) => bytes.clone(),
            Self::TensorMap(map) => map.pack(encoder)?,
        })
    }

    /// Whether the size is right, and a number is not of the kind that the parameter would misread.
    fn suits(&self, parameter: &Parameter) -> bool {
        let is_float = match self {
            Self::Scalar(dtype, _) => Some(dtype.is_float()),
            Self::Address(_) => Some(false),
            _ => None,
        };
        let takes_float = match parameter.ty.as_str() {
            ".f32" | ".f64" => Some(true),
            ".u32" | ".s32" | ".u64" | ".s64" => Some(false),
            _ => None,
        };
        self.size() == parameter.bytes as usize
            && is_float.zip(takes_float).is_none_or(|(given, taken)| given == taken)
    }

    fn describe(&self) -> String {
        match self {
            Self::Scalar(dtype, bits) => format!("the {dtype} {}", dtype.show(*bits)),
            Self::Address(address) => format!("the address of `{}`", address.buffer),
            _ => format!("{} bytes", self.size()),
        }
    }
}

/// Checks the number, sizes and kinds of a kernel's arguments.
pub(super) fn check_arguments(args: &[Field], signature: &Signature) -> crate::Result<()> {
    let parameters = &signature.parameters;
    let reason = if args.len() != parameters.len() {
        let types: Vec<_> = parameters.iter().map(|parameter| parameter.ty.as_str()).collect();
        let (count, given) = (parameters.len(), args.len());
        format!("it takes {count} argument(s) ({}), but the launch gives {given}", types.join(", "))
    } else if let Some(index) = args.iter().zip(parameters).position(|(a, p)| !a.suits(p)) {
        let Parameter { name, ty, .. } = &parameters[index];
        format!("`{name}` is {ty}, but args[{index}] is {}", args[index].describe())
    } else {
        return Ok(());
    };
    Err(crate::Error::InvalidLaunch { kernel: signature.name.clone(), reason })
}

impl<'de> Deserialize<'de> for Field {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(FieldVisitor)
    }
}

struct FieldVisitor;

impl FieldVisitor {
    const KEYS: &str = "one of a number's type (`u32`, `f32`, ...), `buffer`, `struct`, `pad`, \
                        `hex` and `tensormap`";

    fn value<'de, A: MapAccess<'de>>(key: &str, table: &mut A) -> Result<Field, A::Error> {
        let field = match (key, key.parse::<Dtype>()) {
            ("buffer", _) => Ok(Field::Address(Address { buffer: table.next_value()?, offset: 0 })),
            ("struct", _) => Ok(Field::Struct(table.next_value()?)),
            ("pad", _) => Ok(Field::Pad(table.next_value()?)),
            ("hex", _) => Field::from_hex(&table.next_value::<String>()?),
            ("tensormap", _) => Ok(Field::TensorMap(table.next_value()?)),
            (_, Ok(dtype)) => {
                dtype.bits_of(table.next_value::<Number>()?).map(|bits| Field::Scalar(dtype, bits))
            }
            _ => Err(format!("unknown field `{key}`, expected {}", Self::KEYS)),
        };
        field.map_err(de::Error::custom)
    }
}

impl<'de> Visitor<'de> for FieldVisitor {
    type Value = Field;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"a table such as { f32 = 2.5 } or { buffer = "x" }"#)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut table: A) -> Result<Field, A::Error> {
        let (mut fields, mut offset) = (Vec::new(), None);
        while let Some(key) = table.next_key::<String>()? {
            match key.as_str() {
                "offset" => offset = Some(table.next_value()?),
                key => fields.push(Self::value(key, &mut table)?),
            }
        }
        match (<[Field; 1]>::try_from(fields), offset) {
            (Ok([field]), None) => Ok(field),
            (Ok([Field::Address(address)]), Some(offset)) => {
                Ok(Field::Address(Address { offset, ..address }))
            }
            (Ok(_), Some(_)) => Err(de::Error::custom("`offset` goes with `buffer`")),
            (Err(_), _) => Err(de::Error::custom(format!("expected exactly {}", Self::KEYS))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn field(text: &str) -> Field {
        Field::deserialize(toml::de::ValueDeserializer::parse(text).unwrap()).unwrap()
    }

    #[test]
    fn a_struct_has_no_implied_padding() {
        let field = field(
            "{ struct = [{ i8 = -1 }, { f16 = 1 }, { pad = 1 }, { hex = 'a0 0b' }, \
             { offset = -1, buffer = 'x' }, { u64 = 0x8000000000000001 }] }",
        );
        let bytes = field
            .pack(&Encoder { address_of: &|_| Ok(0x300), tensor_map: &|_| unreachable!() })
            .unwrap();
        assert_eq!(bytes[..6], [0xff, 0, 0x3c, 0, 0xa0, 0x0b]);
        assert_eq!(bytes[6..], [0x2ff, 1 << 63 | 1].map(u64::to_le_bytes).concat());
        assert_eq!(field.size(), bytes.len());
    }

    #[test]
    fn arguments_must_suit_their_parameters() {
        let suits = |text, ty: &str, bytes| {
            field(text).suits(&Parameter { name: "p".into(), ty: ty.into(), offset: 0, bytes })
        };
        assert!(suits("{ i32 = -1 }", ".u32", 4) && suits("{ f32 = 1 }", ".b32", 4));
        assert!(suits("{ hex = '0000803f' }", ".f32", 4));
        assert!(!suits("{ i32 = 1 }", ".u64", 8) && !suits("{ i32 = 1 }", ".f32", 4));
        assert!(!suits("{ f32 = 1 }", ".u32", 4) && !suits("{ buffer = 'x' }", ".f64", 8));
    }
}
