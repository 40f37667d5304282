//! Sleeps and reads clocks.

pub use std::time::Duration;

pub fn sleep_ms(milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(milliseconds));
}

/// Keeps a rank alive and out of any call until its parent kills it.
pub fn sleep_until_killed() -> ! {
    loop {
        sleep_ms(1_000_000);
    }
}

/// Reads the monotonic clock, whose readings can be compared between processes.
pub fn now() -> Duration {
    read_clock(libc::CLOCK_MONOTONIC)
}

pub fn read_clock(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
