//! Running a program's workgroups, one at a time.

use std::cell::Cell;

use naga::{Barrier, BuiltIn, Span};

use super::arithmetic::{Row, apply};
use super::fault::{AccessKind, Fault};
use super::memory::{Allowances, Memory};
use super::program::{Element, Input, Instruction, Loop, Program, Register, Space, SwitchCase};
use super::subgroup::{self, Reduction};

/// In threads: about what it costs to start an instruction, and how many times as costly an access is as arithmetic.
const INSTRUCTION_WORK: u64 = 16;
const ACCESS_WORK: u64 = 8;
const TURNS_BETWEEN_ASKING: u64 = 1024;

pub enum Halt {
    Fault(Fault),
    /// The caller asked for it.
    Stopped,
}

/// The threads that are active, in order.
type Threads = Vec<u32>;

/// Those that have left the innermost loop's body early.
#[derive(Default)]
struct Exits {
    broke: Threads,
    continued: Threads,
}

/// One dispatch.
pub struct Machine<'a> {
    program: &'a Program,
    groups: [u32; 3],
    robust_reads: bool,
    memory: Memory<'a>,
    registers: Registers,
    should_stop: &'a dyn Fn(u64) -> bool,
    turn_limit: u64,
    /// Of all the loops of the latest workgroup.
    pub turns: u64,
    /// Roughly the nanoseconds that it has taken, but the same on every machine.
    pub work: u64,
}

struct Registers {
    values: Vec<Cell<u64>>,
    threads: usize,
    /// How many have negative numbers.
    inputs: usize,
}

impl Registers {
    #[inline(always)]
    fn row(&self, register: Register) -> &Row {
        &self.values[self.inputs.wrapping_add_signed(register as isize) * self.threads..][..self.threads]
    }
}

