//! The ops that a model does to generate a token or to read a prompt, and the speed that their times add up to.

use std::collections::BTreeSet;

use super::key::Key;
use super::measurement::Measurement;
use super::record::{Estimate, KernelEstimate, ModelBound, Run};
use crate::arch::roles::is_read_by_row;
use crate::arch::{CacheShape, ContextConfig, MatrixRole, MatrixRoles, Network, Part, Role};

use crate::model::{Model, Tensor, Value};
use crate::ops::shape::{Attention, Experts, GetRows, Matmul, Matvec};
use crate::ops::{InModel, Problem};
use crate::verify::from_model;

/// A longer prompt is read in batches of this.
const MOST_PROMPT_TOKENS: usize = 512;

/// Problems, each with how many times it is done.
type Repeats = Vec<(Problem, u64)>;

pub struct Workload {
    name: String,
    context: usize,
    prompt: usize,
    cache: String,
    /// One token's, with each expert in use as a matrix of its own.
    matrices: Repeats,
    generating: Repeats,
    prompting: Repeats,
    left_out: Vec<String>,
}

fn add(counts: &mut Repeats, problem: Problem, times: u64) {
    match counts.iter_mut().find(|(known, _)| *known == problem) {
        Some((_, count)) => *count += times,
        None => counts.push((problem, times)),
    }
}

impl Workload {
    pub fn of((model, name): (&Model, &str), config: ContextConfig, prompt: usize) -> Self {
        let mut workload = Self {
            name: name.into(),
            context: config.context as usize,
            prompt: prompt.min(MOST_PROMPT_TOKENS),
            cache: format!("{} keys and {} values", config.keys, config.values),
            matrices: Vec::new(),
            generating: Vec::new(),
            prompting: Vec::new(),
            left_out: vec!["norms, rotations, activations, writing the cache, and sampling".into()],
        };
        let metadata = model.metadata();
        let experts_used =
            metadata.get(&format!("{}.expert_used_count", metadata.architecture())).and_then(Value::as_u64);
        let roles = MatrixRoles::of(model);
        for tensor in from_model::operands(model, InModel::EachMatrix).concat() {
            workload.add_tensor(tensor, &roles.get(tensor), experts_used);
        }
        match Network::of(model) {
            Ok(network) => network.blocks.iter().for_each(|block| workload.add_mixing(&block.part, config)),
            Err(_) => workload.left_out.push("attention, since qtool does not know this model's layers".into()),
        }
        workload
    }

    fn add_tensor(&mut self, tensor: &Tensor, role: &MatrixRole, experts_used: Option<u64>) {
        let (name, stacked) = (tensor.name(), tensor.shape()[2..].iter().product::<u64>());
        let (format, rows, cols) = (tensor.format(), tensor.shape()[1] as usize, tensor.row_length() as usize);
        let (one, many) = (
            Problem::new(Matvec { tokens: 1 }, format, rows, cols),
            Problem::new(Matmul { tokens: self.prompt }, format, rows, cols),
        );
        if is_read_by_row(&name) {
            // How long the table is makes no difference, and a whole one may not fit a binding.
            let look_up = |tokens| Problem::new(GetRows { tokens }, format, rows.min(4096), cols);
            self.add_both(look_up(1), look_up(self.prompt), 1);
        }
        let used = if role.is_routed { experts_used.map(|used| used.clamp(1, stacked)) } else { None };
        match (role.role, used) {
            // Only a prompt's last token needs logits.
            (Role::Output, _) => self.add_both(one, one, 1),
            _ if is_read_by_row(&name) => return,
            (_, Some(used)) => {
                let experts = |tokens| one.with(Experts { tokens, experts: stacked as usize, used: used as usize });
                self.add_both(experts(1), experts(self.prompt), 1);
            }
            (_, None) => self.add_both(one, many, stacked),
        }
        add(&mut self.matrices, one, used.unwrap_or(stacked));
    }

