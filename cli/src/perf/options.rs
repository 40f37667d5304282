//! The options of `gxcl perf`, and the sizes and variants that they ask for.

use super::collective::Collective;
use crate::{run, size};
use anyhow::{Result, ensure};
use clap::ValueEnum;
use gxcl::{ElementType, Operator};
use serde::Serialize;
use std::ops::RangeInclusive;

const DEFAULT_MIN_BYTES: usize = 8;
const DEFAULT_MAX_BYTES: usize = 64 << 20;
const MAX_SIZES: usize = 100_000;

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
    // The full path `std::vec::Vec` makes clap take a whole list from one call of the parser.
    /// Element types, separated by commas, or `all`.
    #[arg(short = 'd', long, default_value = "float", value_parser = parse_element_types)]
    datatype: std::vec::Vec<ElementType>,
    /// Operators, separated by commas, or `all`. That leaves out all_reduce's compressed sums, bf16sum and int8sum.
    #[arg(short = 'o', long, default_value = "sum", value_parser = parse_operators)]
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
    /// Do not give each rank its own share of the CPUs.
    #[arg(long)]
    pub no_pin: bool,
    /// Print one JSON document instead of the table.
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize)]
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

/// One combination of the listed types, operators and memories. Each is measured at every size.
#[derive(Clone, Copy)]
pub struct Variant {
    pub element: ElementType,
    /// A collective that does not reduce has no operator.
    pub operator: Option<Operator>,
    pub memory: Memory,
}

impl Options {
    pub fn memories(&self) -> &[Memory] {
        if self.device == Device::Cuda { &[Memory::Device] } else { &self.memory }
    }

    /// The smallest and the largest size. A default gives way if the other bound was given beyond it.
    fn size_range(&self) -> RangeInclusive<usize> {
        match (self.minbytes, self.maxbytes) {
            (Some(min), Some(max)) => min..=max,
            (Some(min), None) => min..=min.max(DEFAULT_MAX_BYTES),
            (None, Some(max)) => max.min(DEFAULT_MIN_BYTES)..=max,
            (None, None) => DEFAULT_MIN_BYTES..=DEFAULT_MAX_BYTES,
        }
    }

    pub fn sizes(&self) -> Result<Vec<usize>> {
        let (first, last) = self.size_range().into_inner();
        ensure!(first <= last, "-b ({first} bytes) is above -e ({last} bytes)");
        ensure!(self.stepbytes != Some(0), "-i must be above 0");
        let mut sizes = Vec::new();
        let mut size = first;
        while size <= last {
            ensure!(sizes.len() < MAX_SIZES, "that is over {MAX_SIZES} sizes; take a larger step");
            sizes.push(size);
            size = match self.stepbytes {
                Some(step) => size.saturating_add(step),
                None => size.saturating_mul(self.stepfactor as usize).max(1),
            };
        }
        Ok(sizes)
    }

    /// Lists the variants. Pairs of type and operator that have no meaning are left out.
    pub fn variants(&self) -> Result<Vec<Variant>> {
        ensure!(!self.memory.contains(&Memory::Device), "for device memory, give --device cuda");
        if let Some(compressed) = self.op.iter().find(|operator| operator.is_compressed()) {
            ensure!(self.collective == Collective::AllReduce, "the operator {compressed} serves only all_reduce");
        }
        let operators =
            if self.collective.reduces() { self.op.iter().copied().map(Some).collect() } else { vec![None] };
        let mut variants = Vec::new();
        for &element in &self.datatype {
            for &operator in &operators {
                if operator.is_none_or(|operator| operator.applies_to(element)) {
                    variants.extend(self.memories().iter().map(|&memory| Variant { element, operator, memory }));
                }
            }
        }
        ensure!(!variants.is_empty(), "the operator {} has no meaning for {}", self.op[0], type_name(self.datatype[0]));
        Ok(variants)
    }

    pub fn check_root(&self, ranks: usize) -> Result<()> {
        ensure!(self.root < ranks, "root {} is out of range: the ranks are 0 to {}", self.root, ranks - 1);
        Ok(())
    }

    /// Fails if the send and receive buffers of so many ranks exceed this host's memory.
    pub fn check_buffers_fit(&self, ranks_on_host: usize) -> Result<()> {
        let info = rustix::system::sysinfo();
        let installed = info.totalram as usize * info.mem_unit as usize;
        let buffers = 2 * self.memory.len() * ranks_on_host;
        let needed = self.size_range().end().saturating_mul(buffers);
        ensure!(needed <= installed, "the buffers need {needed} bytes, but this host has {installed}; lower -e or -n");
        Ok(())
    }
}

/// Returns a value's name on the command line.
pub fn option_name(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

/// Returns the name that nccl-tests use for a type.
pub fn type_name(element: ElementType) -> &'static str {
    match element {
        ElementType::F16 => "half",
        ElementType::F32 => "float",
        ElementType::F64 => "double",
        other => other.name(),
    }
}

fn parse_element_types(text: &str) -> Result<Vec<ElementType>, String> {
    parse_list(text, &ElementType::ALL, |element| {
        vec![type_name(element).into(), element.name().into(), format!("{element:?}").to_lowercase()]
    })
}

fn parse_operators(text: &str) -> Result<Vec<Operator>, String> {
    if text.trim().eq_ignore_ascii_case("all") {
        return Ok(Operator::ALL.to_vec());
    }
    let operators: Vec<_> = Operator::every().collect();
    parse_list(text, &operators, |operator| vec![operator.name().into(), format!("{operator:?}").to_lowercase()])
}

/// Reads `all`, or names separated by commas. `names_of` gives the names of a choice, the preferred one first.
fn parse_list<T: Copy>(text: &str, choices: &[T], names_of: impl Fn(T) -> Vec<String>) -> Result<Vec<T>, String> {
    let text = text.trim().to_ascii_lowercase();
    if text == "all" {
        return Ok(choices.to_vec());
    }
    let mut chosen = Vec::new();
    for word in text.split(',') {
        let has_this_name = |choice: &T| names_of(*choice).iter().any(|name| name == word.trim());
        let Some(choice) = choices.iter().copied().find(has_this_name) else {
            let known: Vec<_> = choices.iter().map(|&choice| names_of(choice).remove(0)).collect();
            return Err(format!("`{word}` is not one of {}, or all", known.join(", ")));
        };
        chosen.push(choice);
    }
    Ok(chosen)
}
