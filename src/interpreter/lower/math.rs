//! The built-in functions that mix the components of a vector.

use naga::{BinaryOperator, MathFunction, Scalar, TypeInner};

use super::builder::{Builder, Lowered};
use crate::interpreter::arithmetic;
use crate::interpreter::program::{Register, Registers};

impl Builder<'_> {
    /// `scalar` is that of the first operand.
    pub fn math(
        &mut self,
        function: MathFunction,
        scalar: Scalar,
        operands: &[Registers],
        result_type: &TypeInner,
    ) -> Lowered<Registers> {
        if let Some(function) = arithmetic::componentwise(function, scalar) {
            return Ok(self.componentwise(function, scalar, operands));
        }
        if let Some(parts) = arithmetic::parts(function) {
            return Ok(parts.map(|part| self.componentwise(part, scalar, operands)).concat().into());
        }
        if let Some(field) = arithmetic::packed_field(function) {
            let fields = self.componentwise(field, scalar, operands);
            return Ok([self.join_fields(&fields, 32 / fields.len() as u64)].into());
        }
        if let Some(field) = arithmetic::unpacked_field(function) {
            let count = self.components(result_type)? as u64;
            let shifts = (0..count).map(|index| self.number(index * 32 / count)).collect();
            return Ok(self.componentwise(field, scalar, &[operands[0].clone(), shifts]));
        }
        let first = &operands[0];
        let apply = |this: &mut Self, operator, operands: &[Registers]| {
            this.componentwise(arithmetic::binary(operator, scalar), scalar, operands)
        };
        Ok(match (function, result_type) {
            (MathFunction::Dot, _) => [self.dot(scalar, first, &operands[1])].into(),
            (MathFunction::Length, _) => self.length(scalar, first)?,
            (MathFunction::Distance, _) => {
                let difference = apply(self, BinaryOperator::Subtract, operands);
                self.length(scalar, &difference)?
            }
            (MathFunction::Normalize, _) => {
                let length = self.length(scalar, first)?;
                apply(self, BinaryOperator::Divide, &[first.clone(), length])
            }
            (MathFunction::Transpose, &TypeInner::Matrix { columns, rows, .. }) => {
                let (columns, rows) = (columns as usize, rows as usize);
                (0..columns * rows).map(|index| first[index % rows * columns + index / rows]).collect()
            }
            (MathFunction::Outer, _) => self.matrix_product(scalar, &[first.clone(), operands[1].clone()], 1),
            _ => return Err(format!("the function {}", format!("{function:?}").to_lowercase())),
        })
    }

    pub fn fold(&mut self, operator: BinaryOperator, scalar: Scalar, terms: &[Register]) -> Register {
        terms[1..].iter().fold(terms[0], |total, &term| self.binary(operator, scalar, total, term))
    }

    fn dot(&mut self, scalar: Scalar, a: &[Register], b: &[Register]) -> Register {
        let products = a.iter().zip(b).map(|(&a, &b)| self.binary(BinaryOperator::Multiply, scalar, a, b));
        let products = Vec::from_iter(products);
        self.fold(BinaryOperator::Add, scalar, &products)
    }

    fn length(&mut self, scalar: Scalar, vector: &[Register]) -> Lowered<Registers> {
        let square = self.dot(scalar, vector, vector);
        self.math(MathFunction::Sqrt, scalar, &[[square].into()], &TypeInner::Scalar(scalar))
    }

    /// Matrices are lists of columns.
    pub fn matrix_product(&mut self, scalar: Scalar, [left, right]: &[Registers; 2], inner: usize) -> Registers {
        let (rows, mut results) = (left.len() / inner, Vec::new());
        for column in right.chunks(inner) {
            for row in 0..rows {
                let row = Vec::from_iter(left.iter().copied().skip(row).step_by(rows));
                results.push(self.dot(scalar, &row, column));
            }
        }
        results.into()
    }

    /// The low `bits` of each, with the first lowest.
    pub fn join_fields(&mut self, fields: &[Register], bits: u64) -> Register {
        let mut placed = Vec::new();
        for (index, &field) in (0..).zip(fields) {
            let masked = self.with_number(BinaryOperator::And, field, (1 << bits) - 1);
            placed.push(self.with_number(BinaryOperator::ShiftLeft, masked, index * bits));
        }
        self.fold(BinaryOperator::InclusiveOr, Scalar::U64, &placed)
    }
}
