//! Reads the output of `gxcl doctor --json`. Any figure in it may be missing.

use super::model::json;
use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use std::fs::File;
use std::path::Path;

const VERSION: u64 = 1;

#[derive(Deserialize)]
pub struct DoctorReport {
    version: u64,
    pub ranks: Vec<Rank>,
    links: Option<Vec<Link>>,
}

#[derive(Deserialize)]
pub struct Rank {
    pub rank: usize,
    pub host: Option<String>,
    pub memory_bytes: Option<f64>,
    pub memory_bandwidth_bytes_per_second: Option<f64>,
    pub gpus: Option<Vec<Gpu>>,
}

#[derive(Deserialize)]
pub struct Gpu {
    pub name: Option<String>,
    pub memory_bytes: Option<f64>,
    pub memory_bandwidth_bytes_per_second: Option<f64>,
}

#[derive(Deserialize)]
pub struct Link {
    pub from: usize,
    pub to: usize,
    pub reachable: Option<bool>,
    pub latency_us: Option<f64>,
    pub bandwidth_bytes_per_second: Option<f64>,
}

impl DoctorReport {
    /// The path `-` means standard input.
    pub fn read(path: &Path) -> Result<Self> {
        let document = if path == Path::new("-") {
            json::read_document(std::io::stdin())
        } else {
            json::read_document(File::open(path)?)
        };
        let mut report: Self = document.context("it is not what `gxcl doctor --json` prints")?;
        ensure!(report.version == VERSION, "it has version {}, and only {VERSION} is known", report.version);
        ensure!(!report.ranks.is_empty(), "it lists no rank");
        report.ranks.sort_by_key(|rank| rank.rank);
        Ok(report)
    }

    pub fn links(&self) -> &[Link] {
        self.links.as_deref().unwrap_or_default()
    }
}
