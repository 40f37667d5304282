//! Gives each device a slice of every layer, and rounds the slices as llama.cpp does.
//!
//! Attention is cut between groups of heads, and a feed-forward network between blocks of columns. The device that gets
//! the remainder changes from layer to layer. Each sublayer waits for its slowest device, so shares in proportion to the
//! memory bandwidths can be slower than equal ones. The search starts from both, and moves shares while that helps.
//!
//! Newer builds of llama.cpp round to wider blocks than b9222 does. The shares must fit under both rules, and the search
//! prefers those for which the two agree, so that the plan holds for either build.

use super::outcome::{Share, Split};
use super::traffic::Traffic;
use crate::plan::cluster::{Cluster, Device};
use crate::plan::model::cache::kinds::{Kind, Part};
use crate::plan::model::tally::Weights;
use crate::plan::options::{Engine, Method};
use crate::plan::workload::Workload;
use std::collections::BTreeMap;

/// The shares add up to this, which has many divisors.
const TOTAL_SHARES: usize = 240;
const SEARCH_STEPS: [usize; 5] = [30, 15, 8, 4, 1];
/// Newer builds of llama.cpp prefer slices that are a multiple of this wide, and older ones have no preference.
const NEWER_GRANULE: u64 = 128;
const OLDER_GRANULE: u64 = 1;
/// The two rules agree if no device's weights or cache differ by more than this share.
const TOLERANCE: f64 = 0.03;
/// A sublayer whose shape the header does not give is taken to be this wide.
const DEFAULT_WIDTH: u64 = 8192;
const KV_HEADS: &[&str] =
    &["attention.head_count_kv", "attention.head_count", "num_key_value_heads", "num_attention_heads", "n_head"];

/// llama.cpp refuses `-sm tensor` for these architectures, in one or all of the builds that the back end supports.
const UNSUPPORTED_IN_LLAMA_CPP: &str = "bailingmoe3 bitnet deepseek2 deepseek32 dots3note falcon-h1 flint gemma3n glm-dsa \
    glm5-next granitehybrid grok hy_v4 jamba kimi-k3 kimi-linear laguna lfm2 lfm2moe limite mamba mamba2 mellum minicpm3 \
    minimax-01 minimax-m2 minimax-m3 mistral-large4 mistral4 mpt nemotron_h nemotron_h_moe olmo2 olmoe plamo2 qwen3tts \
    sensenova_u1 t5";

/// Says why the engine cannot split this model by tensors, if it cannot.
pub fn why_unsupported(workload: &Workload) -> Option<String> {
    let family = workload.model.settings.family();
    match workload.engine? {
        Engine::LlamaCpp => {
            let is_refused = UNSUPPORTED_IN_LLAMA_CPP.split(' ').any(|name| name == family);
            is_refused.then(|| format!("llama.cpp has none for {family}"))
        }
        Engine::Transformers | Engine::Vllm => Some("only a split by layers can be emitted for this engine".to_owned()),
    }
}

/// Tensors that are cut at the same places.
struct Sublayer {
    weight_bytes: usize,
    kv_bytes: usize,
    read_bytes: usize,
    width: u64,
    /// Every cut is at a multiple of this.
    granule: u64,
    /// The slices go round the devices, starting at this one.
    rotation: usize,
}

/// The model, prepared for a given number of devices.
#[derive(Default)]
struct Slicing {
    sublayers: Vec<Sublayer>,
    /// Every device has a copy of these weights.
    copied_bytes: usize,
    copied_read_bytes: usize,
    /// The first device has these alone.
    embedding_bytes: usize,
    layers_run: usize,
    splits_logits: bool,
}

impl Slicing {
    fn new(workload: &Workload, device_count: usize, preferred_granule: u64) -> Self {
        let mut slicing = Self::default();
        let mut earlier_layers = BTreeMap::new();
        for (layer, entry) in workload.model.sizes.layers.iter().zip(&workload.entries[1..]) {
            let kind = entry.kind.and_then(Kind::named);
            let is_recurrent = kind.is_some_and(|kind| kind.has(Part::State) && !kind.has(Part::Context));
            let slides = kind.is_some_and(|kind| kind.has(Part::Window));
            let alike: &mut usize = earlier_layers.entry((is_recurrent, slides)).or_default();
            let rotation = *alike % device_count;
            *alike += 1;

            let runs = !workload.model.is_draft_layer(layer.number);
            let read_bytes =
                |weights: Weights| if runs { weights.read_bytes(workload.active_share(layer.number)) } else { 0 };
            let new_sublayer = |weights: Weights, granule: u64| Sublayer {
                weight_bytes: weights.bytes,
                kv_bytes: 0,
                read_bytes: read_bytes(weights),
                width: if weights.width > 0 { weights.width } else { DEFAULT_WIDTH },
                granule,
                rotation,
            };
            let column_granule =
                |weights: Weights| least_common_multiple(weights.block_elements.max(1), preferred_granule);
            let feed_forward = new_sublayer(layer.feed_forward, column_granule(layer.feed_forward));
            let mut attention = new_sublayer(layer.attention, column_granule(layer.attention));
            let kv_heads = workload.model.settings.number(KV_HEADS, layer.number).ok().flatten().unwrap_or(0);
            if !is_recurrent && kv_heads > 0 {
                attention.width = attention.width.clamp(kv_heads, 1 << 40);
                attention.granule = head_granule(
                    attention.width / kv_heads,
                    layer.attention.block_elements,
                    preferred_granule,
                    device_count,
                );
            }
            attention.kv_bytes = entry.kv_bytes;
            attention.read_bytes = entry.read_bytes - feed_forward.read_bytes - read_bytes(layer.other);

            slicing.add(attention);
            slicing.add(feed_forward);
            slicing.copied_bytes += layer.other.bytes;
            slicing.copied_read_bytes += read_bytes(layer.other);
            slicing.layers_run += usize::from(runs);
        }
        slicing.add_ends(workload, device_count);
        slicing
    }