impl From<Fault> for Halt {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl<'a> Machine<'a> {
    /// `buffer_for` gives the index in `buffers` of what is bound in a space. A workgroup may have `turn_limit` turns of its loops.
    /// `should_stop` is asked now and then, with the work so far.
    pub fn new(
        program: &'a Program,
        groups: [u32; 3],
        (buffers, buffer_for): (&'a mut [Vec<u8>], impl Fn(Space) -> usize),
        allowances: Allowances,
        turn_limit: u64,
        should_stop: &'a dyn Fn(u64) -> bool,
    ) -> Self {
        let mut memory = Memory::new(program, allowances, buffers, buffer_for);
        let (threads, inputs) = (program.threads(), program.inputs.len());
        let registers =
            Registers { values: vec![Cell::new(0); (inputs + program.temporaries) * threads], threads, inputs };
        for (index, input) in (1..).zip(&program.inputs) {
            let value = match *input {
                Input::Constant(bits) => bits,
                Input::Bytes(variable) => memory.size_of(variable) as u64,
                Input::BuiltIn(..) => continue,
            };
            registers.row(-index).iter().for_each(|cell| cell.set(value));
        }
        let (robust_reads, work) = (allowances.robust_reads, registers.values.len() as u64);
        Self { program, groups, robust_reads, memory, registers, should_stop, turn_limit, turns: 0, work }
    }

    pub fn run_workgroup(&mut self, group: [u32; 3]) -> Result<(), Halt> {
        if (self.should_stop)(self.work) {
            return Err(Halt::Stopped);
        }
        let program = self.program;
        for (index, input) in (1..).zip(&program.inputs) {
            if let Input::BuiltIn(built_in, axis) = *input {
                for (thread, cell) in (0..).zip(self.registers.row(-index)) {
                    cell.set(self.built_in(built_in, axis, group, thread).into());
                }
            }
        }
        self.memory.start_workgroup();
        self.turns = 0;
        self.run(&program.body, (0..program.threads() as u32).collect(), &mut Exits::default()).map(drop)
    }

    fn built_in(&self, built_in: BuiltIn, axis: usize, group: [u32; 3], thread: u32) -> u32 {
        let (size, subgroup_size) = (self.program.workgroup_size, self.program.subgroup_size);
        let local = [thread % size[0], thread / size[0] % size[1], thread / size[0] / size[1]][axis];
        match built_in {
            BuiltIn::GlobalInvocationId => group[axis] * size[axis] + local,
            BuiltIn::LocalInvocationId => local,
            BuiltIn::WorkGroupId => group[axis],
            BuiltIn::WorkGroupSize => size[axis],
            BuiltIn::NumWorkGroups => self.groups[axis],
            BuiltIn::NumSubgroups => (self.program.threads() as u32).div_ceil(subgroup_size),
            BuiltIn::SubgroupId => thread / subgroup_size,
            BuiltIn::SubgroupSize => subgroup_size,
            BuiltIn::SubgroupInvocationId => thread % subgroup_size,
            // A compute shader has no other but `local_invocation_index`.
            _ => thread,
        }
    }

    /// Returns the threads that reach the block's end.
    fn run(&mut self, block: &[Instruction], mut threads: Threads, exits: &mut Exits) -> Result<Threads, Halt> {
        for instruction in block {
            if threads.is_empty() {
                break;
            }
            self.work += INSTRUCTION_WORK + threads.len() as u64;
            match instruction {
                Instruction::If { condition, accept, reject } => {
                    let (accepted, rejected) = self.split(threads, *condition);
                    threads = self.run(accept, accepted, exits)?;
                    join(&mut threads, self.run(reject, rejected, exits)?);
                }
                Instruction::Switch { selector, cases } => {
                    threads = self.run_switch(*selector, cases, threads, exits)?
                }
                Instruction::Loop(statement) => threads = self.run_loop(statement, threads)?,
                Instruction::Call(body) => drop(self.run(body, threads.clone(), &mut Exits::default())?),
                Instruction::Break => join(&mut exits.broke, std::mem::take(&mut threads)),
                Instruction::Continue => join(&mut exits.continued, std::mem::take(&mut threads)),
                Instruction::Return => threads.clear(),
                straight => self.execute(straight, &threads)?,
            }
        }
        Ok(threads)
    }

    /// Those for which a condition holds, and the others.
    fn split(&self, mut threads: Threads, condition: Register) -> (Threads, Threads) {
        let row = self.registers.row(condition);
        let others = threads.extract_if(.., |thread| row[*thread as usize].get() == 0).collect();
        (threads, others)
    }

    fn run_switch(
        &mut self,
        selector: Register,
        cases: &[SwitchCase],
        threads: Threads,
        exits: &mut Exits,
    ) -> Result<Threads, Halt> {
        let mut entering = vec![Threads::new(); cases.len()];
        for thread in threads {
            let position = |value| cases.iter().position(|case| case.value == value);
            let value = self.registers.row(selector)[thread as usize].get();
            entering[position(Some(value)).or_else(|| position(None)).expect("a switch has a default")].push(thread);
        }
        let (mut inner, mut falling) = (Exits::default(), Threads::new());
        for (case, mut threads) in cases.iter().zip(entering) {
            join(&mut threads, std::mem::take(&mut falling));
            let at_end = self.run(&case.body, threads, &mut inner)?;
            join(if case.falls_through { &mut falling } else { &mut inner.broke }, at_end);
        }
        join(&mut exits.continued, inner.continued);
        Ok(inner.broke)
    }

    fn run_loop(&mut self, statement: &Loop, mut threads: Threads) -> Result<Threads, Halt> {
        let (mut exits, mut turns) = (Exits::default(), 0);
        while !threads.is_empty() {
            turns += 1;
            threads = self.run_turn(statement, threads, &mut exits).map_err(|halt| match halt {
                Halt::Fault(Fault::LongLoop { turns: inner, .. }) if inner < turns => {
                    Fault::LongLoop { place: statement.place, turns }.into()
                }
                other => other,
            })?;
        }
        Ok(exits.broke)
    }

    fn run_turn(&mut self, statement: &Loop, threads: Threads, exits: &mut Exits) -> Result<Threads, Halt> {
        self.turns += 1;
        if self.turns > self.turn_limit {
            return Err(Fault::LongLoop { place: statement.place, turns: 0 }.into());
        }
        if self.turns.is_multiple_of(TURNS_BETWEEN_ASKING) && (self.should_stop)(self.work) {
            return Err(Halt::Stopped);
        }
        let mut threads = self.run(&statement.body, threads, exits)?;
        join(&mut threads, std::mem::take(&mut exits.continued));
        let threads = self.run(&statement.continuing, threads, exits)?;
        let Some(condition) = statement.break_if else { return Ok(threads) };
        let (leaving, staying) = self.split(threads, condition);
        join(&mut exits.broke, leaving);
        Ok(staying)
    }

    /// An instruction that leaves the same threads active.
    fn execute(&mut self, instruction: &Instruction, threads: &[u32]) -> Result<(), Fault> {
        let (registers, size) = (&self.registers, self.program.subgroup_size);
        let each = || threads.iter().map(|&thread| thread as usize);
        match instruction {
            Instruction::Compute { function, scalar, operands: [a, b, c, d], result } => {
                let span = |register: &Register| {
                    &registers.row(*register)[threads[0] as usize..=threads[threads.len() - 1] as usize]
                };
                function(*scalar, [span(a), span(b), span(c), span(d)], span(result));
            }
            Instruction::Copy { from, to } => {
                let (from, to) = (registers.row(*from), registers.row(*to));
                each().for_each(|thread| to[thread].set(from[thread].get()));
            }
            Instruction::GetElement { element, result } => {
                for thread in each() {
                    let value = match self.element(element, thread) {
                        Some(cell) => cell.get(),
                        None if self.robust_reads => 0,
                        None => {
                            return Err(Fault::OutOfBounds { variable: None, is_write: false, place: element.place });
                        }
                    };
                    registers.row(*result)[thread].set(value);
                }
            }
            Instruction::SetElement { element, value } => {
                for thread in each() {
                    let outside = Fault::OutOfBounds { variable: None, is_write: true, place: element.place };
                    self.element(element, thread).ok_or(outside)?.set(registers.row(*value)[thread].get());
                }
            }
            &Instruction::Reduce { function, scalar, kind, identity, value, result } => {
                Reduction { function, scalar, kind, identity }.run(
                    threads,
                    size,
                    registers.row(value),
                    registers.row(result),
                );
            }
            &Instruction::Shuffle { value, bytes, source_lane, result } => {
                subgroup::shuffle(
                    threads,
                    size,
                    bytes,
                    [value, source_lane, result].map(|register| registers.row(register)),
                );
            }
            Instruction::MatrixProduct(product) => {
                self.work += (product.side.pow(3) * threads.len()) as u64 / u64::from(size);
                subgroup::multiply(product, threads, size, |register| registers.row(register));
            }
            &Instruction::Barrier { scope, place } => self.pass_barrier(scope, place, threads)?,
            access => self.access(access, threads)?,
        }
        Ok(())
    }

    fn element(&self, element: &Element, thread: usize) -> Option<&Cell<u64>> {
        let index = usize::try_from(self.registers.row(element.offset)[thread].get() + element.fixed as u64).ok()?;
        Some(&self.registers.row(*element.registers.get(index)?)[thread])
    }

    fn access(&mut self, instruction: &Instruction, threads: &[u32]) -> Result<(), Fault> {
        self.work += ACCESS_WORK * threads.len() as u64;
        self.memory.ordering.now += 1;
        let (registers, memory) = (&self.registers, &mut self.memory);
        for &thread in threads {
            let cell = |register: Register| &registers.row(register)[thread as usize];
            match instruction {
                Instruction::Load { address, result } => {
                    cell(*result).set(memory.access(
                        address,
                        cell(address.offset).get(),
                        thread,
                        AccessKind::Read,
                        |_| None,
                    )?);
                }
                Instruction::Store { address, value } => {
                    let (offset, value) = (cell(address.offset).get(), cell(*value).get());
                    memory.access(address, offset, thread, AccessKind::Write, |_| Some(value))?;
                }
                Instruction::Atomic { address, function, scalar, operands: [a, b], result } => {
                    let update = |old| Some(apply(*function, *scalar, [old, cell(*a).get(), cell(*b).get()]));
                    cell(*result).set(memory.access(
                        address,
                        cell(address.offset).get(),
                        thread,
                        AccessKind::Update,
                        update,
                    )?);
                }
                _ => unreachable!("the callers take every other instruction"),
            }
        }
        Ok(())
    }

    fn pass_barrier(&mut self, scope: Barrier, place: Span, threads: &[u32]) -> Result<(), Fault> {
        if scope == Barrier::SUB_GROUP {
            self.memory.ordering.pass_subgroup_barrier(threads);
        } else if threads.len() == self.program.threads() {
            self.memory.ordering.pass_workgroup_barrier(scope);
        } else {
            return Err(Fault::DivergentBarrier { place, arrived: threads.len(), threads: self.program.threads() });
        }
        Ok(())
    }
}

fn join(threads: &mut Threads, more: Threads) {
    if threads.is_empty() {
        *threads = more;
    } else if !more.is_empty() {
        threads.extend(more);
        threads.sort();
    }
}
