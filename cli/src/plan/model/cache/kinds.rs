//! The kinds of layer, and the buffers that each keeps between tokens.

use anyhow::Result;

/// Keys and values are taken to have 16 bits, and recurrent states 32.
pub const HALF_BYTES: u64 = 2;
pub const FLOAT_BYTES: u64 = 4;

/// llama.cpp rounds the tokens of each cache up to a multiple of this.
const LLAMA_CPP_PADDING: u64 = 256;
/// llama.cpp keeps a batch of this many tokens beside each window.
const LLAMA_CPP_BATCH: u64 = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    /// Keys and values, or one latent vector, for every token.
    Context,
    /// Keys and values, or one latent vector, for the last tokens only.
    Window,
    /// The keys by which sparse attention chooses the tokens that it reads.
    Index,
    /// One vector for each group of tokens.
    Compressed,
    /// The last inputs of a convolution and the state of a recurrence, whose size does not depend on the context.
    State,
    /// Keys and values of the encoder's output.
    Encoder,
}

pub struct Kind {
    /// The first name is the one that transformers uses today.
    pub names: &'static [&'static str],
    parts: &'static [Part],
}

pub const FULL: &str = "full_attention";
pub const SLIDING: &str = "sliding_attention";
pub const CHUNKED: &str = "chunked_attention";
pub const INDEXED: &str = "indexed_attention";
pub const COMPRESSED_SPARSE: &str = "compressed_sparse_attention";
pub const HEAVILY_COMPRESSED: &str = "heavily_compressed_attention";
pub const LINEAR: &str = "linear_attention";
pub const HYBRID: &str = "hybrid";
pub const HYBRID_SLIDING: &str = "hybrid_sliding";
pub const CROSS: &str = "cross_attention";
pub const NONE: &str = "none";

#[rustfmt::skip]
const KINDS: &[Kind] = &[
    Kind { parts: &[Part::Context],                               names: &[FULL, "attention", "global"] },
    Kind { parts: &[Part::Window],                                names: &[SLIDING, "window_attention", "local"] },
    Kind { parts: &[Part::Window],                                names: &[CHUNKED] },
    Kind { parts: &[Part::Context, Part::Index],                  names: &[INDEXED, "deepseek_sparse_attention",
                                                                           "qwen_sparse_attention", "minimax_m3_sparse"] },
    Kind { parts: &[Part::Window, Part::Compressed, Part::Index], names: &[COMPRESSED_SPARSE] },
    Kind { parts: &[Part::Window, Part::Compressed],              names: &[HEAVILY_COMPRESSED] },
    Kind { parts: &[Part::State],                                 names: &[LINEAR, "mamba", "recurrent"] },
    Kind { parts: &[Part::State],                                 names: &["conv"] },
    Kind { parts: &[Part::Context, Part::State],                  names: &[HYBRID] },
    Kind { parts: &[Part::Window, Part::State],                   names: &[HYBRID_SLIDING] },
    Kind { parts: &[Part::Context, Part::Encoder],                names: &[CROSS] },
    Kind { parts: &[],                                            names: &[NONE, "moe", "mlp", "dummy"] },
];

impl Kind {
    pub fn named(name: &str) -> Option<&'static Self> {
        KINDS.iter().find(|kind| kind.names.contains(&name))
    }

    pub fn has(&self, part: Part) -> bool {
        self.parts.contains(&part)
    }

    /// Counts the vectors that a layer keeps for the tokens that do not yet make a whole group of `ratio`.
    pub fn uncompressed_vectors(&self, ratio: u64) -> u64 {
        // Each token has a vector and a gate. The sparse kind's groups overlap, which doubles those and the tokens.
        if self.has(Part::Index) { 8 * ratio } else { 2 * ratio }
    }
}

/// DeepSeek V4 gives a layer's kind by the number of tokens that it compresses into one.
pub fn for_compression_ratio(ratio: u64) -> &'static str {
    match ratio {
        0 => SLIDING,
        1..=4 => COMPRESSED_SPARSE,
        _ => HEAVILY_COMPRESSED,
    }
}

