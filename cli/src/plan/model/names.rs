//! Tells from a tensor's name what it is for. The words are those of GGUF and of the usual architectures in transformers.
//!
//! A name with a number between dots, such as `model.layers.7.mlp`, belongs to layer 7 of the *stack* `model.layers`.

const OUTPUT_PROJECTIONS: &[&str] =
    &["lm_head", "output", "embed_out", "head", "unembed", "proj_out", "classifier", "score"];
#[rustfmt::skip]
const FINAL_NORMS: &[&str] = &[
    "output_norm", "ln_f", "norm", "norm_f", "ln_out", "final_norm", "final_layernorm", "final_layer_norm", "pooler",
    "embedding_norm", "token_embd_norm",
];
#[rustfmt::skip]
const TOKEN_EMBEDDINGS: &[&str] = &[
    "token_embd", "embed_tokens", "wte", "word_embeddings", "embed_in", "shared", "embeddings", "embedding",
    "tok_embeddings", "embed", "emb",
];
const ROUTED_EXPERTS: &[&str] = &["experts", "switch_mlp"];
/// These modules hold all experts in one tensor, without a word that says so.
const STACKED_EXPERTS: &[&str] = &[
    "block_sparse_moe.input_linear",
    "block_sparse_moe.output_linear",
    "moe.up_proj",
    "moe.gate_proj",
    "moe.down_proj",
];
const ATTENTION_OUTPUTS: &[&str] = &["attn_output", "ssm_out", "o_proj", "out_proj"];
const FEED_FORWARD_OUTPUTS: &[&str] = &["ffn_down", "ffn_down_exps", "down_proj"];

/// The part of a layer that a tensor is in. A split by tensors cuts the first two, and copies the rest to each device.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sublayer {
    Attention,
    FeedForward,
    Other,
}

pub struct Name<'a> {
    text: &'a str,
    words: Vec<&'a str>,
}

impl<'a> Name<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, words: text.split('.').collect() }
    }

    fn has_any(&self, wanted: &[&str]) -> bool {
        self.words.iter().any(|word| wanted.contains(word))
    }

    /// Returns the stack and the layer's number, which is the first word that is a number.
    pub fn layer(&self) -> Option<(String, usize)> {
        let mut words = self.words.iter().enumerate();
        words.find_map(|(index, word)| word.parse().ok().map(|number| (self.words[..index].join("."), number)))
    }

    /// The module that owns the tensor, or the tensor itself if it is no module's weight or bias.
    pub fn module(&self) -> &'a str {
        match self.text.rsplit_once('.') {
            Some((module, last)) if last.starts_with("weight") || last == "bias" => module,
            _ => self.text,
        }
    }

    /// Encoders, vision towers and embeddings have norms and heads of the usual names, which run before the layers.
    fn runs_first(&self) -> bool {
        ["vis", "audio", "embeddings"].iter().any(|part| self.text.contains(part)) || self.has_any(&["encoder", "enc"])
    }

    pub fn is_output_projection(&self) -> bool {
        self.has_any(OUTPUT_PROJECTIONS) && !self.runs_first()
    }

    pub fn is_final_norm(&self) -> bool {
        self.has_any(FINAL_NORMS) && !self.runs_first()
    }

    pub fn is_token_embedding(&self) -> bool {
        TOKEN_EMBEDDINGS.contains(&self.module().rsplit('.').next().unwrap_or_default())
    }

    pub fn is_routed_expert(&self) -> bool {
        self.has_any(ROUTED_EXPERTS)
            || self.words.iter().any(|word| word.ends_with("_exps"))
            || STACKED_EXPERTS.iter().any(|module| self.text.contains(module))
    }

    /// Older checkpoints store the causal mask under this name, with four dimensions.
    pub fn may_be_causal_mask(&self) -> bool {
        self.text.ends_with("attn.bias") || self.text.ends_with("attention.bias")
    }

    pub fn sublayer(&self) -> Sublayer {
        let has_part = |parts: &[&str]| parts.iter().any(|part| self.text.contains(part));
        if has_part(&["norm", "ln_", "ffn_gate_inp", "router", "mlp.gate.", "moe.gate."]) {
            Sublayer::Other
        } else if has_part(&["attn", "attention", "ssm_"]) {
            Sublayer::Attention
        } else if has_part(&["ffn_", "mlp", "feed_forward", "moe", "experts", ".fc"]) {
            Sublayer::FeedForward
        } else {
            Sublayer::Other
        }
    }

    /// Whether this is the last matrix of a sublayer, whose rows span the dimension that a split by tensors cuts.
    pub fn is_sublayer_output(&self) -> bool {
        (self.has_any(ATTENTION_OUTPUTS) || self.has_any(FEED_FORWARD_OUTPUTS)) && self.text.ends_with(".weight")
    }
}