    /// Merges sublayers that are cut at the same places, which leaves few for the search to go through.
    fn add(&mut self, new: Sublayer) {
        let cuts = |sublayer: &Sublayer| (sublayer.width, sublayer.granule, sublayer.rotation);
        match self.sublayers.iter_mut().find(|sublayer| cuts(sublayer) == cuts(&new)) {
            Some(alike) => {
                alike.weight_bytes += new.weight_bytes;
                alike.kv_bytes += new.kv_bytes;
                alike.read_bytes += new.read_bytes;
            }
            None => self.sublayers.push(new),
        }
    }

    /// Adds the embedding and the head. A head with the embedding's matrix is copied, and one with its own is cut.
    fn add_ends(&mut self, workload: &Workload, device_count: usize) {
        let head = &workload.entries[workload.head()];
        self.splits_logits = head.copy_bytes == 0;
        if self.splits_logits {
            self.sublayers.push(Sublayer {
                weight_bytes: head.weight_bytes,
                kv_bytes: 0,
                read_bytes: head.read_bytes,
                width: workload.model.sizes.token_embedding.rows.max(TOTAL_SHARES as u64),
                granule: 1,
                rotation: self.layers_run % device_count,
            });
        } else {
            self.copied_bytes += head.weight_bytes + head.copy_bytes;
            self.copied_read_bytes += head.read_bytes;
        }
        if workload.engine != Some(Engine::LlamaCpp) {
            self.embedding_bytes = workload.entries[0].weight_bytes - head.copy_bytes;
        }
    }
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

fn least_common_multiple(a: u64, b: u64) -> u64 {
    a / greatest_common_divisor(a, b) * b
}

/// The width of the fewest groups of heads that are whole blocks, and are wide enough for fast kernels.
fn head_granule(group_width: u64, block_elements: u64, preferred: u64, device_count: usize) -> u64 {
    let mut block = block_elements.max(1);
    while block < preferred && block * (device_count as u64) < group_width {
        block *= 2;
    }
    least_common_multiple(group_width, block)
}

/// The outcome of one choice of shares.
struct Candidate {
    shares: Vec<Share>,
    /// The bytes by which the devices exceed their budgets.
    excess_bytes: usize,
    /// Whether some device has no slice of any cache, which older builds of llama.cpp do not survive.
    leaves_device_without_cache: bool,
    /// How far the older rule's outcome is beyond [`TOLERANCE`].
    disagreement: f64,
    seconds: f64,
    /// This device is furthest over its budget, or else the busiest.
    worst_device: usize,
}

impl Candidate {
    fn is_better_than(&self, other: &Self) -> bool {
        self.sort_key() < other.sort_key()
    }

    /// The lowest key is the best.
    fn sort_key(&self) -> (usize, bool, f64, f64) {
        (self.excess_bytes, self.leaves_device_without_cache, self.disagreement, self.seconds)
    }
}

struct Search<'a> {
    newer: Slicing,
    older: Slicing,
    traffic: Traffic<'a>,
    indexes: &'a [usize],
    devices: Vec<&'a Device>,
}

