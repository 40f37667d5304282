//! Parses the instructions that access memory.

use super::arithmetic::bits_of;
use super::program::{Access, Space, Update};

/// Takes the operand `[base+offset]` out of the list, and returns its two parts.
pub fn take_address<'a>(operands: &mut Vec<&'a str>) -> Option<(&'a str, u64)> {
    let position = operands.iter().position(|operand| operand.starts_with('['))?;
    let address = operands.remove(position).trim_matches(['[', ']']);
    let (base, offset) = address.split_once('+').unwrap_or((address, "0"));
    Some((base, offset.parse::<i64>().ok()? as u64))
}

/// Parses the opcode of a load, a store or an atomic operation. The update is `None` unless it is the last of those.
pub fn parse_access(opcode: &[&str], offset: u64) -> Option<(Access, Option<Update>)> {
    let (type_name, modifiers) = opcode[1..].split_last()?;
    let element_bytes = bits_of(type_name)? as usize / 8;
    let mut access =
        Access { space: Space::Generic, is_strong: false, acquires: false, releases: false, element_bytes, offset };
    let mut update = None;
    for &modifier in modifiers {
        match modifier {
            "global" => access.space = Space::Global,
            "shared" => access.space = Space::Shared,
            "param" => access.space = Space::Parameters,
            "acquire" | "release" | "acq_rel" | "relaxed" => {
                access.is_strong = true;
                access.acquires = matches!(modifier, "acquire" | "acq_rel");
                access.releases = matches!(modifier, "release" | "acq_rel");
            }
            "exch" => update = Some(Update::Exchange),
            "cas" => update = Some(Update::CompareAndSwap),
            "add" => update = Some(Update::Add),
            "or" => update = Some(Update::Or),
            "sys" | "gpu" | "v2" | "v4" => {}
            _ => return None,
        }
    }
    access.is_strong |= update.is_some();
    // The kernels order the blocks of one GPU only by atomic operations. So a load or a store whose scope is the GPU
    // is taken to be meant for a peer or the host, for which it orders nothing.
    if update.is_none() && !modifiers.contains(&"sys") {
        access.acquires = false;
        access.releases = false;
    }
    // Sign extension is not modelled.
    let is_signed = type_name.starts_with('s');
    let is_narrow_and_strong = access.is_strong && element_bytes != 8;
    if is_signed || is_narrow_and_strong { None } else { Some((access, update)) }
}
