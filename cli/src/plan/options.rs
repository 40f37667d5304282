//! The command line of `gxcl plan`.

use super::units;
use crate::size;
use serde::Serialize;
use std::path::PathBuf;

const MACHINES: &str = "Comparing splits";

/// Says whether a model fits and how to split it, from the headers of its files, and prints an engine's settings.
#[derive(clap::Args)]
pub struct Options {
    /// A GGUF or safetensors file, any shard of one, a safetensors index, or the folder that holds them. Or a Hugging
    /// Face name: OWNER/NAME, OWNER/NAME:Q4_K_M or OWNER/NAME/FILE.
    pub model: PathBuf,
    /// The branch, tag or commit of a model on Hugging Face [default: main].
    #[arg(long)]
    pub revision: Option<String>,
    /// One device's budget, such as 24G or 23.5GiB; repeat it, or use commas [default: the memory of the GPUs here].
    #[arg(long, visible_alias = "memory", value_name = "SIZE", value_delimiter = ',', value_parser = units::parse_budget)]
    pub gpu: Vec<usize>,
    /// Each device's speed, in any unit and in the same order [default: its memory bandwidth, or equal].
    #[arg(long, value_delimiter = ',', conflicts_with_all = ["memory_bandwidth", "machines"])]
    #[arg(value_parser = |text: &str| text.trim().parse::<f64>())]
    pub speed: Vec<f64>,
    /// Reserves a KV cache for this many tokens, such as 4096 or 32K, beside each layer.
    #[arg(short, long, value_name = "TOKENS", value_parser = size::parse)]
    pub context: Option<usize>,
    /// The bytes that a token takes in every layer's cache [default: by the layer's kind, with 16-bit keys and values].
    #[arg(long, value_name = "SIZE", requires = "context", value_parser = size::parse)]
    pub kv_bytes: Option<usize>,
    /// Prints only what this engine needs to run the plan.
    #[arg(long, value_name = "ENGINE", ignore_case = true)]
    pub emit: Option<Engine>,
    /// The split to emit [default: the recommended one, or else layers].
    #[arg(long, requires = "emit", ignore_case = true)]
    pub split: Option<Method>,
    /// Prints JSON, with the bytes of every entry.
    #[arg(long)]
    pub json: bool,

    /// Takes the devices and links from the output of `gxcl doctor --json`, or with - from standard input. The other
    /// options replace its figures.
    #[arg(long, value_name = "FILE", help_heading = MACHINES)]
    pub machines: Option<PathBuf>,
    /// Each device's memory bandwidth, such as 50GB/s, or one for all.
    #[arg(long, value_name = "RATE", value_delimiter = ',', value_parser = units::parse_memory_bandwidth)]
    #[arg(help_heading = MACHINES)]
    pub memory_bandwidth: Vec<f64>,
    /// Each device's host. As for `gxcl run`, a:2,b means a,a,b.
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = MACHINES)]
    pub hosts: Vec<String>,
    /// The one-way latency between hosts, such as 50us. Without --hosts, it is that between any two devices.
    #[arg(long, value_name = "TIME", value_parser = units::parse_latency, help_heading = MACHINES)]
    pub latency: Option<f64>,
    /// The bandwidth of those links, such as 10Gbit or 125MB/s.
    #[arg(long, value_name = "RATE", value_parser = units::parse_link_bandwidth, help_heading = MACHINES)]
    pub link_bandwidth: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Engine {
    /// A command for llama-server on gxcl's back end
    #[value(name = "llama.cpp")]
    LlamaCpp,
    /// A device_map
    Transformers,
    /// A command with the layers of each pipeline stage
    Vllm,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    /// One device has the whole model
    None,
    /// Each device has some whole layers
    #[value(alias = "layer")]
    Layers,
    /// Each device has a slice of every layer
    #[value(alias = "tensor")]
    Tensors,
}
