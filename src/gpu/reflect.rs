//! What a shader shows of how it is called: the names of its buffers and parameters, and the size of its workgroups.

use naga::{
    AddressSpace, ArraySize, Binding, BuiltIn, Expression, Function, Handle, Scalar, ScalarKind, Statement, Type,
    TypeInner,
};

use super::compile::{Module, Slot};

/// A block with more is a table, and not parameters.
const MOST_WORDS: usize = 256;

pub struct Interface {
    /// In the order of their slots.
    pub buffers: Vec<BufferUse>,
    /// Of its parameters, padding included.
    pub words: Vec<Word>,
    pub workgroup_size: [usize; 3],
    /// Along which axes it asks where in the grid it is, and whether it asks how large the grid is.
    pub axes: [bool; 3],
    pub reads_grid_size: bool,
    pub uses_subgroups: bool,
}

pub struct BufferUse {
    pub slot: Slot,
    /// Those of its variable, its block and the block's first member, as far as it has them.
    pub names: Vec<String>,
    pub is_written: bool,
    pub holds_parameters: bool,
    pub holds_halves: bool,
}

/// Padding has no name.
#[derive(Clone, Default)]
pub struct Word {
    pub name: String,
    pub is_float: bool,
}

impl Module {
    pub fn interface(&self) -> Interface {
        let (module, mut buffers, mut words) = (&self.naga, Vec::<BufferUse>::new(), Vec::new());
        for (_, variable) in module.global_variables.iter().filter(|(_, it)| it.space == AddressSpace::Immediate) {
            self.add_words(variable.ty, (0, variable.name.as_deref().unwrap_or("")), &mut words);
        }
        for buffer in &self.buffers {
            let variable = &module.global_variables[buffer.variable];
            let (of_type, element) = (&module.types[variable.ty], self.element(variable.ty));
            let member = if let TypeInner::Struct { members, .. } = &of_type.inner { members.first() } else { None };
            let is_written = buffer.is_written;
            let holds_parameters = !is_written && element.is_none();
            if holds_parameters && words.is_empty() {
                self.add_words(variable.ty, (0, variable.name.as_deref().unwrap_or("")), &mut words);
            }
            let names = [&variable.name, &of_type.name]
                .into_iter()
                .chain(member.map(|member| &member.name))
                .flatten()
                .cloned()
                .collect();
            let holds_halves = element.and_then(|element| module.types[element].inner.scalar()) == Some(Scalar::F16);
            if buffers.iter().all(|known| known.slot != buffer.declared) {
                buffers.push(BufferUse { slot: buffer.declared, names, is_written, holds_parameters, holds_halves });
            }
        }
        buffers.sort_by_key(|buffer| (buffer.slot.group, buffer.slot.binding));
        let entry = module.entry_points.iter().find(|entry| entry.name == self.entry).expect("it was found there");
        let workgroup_size = entry.workgroup_size.map(|size| size.clamp(1, 1024) as usize);
        let axes = self.axes(&entry.function, &[BuiltIn::WorkGroupId, BuiltIn::GlobalInvocationId]);
        let reads_grid_size = self.axes(&entry.function, &[BuiltIn::NumWorkGroups]).contains(&true);
        Interface { buffers, words, workgroup_size, axes, reads_grid_size, uses_subgroups: self.uses_subgroups() }
    }

    /// Which components of these built-in vectors are taken. GLSL and SPIR-V have them in globals, which the entry point fills.
    fn axes(&self, entry: &Function, wanted: &[BuiltIn]) -> [bool; 3] {
        let is_argument = |function: &Function, value: Handle<Expression>| match function.expressions[value] {
            Expression::FunctionArgument(index) => {
                matches!(function.arguments[index as usize].binding, Some(Binding::BuiltIn(it)) if wanted.contains(&it))
            }
            _ => false,
        };
        let globals = Vec::from_iter(entry.body.iter().filter_map(|statement| match *statement {
            Statement::Store { pointer, value } if is_argument(entry, value) => Some(&entry.expressions[pointer]),
            _ => None,
        }));
        let mut axes = [false; 3];
        for function in self.naga.functions.iter().map(|(_, function)| function).chain([entry]) {
            let is_wanted = |vector: Handle<Expression>| {
                let source =
                    if let Expression::Load { pointer } = function.expressions[vector] { pointer } else { vector };
                is_argument(function, source) || globals.contains(&&function.expressions[source])
            };
            for (_, expression) in function.expressions.iter() {
                match *expression {
                    Expression::AccessIndex { base, index } if is_wanted(base) => axes[index as usize] = true,
                    Expression::Swizzle { size, vector, pattern } if is_wanted(vector) => {
                        pattern[..size as usize].iter().for_each(|&axis| axes[axis as usize] = true);
                    }
                    _ => {}
                }
            }
        }
        axes
    }

    /// Of the array that it ends in, if that is as long as its buffer.
    fn element(&self, of: Handle<Type>) -> Option<Handle<Type>> {
        match &self.naga.types[of].inner {
            TypeInner::Array { base, size: ArraySize::Dynamic, .. } => Some(*base),
            TypeInner::Struct { members, .. } => self.element(members.last()?.ty),
            _ => None,
        }
    }

    fn add_words(&self, of: Handle<Type>, (first, name): (usize, &str), words: &mut Vec<Word>) {
        match &self.naga.types[of].inner {
            TypeInner::Struct { members, .. } => {
                for member in members {
                    self.add_words(
                        member.ty,
                        (first + member.offset as usize / 4, member.name.as_deref().unwrap_or("")),
                        words,
                    );
                }
            }
            other => {
                let end = first + (other.size(self.naga.to_ctx()) as usize).div_ceil(4);
                words.resize(first.min(MOST_WORDS), Word::default());
                words.resize(
                    end.min(MOST_WORDS),
                    Word { name: name.into(), is_float: other.scalar_kind() == Some(ScalarKind::Float) },
                );
            }
        }
    }
}
