//! A case on a ggml back end: running it, and timing it as qtool's own kernels are timed.

use std::time::{Duration, Instant};

use super::api::Handle;
use super::backend::Backend;
use super::graph::Context;
use crate::format::registry;
use crate::gpu::warm_up_time;
use crate::ops::OpShape;
use crate::ops::Problem;
use crate::ops::data::InputSet;
use crate::ops::layout::{Buffer, Strides};
use crate::ops::output::{GUARD_WORDS, Output, UNWRITTEN};
use crate::runner::case_files::Stored;
use crate::runner::interface::{Loaded, Stop, Timing};

/// A graph runs for this long, so that submitting it adds next to nothing to each node.
const GRAPH_TIME: Duration = Duration::from_millis(16);
const MOST_NODES: usize = 600;
const SETS_IN_A_GRAPH: usize = 64;
const SAMPLES: usize = 9;
const USED_FOR_WEIGHTS: i32 = 1;

pub struct LoadedGraph<'a> {
    backend: &'a Backend,
    problem: Problem,
    sets: Vec<InputSet>,
    /// What each output starts as, with its guards.
    blank: Vec<u32>,
    /// For each copy, the operands that hold weights.
    copies: Vec<Vec<Handle>>,
    to_time: Option<Graph<'a>>,
    _weights: Context<'a>,
}

struct Graph<'a> {
    backend: &'a Backend,
    handle: Handle,
    results: usize,
    /// The memory that the results are put in, with guard words after each.
    output: Handle,
    _context: Context<'a>,
}

impl<'a> LoadedGraph<'a> {
    pub fn new(backend: &'a Backend, case: &Stored) -> Result<Self, Stop> {
        backend.start_case()?;
        let (api, problem) = (&backend.api, case.problem);
        let mut buffers = Vec::from_iter(Buffer::whole(&problem));
        // A gate and an up matrix are two tensors; experts and heads are a dimension of one.
        if let OpShape::Swiglu(_) = problem.shape {
            buffers = [0..1, 1..2]
                .map(|matrices| Buffer {
                    matrices,
                    strides: Strides::new(&problem, (problem.format, problem.cols), 1, None),
                    ..buffers[0].clone()
                })
                .into();
        }

        let mut context = Context::new(backend, 4 * case.copies);
        let copy = |_| buffers.iter().map(|buffer| context.weights(&problem, buffer)).collect::<Result<Vec<_>, _>>();
        let tensors = (0..case.copies).map(copy).collect::<Result<Vec<_>, _>>()?;
        let copies: Vec<Vec<_>> =
            tensors.iter().map(|copy| copy.iter().map(|(_, operand)| *operand).collect()).collect();
        check_support(backend, &problem, &copies[0], &case.data.sets[0])?;

        (api.backend_buffer_set_usage)(context.allocate()?, USED_FOR_WEIGHTS);
        for (index, buffer) in buffers.iter().enumerate() {
            let first = tensors[0][index].0;
            (api.backend_tensor_set)(first, buffer.bytes(&case.data.weights).as_ptr(), 0, buffer.used_bytes());
            tensors[1..].iter().for_each(|copy| (api.backend_tensor_copy)(first, copy[index].0));
        }
        let mut blank = Output::blank(&problem, &case.data.weights);
        blank.resize(blank.len().next_multiple_of(GUARD_WORDS) + GUARD_WORDS, UNWRITTEN);
        Ok(Self { backend, problem, blank, sets: case.data.sets.clone(), copies, to_time: None, _weights: context })
    }

    /// A node for each copy and set in `rounds`, with room for the results of `outputs` of them. Each has its own
    /// input, or ggml would round it to int8 only once. Nodes that share an output wait for each other.
    fn graph(&self, rounds: &[(usize, usize)], outputs: usize) -> Result<Graph<'a>, Stop> {
        let (api, words) = (&self.backend.api, self.blank.len());
        let (mut context, mut fillings) = (Context::new(self.backend, 16 * rounds.len()), Vec::new());
        let memory = context.keep((api.backend_alloc_buffer)(self.backend.handle(), 4 * words * outputs + 4096))?;
        let place = |tensor, index: usize| {
            let address = (api.backend_buffer_get_base)(memory).0.wrapping_byte_add(4 * words * (index % outputs));
            (api.backend_tensor_alloc)(memory, tensor, Handle(address))
        };
        let output = context.tensor(&registry::F32, [words, outputs, 1])?;
        place(output, 0);

