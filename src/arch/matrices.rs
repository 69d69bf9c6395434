//! What each matrix of a model is for. The network says so where there is one, and the names are a guess for the rest.

use std::collections::HashMap;

use super::network::{Head, Network, Producer, Role, Site, SiteKind};
use super::roles::{is_fused_qkv, is_routed, is_tied, layer_of, norm_before, numbered_layers};
use crate::model::{Model, Tensor};

#[derive(Clone)]
pub struct MatrixRole {
    /// A tied embedding counts as the output matrix, and a matrix that makes values as that, whatever else it makes.
    pub role: Role,
    pub layer: Option<usize>,
    /// Whether it makes queries, keys and values.
    pub is_fused_qkv: bool,
    /// Whether a token meets only some of the matrices in the stack.
    pub is_routed: bool,
    /// Whether it is an embedding, tied or not.
    pub is_looked_up: bool,
    /// The gains of the norm whose output it multiplies.
    pub input_gains: Option<Tensor>,
}

pub struct MatrixRoles<'a> {
    model: &'a Model,
    from_network: HashMap<Vec<u8>, MatrixRole>,
    /// At least 1. Draft layers count.
    pub layers: u64,
    /// What the output matrix's products are multiplied by.
    pub logit_scale: f32,
}

impl<'a> MatrixRoles<'a> {
    pub fn of(model: &'a Model) -> Self {
        let layers = numbered_layers(model.tensors().iter().map(Tensor::name)).max(1);
        let mut roles = Self { model, from_network: HashMap::new(), layers, logit_scale: 1.0 };
        let Ok(network) = Network::of(model) else { return roles };
        for block in &network.blocks {
            for site in block.sites() {
                for matrix in site.all_consumers() {
                    let role = role_at(&site, matrix, block.layer, block.part.experts().is_some());
                    roles.from_network.insert(matrix.name.clone(), role);
                }
            }
        }
        let Head::Logits(logits) = &network.head else { return roles };
        roles.logit_scale = logits.scale;
        let output = MatrixRole {
            role: Role::Output,
            layer: None,
            is_fused_qkv: false,
            is_routed: false,
            is_looked_up: network.is_tied(),
            input_gains: Some(network.norm.gain.clone()),
        };
        roles.from_network.insert(logits.output.weight.name.clone(), output);
        roles
    }

    pub fn get(&self, matrix: &Tensor) -> MatrixRole {
        if let Some(role) = self.from_network.get(&matrix.name) {
            return role.clone();
        }
        let name = matrix.name();
        MatrixRole {
            role: Role::in_model(&name, is_tied(self.model)),
            layer: layer_of(&name).map(|layer| layer as usize),
            is_fused_qkv: is_fused_qkv(&name),
            is_routed: is_routed(&name),
            is_looked_up: Role::from_name(&name) == Role::Embedding,
            input_gains: norm_before(self.model, matrix).cloned(),
        }
    }
}

fn role_at(site: &Site<'_>, matrix: &Tensor, layer: usize, has_experts: bool) -> MatrixRole {
    let own = site.roles.iter().filter(|(_, tensor)| tensor.name == matrix.name);
    let roles = Vec::from_iter(own.map(|(role, _)| *role));
    let input_gains = match site.producer {
        // A delta net's norm is over each head, and a gate comes after it.
        Some(Producer::Norm(norm)) if site.kind != SiteKind::AttentionOutput => Some(norm.gain.clone()),
        _ => None,
    };
    MatrixRole {
        role: if roles.contains(&Role::Value) { Role::Value } else { roles[0] },
        layer: Some(layer),
        is_fused_qkv: roles.contains(&Role::Query) && roles.contains(&Role::Value),
        is_routed: has_experts && site.expert_consumers.iter().any(|stack| stack.name == matrix.name),
        is_looked_up: false,
        input_gains,
    }
}
