//! A shader with its constants, which is compiled for an adapter when it is first run there.

use std::sync::{Arc, OnceLock, mpsc};

use super::compile::{Checks, Module, Pipeline};
use super::{Gpu, GpuError};
use crate::interpreter::Allowances;

pub struct Shader {
    /// Our own are many, so each is parsed again when it is needed.
    parse: Box<dyn Fn() -> Result<Module, GpuError> + Send + Sync>,
    pub(super) constants: Vec<(String, f64)>,
    checks: Checks,
    pub(super) allowances: Allowances,
    pipeline: OnceLock<Result<Arc<Pipeline>, GpuError>>,
}

impl Shader {
    /// `constants` are for its overrides.
    pub fn of_user(module: Module, constants: Vec<(String, f64)>, allowances: Allowances) -> Self {
        let parse = Box::new(move || Ok(module.clone()));
        Self { parse, constants, checks: Checks::On, allowances, pipeline: OnceLock::new() }
    }

    pub(super) fn built_in(source: impl Fn() -> String + Send + Sync + 'static, checks: Checks) -> Self {
        let parse = Box::new(move || Module::from_wgsl(&source(), "built-in".as_ref(), None));
        Self { parse, constants: Vec::new(), checks, allowances: Allowances::default(), pipeline: OnceLock::new() }
    }

    pub(super) fn module(&self) -> Result<Module, GpuError> {
        (self.parse)()
    }

    /// It must be the same adapter each time.
    pub(super) fn pipeline(&self, gpu: &Gpu) -> Result<Arc<Pipeline>, GpuError> {
        self.pipeline.get_or_init(|| self.compile(gpu).map(Arc::new)).clone()
    }

    /// A driver cannot be stopped while it compiles, so it does that on a thread that can be left behind.
    fn compile(&self, gpu: &Gpu) -> Result<Pipeline, GpuError> {
        let (module, constants, checks, (sender, result)) =
            (self.module()?, self.constants.clone(), self.checks, mpsc::channel());
        let on_thread = gpu.clone();
        let compile = move || {
            let constants = Vec::from_iter(constants.iter().map(|(name, value)| (name.as_str(), *value)));
            let compiled = on_thread.compile(&module, &constants, checks);
            // If this handle outlived the caller's, it could unload the driver while the process exits, which crashes.
            drop(on_thread);
            drop(sender.send(compiled));
        };
        let thread = std::thread::Builder::new().stack_size(8 << 20).spawn(compile);
        thread.map_err(|error| GpuError::Compile(format!("there is no thread to compile it on: {error}")))?;
        gpu.wait_for(|slice| match result.recv_timeout(slice) {
            Err(mpsc::RecvTimeoutError::Timeout) => None,
            received => Some(received.unwrap_or_else(|_| Err(GpuError::Compile("the compiler crashed".into())))),
        })?
    }
}