    fn add_mixing(&mut self, part: &Part, config: ContextConfig) {
        let Some(attention) = part.attention() else {
            let what = "the mixing in layers with a recurrent state or with latent attention".to_owned();
            if !matches!(part.sublayer().cache(), CacheShape::Nothing) && !self.left_out.contains(&what) {
                self.left_out.push(what);
            }
            return;
        };
        let (heads, window) = (attention.heads, attention.scoring.window.unwrap_or(usize::MAX));
        let shape = |tokens| Attention::plain(tokens, heads.query, heads.key_value, config.values);
        let problem = |keys: usize, tokens| Problem::new(shape(tokens), config.keys, keys, heads.width);
        self.add_both(problem(self.context.min(window).max(1), 1), problem(self.prompt, self.prompt), 1);
    }

    fn add_both(&mut self, generating: Problem, prompting: Problem, times: u64) {
        add(&mut self.generating, generating, times);
        add(&mut self.prompting, prompting, times);
    }

    /// Each once. The matvecs are with each of `token_counts`, if there are any.
    pub fn problems(&self, token_counts: &[usize]) -> Vec<Problem> {
        let with_counts =
            self.matrices.iter().flat_map(|&(one, _)| token_counts.iter().map(move |&tokens| one.with_batch(tokens)));
        let usual =
            [&self.matrices, &self.generating, &self.prompting].into_iter().flatten().map(|(problem, _)| *problem);
        let mut all = Vec::new();
        with_counts.for_each(|problem| add(&mut all, problem, 1));
        if token_counts.is_empty() {
            usual.into_iter().for_each(|problem| add(&mut all, problem, 1));
        }
        let is_possible = |problem: &Problem| problem.has_whole_blocks() && problem.is_within_limits();
        all.into_iter().map(|(problem, _)| problem).filter(is_possible).collect()
    }

    /// With the adapter's fastest kernel for each matrix; none unless every one was timed.
    pub fn bound(&self, run: &Run) -> Option<ModelBound> {
        let us_per_token = total(&self.matrices, run, None)?.us;
        Some(ModelBound { name: self.name.clone(), us_per_token, tokens_per_second: 1e6 / us_per_token })
    }

    pub fn estimate(&self, run: &Run, reason: String) -> Estimate {
        let of_kernel = |kernel: &str| {
            let [generating, prompting] = [&self.generating, &self.prompting].map(|ops| total(ops, run, Some(kernel)));
            KernelEstimate {
                kernel: kernel.into(),
                tokens_per_second: generating.map(|total| 1e6 / total.us),
                prompt_tokens_per_second: prompting.map(|total| self.prompt as f64 * 1e6 / total.us),
                spread_percent: generating
                    .iter()
                    .chain(&prompting)
                    .map(|total| total.spread_percent)
                    .fold(0.0, f64::max),
            }
        };
        let kernels: BTreeSet<_> = run.results.iter().map(|result| &result.key.kernel).collect();
        Estimate {
            context: self.context,
            prompt: self.prompt,
            cache: self.cache.clone(),
            kernels: kernels.iter().map(|kernel| of_kernel(kernel)).collect(),
            left_out: self.left_out.clone(),
            reason,
        }
    }
}

#[derive(Clone, Copy)]
struct Total {
    us: f64,
    /// As if the errors of its terms all went one way.
    spread_percent: f64,
}

/// With the fastest path for each problem.
fn total(counts: &Repeats, run: &Run, kernel: Option<&str>) -> Option<Total> {
    let is_eligible =
        |result: &&Measurement| kernel.map_or(run.is_on_adapter(result), |kernel| result.key.kernel == kernel);
    let (mut us, mut spread) = (0.0, 0.0);
    for (problem, count) in counts {
        let key = Key::of("", problem);
        let paths = run.results.iter().filter(is_eligible).filter(|result| result.key.is_same_problem(&key));
        let fastest = paths.min_by(|a, b| a.median_us.total_cmp(&b.median_us))?;
        us += *count as f64 * fastest.median_us;
        spread += *count as f64 * fastest.median_us * fastest.spread_percent;
    }
    (us > 0.0).then(|| Total { us, spread_percent: spread / us })
}
