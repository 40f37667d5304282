//! Recognises kinds of processor by their features, where the kind decides how bytes are best moved.

/// Whether this is an x86-64 CPU with the feature.
macro_rules! has_feature {
    ($feature:tt) => {{
        #[cfg(target_arch = "x86_64")]
        let has_feature = is_x86_feature_detected!($feature);
        #[cfg(not(target_arch = "x86_64"))]
        let has_feature = false;
        has_feature
    }};
}

/// Whether this is one of Intel's servers from Skylake to Cooper Lake.
///
/// They slow down for 512-bit instructions. On them, prefetches keep more cache lines moving at once than `rep movsb` or
/// streaming stores do.
#[inline(always)]
pub fn is_skylake() -> bool {
    has_feature!("avx512f") && !has_feature!("avx512vbmi")
}

/// Whether this is an AMD processor from Zen 3 on. Intel's have no SSE4a, and earlier Zens have no VAES.
#[inline(always)]
pub fn is_recent_zen() -> bool {
    has_feature!("sse4a") && has_feature!("vaes")
}

/// Whether a reader that will soon overwrite cache lines should fetch them with a prefetch for writing.
///
/// On Intel's servers, reading a line that another core has written leaves it shared, so writing it next costs a second
/// round trip.
pub fn prefers_write_prefetch() -> bool {
    has_feature!("avx512f") && !has_feature!("sse4a")
}

/// Whether streaming stores are the best way to overwrite cache lines that another core has read.
///
/// On AMD's processors, ordinary stores to such lines are several times slower than going through memory, most of all
/// between chiplets. So a writer that cannot swap buffers with its reader does better to stream. Within one chiplet of Zen
/// 3 streaming is slower, but ranks that divide a processor's cores among them seldom share a chiplet.
pub fn prefers_streaming_over_shared_lines() -> bool {
    is_recent_zen()
}

/// Whether streaming stores beat a plain copy for a buffer that is too large for the caches.
///
/// On Intel's processors, streaming stores that are narrower than a cache line gain next to nothing.
#[inline(always)]
pub fn has_fast_streaming_stores() -> bool {
    has_feature!("avx512f") || is_recent_zen()
}
