//! The memory checker's findings, in words.

use bytemuck::checked::try_cast;

use crate::ir::FaultKind;
use crate::ir::memcheck::{Action, Finding, Owner};

/// What kind of fault it is, and what happened. Gives `None` for a fault that no check found.
pub fn describe(finding: &Finding, kind: FaultKind) -> Option<(FaultKind, String)> {
    let &Finding { address, offset, size, check, bytes, .. } = finding;
    let action = match try_cast(check.action).ok()? {
        Action::Read => "read",
        Action::Write => "write",
        Action::Atomic => "atomic update",
    };
    let space = match kind {
        FaultKind::SharedAddress => "shared",
        FaultKind::LocalAddress => "local",
        _ => "global",
    };
    let access = format!("a {space} {action} of {} at {address:#x}", count(bytes.into()));
    let (is_freed, size) = (size < 0, size.max(!size));
    let owner = match try_cast(check.owner).ok()? {
        Owner::Nearest if offset as u64 == address => {
            return Some((kind, format!("out of bounds: {access} is outside every allocation")));
        }
        Owner::Argument | Owner::Nearest if is_freed => "a freed allocation",
        Owner::Argument => "its allocation",
        Owner::Nearest => "the nearest allocation",
        Owner::Variable => "its variable",
        Owner::DynamicShared => "dynamic shared memory",
        Owner::Space => &format!("all {space} memory"),
    };
    let place = format!("{access} is at offset {offset} in {owner}, of {}", count(size));
    Some(match (0..=size - i64::from(bytes)).contains(&offset) {
        false => (kind, format!("out of bounds: {place}")),
        true if is_freed => (kind, format!("use after free: {place}")),
        true => {
            let text = format!("misaligned: {access} needs a multiple of {}", check.alignment);
            (FaultKind::Misaligned, text)
        }
    })
}

fn count(bytes: i64) -> String {
    format!("{bytes} byte{}", if bytes == 1 { "" } else { "s" })
}
