//! Reads the model and the devices, makes the plans, and prints them.

use super::cluster::Cluster;
use super::emit;
use super::model::reader::Format;
use super::options::{Engine, Method, Options};
use super::pipeline::{self, CPU};
use super::report::{self, Emitted, Report};
use super::source::{self, Source};
use super::split::comparison::Comparison;
use super::split::layers;
use super::split::outcome::{Share, Split};
use super::workload::Workload;
use crate::output::printable;
use anyhow::{Result, anyhow, ensure};
use std::io::Write;

/// A message can quote a file or a server at any length. One longer than this loses its middle.
const MAX_MESSAGE_CHARS: usize = 600;

pub fn main(options: &Options) -> Result<u8> {
    let text = plan(options).map_err(shorten)?;
    std::io::stdout().write_all(text.as_bytes())?;
    Ok(0)
}

fn shorten(error: anyhow::Error) -> anyhow::Error {
    let message = Vec::from_iter(printable(&format!("{error:#}")).chars());
    if message.len() <= MAX_MESSAGE_CHARS {
        return anyhow!(String::from_iter(message));
    }
    let start = String::from_iter(&message[..MAX_MESSAGE_CHARS / 2]);
    let end = String::from_iter(&message[message.len() - MAX_MESSAGE_CHARS / 2..]);
    anyhow!("{start} ... {end}")
}

/// Returns what belongs on standard output.
fn plan(options: &Options) -> Result<String> {
    let (model, source) = source::read(&options.model, options.revision.as_deref())?;
    let cluster = Cluster::new(options)?;
    let is_gguf = model.format == Format::Gguf;
    match options.emit {
        Some(Engine::LlamaCpp) => ensure!(is_gguf, "llama.cpp needs a GGUF model, and this one is safetensors"),
        Some(_) => ensure!(!is_gguf, "that engine needs a safetensors model, and this one is GGUF"),
        None => {}
    }
    let engine = options.emit.or((is_gguf && cluster.has_bandwidths()).then_some(Engine::LlamaCpp));
    let workload = Workload::new(&model, engine, options)?;

    let mut report = Report {
        format: model.format.name(),
        files: model.shards.len(),
        context: options.context.unwrap_or(0),
        notes: workload.notes.iter().chain(&cluster.notes).map(|note| printable(note)).collect(),
        entries: &workload.entries,
        gpus: &cluster.devices,
        planner: pipeline::plan(&workload.entries, &cluster.devices)?,
        ds4: pipeline::pack_like_ds4(&workload.entries, &cluster.devices),
        comparison: cluster.has_bandwidths().then(|| Comparison::new(&workload, &cluster)).transpose()?,
        emitted: None,
        cluster: &cluster,
    };
    if let Some(engine) = options.emit {
        let split = split_to_emit(&workload, &cluster, report.comparison.as_ref(), options.split)?;
        report.emitted = Some(emit(engine, &workload, &source, split, &mut report)?);
    }

    if options.json {
        return Ok(serde_json::to_string_pretty(&report)? + "\n");
    }
    let Some(emitted) = &report.emitted else { return Ok(report.to_string()) };
    // Standard output has only what can be pasted or run.
    let mut notes = report.notes.clone();
    if options.split.is_none()
        && let Some(comparison) = &report.comparison
    {
        notes.extend_from_slice(&comparison.advice);
    }
    for note in notes {
        let _ = writeln!(std::io::stderr(), "note: {note}");
    }
    Ok(format!("{}\n", emitted.text))
}

fn split_to_emit(
    workload: &Workload,
    cluster: &Cluster,
    comparison: Option<&Comparison>,
    method: Option<Method>,
) -> Result<Split> {
    let chosen = |comparison: &Comparison, method| {
        comparison.by(method, cluster).cloned().map_err(|reason| anyhow!("there is no such split: {reason}"))
    };
    match (comparison, method) {
        (Some(comparison), Some(method)) => chosen(comparison, method),
        (Some(Comparison { recommended: Some(best), .. }), None) => Ok(best.clone()),
        (None, Some(method)) if method != Method::Layers => chosen(&Comparison::new(workload, cluster)?, method),
        (Some(_), None) => {
            let split = layers::balanced(workload, cluster)?;
            let reaches_all =
                |one: &Share| split.devices.iter().all(|other| cluster.link(one.device, other.device).is_some());
            ensure!(split.devices.iter().all(reaches_all), "the model does not fit devices that reach each other");
            Ok(split)
        }
        (None, _) => layers::balanced(workload, cluster),
    }
}

fn emit(engine: Engine, workload: &Workload, source: &Source, split: Split, report: &mut Report) -> Result<Emitted> {
    ensure!(!split.devices.is_empty(), "no part of the model fits a device");
    let Report { cluster, context, notes, .. } = report;
    if *context == 0 {
        notes.push("no KV cache is counted; give --context".to_owned());
    }
    // llama.cpp always keeps the embedding in host memory, so that entry is no sign of a model that does not fit.
    let skipped_entries = if engine == Engine::LlamaCpp { 1 } else { 0 };
    if split.device_for_entry.iter().skip(skipped_entries).any(|&device| device == CPU) {
        let contents = report::contents(&split.device_for_entry, CPU, &workload.entries);
        notes.push(format!("the model does not fit, so host memory gets {contents}"));
    }
    let text = match engine {
        Engine::LlamaCpp => emit::llama_cpp::command(workload, source, cluster, &split, *context, notes)?,
        Engine::Transformers => emit::transformers::device_map(workload.model, cluster, &split)?,
        Engine::Vllm => emit::vllm::command(source, cluster, &split, *context, notes)?,
    };
    Ok(Emitted { text, split })
}
