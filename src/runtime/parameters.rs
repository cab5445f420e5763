//! A launch's arguments, checked against the kernel's signature and laid out as it says.

use smallvec::SmallVec;

use super::error::{Error, Result};
use crate::lower::{Kernel, Parameter};

/// A kernel's parameters, padded to 16 bytes.
pub type Parameters = SmallVec<[u8; 256]>;

/// Takes parameters that are already at their offsets.
pub fn pad(kernel: &Kernel, packed: &[u8]) -> Result<Parameters> {
    let signature = &kernel.signature;
    let (expected, given) = (signature.parameter_bytes(), packed.len());
    if expected != given {
        let reason = format!("its parameters take {expected} bytes, and it was given {given}");
        return Err(Error::InvalidLaunch { kernel: signature.name.clone(), reason });
    }
    let mut parameters = zeroed(kernel);
    parameters[..given].copy_from_slice(packed);
    Ok(parameters)
}

fn zeroed(kernel: &Kernel) -> Parameters {
    Parameters::from_elem(0, kernel.function.param_bytes.next_multiple_of(16) as usize)
}

/// Puts one argument at the offset of each parameter.
pub fn pack<'a>(
    kernel: &Kernel,
    arguments: impl ExactSizeIterator<Item = &'a [u8]>,
) -> Result<Parameters> {
    let signature = &kernel.signature;
    let refuse = |reason| Err(Error::InvalidLaunch { kernel: signature.name.clone(), reason });
    let (expected, given) = (signature.parameters.len(), arguments.len());
    if expected != given {
        let types: Vec<_> = signature.parameters.iter().map(|it| it.ty.as_str()).collect();
        let types = types.join(", ");
        return refuse(format!("it takes {expected} arguments ({types}), and was given {given}"));
    }
    let mut packed = zeroed(kernel);
    for (index, (parameter, bytes)) in signature.parameters.iter().zip(arguments).enumerate() {
        let Parameter { name, ty, offset, bytes: size } = parameter;
        if bytes.len() != *size as usize {
            return refuse(format!(
                "argument {index} has {} bytes, and its parameter `{ty} {name}` takes {size}",
                bytes.len()
            ));
        }
        packed[*offset as usize..][..bytes.len()].copy_from_slice(bytes);
    }
    Ok(packed)
}
