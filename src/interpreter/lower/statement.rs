//! Statements, and calls, which are inlined.

use naga::valid::FunctionInfo;
use naga::{AtomicFunction, Barrier, BinaryOperator, Block, Expression, Function, Handle, Statement, SwitchValue};

use super::builder::{Builder, Frame, Lowered, Value};
use crate::interpreter::arithmetic;
use crate::interpreter::program::{Instruction, Loop, Registers, SwitchCase};

impl<'a> Builder<'a> {
    /// Returns its result, which is empty if it has none.
    pub fn call(
        &mut self,
        function: &'a Function,
        info: &'a FunctionInfo,
        arguments: Vec<Value>,
    ) -> Lowered<Registers> {
        let result = match &function.result {
            Some(result) => self.temporaries(&self.module.types[result.ty].inner)?,
            None => Registers::default(),
        };
        let values = vec![None; function.expressions.len()];
        let mut frame = Frame { function, info, arguments, locals: Vec::new(), values, result };
        let body = self.scoped(|this| {
            for (_, local) in function.local_variables.iter() {
                let initial = local.init.map(|init| this.registers(&frame, init)).transpose()?;
                frame.locals.push(this.private_variable(&this.module.types[local.ty].inner, initial)?);
            }
            this.block(&mut frame, &function.body)
        })?;
        self.push(Instruction::Call(body));
        Ok(frame.result)
    }

    fn block(&mut self, frame: &mut Frame<'a>, block: &'a Block) -> Lowered<Vec<Instruction>> {
        self.scoped(|this| this.nested(|this| this.statements(frame, block)))
    }

    fn statements(&mut self, frame: &mut Frame<'a>, block: &'a Block) -> Lowered<()> {
        for (statement, &span) in block.span_iter() {
            if span.is_defined() {
                self.place = span;
            }
            if let Some((handle, registers)) = self.statement(frame, statement)? {
                frame.values[handle.index()] = Some(Value::Registers(registers));
            }
            self.check_size()?;
        }
        Ok(())
    }

    /// Returns the expression that stands for its result, if it has one, and that result.
    fn statement(
        &mut self,
        frame: &mut Frame<'a>,
        statement: &'a Statement,
    ) -> Lowered<Option<(Handle<Expression>, Registers)>> {
        let place = self.place;
        match *statement {
            Statement::Emit(ref range) => {
                for handle in range.clone() {
                    let span = frame.function.expressions.get_span(handle);
                    self.place = if span.is_defined() { span } else { place };
                    frame.values[handle.index()] = Some(self.evaluate(frame, handle)?);
                }
            }
            Statement::Block(ref block) => {
                let block = self.block(frame, block)?;
                self.append(block);
            }
            Statement::If { condition, ref accept, ref reject } => {
                let condition = self.scalar(frame, condition)?;
                let (accept, reject) = (self.block(frame, accept)?, self.block(frame, reject)?);
                self.push(Instruction::If { condition, accept, reject });
            }
            Statement::Switch { selector, ref cases } => {
                let (selector, mut lowered) = (self.scalar(frame, selector)?, Vec::new());
                for case in cases {
                    let value = match case.value {
                        SwitchValue::I32(value) => Some(value.cast_unsigned().into()),
                        SwitchValue::U32(value) => Some(value.into()),
                        SwitchValue::Default => None,
                    };
                    lowered.push(SwitchCase {
                        value,
                        body: self.block(frame, &case.body)?,
                        falls_through: case.fall_through,
                    });
                }
                self.push(Instruction::Switch { selector, cases: lowered });
            }
            Statement::Loop { ref body, ref continuing, break_if } => {
                // The body's values are still in scope in the rest.
                let lowered = self.scoped(|this| {
                    let body = this.nested(|this| this.statements(frame, body))?;
                    let continuing = this.nested(|this| this.statements(frame, continuing))?;
                    let break_if = break_if.map(|condition| this.scalar(frame, condition)).transpose()?;
                    Ok(Loop { body, continuing, break_if, place })
                })?;
                self.push(Instruction::Loop(Box::new(lowered)));
            }
            Statement::Break => self.push(Instruction::Break),
            Statement::Continue => self.push(Instruction::Continue),
            Statement::Return { value } => {
                if let Some(value) = value {
                    let value = self.registers(frame, value)?;
                    self.copy(&value, &frame.result);
                }
                self.push(Instruction::Return);
            }
            Statement::ControlBarrier(scope) => self.push(Instruction::Barrier { scope, place }),
            // Alone, it makes no thread wait for another.
            Statement::MemoryBarrier(_) | Statement::DebugPrintf { .. } => {}
            Statement::Store { pointer, value } => {
                let (pointer, value) = (self.pointer(frame, pointer)?, self.registers(frame, value)?);
                self.store(&pointer, &value)?;
            }
            Statement::Atomic { pointer, fun, value, result } => {
                let registers = self.atomic(frame, pointer, fun, value)?;
                return Ok(result.map(|result| (result, registers)));
            }
            Statement::WorkGroupUniformLoad { pointer, result } => {
                let pointer = self.pointer(frame, pointer)?;
                self.push(Instruction::Barrier { scope: Barrier::WORK_GROUP, place });
                let registers = self.load(&pointer)?;
                self.push(Instruction::Barrier { scope: Barrier::WORK_GROUP, place });
                return Ok(Some((result, registers)));
            }
            Statement::Call { function, ref arguments, result } => {
                let arguments =
                    arguments.iter().map(|&argument| self.value(frame, argument)).collect::<Lowered<_>>()?;
                let registers = self.call(&self.module.functions[function], &self.info[function], arguments)?;
                return Ok(result.map(|result| (result, registers)));
            }
            Statement::SubgroupBallot { result, predicate } => {
                return Ok(Some((result, self.ballot(frame, predicate)?)));
            }
            Statement::SubgroupBallotFindBit { order, argument, result } => {
                return Ok(Some((result, self.find_in_ballot(frame, order, argument)?)));
            }
            Statement::SubgroupGather { mode, argument, result } => {
                return Ok(Some((result, self.gather(frame, mode, argument)?)));
            }
            Statement::SubgroupCollectiveOperation { op, collective_op, argument, result } => {
                return Ok(Some((result, self.collective(frame, op, collective_op, argument)?)));
            }
            Statement::CooperativeStore { target, data } => self.store_matrix(frame, target, data)?,
            _ => return Err("textures, fragments or rays".into()),
        }
        Ok(None)
    }

    fn atomic(
        &mut self,
        frame: &Frame<'a>,
        pointer: Handle<Expression>,
        function: AtomicFunction,
        value: Handle<Expression>,
    ) -> Lowered<Registers> {
        let (pointer, scalar) = (self.pointer(frame, pointer)?, self.scalar_of(frame, value)?);
        let (address, value, result) = (self.addresses(&pointer)?[0], self.scalar(frame, value)?, self.temporary());
        let expected = match function {
            AtomicFunction::Exchange { compare: Some(expected) } => Some(self.scalar(frame, expected)?),
            _ => None,
        };
        let (function, operands) = (arithmetic::atomic(function, scalar), [value, expected.unwrap_or(value)]);
        self.push(Instruction::Atomic { address, function, scalar, operands, result });
        let Some(expected) = expected else { return Ok([result].into()) };
        self.has_compare_exchange = true;
        Ok([result, self.binary(BinaryOperator::Equal, scalar, result, expected)].into())
    }
}
