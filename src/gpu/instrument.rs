//! Rewriting a user's shader so that it shows the faults which wgpu would hide.
//!
//! wgpu clamps every index and zeroes workgroup memory, so a shader that overruns a buffer, or reads what it never
//! wrote, can be right here and wrong in its own runtime. The rewritten one notes each bad index in a buffer of
//! findings, and starts with NaN in its workgroup memory.

use naga::{
    AddressSpace, ArraySize, BinaryOperator, Block, Expression, Function, GlobalVariable, Handle, Literal, Scalar,
    ScalarKind, Span, Statement, Type, TypeInner, UniqueArena,
};

/// Two for each buffer, for reads and for writes, after the three that follow.
pub const FINDING_WORDS: usize = 128;
const WORKGROUP_FINDINGS: u32 = 0;
const LOOPS_WERE_CUT: u32 = 2;
const BUFFER_FINDINGS: u32 = 4;

type Value = Handle<Expression>;

pub struct Instruments {
    pub buffers: Vec<Handle<GlobalVariable>>,
    pub checks_reads: bool,
    pub poisons_workgroup_memory: bool,
}

pub struct Findings {
    pub faults: Vec<String>,
    /// lavapipe gives each thread a fixed number of turns for all its loops, and then leaves each after one.
    pub loops_were_cut: bool,
}

impl Findings {
    /// `slots` are the groups and bindings of [`Instruments::buffers`].
    pub fn read(words: &[u32], slots: impl Iterator<Item = (u32, u32)>) -> Self {
        let buffers = slots.map(|(group, binding)| format!("binding {binding} of group {group}"));
        let places = [(WORKGROUP_FINDINGS, "an array in workgroup memory".into())];
        let mut faults = Vec::new();
        for (at, place) in places.into_iter().chain((BUFFER_FINDINGS..FINDING_WORDS as u32).step_by(2).zip(buffers)) {
            if words[at as usize] != 0 {
                faults.push(format!(
                    "it read outside {place}; if its runtime makes that safe, say `robust_reads = true` in the manifest"
                ));
            }
            if words[at as usize + 1] != 0 {
                faults.push(format!("it wrote outside {place}"));
            }
        }
        Self { faults, loops_were_cut: words[LOOPS_WERE_CUT as usize] != 0 }
    }
}

/// Returns the buffer of findings, which it puts at `binding` of group 0.
pub fn add(module: &mut naga::Module, entry: &str, binding: u32, instruments: &Instruments) -> Handle<GlobalVariable> {
    let mut add_type = |inner| module.types.insert(Type { name: None, inner }, Span::UNDEFINED);
    let word = add_type(TypeInner::Scalar(Scalar::U32));
    let float = add_type(TypeInner::Scalar(Scalar::F32));
    let findings = GlobalVariable {
        name: None,
        space: AddressSpace::Storage { access: naga::StorageAccess::LOAD | naga::StorageAccess::STORE },
        binding: Some(naga::ResourceBinding { group: 0, binding }),
        ty: add_type(TypeInner::Array { base: word, size: ArraySize::Dynamic, stride: 4 }),
        init: None,
        memory_decorations: Default::default(),
    };
    let findings = module.global_variables.append(findings, Span::UNDEFINED);
    let scope = Scope { types: &module.types, globals: &module.global_variables, instruments, findings, word, float };

    for (_, function) in module.functions.iter_mut() {
        let body = std::mem::take(&mut function.body);
        function.body = Rewriter { scope: &scope, function, is_entry: false }.checked(body);
    }
    for entry in module.entry_points.iter_mut().filter(|found| found.name == entry) {
        let body = std::mem::take(&mut entry.function.body);
        let mut rewriter = Rewriter { scope: &scope, function: &mut entry.function, is_entry: true };
        let mut start = Block::new();
        if instruments.poisons_workgroup_memory {
            rewriter.poison_workgroup_memory(&mut start, entry.workgroup_size.iter().product());
        }
        let returns = matches!(body.last(), Some(Statement::Return { .. }));
        start.extend_block(rewriter.checked(body));
        if !returns {
            rewriter.check_loops(&mut start);
        }
        entry.function.body = start;
    }
    findings
}

struct Scope<'a> {
    types: &'a UniqueArena<Type>,
    globals: &'a naga::Arena<GlobalVariable>,
    instruments: &'a Instruments,
    findings: Handle<GlobalVariable>,
    word: Handle<Type>,
    float: Handle<Type>,
}

struct Rewriter<'a> {
    scope: &'a Scope<'a>,
    function: &'a mut Function,
    is_entry: bool,
}

