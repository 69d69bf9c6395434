//! A byte for each column of each site of a network: a compact record of scales or importance, as logarithms.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::network::{Network, SiteId, SiteKind};
use crate::error::{Result, ensure};

/// For each kind of site that it covers, the layers one after another. An expert's hidden units are columns of their own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SiteTable(BTreeMap<SiteKind, Bytes>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Bytes(#[serde(with = "hex")] Vec<u8>);

impl SiteTable {
    /// A site with no entry in `values` gets zeros, if another of its kind has one.
    pub fn new(network: &Network, values: &BTreeMap<SiteId, Vec<i8>>) -> Self {
        let mut table = Self::default();
        let kinds = std::collections::BTreeSet::from_iter(values.keys().map(|id| id.kind));
        for id in network.sites().filter(|id| kinds.contains(&id.kind)) {
            let Bytes(bytes) = table.0.entry(id.kind).or_insert(Bytes(Vec::new()));
            match values.get(&id) {
                Some(values) => bytes.extend_from_slice(bytemuck::cast_slice(values)),
                None => bytes.resize(bytes.len() + network.site(id).columns(), 0),
            }
        }
        table
    }

    pub fn from_kinds(kinds: impl IntoIterator<Item = (SiteKind, Vec<i8>)>) -> Self {
        Self(kinds.into_iter().map(|(kind, values)| (kind, Bytes(bytemuck::cast_vec(values)))).collect())
    }

    pub fn kinds(&self) -> impl Iterator<Item = (SiteKind, &[i8])> {
        self.0.iter().map(|(kind, Bytes(bytes))| (*kind, bytemuck::cast_slice(bytes)))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn without_layers(&self, network: &Network, layers: &BTreeSet<u64>) -> Result<Self> {
        let mut table = Self::default();
        for (id, values) in self.sites(network)?.into_iter().filter(|(id, _)| !layers.contains(&(id.layer as u64))) {
            table.0.entry(id.kind).or_insert(Bytes(Vec::new())).0.extend_from_slice(bytemuck::cast_slice(values));
        }
        Ok(table)
    }

    /// Fails unless it was made for a network of these sizes.
    pub fn sites(&self, network: &Network) -> Result<Vec<(SiteId, &[i8])>> {
        let mut sites = Vec::new();
        for (kind, mut values) in self.kinds() {
            let columns = || network.sites().filter(|id| id.kind == kind).map(|id| (id, network.site(id).columns()));
            let (found, needed) = (values.len(), columns().map(|(_, columns)| columns).sum::<usize>());
            ensure!(
                found == needed,
                Damaged,
                "it has {found} values for {}, and the model needs {needed}",
                kind.name()
            );
            sites.extend(columns().map(|(id, columns)| (id, values.split_off(..columns).expect("they were counted"))));
        }
        Ok(sites)
    }
}

/// `2^(eighths / 8)`, the same on every platform.
pub fn from_eighths(eighths: i32) -> f32 {
    libm::exp2f(eighths as f32 / 8.0)
}

/// The inverse of [`from_eighths`], before rounding.
pub fn to_eighths(value: f32) -> f32 {
    8.0 * libm::log2f(value)
}
