//! Checks that no model file's header or config makes the readers of `gxcl plan` panic, hang or exhaust memory.
#![no_main]

#[allow(dead_code)]
#[path = "../../cli/src/plan/model/mod.rs"]
mod model;
#[allow(dead_code)]
#[path = "../../cli/src/size.rs"]
mod size;

/// The readers are told that the file is this long, as if the tensors' data followed the header.
const CLAIMED_FILE_BYTES: u64 = 1 << 40;
const TOKENS: u64 = 1 << 20;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let as_gguf = [b"GGUF\x03\0\0\0", bytes].concat();
    let as_safetensors = [&bytes.len().to_le_bytes(), bytes].concat();
    for file in [bytes, &as_gguf, &as_safetensors] {
        let mut tally = Default::default();
        let mut settings = Default::default();
        let read =
            model::reader::read_header(std::io::Cursor::new(file), CLAIMED_FILE_BYTES, &mut tally, &mut settings);
        if let Ok(sizes) = read.and_then(|_| tally.finish()) {
            assert!(!sizes.layers.is_empty());
            assert!(sizes.layers.is_sorted_by_key(|layer| layer.number));
            for layer in &sizes.layers {
                let _ = model::cache::metadata::layer_cache(&settings, layer.number).map(|cache| cache.bytes(TOKENS));
            }
        }
    }
    if let Ok(document) = model::json::read_document(bytes) {
        let config = model::cache::defaults::fill_in(model::settings::Settings::from_config(document));
        let _ = model::cache::config::layer_cache(&config, 1).map(|cache| cache.bytes(TOKENS));
    }
});
