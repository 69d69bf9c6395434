//! Expressions, as the registers that hold their scalars.

use naga::{BinaryOperator, Expression, Handle, Literal, RelationalFunction, Scalar, ScalarKind, TypeInner};

use super::builder::{Builder, Frame, Lowered, Value};
use super::pointer::{Place, Target};
use crate::interpreter::arithmetic;
use crate::interpreter::program::{Input, Register, Registers};

impl<'a> Builder<'a> {
    /// Those that need no `Emit` are lowered where they are used.
    pub fn value(&mut self, frame: &Frame<'a>, handle: Handle<Expression>) -> Lowered<Value> {
        match &frame.values[handle.index()] {
            Some(value) => Ok(value.clone()),
            None => self.evaluate(frame, handle),
        }
    }

    pub fn registers(&mut self, frame: &Frame<'a>, handle: Handle<Expression>) -> Lowered<Registers> {
        self.value(frame, handle)?.registers()
    }

    pub fn scalar(&mut self, frame: &Frame<'a>, handle: Handle<Expression>) -> Lowered<Register> {
        Ok(self.registers(frame, handle)?[0])
    }

    pub fn pointer(&mut self, frame: &Frame<'a>, handle: Handle<Expression>) -> Lowered<Place> {
        if let Value::Pointer(place) = self.value(frame, handle)? {
            Ok(place)
        } else {
            Err("a value as a pointer".into())
        }
    }

    pub fn evaluate(&mut self, frame: &Frame<'a>, handle: Handle<Expression>) -> Lowered<Value> {
        match frame.function.expressions[handle] {
            Expression::FunctionArgument(index) => Ok(frame.arguments[index as usize].clone()),
            Expression::LocalVariable(local) => Ok(Value::Pointer(frame.locals[local.index()].clone())),
            Expression::GlobalVariable(global) => match &self.globals[global.index()] {
                Some(place) => Ok(Value::Pointer(place.clone())),
                // It is named, and neither read nor written.
                None => {
                    let ty = &self.module.types[self.module.global_variables[global].ty].inner;
                    Ok(Value::Pointer(Place::new(Target::Variable(usize::MAX), ty.clone())))
                }
            },
            Expression::AccessIndex { base, index } => {
                self.access(frame, base, |this, place| this.part(place, index as usize))
            }
            Expression::Access { base, index } => {
                let index = self.scalar(frame, index)?;
                self.access(frame, base, |this, place| this.element(place, index))
            }
            _ => self.calculate(frame, handle).map(Value::Registers),
        }
    }

    /// `step` goes from the whole to a part, of a pointer or of a value.
    fn access(
        &mut self,
        frame: &Frame<'a>,
        base: Handle<Expression>,
        step: impl FnOnce(&mut Self, Place) -> Lowered<Place>,
    ) -> Lowered<Value> {
        let whole = match self.value(frame, base)? {
            Value::Pointer(place) => return step(self, place).map(Value::Pointer),
            Value::Registers(registers) => registers,
        };
        let part = step(self, Place::new(Target::Registers(whole.clone()), self.type_of(frame, base).clone()))?;
        Ok(Value::Registers(match part.offset {
            // A value never changes, so its part needs no copy.
            None => whole[part.fixed..][..self.components(&part.ty)?].into(),
            Some(_) => self.load(&part)?,
        }))
    }

    pub fn constant_expression(&mut self, handle: Handle<Expression>) -> Lowered<Registers> {
        self.assemble(&self.module.global_expressions[handle], &mut Self::constant_expression)
    }

    /// An expression that only gathers its operands, which `operand` lowers.
    fn assemble(
        &mut self,
        expression: &Expression,
        operand: &mut dyn FnMut(&mut Self, Handle<Expression>) -> Lowered<Registers>,
    ) -> Lowered<Registers> {
        Ok(match *expression {
            Expression::Literal(literal) => [self.number(bits_of(literal)?)].into(),
            Expression::ZeroValue(ty) => vec![self.number(0); self.components(&self.module.types[ty].inner)?].into(),
            Expression::Constant(constant) => {
                if !self.constants.contains_key(&constant) {
                    let registers = self.constant_expression(self.module.constants[constant].init)?;
                    self.constants.insert(constant, registers);
                }
                self.constants[&constant].clone()
            }
            Expression::Compose { ty, ref components } => {
                let mut registers = Vec::with_capacity(self.components(&self.module.types[ty].inner)?);
                for &component in components {
                    registers.extend(operand(self, component)?.iter());
                }
                registers.into()
            }
            Expression::Splat { size, value } => vec![operand(self, value)?[0]; size as usize].into(),
            Expression::Swizzle { size, vector, pattern } => {
                let vector = operand(self, vector)?;
                pattern[..size as usize].iter().map(|&component| vector[component as usize]).collect()
            }
            _ => return Err("textures, derivatives or rays".into()),
        })
    }

