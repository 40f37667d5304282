use std::time::{Duration, Instant};

/// Time as a waiting rank sees it. Such a rank reads it at least every 20 ms, so a longer gap means that the process
/// was stopped or had other work, and little of it counts.
#[derive(Default)]
pub struct Stopwatch {
    last_read: Option<Instant>,
    elapsed: Duration,
}

impl Stopwatch {
    const LONGEST_GAP: Duration = Duration::from_millis(50);

    /// The time that has counted since the first reading.
    pub fn read(&mut self, now: Instant) -> Duration {
        let gap = self.last_read.replace(now).map_or(Duration::ZERO, |last| now.saturating_duration_since(last));
        self.elapsed += gap.min(Self::LONGEST_GAP);
        self.elapsed
    }
}