impl Rewriter<'_> {
    fn checked(&mut self, block: Block) -> Block {
        let mut out = Block::new();
        for (mut statement, span) in block.span_into_iter() {
            let mut rewrite = |inner: &mut Block| *inner = self.checked(std::mem::take(inner));
            let mut loads = None;
            match &mut statement {
                Statement::Block(inner) => rewrite(inner),
                Statement::If { accept: a, reject: b, .. } | Statement::Loop { body: a, continuing: b, .. } => {
                    rewrite(a);
                    rewrite(b);
                }
                Statement::Switch { cases, .. } => cases.iter_mut().for_each(|case| rewrite(&mut case.body)),
                Statement::Store { pointer, .. } | Statement::Atomic { pointer, .. } => {
                    self.check_indices(&mut out, *pointer, true);
                }
                Statement::Emit(range) if self.scope.instruments.checks_reads => loads = Some(range.clone()),
                Statement::Return { .. } if self.is_entry => self.check_loops(&mut out),
                _ => {}
            }
            out.push(statement, span);
            for value in loads.into_iter().flatten() {
                if let Expression::Load { pointer } = self.function.expressions[value] {
                    self.check_indices(&mut out, pointer, false);
                }
            }
        }
        out
    }

    /// Checks every array index on the way to `pointer`. Returns its finding and its type, if it leads into a buffer
    /// or into workgroup memory.
    fn check_indices(&mut self, out: &mut Block, pointer: Value, is_write: bool) -> Option<(u32, Handle<Type>)> {
        let (base, index) = match self.function.expressions[pointer] {
            Expression::GlobalVariable(variable) => {
                let global = &self.scope.globals[variable];
                let buffer = self.scope.instruments.buffers.iter().position(|&buffer| buffer == variable);
                let finding = buffer.map(|buffer| BUFFER_FINDINGS + 2 * buffer as u32);
                let finding = finding.or((global.space == AddressSpace::WorkGroup).then_some(WORKGROUP_FINDINGS))?;
                return Some((finding + u32::from(is_write), global.ty));
            }
            Expression::Access { base, index } => (base, Err(index)),
            Expression::AccessIndex { base, index } => (base, Ok(index)),
            _ => return None,
        };
        let (finding, of) = self.check_indices(out, base, is_write)?;
        let (element, size) = match &self.scope.types[of].inner {
            TypeInner::Struct { members, .. } => return Some((finding, members[index.ok()? as usize].ty)),
            TypeInner::Array { base, size, .. } => (*base, *size),
            _ => return None,
        };
        let length = match (size, index) {
            (ArraySize::Dynamic, _) => self.emit(out, Expression::ArrayLength(base)),
            (ArraySize::Constant(length), Err(_)) => self.number(length.get()),
            _ => return Some((finding, element)),
        };
        let index = match index {
            Ok(index) => self.number(index),
            Err(expr) => self.emit(out, Expression::As { expr, target: Scalar::U32 }),
        };
        let is_outside = self.binary(out, BinaryOperator::GreaterEqual, index, length);
        self.note_if(out, is_outside, finding);
        Some((finding, element))
    }

    /// A loop of two turns, by a count that the compiler cannot know, notes it if it gets only one.
    fn check_loops(&mut self, out: &mut Block) {
        let (findings, zero) = (self.leaf(Expression::GlobalVariable(self.scope.findings)), self.number(0));
        let (words, half) = (self.emit(out, Expression::ArrayLength(findings)), self.number(FINDING_WORDS as u32 / 2));
        let two = self.binary(out, BinaryOperator::Divide, words, half);
        let counter = self.count(out, zero, two, 1, |_, _, _| {});
        let turns = self.emit(out, Expression::Load { pointer: counter });
        let is_cut = self.binary(out, BinaryOperator::Less, turns, two);
        self.note_if(out, is_cut, LOOPS_WERE_CUT);
    }

    fn poison_workgroup_memory(&mut self, out: &mut Block, threads: u32) {
        let binding = Some(naga::Binding::BuiltIn(naga::BuiltIn::LocalInvocationIndex));
        let arguments = &mut self.function.arguments;
        let position = arguments.iter().position(|argument| argument.binding == binding).unwrap_or_else(|| {
            arguments.push(naga::FunctionArgument { name: None, ty: self.scope.word, binding });
            arguments.len() - 1
        });
        let thread = self.leaf(Expression::FunctionArgument(position as u32));
        for (variable, global) in self.scope.globals.iter().filter(|(_, found)| found.space == AddressSpace::WorkGroup)
        {
            let pointer = self.leaf(Expression::GlobalVariable(variable));
            self.poison(out, pointer, global.ty, Some((thread, threads.max(1))));
        }
        out.push(Statement::ControlBarrier(naga::Barrier::WORK_GROUP), Span::UNDEFINED);
    }

    /// With `shared`, this thread and the number of threads, they divide the outermost array among them.
    fn poison(&mut self, out: &mut Block, base: Value, of: Handle<Type>, shared: Option<(Value, u32)>) {
        match self.scope.types[of].inner {
            TypeInner::Array { base: element, size: ArraySize::Constant(length), .. } => {
                let ((first, step), end) = (shared.unwrap_or_else(|| (self.number(0), 1)), self.number(length.get()));
                self.count(out, first, end, step, |this, body, index| {
                    let pointer = this.emit(body, Expression::Access { base, index });
                    this.poison(body, pointer, element, None);
                });
            }
            TypeInner::Struct { ref members, .. } => {
                for (index, member) in (0..).zip(members) {
                    let pointer = self.emit(out, Expression::AccessIndex { base, index });
                    self.poison(out, pointer, member.ty, shared);
                }
            }
            TypeInner::Scalar(scalar) | TypeInner::Atomic(scalar) => {
                let value = self.garbage(out, scalar);
                out.push(Statement::Store { pointer: base, value }, Span::UNDEFINED);
            }
            TypeInner::Vector { size, scalar } => {
                let value = self.garbage(out, scalar);
                let value = self.emit(out, Expression::Splat { size, value });
                out.push(Statement::Store { pointer: base, value }, Span::UNDEFINED);
            }
            _ => {}
        }
    }

    /// NaN, or a large integer. naga refuses a constant NaN, so the bits come from the length of the findings.
    fn garbage(&mut self, out: &mut Block, target: Scalar) -> Value {
        let (findings, nan) = (self.leaf(Expression::GlobalVariable(self.scope.findings)), self.number(0x7fc0_7e00));
        let words = self.emit(out, Expression::ArrayLength(findings));
        let mut expr = self.binary(out, BinaryOperator::InclusiveOr, words, nan);
        if target.kind == ScalarKind::Float {
            expr = self.emit(out, Expression::Bitcast { expr, ty: self.scope.float });
        }
        self.emit(out, Expression::As { expr, target })
    }

    /// `for (i = first; i < end; i += step) { body(i) }`. Returns the pointer to `i`.
    fn count(
        &mut self,
        out: &mut Block,
        first: Value,
        end: Value,
        step: u32,
        fill: impl FnOnce(&mut Self, &mut Block, Value),
    ) -> Value {
        let counter = naga::LocalVariable { name: None, ty: self.scope.word, init: None };
        let counter = self.function.local_variables.append(counter, Span::UNDEFINED);
        let (pointer, step) = (self.leaf(Expression::LocalVariable(counter)), self.number(step));
        out.push(Statement::Store { pointer, value: first }, Span::UNDEFINED);

        let mut body = Block::new();
        let index = self.emit(&mut body, Expression::Load { pointer });
        let condition = self.binary(&mut body, BinaryOperator::GreaterEqual, index, end);
        let accept = Block::from_vec(vec![Statement::Break]);
        body.push(Statement::If { condition, accept, reject: Block::new() }, Span::UNDEFINED);
        fill(self, &mut body, index);
        let value = self.binary(&mut body, BinaryOperator::Add, index, step);
        body.push(Statement::Store { pointer, value }, Span::UNDEFINED);
        out.push(Statement::Loop { body, continuing: Block::new(), break_if: None }, Span::UNDEFINED);
        pointer
    }

    fn note_if(&mut self, out: &mut Block, condition: Value, finding: u32) {
        let (base, value) = (self.leaf(Expression::GlobalVariable(self.scope.findings)), self.number(1));
        let mut accept = Block::new();
        let pointer = self.emit(&mut accept, Expression::AccessIndex { base, index: finding });
        accept.push(Statement::Store { pointer, value }, Span::UNDEFINED);
        out.push(Statement::If { condition, accept, reject: Block::new() }, Span::UNDEFINED);
    }

    fn binary(&mut self, out: &mut Block, op: BinaryOperator, left: Value, right: Value) -> Value {
        self.emit(out, Expression::Binary { op, left, right })
    }

    fn number(&mut self, number: u32) -> Value {
        self.leaf(Expression::Literal(Literal::U32(number)))
    }

    /// An expression that is in scope everywhere, and must not be emitted.
    fn leaf(&mut self, expression: Expression) -> Value {
        self.function.expressions.append(expression, Span::UNDEFINED)
    }

    fn emit(&mut self, out: &mut Block, expression: Expression) -> Value {
        let value = self.leaf(expression);
        out.push(Statement::Emit(naga::Range::new_from_bounds(value, value)), Span::UNDEFINED);
        value
    }
}
