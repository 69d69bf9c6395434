//! Types as lists of scalars, and reading and writing through pointers.

use naga::proc::IndexableLength;
use naga::{Scalar, TypeInner, VectorSize};

use super::builder::{Builder, Lowered};
use super::pointer::{Place, Target};
use crate::interpreter::arithmetic::OFFSET_BY_INDEX;
use crate::interpreter::program::{Address, Element, Instruction, Register, Registers};

/// Of an array that ends with its buffer, which is checked by its bytes. Negative indices are beyond it.
const UNKNOWN_LENGTH: usize = 1 << 31;

/// A vector, a matrix or an array.
struct Sequence {
    element: TypeInner,
    length: usize,
    stride_bytes: usize,
}

/// One scalar of a type.
struct Field {
    scalar: Scalar,
    byte: usize,
    is_atomic: bool,
}

impl Builder<'_> {
    fn sequence(&self, ty: &TypeInner) -> Lowered<Sequence> {
        Ok(match *ty {
            TypeInner::Vector { size, scalar } => Sequence {
                element: TypeInner::Scalar(scalar),
                length: size as usize,
                stride_bytes: scalar.width.into(),
            },
            TypeInner::Matrix { columns, rows, scalar } => Sequence {
                element: TypeInner::Vector { size: rows, scalar },
                length: columns as usize,
                stride_bytes: usize::from(scalar.width) * if rows == VectorSize::Bi { 2 } else { 4 },
            },
            TypeInner::Array { base, size, stride } => {
                let length = match size.resolve(self.module.to_ctx()).map_err(|error| error.to_string())? {
                    IndexableLength::Known(length) => length as usize,
                    IndexableLength::Dynamic => UNKNOWN_LENGTH,
                };
                Sequence { element: self.module.types[base].inner.clone(), length, stride_bytes: stride as usize }
            }
            _ => return Err("a type that is not made of numbers".into()),
        })
    }

    /// The registers that a value takes.
    pub fn components(&self, ty: &TypeInner) -> Lowered<usize> {
        let count = match ty {
            TypeInner::Scalar(_) | TypeInner::Atomic(_) => 1,
            TypeInner::CooperativeMatrix { columns, rows, .. } => {
                *columns as usize * *rows as usize / self.subgroup_size as usize
            }
            TypeInner::Struct { members, .. } => {
                members.iter().map(|member| self.components(&self.module.types[member.ty].inner)).sum::<Lowered<_>>()?
            }
            _ => {
                let Sequence { element, length, .. } = self.sequence(ty)?;
                length.saturating_mul(self.components(&element)?)
            }
        };
        if count <= self.most_registers { Ok(count) } else { Err("a value that is too large".into()) }
    }

    fn add_fields(&self, ty: &TypeInner, byte: usize, fields: &mut Vec<Field>) -> Lowered<()> {
        match *ty {
            TypeInner::Scalar(scalar) => fields.push(Field { scalar, byte, is_atomic: false }),
            TypeInner::Atomic(scalar) => fields.push(Field { scalar, byte, is_atomic: true }),
            TypeInner::Struct { ref members, .. } => {
                for member in members {
                    self.add_fields(&self.module.types[member.ty].inner, byte + member.offset as usize, fields)?;
                }
            }
            _ => {
                let Sequence { element, length, stride_bytes } = self.sequence(ty)?;
                (0..length).try_for_each(|index| self.add_fields(&element, byte + index * stride_bytes, fields))?;
            }
        }
        Ok(())
    }

    /// It starts as zeros unless it has an initial value.
    pub fn private_variable(&mut self, ty: &TypeInner, initial: Option<Registers>) -> Lowered<Place> {
        let registers = self.temporaries(ty)?;
        let initial = initial.unwrap_or_else(|| vec![self.number(0); registers.len()].into());
        self.copy(&initial, &registers);
        Ok(Place::new(Target::Registers(registers), ty.clone()))
    }

    /// The element of a sequence, and how far apart those lie in the place's target.
    fn stride(&self, place: &Place) -> Lowered<(Sequence, usize)> {
        let sequence = self.sequence(&place.ty)?;
        let stride = match place.target {
            Target::Registers(_) => self.components(&sequence.element)?,
            Target::Variable(_) => sequence.stride_bytes,
        };
        Ok((sequence, stride))
    }

    /// A member, or an element whose index is known.
    pub fn part(&self, place: Place, index: usize) -> Lowered<Place> {
        let TypeInner::Struct { members, .. } = &place.ty else {
            let (sequence, stride) = self.stride(&place)?;
            return Ok(Place { ty: sequence.element, fixed: place.fixed + index * stride, ..place });
        };
        let type_of = |member: &naga::StructMember| &self.module.types[member.ty].inner;
        let start = match place.target {
            Target::Registers(_) => {
                members[..index].iter().map(|member| self.components(type_of(member))).sum::<Lowered<_>>()?
            }
            Target::Variable(_) => members[index].offset as usize,
        };
        Ok(Place { ty: type_of(&members[index]).clone(), fixed: place.fixed + start, ..place })
    }

    pub fn element(&mut self, place: Place, index: Register) -> Lowered<Place> {
        let (sequence, stride) = self.stride(&place)?;
        let offset = place.offset.unwrap_or_else(|| self.number(0));
        let operands = [offset, index, self.number(stride as u64), self.number(sequence.length as u64)];
        Ok(Place { ty: sequence.element, offset: Some(self.compute(OFFSET_BY_INDEX, Scalar::U64, &operands)), ..place })
    }

    pub fn stride_bytes(&self, array: &Place) -> Lowered<usize> {
        Ok(self.sequence(&array.ty)?.stride_bytes)
    }

    /// Of each scalar of a place in a variable.
    pub fn addresses(&mut self, place: &Place) -> Lowered<Vec<Address>> {
        let Target::Variable(variable) = place.target else { return Err("an atomic that no threads share".into()) };
        // This refuses one that is too large.
        let mut fields = Vec::with_capacity(self.components(&place.ty)?);
        self.add_fields(&place.ty, place.fixed, &mut fields)?;
        let offset = place.offset.unwrap_or_else(|| self.number(0));
        let address = |Field { scalar, byte, is_atomic }| Address {
            variable,
            offset,
            fixed: byte,
            bytes: scalar.width.into(),
            is_atomic,
            place: self.place,
        };
        Ok(fields.into_iter().map(address).collect())
    }

    pub fn load(&mut self, place: &Place) -> Lowered<Registers> {
        let results = self.temporaries(&place.ty)?;
        match (&place.target, place.offset) {
            (Target::Registers(registers), None) => self.copy(&registers[place.fixed..], &results),
            (Target::Registers(registers), Some(offset)) => {
                for (fixed, &result) in (place.fixed..).zip(&*results) {
                    let element = Element { registers: registers.clone(), offset, fixed, place: self.place };
                    self.push(Instruction::GetElement { element, result });
                }
            }
            (Target::Variable(_), _) => {
                for (address, &result) in self.addresses(place)?.into_iter().zip(&*results) {
                    self.push(Instruction::Load { address, result });
                }
            }
        }
        Ok(results)
    }

    pub fn store(&mut self, place: &Place, values: &[Register]) -> Lowered<()> {
        match (&place.target, place.offset) {
            (Target::Registers(registers), None) => self.copy(values, &registers[place.fixed..]),
            (Target::Registers(registers), Some(offset)) => {
                for (fixed, &value) in (place.fixed..).zip(values) {
                    let element = Element { registers: registers.clone(), offset, fixed, place: self.place };
                    self.push(Instruction::SetElement { element, value });
                }
            }
            (Target::Variable(_), _) => {
                for (address, &value) in self.addresses(place)?.into_iter().zip(values) {
                    self.push(Instruction::Store { address, value });
                }
            }
        }
        Ok(())
    }
}
