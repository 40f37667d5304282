//! Makes one kind of copy again and again, by the method that has proved fastest for it.

use super::copy::{CopyMethod, MIN_TUNED_BYTES, STREAMING_PENALTY, Tuner};
use super::view::{View, ViewMut};

/// Copies through one copier should be alike in where their source and target are cached.
pub struct TunedCopier {
    tuner: Tuner,
    methods: &'static [CopyMethod],
    streaming_penalty: f32,
}

impl TunedCopier {
    /// Makes a copier for targets that another core reads next.
    pub fn for_peer() -> Self {
        Self { tuner: Tuner::default(), methods: &CopyMethod::ALL, streaming_penalty: STREAMING_PENALTY }
    }

    /// Makes a copier for this rank's own output. See [`super::copy::exceeds_caches`] for when that may be streamed.
    pub fn for_output(may_stream: bool) -> Self {
        let [through_caches @ .., _streaming] = &CopyMethod::ALL;
        let methods: &[CopyMethod] = if may_stream { &CopyMethod::ALL } else { through_caches };
        Self { tuner: Tuner::default(), methods, streaming_penalty: 1.0 }
    }

    /// Copies as [`ViewMut::copy_from`] does.
    #[inline]
    pub fn copy(&mut self, target: ViewMut, source: View) {
        if source.len() < MIN_TUNED_BYTES || target.overlaps(source) {
            return target.copy_from(source);
        }
        let choice = self.tuner.choose(self.methods.len());
        let method = self.methods[usize::from(choice.candidate)];
        let penalty = if method == CopyMethod::Stream { self.streaming_penalty } else { 1.0 };
        self.tuner.run(choice, source.len(), penalty, || target.copy_with_method(Some(method), source));
    }
}
