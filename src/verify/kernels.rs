//! Which kernels `verify` and `bench` run, and opening them.

use std::path::PathBuf;
use std::sync::Arc;

use super::case::Selection;
use crate::base::monitor::Monitor;
use crate::base::patience::Patience;
use crate::error::{Result, ensure};
use crate::gpu::tuning::SavedTuning;
use crate::import;
use crate::model::Model;
use crate::runner::Device;
use crate::runner::ggml::{Ggml, Target, Wanted};
use crate::runner::manifest::{UserKernel, manifests_at, shaders_in};

#[derive(Clone)]
pub struct KernelOptions {
    pub selection: Selection,
    pub manifests: Vec<PathBuf>,
    /// Those in the folders that the manifests were found in.
    pub shaders: Vec<PathBuf>,
    /// Builds of llama.cpp, and which of their back ends; by default each that has a device.
    pub ggml: Vec<Target>,
    pub backends: Vec<String>,
    /// For our own kernels.
    pub tuning: Option<PathBuf>,
    /// For a build, a shader, or one answer from a back end or a harness.
    pub patience: Patience,
    pub adapter: Option<String>,
}

impl KernelOptions {
    /// With these manifests or folders of them, and these builds. The formats that they define are then in the registry.
    pub fn with_kernels(&self, manifests: &[PathBuf], ggml: &[PathBuf], monitor: &dyn Monitor) -> Result<Self> {
        let shaders = manifests.iter().flat_map(|path| shaders_in(path)).collect();
        let manifests = manifests_at(manifests, monitor)?;
        let ggml = ggml.iter().map(|path| Target::open(path, self.patience)).collect::<Result<_>>()?;
        let options = Self { manifests, shaders, ggml, ..self.clone() };
        options.read_manifests()?;
        Ok(options)
    }

    /// This runs none of their commands.
    pub fn read_manifests(&self) -> Result<Vec<UserKernel>> {
        let kernels =
            self.manifests.iter().map(|path| UserKernel::read(path, self.patience)).collect::<Result<Vec<_>>>()?;
        for (index, kernel) in kernels.iter().enumerate() {
            let is_new = kernels[..index].iter().all(|earlier| earlier.name != kernel.name);
            ensure!(
                is_new,
                Invalid,
                "two kernels are called {:?}; give one another `name` in its manifest",
                kernel.name
            );
        }
        Ok(kernels)
    }

    pub fn open_device(&self, monitor: &dyn Monitor) -> Result<Device> {
        let saved = self.tuning.as_deref().map(SavedTuning::load).transpose()?;
        let device = Device::open(self.adapter.as_deref(), self.patience)?;
        if let Some(saved) = saved.as_ref().filter(|saved| !saved.adapter.is_same_card(&device.gpu.info)) {
            monitor.warn(&format!("the tuning is for another adapter, {}", saved.adapter.describe()));
        }
        Ok(device.with_tuning(saved.map(Arc::new)))
    }

    pub fn open_ggml(&self, monitor: &dyn Monitor) -> Result<Vec<Ggml>> {
        let (device, all_types) = (self.adapter.as_deref(), self.selection.formats.is_empty());
        let wanted = Wanted { backends: &self.backends, device, all_types, patience: self.patience };
        Ggml::open_all(&self.ggml, &wanted, monitor)
    }

    /// The files that a run on these kernels and this model reads.
    pub fn files(&self, kernels: &[UserKernel], model: Option<&Model>) -> Vec<PathBuf> {
        let of_model = model.into_iter().flat_map(import::files);
        kernels
            .iter()
            .flat_map(UserKernel::files)
            .chain(of_model)
            .chain(self.tuning.clone())
            .chain(self.ggml.iter().map(|it| it.path.clone()))
            .collect()
    }
}