/// Multiplies sizes from a model's files, which may be absurd.
pub fn product<const N: usize>(factors: [u64; N]) -> u64 {
    // The limit leaves room to add a few products.
    factors.into_iter().fold(1, u64::saturating_mul).min(1 << 56)
}

#[derive(Clone, Copy)]
pub enum Rows {
    /// There is a row for each group of this many tokens.
    OnePer(u64),
    /// There is a row for each token, up to this many.
    Last(u64),
    Fixed(u64),
}

#[derive(Clone, Copy)]
pub struct Buffer {
    pub row_bytes: u64,
    pub rows: Rows,
    /// Sparse attention reads only this many rows for a token.
    pub rows_read: Option<u64>,
}

impl Buffer {
    pub fn new(row_bytes: u64, rows: Rows) -> Self {
        Self { row_bytes, rows, rows_read: None }
    }

    pub fn fixed(bytes: u64) -> Self {
        Self::new(bytes, Rows::Fixed(1))
    }

    fn rows(&self, tokens: u64) -> u64 {
        match self.rows {
            Rows::OnePer(group) => tokens.div_ceil(group.max(1)),
            Rows::Last(window) => tokens.min(window),
            Rows::Fixed(rows) => rows,
        }
    }

    fn rows_in_llama_cpp(&self, tokens: u64) -> u64 {
        match self.rows {
            Rows::OnePer(_) => self.rows(tokens).next_multiple_of(LLAMA_CPP_PADDING),
            Rows::Last(window) => tokens.min(window + LLAMA_CPP_BATCH).next_multiple_of(LLAMA_CPP_PADDING),
            Rows::Fixed(rows) => rows,
        }
    }
}

pub struct LayerCache {
    pub kind: &'static str,
    pub buffers: Vec<Buffer>,
    /// Says why the size is a guess, if it is one.
    pub doubt: Option<String>,
}

impl LayerCache {
    pub fn none() -> Self {
        Self { kind: NONE, buffers: Vec::new(), doubt: None }
    }

    /// Builds the cache of the kind with this name. An unknown kind counts as full attention.
    pub fn new(name: &str, buffers_of: impl Fn(&Kind, Part) -> Result<Vec<Buffer>>) -> Result<Self> {
        let known_kind = Kind::named(name);
        let kind = known_kind.unwrap_or(&KINDS[0]);
        let mut cache = Self { kind: kind.names[0], ..Self::none() };
        if known_kind.is_none() {
            cache.doubt = Some(format!(
                "the layer type \"{:.40}\" is unknown, and counts as full attention",
                name.escape_debug().to_string()
            ));
        }
        for &part in kind.parts {
            match buffers_of(kind, part) {
                Ok(buffers) => cache.buffers.extend(buffers),
                // A state is small beside the keys and values of a long context, so the rest is still worth having.
                Err(error) if part == Part::State => {
                    cache.doubt = Some(format!("the fixed state is left out, since {error}"))
                }
                Err(error) => return Err(error),
            }
        }
        Ok(cache)
    }

    fn sum(&self, rows: impl Fn(&Buffer) -> u64) -> usize {
        self.buffers.iter().map(|buffer| product([buffer.row_bytes, rows(buffer)])).sum::<u64>() as usize
    }

    pub fn bytes(&self, tokens: u64) -> usize {
        self.sum(|buffer| buffer.rows(tokens))
    }

    pub fn bytes_in_llama_cpp(&self, tokens: u64) -> usize {
        self.sum(|buffer| buffer.rows_in_llama_cpp(tokens))
    }

    /// The bytes that a token reads after this many others.
    pub fn read_bytes(&self, tokens: u64) -> usize {
        self.sum(|buffer| buffer.rows(tokens).min(buffer.rows_read.unwrap_or(u64::MAX)))
    }
}
