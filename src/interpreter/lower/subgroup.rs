//! Subgroup operations and cooperative matrices, in terms of a reduction, a shuffle and a product.

use naga::{
    BallotFindBitOrder, BinaryOperator, BuiltIn, CollectiveOperation, CooperativeData, Expression, GatherMode, Handle,
    MathFunction, Scalar, ScalarKind, SubgroupOperation, TypeInner,
};

use super::builder::{Builder, Frame, Lowered};
use super::pointer::Place;
use crate::interpreter::arithmetic::{self, Function};
use crate::interpreter::program::{Input, Instruction, MatrixProduct, Register, Registers};

impl<'a> Builder<'a> {
    fn lane(&mut self) -> Register {
        self.input(Input::BuiltIn(BuiltIn::SubgroupInvocationId, 0))
    }

    fn reduce(&mut self, function: Function, scalar: Scalar, value: Register) -> Register {
        let (kind, result) = (CollectiveOperation::Reduce, self.temporary());
        self.push(Instruction::Reduce { function, scalar, kind, identity: 0, value, result });
        result
    }

    pub fn collective(
        &mut self,
        frame: &Frame<'a>,
        operation: SubgroupOperation,
        kind: CollectiveOperation,
        argument: Handle<Expression>,
    ) -> Lowered<Registers> {
        let scalar = self.scalar_of(frame, argument)?;
        let function = match operation {
            SubgroupOperation::Add => arithmetic::binary(BinaryOperator::Add, scalar),
            SubgroupOperation::Mul => arithmetic::binary(BinaryOperator::Multiply, scalar),
            SubgroupOperation::Min => arithmetic::minimum(scalar),
            SubgroupOperation::Max => arithmetic::maximum(scalar),
            SubgroupOperation::All | SubgroupOperation::And => arithmetic::binary(BinaryOperator::And, scalar),
            SubgroupOperation::Any | SubgroupOperation::Or => arithmetic::binary(BinaryOperator::InclusiveOr, scalar),
            SubgroupOperation::Xor => arithmetic::binary(BinaryOperator::ExclusiveOr, scalar),
        };
        // Only sums and products have scans.
        let identity = match operation {
            SubgroupOperation::Mul if scalar.kind == ScalarKind::Float => arithmetic::from_float(scalar, 1.0),
            SubgroupOperation::Mul => 1,
            _ => 0,
        };
        let (values, results) = (self.registers(frame, argument)?, self.temporaries(self.type_of(frame, argument))?);
        for (&value, &result) in values.iter().zip(&*results) {
            self.push(Instruction::Reduce { function, scalar, kind, identity, value, result });
        }
        Ok(results)
    }

    pub fn ballot(&mut self, frame: &Frame<'a>, predicate: Option<Handle<Expression>>) -> Lowered<Registers> {
        let vote = match predicate {
            Some(predicate) => self.scalar(frame, predicate)?,
            None => self.number(1),
        };
        let lane = self.lane();
        let bit = self.binary(BinaryOperator::ShiftLeft, Scalar::U64, vote, lane);
        let bits = self.reduce(arithmetic::binary(BinaryOperator::InclusiveOr, Scalar::U64), Scalar::U64, bit);
        let low = self.with_number(BinaryOperator::And, bits, u32::MAX.into());
        Ok([low, self.with_number(BinaryOperator::ShiftRight, bits, 32), self.number(0), self.number(0)].into())
    }

    pub fn find_in_ballot(
        &mut self,
        frame: &Frame<'a>,
        order: BallotFindBitOrder,
        ballot: Handle<Expression>,
    ) -> Lowered<Registers> {
        let words = self.registers(frame, ballot)?;
        let bits = self.join_fields(&words[..2], 32);
        let bits = self.with_number(BinaryOperator::And, bits, u64::MAX >> (64 - self.subgroup_size));
        let function = match order {
            BallotFindBitOrder::Lsb => MathFunction::FirstTrailingBit,
            BallotFindBitOrder::Msb => MathFunction::FirstLeadingBit,
        };
        let found = self.math(function, Scalar::U64, &[[bits].into()], &TypeInner::Scalar(Scalar::U64))?;
        Ok(self.componentwise(arithmetic::NARROW_INTEGER, Scalar::U32, &[found]))
    }

