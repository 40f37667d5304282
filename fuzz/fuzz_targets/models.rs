//! Checks that no model file's header makes the readers of `gxcl plan` panic, hang or exhaust memory.
#![no_main]

#[allow(dead_code)]
#[path = "../../cli/src/plan/model/mod.rs"]
mod model;
#[allow(dead_code)]
#[path = "../../cli/src/size.rs"]
mod size;

/// The readers are told that the file is this long, as if the tensors' data followed the header.
const CLAIMED_FILE_BYTES: u64 = 1 << 40;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let as_gguf = [b"GGUF\x03\0\0\0", bytes].concat();
    let as_safetensors = [&bytes.len().to_le_bytes(), bytes].concat();
    for file in [bytes, &as_gguf, &as_safetensors] {
        let mut tally = Default::default();
        let mut attention = Default::default();
        let read = model::read_header(std::io::Cursor::new(file), CLAIMED_FILE_BYTES, &mut tally, &mut attention);
        if let Ok(model) = read.and_then(|_| tally.finish()) {
            assert!(!model.layers.is_empty());
            assert!(model.layers.is_sorted());
            for layer in 0..model.layers.len() {
                let _ = attention.cache_bytes(layer);
            }
        }
    }
});
