use crate::{run, size};
use anyhow::{Result, ensure};
use clap::ValueEnum;
use gxcl::{ElementType, Operator};
use serde::Serialize;

/// Times a collective over a range of sizes, and checks its results bit for bit.
///
/// It starts its own ranks, or joins those of a launcher. Sizes and bandwidths mean what they do in nccl-tests.
#[derive(clap::Args)]
pub struct Options {
    #[arg(default_value = "all_reduce", ignore_case = true)]
    pub collective: Collective,
    /// The number of ranks to start [default: 2].
    #[arg(short = 'n', short_alias = 'g', long, value_parser = run::rank_count())]
    pub ranks: Option<usize>,
    /// The smallest size [default: 8].
    #[arg(short = 'b', long, value_parser = size::parse)]
    minbytes: Option<usize>,
    /// The largest size [default: 64M].
    #[arg(short = 'e', long, value_parser = size::parse)]
    maxbytes: Option<usize>,
    /// The factor from one size to the next.
    #[arg(short = 'f', long, default_value_t = 2, value_parser = clap::value_parser!(u32).range(2..))]
    stepfactor: u32,
    /// A step in bytes, instead of a factor.
    #[arg(short = 'i', long, value_parser = size::parse, conflicts_with = "stepfactor")]
    stepbytes: Option<usize>,
    /// Element types, separated by commas, or `all`.
    #[arg(short = 'd', long, default_value = "float", value_parser = element_types)]
    datatype: std::vec::Vec<ElementType>,
    /// Operators, separated by commas, or `all`.
    #[arg(short = 'o', long, default_value = "sum", value_parser = operators)]
    op: std::vec::Vec<Operator>,
    /// The root, for collectives that have one.
    #[arg(short = 'r', long, default_value_t = 0)]
    pub root: usize,
    /// Where the buffers come from, separated by commas.
    #[arg(long, default_value = "malloc", value_delimiter = ',', ignore_case = true)]
    memory: Vec<Memory>,
    /// With cuda, the buffers are in device memory, and the ranks go round the GPUs.
    #[arg(long, default_value = "host", ignore_case = true, conflicts_with = "memory")]
    pub device: Device,
    /// Rewrite the input before each call, as an engine does, and time the calls alone.
    #[arg(long)]
    pub rewrite: bool,
    /// Calls in each timed batch [default: about 2 ms of them].
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    pub iters: Option<u32>,
    /// Calls before the timing.
    #[arg(short = 'w', long, alias = "warmup_iters", default_value_t = 3)]
    pub warmup_iters: u32,
    /// Do not give each rank an equal share of the CPUs.
    #[arg(long)]
    pub no_pin: bool,
    /// Print one JSON document instead of the table.
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[value(rename_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Collective {
    #[value(aliases = ["allreduce", "all-reduce"])]
    AllReduce,
    #[value(aliases = ["allgather", "all-gather"])]
    AllGather,
    #[value(aliases = ["reducescatter", "reduce-scatter"])]
    ReduceScatter,
    #[value(aliases = ["all_to_all", "all-to-all"])]
    Alltoall,
    Broadcast,
    Reduce,
    Gather,
    Scatter,
    /// Each rank sends to the next and receives from the one before.
    Sendrecv,
}

impl Collective {
    pub fn reduces(self) -> bool {
        matches!(self, Self::AllReduce | Self::ReduceScatter | Self::Reduce)
    }

    pub fn has_root(self) -> bool {
        matches!(self, Self::Broadcast | Self::Reduce | Self::Gather | Self::Scatter)
    }

    /// How many blocks of `count` elements the send and receive buffers hold.
    pub fn blocks(self, ranks: usize) -> (usize, usize) {
        match self {
            Self::AllGather | Self::Gather => (1, ranks),
            Self::ReduceScatter | Self::Scatter => (ranks, 1),
            Self::Alltoall => (ranks, ranks),
            _ => (1, 1),
        }
    }

    /// Bus bandwidth over algorithm bandwidth.
    pub fn bus_factor(self, ranks: usize) -> f64 {
        let share = (ranks - 1) as f64 / ranks as f64;
        match self {
            Self::AllReduce => 2.0 * share,
            Self::Broadcast | Self::Reduce | Self::Sendrecv => 1.0,
            _ => share,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Memory {
    Malloc,
    /// gxclHostAlloc.
    HostAlloc,
    #[value(hide = true)]
    Device,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Device {
    #[value(alias = "cpu")]
    Host,
    #[value(alias = "gpu")]
    Cuda,
}

/// A value as the command line spells it.
pub fn spelling(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

/// As nccl-tests spell it.
pub fn type_name(element: ElementType) -> &'static str {
    match element {
        ElementType::F16 => "half",
        ElementType::F32 => "float",
        ElementType::F64 => "double",
        other => other.name(),
    }
}

fn choose<T: Copy>(text: &str, all: &[T], names: impl Fn(T) -> Vec<String>) -> Result<Vec<T>, String> {
    let text = text.trim().to_ascii_lowercase();
    if text == "all" {
        return Ok(all.to_vec());
    }
    let find = |word: &str| all.iter().copied().find(|&it| names(it).iter().any(|name| name == word.trim()));
    let known = || all.iter().map(|&it| names(it).swap_remove(0)).collect::<Vec<_>>().join(", ");
    text.split(',')
        .map(|word| find(word).ok_or_else(|| format!("`{word}` is not one of {}, or all", known())))
        .collect()
}

fn element_types(text: &str) -> Result<Vec<ElementType>, String> {
    choose(text, &ElementType::ALL, |it| vec![type_name(it).into(), it.name().into(), format!("{it:?}").to_lowercase()])
}

fn operators(text: &str) -> Result<Vec<Operator>, String> {
    choose(text, &Operator::ALL, |it| vec![it.name().into(), format!("{it:?}").to_lowercase()])
}

/// What is measured at each size.
pub type Kind = (ElementType, Option<Operator>, Memory);

impl Options {
    pub fn memory(&self) -> &[Memory] {
        if self.device == Device::Cuda { &[Memory::Device] } else { &self.memory }
    }

    /// A default gives way to the bound that was given.
    fn range(&self) -> (usize, usize) {
        let first = self.minbytes.unwrap_or(self.maxbytes.unwrap_or(8).min(8));
        (first, self.maxbytes.unwrap_or(first.max(64 << 20)))
    }

    pub fn sizes(&self) -> Result<Vec<usize>> {
        const MOST: usize = 100_000;
        let (first, last) = self.range();
        ensure!(first <= last, "-b ({first} bytes) is above -e ({last} bytes)");
        ensure!(self.stepbytes != Some(0), "-i must be above 0");
        let times = |size: usize| size.checked_mul(self.stepfactor as usize).map(|next| next.max(1));
        let next = |&size: &usize| self.stepbytes.map_or_else(|| times(size), |step| size.checked_add(step));
        let sizes: Vec<_> =
            std::iter::successors(Some(first), next).take_while(|&size| size <= last).take(MOST + 1).collect();
        ensure!(sizes.len() <= MOST, "that is over {MOST} sizes; take a larger step");
        Ok(sizes)
    }

    /// Pairs of type and operator that have no meaning are left out.
    pub fn kinds(&self) -> Result<Vec<Kind>> {
        ensure!(!self.memory.contains(&Memory::Device), "for device memory, give --device cuda");
        let operators =
            if self.collective.reduces() { self.op.iter().copied().map(Some).collect() } else { vec![None] };
        let mut kinds = Vec::new();
        for &element in &self.datatype {
            for &operator in operators.iter().filter(|it| it.is_none_or(|operator| operator.applies_to(element))) {
                kinds.extend(self.memory().iter().map(|&memory| (element, operator, memory)));
            }
        }
        ensure!(!kinds.is_empty(), "the operator {} has no meaning for {}", self.op[0], type_name(self.datatype[0]));
        Ok(kinds)
    }

    pub fn check_fits(&self, ranks: usize, ranks_here: usize) -> Result<()> {
        ensure!(self.root < ranks, "root {} is out of range: the ranks are 0 to {}", self.root, ranks - 1);
        let info = rustix::system::sysinfo();
        let memory = info.totalram as usize * info.mem_unit as usize;
        let needed = self.range().1.saturating_mul(2 * self.memory.len() * ranks_here);
        ensure!(needed <= memory, "the buffers need {needed} bytes, but this host has {memory}; lower -e or -n");
        Ok(())
    }
}