    fn calculate(&mut self, frame: &Frame<'a>, handle: Handle<Expression>) -> Lowered<Registers> {
        Ok(match frame.function.expressions[handle] {
            Expression::Load { pointer } => {
                let place = self.pointer(frame, pointer)?;
                self.load(&place)?
            }
            Expression::ArrayLength(pointer) => {
                let array = self.pointer(frame, pointer)?;
                let Target::Variable(variable) = array.target else {
                    return Err("the length of a private array".into());
                };
                let bytes = self.input(Input::Bytes(variable));
                let bytes = self.with_number(BinaryOperator::Subtract, bytes, array.fixed as u64);
                [self.with_number(BinaryOperator::Divide, bytes, self.stride_bytes(&array)? as u64)].into()
            }
            Expression::Unary { op, expr } => {
                let (scalar, operand) = (self.scalar_of(frame, expr)?, self.registers(frame, expr)?);
                self.componentwise(arithmetic::unary(op, scalar), scalar, &[operand])
            }
            Expression::Binary { op, left, right } => {
                let scalar = self.scalar_of(frame, left)?;
                let operands = [self.registers(frame, left)?, self.registers(frame, right)?];
                match inner_length(self.type_of(frame, left), self.type_of(frame, right)) {
                    Some(inner) if op == BinaryOperator::Multiply => self.matrix_product(scalar, &operands, inner),
                    _ => self.componentwise(arithmetic::binary(op, scalar), scalar, &operands),
                }
            }
            Expression::Select { condition, accept, reject } => {
                let operands =
                    [self.registers(frame, condition)?, self.registers(frame, accept)?, self.registers(frame, reject)?];
                self.componentwise(arithmetic::SELECT, Scalar::BOOL, &operands)
            }
            Expression::Relational { fun, argument } => {
                let (scalar, operand) = (self.scalar_of(frame, argument)?, self.registers(frame, argument)?);
                match fun {
                    RelationalFunction::All => [self.fold(BinaryOperator::And, scalar, &operand)].into(),
                    RelationalFunction::Any => [self.fold(BinaryOperator::InclusiveOr, scalar, &operand)].into(),
                    RelationalFunction::IsNan => self.componentwise(arithmetic::IS_NAN, scalar, &[operand]),
                    RelationalFunction::IsInf => self.componentwise(arithmetic::IS_INFINITE, scalar, &[operand]),
                }
            }
            Expression::Math { fun, arg, arg1, arg2, arg3 } => {
                let operands = [Some(arg), arg1, arg2, arg3].into_iter().flatten();
                let operands = operands.map(|operand| self.registers(frame, operand)).collect::<Lowered<Vec<_>>>()?;
                self.math(fun, self.scalar_of(frame, arg)?, &operands, self.type_of(frame, handle))?
            }
            Expression::As { expr, target } => {
                let (from, operand) = (self.scalar_of(frame, expr)?, self.registers(frame, expr)?);
                operand.iter().map(|&component| self.convert(component, from, target)).collect()
            }
            Expression::Bitcast { expr, .. } => {
                let (from, to) = (self.scalar_of(frame, expr)?, self.scalar_of(frame, handle)?);
                let operand = self.registers(frame, expr)?;
                self.bitcast(operand, from.width, to.width)
            }
            Expression::CooperativeLoad { columns, data, .. } => {
                let mut registers = Vec::new();
                for place in self.matrix_elements(frame, data, columns as usize, self.scalar_of(frame, handle)?)? {
                    registers.push(self.load(&place)?[0]);
                }
                registers.into()
            }
            Expression::CooperativeMultiplyAdd { a, b, c } => self.multiply_add(frame, [a, b, c])?,
            ref other => self.assemble(other, &mut |this, operand| this.registers(frame, operand))?,
        })
    }

    fn convert(&mut self, value: Register, from: Scalar, to: Scalar) -> Register {
        if from == to {
            value
        } else if to.kind == ScalarKind::Bool {
            let zero = self.number(0);
            self.binary(BinaryOperator::NotEqual, from, value, zero)
        } else if from.kind == ScalarKind::Float || to.kind == ScalarKind::Float {
            let wide = self.compute(arithmetic::to_f64(from), from, &[value]);
            self.compute(arithmetic::from_f64(to), to, &[wide])
        } else if from.width == to.width {
            value
        } else {
            let wide = self.compute(arithmetic::WIDEN_INTEGER, from, &[value]);
            self.compute(arithmetic::NARROW_INTEGER, to, &[wide])
        }
    }

    /// From scalars of so many bytes to scalars of so many, with the first in the lowest bits.
    fn bitcast(&mut self, operand: Registers, from: u8, to: u8) -> Registers {
        if from == to {
            return operand;
        }
        if from < to {
            return operand
                .chunks((to / from).into())
                .map(|fields| self.join_fields(fields, 8 * u64::from(from)))
                .collect();
        }
        let mut registers = Vec::new();
        for &whole in operand.iter() {
            for index in 0..from / to {
                let shifted = self.with_number(BinaryOperator::ShiftRight, whole, u64::from(8 * to * index));
                registers.push(self.with_number(BinaryOperator::And, shifted, u64::MAX >> (64 - 8 * to)));
            }
        }
        registers.into()
    }
}

/// The terms of each sum, if multiplying the two is a product of matrices. A vector is a row on the left and a column on the right.
fn inner_length(left: &TypeInner, right: &TypeInner) -> Option<usize> {
    match (left, right) {
        (TypeInner::Matrix { columns, .. }, TypeInner::Matrix { .. } | TypeInner::Vector { .. }) => {
            Some(*columns as usize)
        }
        (TypeInner::Vector { size, .. }, TypeInner::Matrix { .. }) => Some(*size as usize),
        _ => None,
    }
}

fn bits_of(literal: Literal) -> Lowered<u64> {
    Ok(match literal {
        Literal::F64(value) => value.to_bits(),
        Literal::F32(value) => value.to_bits().into(),
        Literal::F16(value) => value.to_bits().into(),
        Literal::U16(value) => value.into(),
        Literal::I16(value) => value.cast_unsigned().into(),
        Literal::U32(value) => value.into(),
        Literal::I32(value) => value.cast_unsigned().into(),
        Literal::U64(value) => value,
        Literal::I64(value) => value.cast_unsigned(),
        Literal::Bool(value) => value.into(),
        Literal::AbstractInt(_) | Literal::AbstractFloat(_) => return Err("a number with no type".into()),
    })
}
