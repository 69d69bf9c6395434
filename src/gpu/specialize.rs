//! Turning SPIR-V's specialization constants into ordinary ones, since naga reads only the simplest uses of them.

use std::collections::HashMap;

use spirv::{BuiltIn, Capability, Decoration, ExecutionMode, Op};

use super::GpuError;

const HEADER_WORDS: usize = 5;

/// The words of the module, with `values` for the constants of those names or ids, and the defaults for the rest.
pub fn specialize(bytes: &[u8], values: &[(&str, f64)]) -> Result<Vec<u32>, GpuError> {
    let damaged = || GpuError::Compile("it is not a whole SPIR-V module".into());
    let words: Vec<u32> = bytemuck::pod_collect_to_vec(bytes);
    let (header, mut rest) = words.split_at_checked(HEADER_WORDS).ok_or_else(damaged)?;
    let mut state = State { values, unused: values.iter().map(|(name, _)| *name).collect(), ..State::default() };
    let mut instructions = Vec::new();
    if header[0] != spirv::MAGIC_NUMBER {
        return Err(damaged());
    }
    while let Some(first) = rest.first() {
        let (instruction, after) = rest.split_at_checked((first >> 16).max(1) as usize).ok_or_else(damaged)?;
        let op = Op::from_u32(first & 0xffff).ok_or_else(damaged)?;
        instructions.extend(state.rewrite(op, &instruction[1..])?);
        rest = after;
    }
    if let Some(name) = state.unused.first() {
        return Err(GpuError::Compile(format!("it has no specialization constant {name:?}")));
    }

    let mut words = header.to_vec();
    for (op, operands) in instructions {
        let (op, operands) = state.with_workgroup_size(op, operands);
        words.push((operands.len() as u32 + 1) << 16 | op as u32);
        words.extend(operands);
    }
    Ok(words)
}

/// The maps are by result id.
#[derive(Default)]
struct State<'a> {
    values: &'a [(&'a str, f64)],
    unused: Vec<&'a str>,
    names: HashMap<u32, String>,
    spec_ids: HashMap<u32, u32>,
    types: HashMap<u32, Op>,
    scalars: HashMap<u32, u32>,
    composites: HashMap<u32, Vec<u32>>,
    workgroup_size: Option<u32>,
}

