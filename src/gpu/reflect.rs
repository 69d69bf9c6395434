//! What a shader shows of how it is called: the names of its buffers and parameters, and the size of its workgroups.

use naga::{AddressSpace, ArraySize, Handle, Scalar, ScalarKind, Type, TypeInner};

use super::compile::{Module, Slot};

/// A block with more is a table, and not parameters.
const MOST_WORDS: usize = 256;

pub struct Interface {
    /// In the order of their slots.
    pub buffers: Vec<BufferUse>,
    /// Of its parameters, padding included.
    pub words: Vec<Word>,
    pub threads: usize,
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
        let entry = module.entry_points.iter().find(|entry| entry.name == self.entry);
        let threads = entry.map_or(1, |entry| {
            entry.workgroup_size.iter().fold(1usize, |all, &size| all.saturating_mul(size as usize))
        });
        Interface { buffers, words, threads, uses_subgroups: self.uses_subgroups() }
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
