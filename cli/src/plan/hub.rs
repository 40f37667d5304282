//! Reads a repository on the Hugging Face Hub, as `huggingface_hub` finds and authenticates it.

use super::http::Client;
use super::model::files::{USUAL_NAMES, is_side_file};
use super::model::folder::{Folder, OpenFile};
use super::model::json;
use anyhow::{Context, Result, bail, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use std::path::{Component, Path, PathBuf};

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const PREFIXES: [&str; 5] = ["hf://", "https://huggingface.co/", "https://hf.co/", "huggingface.co/", "hf.co/"];
const MODEL_EXTENSIONS: [&str; 3] = [".gguf", ".safetensors", ".json"];
const ESCAPED_IN_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// A model's name: `OWNER/NAME`, with an optional `/FILE` or `:QUANTISATION`, or the address of its page.
#[derive(Debug, PartialEq)]
pub struct ModelName {
    pub repository: String,
    pub revision: Option<String>,
    pub file: Option<String>,
    /// The names of the wanted files have this word, such as `Q4_K_M`.
    pub tag: Option<String>,
}

impl ModelName {
    /// Returns `None` for text that is more likely a mistyped path, which must not be sent to a server.
    pub fn parse(text: &str) -> Option<Self> {
        let after_prefix = PREFIXES.iter().find_map(|prefix| text.strip_prefix(prefix));
        let name = after_prefix.map_or(text, |rest| rest.split('?').next().unwrap_or(rest));
        let (name, tag) = name.split_once(':').map_or((name, None), |(name, tag)| (name, Some(tag.to_owned())));
        let words: Vec<&str> = name.trim_end_matches('/').split('/').collect();
        let (repository, rest) = words.split_at(words.len().min(2));
        let is_word = |word: &&str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric())
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
                && !MODEL_EXTENSIONS.iter().any(|extension| word.ends_with(extension))
        };
        if !repository.iter().all(is_word) || (after_prefix.is_none() && Path::new(words[0]).exists()) {
            return None;
        }
        let (revision, file) = match rest {
            ["blob" | "resolve" | "tree", revision, file @ ..] => (Some((*revision).to_owned()), file),
            file => (None, file),
        };
        let file = (!file.is_empty()).then(|| file.join("/"));
        Some(Self { repository: repository.join("/"), revision, file, tag })
    }

    /// Returns the path within the repository if it names a model's file, and `None` if it names a folder.
    pub fn model_file(&self) -> Option<&str> {
        self.file.as_deref().filter(|file| MODEL_EXTENSIONS.iter().any(|extension| file.ends_with(extension)))
    }

    /// Picks those of a repository's files that this name can mean.
    pub fn candidates(&self, mut files: Vec<String>) -> Vec<String> {
        files.retain(|file| !is_side_file(file));
        if let Some(folder) = &self.file {
            files.retain(|file| Path::new(file).starts_with(folder));
        }
        if let Some(tag) = &self.tag {
            files.retain(|file| has_tag(file, tag));
        }
        // Subfolders mostly hold exports of the model at the top.
        let is_top_model =
            |file: &String| !file.contains('/') && (file.ends_with(".gguf") || file.ends_with(".safetensors"));
        if files.iter().any(is_top_model) {
            files.retain(|file| !file.contains('/'));
        }
        files
    }
}

/// The tag must stand between separators, so that `F16` does not match `BF16`, nor `Q2_K` `Q2_K_L`.
fn has_tag(file: &str, tag: &str) -> bool {
    let separate = |text: &str| format!("-{}-", text.to_lowercase().replace(['.', '/'], "-"));
    separate(file).contains(&separate(tag))
}

pub struct Repository {
    client: Client,
    endpoint: String,
    name: String,
    revision: String,
}

impl Repository {
    pub fn new(name: &ModelName) -> Result<Self> {
        ensure!(!is_switched_on("HF_HUB_OFFLINE"), "HF_HUB_OFFLINE forbids asking Hugging Face");
        let endpoint = variable("HF_ENDPOINT").unwrap_or(DEFAULT_ENDPOINT.to_owned()).trim_end_matches('/').to_owned();
        let client = Client::new(&endpoint, token()).context("HF_ENDPOINT is not valid")?;
        let revision = escape(name.revision.as_deref().unwrap_or("main"));
        Ok(Self { client, endpoint, name: name.repository.clone(), revision })
    }

    /// Mirrors often serve files without a listing, so the usual names are tried.
    fn usual_file(&self) -> Option<String> {
        USUAL_NAMES.into_iter().find(|name| self.open(Path::new(name)).is_ok()).map(str::to_owned)
    }
}

impl Folder for Repository {
    fn list(&self) -> Result<Vec<String>> {
        #[derive(serde::Deserialize)]
        struct Listing {
            siblings: Vec<Sibling>,
        }
        #[derive(serde::Deserialize)]
        struct Sibling {
            rfilename: String,
        }
        let url = format!("{}/api/models/{}/revision/{}", self.endpoint, self.name, self.revision);
        match self.client.get(&url)?.and_then(json::read_document::<Listing>) {
            Ok(listing) => Ok(listing.siblings.into_iter().map(|file| file.rfilename).collect()),
            Err(refusal) => Ok(vec![self.usual_file().ok_or(refusal)?]),
        }
    }

    fn open(&self, name: &Path) -> Result<OpenFile<'_>> {
        let mut url = format!("{}/{}/resolve/{}", self.endpoint, self.name, self.revision);
        for component in name.components().filter(|component| *component != Component::CurDir) {
            let Component::Normal(word) = component else { bail!("it is outside the repository") };
            url.push('/');
            url.push_str(&escape(&word.to_string_lossy()));
        }
        self.client.open(url)
    }

    fn describe(&self, name: &Path) -> String {
        format!(
            "{} on {}",
            Path::new(&self.name).join(name).display().to_string().trim_end_matches('/'),
            self.client.host()
        )
    }
}

fn escape(word: &str) -> String {
    utf8_percent_encode(word, ESCAPED_IN_URL).to_string()
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn is_switched_on(name: &str) -> bool {
    variable(name).is_some_and(|value| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str()))
}

/// The token of the environment, or else the one that `hf auth login` has saved.
fn token() -> Option<String> {
    if is_switched_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
        return None;
    }
    if let Some(token) = variable("HF_TOKEN").or(variable("HUGGING_FACE_HUB_TOKEN")) {
        return Some(token);
    }
    let places = [
        ("HF_TOKEN_PATH", None),
        ("HF_HOME", Some("token")),
        ("XDG_CACHE_HOME", Some("huggingface/token")),
        ("HOME", Some(".cache/huggingface/token")),
    ];
    let (start, rest) = places.into_iter().find_map(|(name, rest)| Some((variable(name)?, rest)))?;
    let mut path = PathBuf::from(start);
    path.extend(rest);
    let saved = std::fs::read_to_string(path).ok()?;
    Some(saved.trim_start_matches('\u{FEFF}').trim().to_owned()).filter(|token| !token.is_empty())
}