impl State<'_> {
    fn rewrite(&mut self, op: Op, operands: &[u32]) -> Result<Option<(Op, Vec<u32>)>, GpuError> {
        match (op, operands) {
            (Op::Capability, &[capability]) => refuse_beyond_wgpu(capability)?,
            (Op::Name, [id, text @ ..]) => {
                let name = String::from_utf8_lossy(bytemuck::cast_slice(text));
                self.names.insert(*id, name.trim_end_matches('\0').into());
            }
            (Op::Decorate, &[id, decoration, number]) if decoration == Decoration::SpecId as u32 => {
                self.spec_ids.insert(id, number);
                return Ok(None);
            }
            (Op::Decorate, &[id, decoration, which])
                if (decoration, which) == (Decoration::BuiltIn as u32, BuiltIn::WorkgroupSize as u32) =>
            {
                self.workgroup_size = Some(id);
                return Ok(None);
            }
            (Op::TypeBool | Op::TypeFloat, [id, ..]) => drop(self.types.insert(*id, op)),
            (Op::Constant, &[_, id, value]) => drop(self.scalars.insert(id, value)),
            (Op::ConstantTrue | Op::ConstantFalse, &[_, id]) => {
                self.scalars.insert(id, (op == Op::ConstantTrue).into());
            }
            (Op::SpecConstant, &[of, id, default]) => return Ok(Some(self.chosen(of, id, default))),
            (Op::SpecConstantTrue | Op::SpecConstantFalse, &[of, id]) => {
                return Ok(Some(self.chosen(of, id, (op == Op::SpecConstantTrue).into())));
            }
            (Op::SpecConstantComposite | Op::ConstantComposite, [_, id, parts @ ..]) => {
                self.composites.insert(*id, parts.to_vec());
                return Ok(Some((Op::ConstantComposite, operands.to_vec())));
            }
            (Op::SpecConstantOp, [of, id, op, arguments @ ..]) => {
                let value = Op::from_u32(*op).and_then(|op| self.fold(op, arguments));
                let value = value.ok_or(GpuError::Beyond("arithmetic on specialization constants of this kind"))?;
                return Ok(Some(self.constant(*of, *id, value)));
            }
            _ => {}
        }
        Ok(Some((op, operands.to_vec())))
    }

    fn chosen(&mut self, of: u32, id: u32, default: u32) -> (Op, Vec<u32>) {
        // The workgroup's size is a constant of its own, with no name, which shares a named one's id.
        let sharing = self.spec_ids.iter().filter(|(_, number)| self.spec_ids.get(&id) == Some(number));
        let is_this = |name: &str| {
            sharing
                .clone()
                .any(|(id, number)| number.to_string() == name || self.names.get(id).is_some_and(|known| known == name))
        };
        let given = self.values.iter().find(|(name, _)| is_this(name)).map(|(_, value)| *value);
        self.unused.retain(|name| !is_this(name));
        let is_float = self.types.get(&of) == Some(&Op::TypeFloat);
        let bits = |value: f64| if is_float { (value as f32).to_bits() } else { value as i64 as u32 };
        self.constant(of, id, given.map_or(default, bits))
    }

    fn constant(&mut self, of: u32, id: u32, value: u32) -> (Op, Vec<u32>) {
        self.scalars.insert(id, value);
        match self.types.get(&of) {
            Some(Op::TypeBool) => (if value != 0 { Op::ConstantTrue } else { Op::ConstantFalse }, vec![of, id]),
            _ => (Op::Constant, vec![of, id, value]),
        }
    }

    fn fold(&self, op: Op, arguments: &[u32]) -> Option<u32> {
        if let (Op::CompositeExtract, &[composite, index]) = (op, arguments) {
            return self.scalars.get(self.composites.get(&composite)?.get(index as usize)?).copied();
        }
        let argument = |index: usize| self.scalars.get(arguments.get(index)?).copied();
        let (a, b) = (argument(0)?, argument(1).unwrap_or(0));
        let (signed_a, signed_b) = (a.cast_signed(), b.cast_signed());
        Some(match op {
            Op::IAdd => a.wrapping_add(b),
            Op::ISub => a.wrapping_sub(b),
            Op::IMul => a.wrapping_mul(b),
            Op::UDiv => a.checked_div(b)?,
            Op::UMod => a.checked_rem(b)?,
            Op::SDiv => signed_a.checked_div(signed_b)?.cast_unsigned(),
            Op::SMod => signed_a.checked_rem_euclid(signed_b)?.cast_unsigned(),
            Op::ShiftLeftLogical => a.checked_shl(b)?,
            Op::ShiftRightLogical => a.checked_shr(b)?,
            Op::BitwiseAnd | Op::LogicalAnd => a & b,
            Op::BitwiseOr | Op::LogicalOr => a | b,
            Op::BitwiseXor => a ^ b,
            Op::Not => !a,
            Op::LogicalNot => (a == 0).into(),
            Op::IEqual | Op::LogicalEqual => (a == b).into(),
            Op::INotEqual | Op::LogicalNotEqual => (a != b).into(),
            Op::ULessThan => (a < b).into(),
            Op::ULessThanEqual => (a <= b).into(),
            Op::UGreaterThan => (a > b).into(),
            Op::UGreaterThanEqual => (a >= b).into(),
            Op::SLessThan => (signed_a < signed_b).into(),
            Op::SLessThanEqual => (signed_a <= signed_b).into(),
            Op::SGreaterThan => (signed_a > signed_b).into(),
            Op::SGreaterThanEqual => (signed_a >= signed_b).into(),
            Op::Select => argument(if a != 0 { 1 } else { 2 })?,
            _ => return None,
        })
    }

    /// naga takes the size from the execution mode alone, which a constant may override.
    fn with_workgroup_size(&self, op: Op, operands: Vec<u32>) -> (Op, Vec<u32>) {
        let ids = match (op, &operands[..]) {
            (Op::ExecutionModeId, [_, mode, ids @ ..]) if *mode == ExecutionMode::LocalSizeId as u32 => Some(ids),
            (Op::ExecutionMode, [_, mode, ..]) if *mode == ExecutionMode::LocalSize as u32 => {
                self.workgroup_size.and_then(|id| self.composites.get(&id)).map(Vec::as_slice)
            }
            _ => None,
        };
        let Some(ids) = ids else { return (op, operands) };
        let sizes = ids.iter().filter_map(|id| self.scalars.get(id).copied());
        (Op::ExecutionMode, [operands[0], ExecutionMode::LocalSize as u32].into_iter().chain(sizes).collect())
    }
}

fn refuse_beyond_wgpu(capability: u32) -> Result<(), GpuError> {
    use Capability::*;
    Err(GpuError::Beyond(match Capability::from_u32(capability) {
        Some(Int8 | StorageBuffer8BitAccess | UniformAndStorageBuffer8BitAccess) => "8-bit storage",
        Some(DotProduct) => "SPIR-V's integer dot products",
        Some(CooperativeMatrixKHR | CooperativeMatrixNV) => "SPIR-V's cooperative matrices",
        Some(PhysicalStorageBufferAddresses) => "buffer addresses",
        _ => return Ok(()),
    }))
}
