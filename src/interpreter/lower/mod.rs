//! From naga's IR to a [`Program`].

mod builder;
mod expression;
mod math;
mod place;
mod pointer;
mod statement;
mod subgroup;

use naga::valid::ModuleInfo;
use naga::{AddressSpace, Binding, Module, StorageAccess, TypeInner};

use super::program::{Input, Program, Space, Variable};
use builder::{Builder, Lowered, Value};
use pointer::{Place, Target};

/// More than any GPU has, of each.
const MOST_THREADS: u64 = 1024;
const MOST_WORKGROUP_BYTES: u32 = 1 << 20;
/// For all threads together: 256 MB.
const MOST_VALUES: usize = 1 << 25;

impl Program {
    /// `module` has no overrides left. The error completes "the shader uses".
    pub fn new(module: &Module, info: &ModuleInfo, entry: usize, subgroup_size: u32) -> Result<Self, String> {
        let (entry, info_of_entry) = (&module.entry_points[entry], info.get_entry_point(entry));
        let threads: u64 = entry.workgroup_size.iter().map(|&size| u64::from(size)).product();
        if !(1..=MOST_THREADS).contains(&threads) {
            return Err(format!("workgroups of {threads} threads"));
        }
        let mut builder = Builder::new(module, info, subgroup_size, MOST_VALUES / threads as usize);
        for (handle, variable) in module.global_variables.iter() {
            let place = if info_of_entry[handle].is_empty() { None } else { Some(builder.global(variable)?) };
            builder.globals.push(place);
        }
        let mut arguments = Vec::new();
        for argument in &entry.function.arguments {
            arguments.push(builder.entry_argument(argument.ty, argument.binding.as_ref())?);
        }
        builder.call(&entry.function, info_of_entry, arguments)?;
        builder.finish(entry.workgroup_size)
    }
}

impl Builder<'_> {
    fn global(&mut self, variable: &naga::GlobalVariable) -> Lowered<Place> {
        let ty = &self.module.types[variable.ty].inner;
        let space = match (variable.space, variable.binding) {
            (AddressSpace::Private, _) => {
                let initial = variable.init.map(|init| self.constant_expression(init)).transpose()?;
                return self.private_variable(ty, initial);
            }
            (AddressSpace::WorkGroup, _) => match ty.size(self.module.to_ctx()) {
                bytes @ ..=MOST_WORKGROUP_BYTES => Space::Workgroup { bytes: bytes as usize },
                bytes => return Err(format!("{bytes} bytes of workgroup memory")),
            },
            (AddressSpace::Immediate, _) => Space::PushConstants,
            (AddressSpace::Uniform, Some(binding)) => Space::Buffer { binding, is_writable: false },
            (AddressSpace::Storage { access }, Some(binding)) => {
                Space::Buffer { binding, is_writable: access.contains(StorageAccess::STORE) }
            }
            _ => return Err("a texture or a sampler".into()),
        };
        self.variables.push(Variable { name: variable.name.clone().unwrap_or_default(), space });
        Ok(Place::new(Target::Variable(self.variables.len() - 1), ty.clone()))
    }

    fn entry_argument(&mut self, ty: naga::Handle<naga::Type>, binding: Option<&Binding>) -> Lowered<Value> {
        let ty = &self.module.types[ty].inner;
        let mut registers = Vec::new();
        match (binding, ty) {
            (Some(&Binding::BuiltIn(built_in)), _) => {
                registers.extend((0..self.components(ty)?).map(|axis| self.input(Input::BuiltIn(built_in, axis))));
            }
            (None, TypeInner::Struct { members, .. }) => {
                for member in members {
                    registers.extend(self.entry_argument(member.ty, member.binding.as_ref())?.registers()?.iter());
                }
            }
            _ => return Err("an input that is not built in".into()),
        }
        Ok(Value::Registers(registers.into()))
    }
}
