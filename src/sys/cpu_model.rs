//! What kind of processor this is, where that decides how bytes are best moved.

macro_rules! has {
    ($feature:tt) => {{
        #[cfg(target_arch = "x86_64")]
        let has = is_x86_feature_detected!($feature);
        #[cfg(not(target_arch = "x86_64"))]
        let has = false;
        has
    }};
}

/// Intel's servers from Skylake to Cooper Lake. They slow down for 512-bit instructions, and neither `rep movsb` nor
/// streaming stores keep as many lines in flight there as prefetches do.
#[inline(always)]
pub fn is_skylake() -> bool {
    has!("avx512f") && !has!("avx512vbmi")
}

/// AMD's from Zen 3 on. Intel's have no SSE4a, and earlier Zens no VAES.
#[inline(always)]
pub fn is_recent_zen() -> bool {
    has!("sse4a") && has!("vaes")
}

/// On Intel's servers, reading a line that another core has written leaves it shared, so that writing it next costs a
/// second round trip. There a reader that will write the lines does better to *claim* them, by a prefetch for writing.
pub fn claims_pay() -> bool {
    has!("avx512f") && !has!("sse4a")
}

/// On AMD's, overwriting lines that another core has read is several times slower than going through memory, most of
/// all between chiplets. There a writer that cannot trade places with its reader does better to stream. Within one
/// chiplet of Zen 3 that is a loss, but ranks that share out a processor's cores seldom share a chiplet.
pub fn streams_pay() -> bool {
    is_recent_zen()
}

/// Whether streaming stores beat a plain copy to memory. On Intel's, those narrower than a line gain next to nothing.
#[inline(always)]
pub fn streams_well() -> bool {
    has!("avx512f") || is_recent_zen()
}