    pub fn gather(&mut self, frame: &Frame<'a>, mode: GatherMode, argument: Handle<Expression>) -> Lowered<Registers> {
        let lane = self.lane();
        let from_lane = |this: &mut Self, operator, lane, other| -> Lowered<_> {
            let other = this.scalar(frame, other)?;
            Ok(this.binary(operator, Scalar::U32, lane, other))
        };
        let source_lane = match mode {
            GatherMode::BroadcastFirst => self.reduce(arithmetic::minimum(Scalar::U32), Scalar::U32, lane),
            GatherMode::Broadcast(source) | GatherMode::Shuffle(source) => self.scalar(frame, source)?,
            GatherMode::ShuffleDown(distance) => from_lane(self, BinaryOperator::Add, lane, distance)?,
            GatherMode::ShuffleUp(distance) => from_lane(self, BinaryOperator::Subtract, lane, distance)?,
            GatherMode::ShuffleXor(mask) => from_lane(self, BinaryOperator::ExclusiveOr, lane, mask)?,
            GatherMode::QuadBroadcast(source) => {
                let first = self.with_number(BinaryOperator::And, lane, !3);
                from_lane(self, BinaryOperator::Add, first, source)?
            }
            GatherMode::QuadSwap(direction) => {
                self.with_number(BinaryOperator::ExclusiveOr, lane, direction as u64 + 1)
            }
        };
        let bytes = self.scalar_of(frame, argument)?.width;
        let (values, results) = (self.registers(frame, argument)?, self.temporaries(self.type_of(frame, argument))?);
        for (&value, &result) in values.iter().zip(&*results) {
            self.push(Instruction::Shuffle { value, bytes, source_lane, result });
        }
        Ok(results)
    }

    /// Where this lane's elements of a square matrix lie. The stride counts what the pointer points to, which may be vectors.
    pub fn matrix_elements(
        &mut self,
        frame: &Frame<'a>,
        data: CooperativeData,
        side: usize,
        scalar: Scalar,
    ) -> Lowered<Vec<Place>> {
        let (first, stride) = (self.pointer(frame, data.pointer)?, self.scalar(frame, data.stride)?);
        let line_bytes = self.with_number(BinaryOperator::Multiply, stride, first.ty.size(self.module.to_ctx()).into());
        let (start, lane, mut places) = (first.offset.unwrap_or_else(|| self.number(0)), self.lane(), Vec::new());
        for element in (0..side * side).step_by(self.subgroup_size as usize) {
            let element = self.with_number(BinaryOperator::Add, lane, element as u64);
            let row = self.with_number(BinaryOperator::Divide, element, side as u64);
            let column = self.with_number(BinaryOperator::Modulo, element, side as u64);
            let (line, within) = if data.row_major { (row, column) } else { (column, row) };
            let terms = [
                start,
                self.binary(BinaryOperator::Multiply, Scalar::U64, line, line_bytes),
                self.with_number(BinaryOperator::Multiply, within, scalar.width.into()),
            ];
            let offset = Some(self.fold(BinaryOperator::Add, Scalar::U64, &terms));
            places.push(Place { ty: TypeInner::Scalar(scalar), offset, ..first.clone() });
        }
        Ok(places)
    }

    /// Of a cooperative matrix.
    fn side_of(&self, frame: &Frame<'a>, matrix: Handle<Expression>) -> Lowered<usize> {
        match *self.type_of(frame, matrix) {
            TypeInner::CooperativeMatrix { columns, rows, .. } if columns == rows => Ok(rows as usize),
            _ => Err("cooperative matrices that are not square".into()),
        }
    }

    pub fn store_matrix(
        &mut self,
        frame: &Frame<'a>,
        matrix: Handle<Expression>,
        data: CooperativeData,
    ) -> Lowered<()> {
        let (values, scalar) = (self.registers(frame, matrix)?, self.scalar_of(frame, matrix)?);
        let places = self.matrix_elements(frame, data, self.side_of(frame, matrix)?, scalar)?;
        places.iter().zip(&*values).try_for_each(|(place, &value)| self.store(place, &[value]))
    }

    pub fn multiply_add(&mut self, frame: &Frame<'a>, [a, b, c]: [Handle<Expression>; 3]) -> Lowered<Registers> {
        let mut operand = |matrix| -> Lowered<_> {
            self.side_of(frame, matrix)?;
            Ok((self.registers(frame, matrix)?, self.scalar_of(frame, matrix)?))
        };
        let operands = [operand(a)?, operand(b)?, operand(c)?];
        let (side, result) = (self.side_of(frame, c)?, self.temporaries(self.type_of(frame, c))?);
        self.push(Instruction::MatrixProduct(Box::new(MatrixProduct { side, operands, result: result.clone() })));
        Ok(result)
    }
}
