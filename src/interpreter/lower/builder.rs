//! A program in the making: its instructions, and the registers that are in use.

use std::collections::HashMap;

use naga::valid::{FunctionInfo, ModuleInfo};
use naga::{BinaryOperator, Expression, Function, Handle, Module, Scalar, Span, TypeInner};

use super::pointer::Place;
use crate::interpreter::arithmetic;
use crate::interpreter::program::{Input, Instruction, Program, Register, Registers, Variable};

/// Inlining can double a shader with each level of calls.
const MOST_INSTRUCTIONS: usize = 1 << 22;
/// Of blocks and calls within each other. Lowering and running both recurse that deep.
const MOST_DEPTH: usize = 100;

/// The error says what the shader uses that cannot be interpreted.
pub type Lowered<T> = Result<T, String>;

#[derive(Clone)]
pub enum Value {
    /// One for each scalar in it, in the order of memory.
    Registers(Registers),
    Pointer(Place),
}

/// One inlined call.
pub struct Frame<'a> {
    pub function: &'a Function,
    pub info: &'a FunctionInfo,
    pub arguments: Vec<Value>,
    pub locals: Vec<Place>,
    /// For each expression that has been evaluated.
    pub values: Vec<Option<Value>>,
    pub result: Registers,
}

pub struct Builder<'a> {
    pub module: &'a Module,
    pub info: &'a ModuleInfo,
    pub subgroup_size: u32,
    /// None for those that the entry point does not use.
    pub globals: Vec<Option<Place>>,
    pub variables: Vec<Variable>,
    pub constants: HashMap<Handle<naga::Constant>, Registers>,
    pub has_compare_exchange: bool,
    /// Of what is being lowered.
    pub place: Span,
    block: Vec<Instruction>,
    instructions: usize,
    depth: usize,
    inputs: HashMap<Input, Register>,
    /// Temporaries are a stack, since a value lives only as long as its block.
    in_use: usize,
    most_in_use: usize,
    pub most_registers: usize,
}

impl Value {
    pub fn registers(self) -> Lowered<Registers> {
        if let Self::Registers(registers) = self { Ok(registers) } else { Err("a pointer as a value".into()) }
    }
}

impl<'a> Builder<'a> {
    pub fn new(module: &'a Module, info: &'a ModuleInfo, subgroup_size: u32, most_registers: usize) -> Self {
        Self {
            module,
            info,
            subgroup_size,
            globals: Vec::new(),
            variables: Vec::new(),
            constants: HashMap::new(),
            has_compare_exchange: false,
            place: Span::UNDEFINED,
            block: Vec::new(),
            instructions: 0,
            depth: 0,
            inputs: HashMap::new(),
            in_use: 0,
            most_in_use: 0,
            most_registers,
        }
    }

    pub fn finish(self, workgroup_size: [u32; 3]) -> Lowered<Program> {
        self.check_size()?;
        let mut inputs = Vec::from_iter(self.inputs);
        inputs.sort_by_key(|(_, register)| -register);
        Ok(Program {
            body: self.block,
            inputs: inputs.into_iter().map(|(input, _)| input).collect(),
            temporaries: self.most_in_use,
            variables: self.variables,
            workgroup_size,
            subgroup_size: self.subgroup_size,
            has_compare_exchange: self.has_compare_exchange,
        })
    }

    pub fn check_size(&self) -> Lowered<()> {
        let fits = self.instructions <= MOST_INSTRUCTIONS
            && self.depth <= MOST_DEPTH
            && self.inputs.len() + self.most_in_use <= self.most_registers;
        if fits { Ok(()) } else { Err("too much code, or too many values at once".into()) }
    }

    pub fn push(&mut self, instruction: Instruction) {
        self.instructions += 1;
        self.block.push(instruction);
    }

    /// Those of a block that [`Builder::nested`] gave.
    pub fn append(&mut self, block: Vec<Instruction>) {
        self.block.extend(block);
    }

    /// The instructions that `lower` adds, as a block of their own.
    pub fn nested(&mut self, lower: impl FnOnce(&mut Self) -> Lowered<()>) -> Lowered<Vec<Instruction>> {
        self.depth += 1;
        self.check_size()?;
        let outer = std::mem::take(&mut self.block);
        lower(self)?;
        self.depth -= 1;
        Ok(std::mem::replace(&mut self.block, outer))
    }

    /// The temporaries that `lower` takes are free again after it.
    pub fn scoped<T>(&mut self, lower: impl FnOnce(&mut Self) -> Lowered<T>) -> Lowered<T> {
        let before = self.in_use;
        let lowered = lower(self);
        self.in_use = before;
        lowered
    }

    pub fn temporary(&mut self) -> Register {
        self.in_use += 1;
        self.most_in_use = self.most_in_use.max(self.in_use);
        self.in_use as Register - 1
    }

    pub fn temporaries(&mut self, ty: &TypeInner) -> Lowered<Registers> {
        Ok((0..self.components(ty)?).map(|_| self.temporary()).collect())
    }

    pub fn input(&mut self, input: Input) -> Register {
        let next = -1 - self.inputs.len() as Register;
        *self.inputs.entry(input).or_insert(next)
    }

    pub fn number(&mut self, bits: u64) -> Register {
        self.input(Input::Constant(bits))
    }

    /// Of one to four operands.
    pub fn compute(&mut self, function: arithmetic::Function, scalar: Scalar, operands: &[Register]) -> Register {
        let (operands, result) =
            (std::array::from_fn(|index| operands[index.min(operands.len() - 1)]), self.temporary());
        self.push(Instruction::Compute { function, scalar, operands, result });
        result
    }

    pub fn binary(&mut self, operator: BinaryOperator, scalar: Scalar, a: Register, b: Register) -> Register {
        self.compute(arithmetic::binary(operator, scalar), scalar, &[a, b])
    }

    /// In 64 bits, with no sign.
    pub fn with_number(&mut self, operator: BinaryOperator, a: Register, number: u64) -> Register {
        let b = self.number(number);
        self.binary(operator, Scalar::U64, a, b)
    }

    /// For each component. An operand with only one gives that to all.
    pub fn componentwise(
        &mut self,
        function: arithmetic::Function,
        scalar: Scalar,
        operands: &[Registers],
    ) -> Registers {
        let count = operands.iter().map(|operand| operand.len()).max().unwrap_or(0);
        let of_component = |index: usize| Vec::from_iter(operands.iter().map(|operand| operand[index % operand.len()]));
        (0..count).map(|index| self.compute(function, scalar, &of_component(index))).collect()
    }

    pub fn copy(&mut self, from: &[Register], to: &[Register]) {
        from.iter().zip(to).for_each(|(&from, &to)| self.push(Instruction::Copy { from, to }));
    }

    pub fn type_of(&self, frame: &Frame<'a>, expression: Handle<Expression>) -> &'a TypeInner {
        frame.info[expression].ty.inner_with(&self.module.types)
    }

    /// Of a scalar, a vector or a matrix.
    pub fn scalar_of(&self, frame: &Frame<'a>, expression: Handle<Expression>) -> Lowered<Scalar> {
        match *self.type_of(frame, expression) {
            TypeInner::CooperativeMatrix { scalar, .. } => Ok(scalar),
            ref ty => ty.scalar().ok_or_else(|| "arithmetic on what is not a number".into()),
        }
    }
}