impl Search<'_> {
    fn evaluate(&self, parts: &[usize]) -> Candidate {
        let mut candidate = self.evaluate_by(&self.newer, parts);
        let older = self.evaluate_by(&self.older, parts);
        candidate.excess_bytes = candidate.excess_bytes.max(older.excess_bytes);
        candidate.leaves_device_without_cache |= older.leaves_device_without_cache;
        let difference = |one: usize, other: usize| one.abs_diff(other) as f64 / one.max(1) as f64;
        for (share, older_share) in candidate.shares.iter().zip(&older.shares) {
            let in_weights = difference(share.weight_bytes, older_share.weight_bytes);
            let in_cache = difference(share.kv_bytes, older_share.kv_bytes);
            candidate.disagreement = candidate.disagreement.max(in_weights.max(in_cache) - TOLERANCE);
        }
        candidate
    }

    fn evaluate_by(&self, slicing: &Slicing, parts: &[usize]) -> Candidate {
        let count = parts.len();
        let total: usize = parts.iter().sum();
        let mut shares =
            Vec::from_iter(self.indexes.iter().zip(parts).map(|(&device, &part)| Share::empty(device, part)));
        let mut busy =
            Vec::from_iter(self.devices.iter().map(|device| slicing.copied_read_bytes as f64 / device.speed));
        let mut seconds = busy.iter().copied().fold(0.0, f64::max);
        for share in &mut shares {
            share.weight_bytes = slicing.copied_bytes;
        }
        shares[0].weight_bytes += slicing.embedding_bytes;

        for sublayer in &slicing.sublayers {
            let mut start = 0;
            let mut parts_so_far = 0;
            let mut slowest: f64 = 0.0;
            for turn in 0..count {
                let device = (turn + sublayer.rotation) % count;
                parts_so_far += parts[device];
                let exact_end = sublayer.width.saturating_mul(parts_so_far as u64) / total as u64;
                let end = if turn + 1 == count { sublayer.width } else { exact_end - exact_end % sublayer.granule };
                let fraction = (end - start) as f64 / sublayer.width as f64;
                start = end;
                shares[device].weight_bytes += (sublayer.weight_bytes as f64 * fraction).round() as usize;
                shares[device].kv_bytes += (sublayer.kv_bytes as f64 * fraction).round() as usize;
                let time = sublayer.read_bytes as f64 * fraction / self.devices[device].speed;
                busy[device] += time;
                slowest = slowest.max(time);
            }
            seconds += slowest;
        }
        let remote_logits = if slicing.splits_logits { 1.0 - parts[0] as f64 / total as f64 } else { 0.0 };
        seconds += self.traffic.by_tensors(count, slicing.layers_run, remote_logits);

        let excess = |device: usize| shares[device].bytes().saturating_sub(self.devices[device].budget_bytes);
        let worst_device = (0..count).max_by_key(|&device| (excess(device), busy[device].to_bits())).unwrap_or(0);
        let excess_bytes = (0..count).map(excess).sum();
        let leaves_device_without_cache =
            shares.iter().any(|share| share.kv_bytes == 0) && shares.iter().any(|share| share.kv_bytes > 0);
        Candidate { shares, excess_bytes, leaves_device_without_cache, disagreement: 0.0, seconds, worst_device }
    }

    /// Moves shares from and to the worst device, in ever smaller steps, for as long as that helps.
    fn improve(&self, parts: &[usize]) -> Candidate {
        let mut best = self.evaluate(parts);
        for step in SEARCH_STEPS {
            while let Some(better) = self.best_move(&best, step) {
                best = better;
            }
        }
        best
    }

    fn best_move(&self, current: &Candidate, step: usize) -> Option<Candidate> {
        let worst = current.worst_device;
        let others = (0..self.devices.len()).filter(|&other| other != worst);
        let moves = others.flat_map(|other| [(worst, other), (other, worst)]);
        let mut best = None;
        for (giver, taker) in moves.filter(|&(giver, _)| current.shares[giver].share > step) {
            let mut parts = Vec::from_iter(current.shares.iter().map(|share| share.share));
            parts[giver] -= step;
            parts[taker] += step;
            let candidate = self.evaluate(&parts);
            if candidate.is_better_than(best.as_ref().unwrap_or(current)) {
                best = Some(candidate);
            }
        }
        best
    }

    fn in_proportion_to(&self, measure: impl Fn(&Device) -> f64) -> Vec<usize> {
        let total: f64 = self.devices.iter().map(|device| measure(device)).sum();
        self.devices
            .iter()
            .map(|device| ((TOTAL_SHARES as f64 * measure(device) / total).round() as usize).max(1))
            .collect()
    }
}

/// Returns the fastest split over all these devices that the search finds, if it finds one that fits.
pub fn fastest(workload: &Workload, cluster: &Cluster, indexes: &[usize]) -> Option<Split> {
    let search = Search {
        newer: Slicing::new(workload, indexes.len(), NEWER_GRANULE),
        older: Slicing::new(workload, indexes.len(), OLDER_GRANULE),
        traffic: Traffic::new(workload, cluster, indexes)?,
        indexes,
        devices: indexes.iter().map(|&index| &cluster.devices[index]).collect(),
    };
    let measures: [fn(&Device) -> f64; 3] = [|_| 1.0, |device| device.speed, |device| device.budget_bytes as f64];
    let candidates = measures.into_iter().map(|measure| search.improve(&search.in_proportion_to(measure)));
    let mut best =
        candidates.reduce(|best, candidate| if candidate.is_better_than(&best) { candidate } else { best })?;
    if best.excess_bytes > 0 || best.leaves_device_without_cache {
        return None;
    }
    let divisor = best.shares.iter().fold(0, |divisor, share| greatest_common_divisor(divisor, share.share as u64));
    for share in &mut best.shares {
        share.share /= divisor as usize;
    }
    Some(Split {
        method: Method::Tensors,
        tokens_per_second: None,
        seconds: best.seconds,
        devices: best.shares,
        device_for_entry: Vec::new(),
    })
}