        let handle = (api.new_graph_custom)(context.handle, 8 * rounds.len() + 64, false);
        for (index, &(copy, set)) in rounds.iter().enumerate() {
            let (result, storage) = context.node(&self.problem, &self.copies[copy], &self.sets[set], &mut fillings)?;
            place(storage, index);
            (api.build_forward_expand)(handle, result);
        }
        if !fillings.is_empty() {
            context.allocate()?;
        }
        fillings.iter().for_each(|(tensor, bytes)| (api.backend_tensor_set)(*tensor, bytes.as_ptr(), 0, bytes.len()));
        Ok(Graph { backend: self.backend, handle, results: rounds.len(), output, _context: context })
    }

    fn graph_of(&self, nodes: usize) -> Result<Graph<'a>, Stop> {
        let round = |node: usize| (node / self.sets.len() % self.copies.len(), node % self.sets.len());
        let graph = self.graph(&(0..nodes).map(round).collect::<Vec<_>>(), 1)?;
        // The first run compiles shaders.
        graph.compute().map(|_| graph)
    }
}

fn check_support(backend: &Backend, problem: &Problem, weights: &[Handle], set: &InputSet) -> Result<(), Stop> {
    let (api, context) = (&backend.api, Context::new(backend, 64));
    let graph = (api.new_graph_custom)(context.handle, 64, false);
    (api.build_forward_expand)(graph, context.node(problem, weights, set, &mut Vec::new())?.0);
    let is_supported = |node| (api.backend_dev_supports_op)(backend.device, (api.graph_node)(graph, node));
    let all_are = (0..(api.graph_n_nodes)(graph)).all(is_supported);
    if all_are { Ok(()) } else { Err(Stop::Skipped("the back end does not support it".into())) }
}

impl Graph<'_> {
    fn compute(&self) -> Result<Duration, Stop> {
        let (api, backend) = (&self.backend.api, self.backend.handle());
        (api.backend_synchronize)(backend);
        let started = Instant::now();
        match (api.backend_graph_compute)(backend, self.handle) {
            0 => Ok(started.elapsed()),
            status => Err(Stop::Failed(format!("computing the graph gave status {status}"))),
        }
    }
}

impl Loaded for LoadedGraph<'_> {
    fn run(&mut self) -> Result<Output, Stop> {
        let (api, results, mut output) = (&self.backend.api, self.problem.output_floats(), Output::default());
        for rounds in (0..self.sets.len()).map(|set| (0, set)).collect::<Vec<_>>().chunks(SETS_IN_A_GRAPH) {
            let graph = self.graph(rounds, rounds.len())?;
            let mut words = self.blank.repeat(rounds.len());
            (api.backend_tensor_set)(graph.output, words.as_ptr().cast(), 0, 4 * words.len());
            graph.compute()?;
            (api.backend_tensor_get)(graph.output, words.as_mut_ptr().cast(), 0, 4 * words.len());
            for (set, guards) in words.chunks(self.blank.len()).map(|words| words.split_at(results)) {
                output.check_guards(guards);
                output.sets.push(set.into());
            }
        }
        Ok(output)
    }

    fn time(&mut self) -> Result<Timing, Stop> {
        let graph = match self.to_time.take() {
            Some(graph) => graph,
            None => {
                let trial = self.graph_of(if self.backend.is_slow { 1 } else { 8 })?;
                let node_time = trial.compute()?.min(trial.compute()?).as_secs_f64() / trial.results as f64;
                self.graph_of(((GRAPH_TIME.as_secs_f64() / node_time) as usize).clamp(trial.results, MOST_NODES))?
            }
        };
        let (started, mut sample_time) = (Instant::now(), graph.compute()?);
        let idle = self.backend.last_busy.get().map_or(Duration::MAX, |since| since.elapsed());
        while !self.backend.is_slow && started.elapsed() < warm_up_time(idle) {
            sample_time = graph.compute()?;
        }
        let sample = |_| Ok(graph.compute()?.as_secs_f64() * 1e6 / graph.results as f64);
        let samples = (0..SAMPLES).map(sample).collect::<Result<_, Stop>>()?;
        self.to_time = Some(graph);
        self.backend.last_busy.set(Some(Instant::now()));
        Ok(Timing { samples, sample_time, clock: String::new() })
    }
}
