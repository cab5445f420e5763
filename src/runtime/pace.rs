//! How much work goes into one submission. A desktop's *watchdog* resets a GPU that one keeps busy
//! for about two seconds.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// The shortest of the usual watchdogs, which is Windows's.
const WATCHDOG: Duration = Duration::from_secs(2);
/// Leaves room for work to turn out far slower than it was measured.
const SLICES_IN_WATCHDOG: u32 = 16;
/// A submission that takes this many times too long is a reason to do better next time.
const TOO_LONG: u32 = 6;

/// A device's limits on time.
#[derive(Clone, Copy)]
pub struct Limits {
    /// How long a submission should take.
    pub slice: Duration,
    /// Whether it must.
    pub is_watched: bool,
    /// How long a launch may take.
    pub timeout: Option<Duration>,
}

impl Limits {
    pub fn new(watchdog: Option<Duration>, timeout: Option<Duration>, is_cpu: bool) -> Self {
        let is_watched = !is_cpu || watchdog.or(timeout).is_some();
        Self { slice: watchdog.unwrap_or(WATCHDOG) / SLICES_IN_WATCHDOG, is_watched, timeout }
    }

    pub fn is_too_long(self, elapsed: Duration) -> bool {
        self.is_watched && elapsed > TOO_LONG * self.slice
    }

    /// How many workgroups fit in a slice, if these took so long.
    pub fn capacity(self, workgroups: u64, elapsed: Duration) -> u64 {
        (workgroups as f64 * self.slice.div_duration_f64(elapsed)) as u64
    }
}

/// The workgroups of a shader that are known to fit in a slice. It starts as none.
#[derive(Default)]
pub struct Capacity(AtomicU64);

impl Capacity {
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    pub fn set(&self, workgroups: u64) {
        self.0.store(workgroups, Ordering::Relaxed);
    }

    pub fn raise(&self, workgroups: u64) {
        self.0.fetch_max(workgroups, Ordering::Relaxed);
    }
}

/// An amount of work, which is turned until it takes about a slice.
pub struct Dial {
    pub value: u32,
    range: (u32, u32),
    fastest: Duration,
}

impl Dial {
    /// Early work may be far cheaper than later work, so it is trusted only so far.
    const MAX_GROWTH: f64 = 8.0;

    pub fn new(value: u64, least: u32, most: u32) -> Self {
        let least = least.min(most);
        let value = value.clamp(least.into(), most.into()) as u32;
        Self { value, range: (least, most), fastest: Duration::MAX }
    }

    /// Where even the least work takes longer than a slice, the GPU may still have had room for
    /// more beside it. So the goal is never below one and a half times the fastest so far.
    pub fn learn(&mut self, amount: u32, elapsed: Duration, limits: Limits) {
        self.fastest = self.fastest.min(elapsed);
        let goal = limits.slice.max(self.fastest * 3 / 2);
        self.set(f64::from(amount) * goal.div_duration_f64(elapsed).min(Self::MAX_GROWTH));
    }

    pub fn set(&mut self, value: f64) {
        self.value = (value.ceil() as u32).clamp(self.range.0, self.range.1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sizes and times of slices on a GPU that runs `width` blocks at once, each in `latency`.
    fn slices(width: u32, latency: Duration) -> Vec<(u32, Duration)> {
        let (limits, mut dial) = (Limits::new(None, None, false), Dial::new(0, 16, 1 << 30));
        let slice = |_| {
            let (blocks, elapsed) = (dial.value, latency * dial.value.div_ceil(width));
            dial.learn(blocks, elapsed, limits);
            (blocks, elapsed)
        };
        (0..24).map(slice).collect()
    }

    #[test]
    fn quick_blocks_soon_fill_a_slice() {
        let slices = slices(1000, Duration::from_micros(10));
        assert!(slices.iter().all(|(_, elapsed)| elapsed.as_millis() <= 126), "{slices:?}");
        assert!(slices[8].1.as_millis() >= 120, "{slices:?}");
    }

    #[test]
    fn slow_blocks_still_fill_a_large_gpu_and_spare_a_small_one() {
        let latency = Duration::from_millis(300);
        assert!(slices(1000, latency)[12..].iter().all(|&(blocks, _)| blocks >= 750));
        assert!(slices(16, latency).iter().all(|&(_, elapsed)| elapsed <= 2 * latency));
    }
}
