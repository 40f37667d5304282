//! No header makes the readers of `gxcl plan` panic, hang or exhaust memory.
#![no_main]

#[allow(dead_code)]
#[path = "../../cli/src/plan/model/mod.rs"]
mod model;
#[allow(dead_code)]
#[path = "../../cli/src/size.rs"]
mod size;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let as_gguf = [b"GGUF\x03\0\0\0", bytes].concat();
    let as_safetensors = [&bytes.len().to_le_bytes(), bytes].concat();
    for file in [bytes, &as_gguf, &as_safetensors] {
        let (mut tally, mut attention) = Default::default();
        // As if the data followed.
        let read = model::read_header(std::io::Cursor::new(file), 1 << 40, &mut tally, &mut attention);
        if let Ok(model) = read.and_then(|_| tally.finish()) {
            assert!(!model.layers.is_empty() && model.layers.is_sorted());
            (0..model.layers.len()).for_each(|layer| _ = attention.cache_bytes(layer));
        }
    }
});
