//! Checks the ds4 functions against their rules, and the planner against brute force.
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

use gxcl::capi::{gxclResult_t::*, *};
use gxcl::placement::{Device, Entry};
use proptest::collection::vec;
use proptest::prelude::*;
use std::ptr::{null, null_mut};

const CPU: i32 = DS4_LAYER_PACK_CPU;
/// Outputs start with this value, so that a test can tell whether they were written.
const UNWRITTEN: i32 = 99;

/// The slots beyond the last GPU get huge budgets, which the packer must ignore.
fn packer_config(budgets: &[usize]) -> ds4_layer_pack_config {
    let gpu_budget_bytes = std::array::from_fn(|gpu| budgets.get(gpu).copied().unwrap_or(usize::MAX));
    ds4_layer_pack_config { gpu_budget_bytes, n_gpus: budgets.len() as i32 }
}

/// Runs the packer, and checks that it changes neither its config nor anything after its output.
fn pack(budgets: &[usize], entries: &[usize]) -> Vec<i32> {
    let config = packer_config(budgets);
    let mut placement = vec![UNWRITTEN; entries.len() + 1];
    let status =
        unsafe { ds4_compute_layer_placement(entries.as_ptr(), entries.len() as i32, &config, placement.as_mut_ptr()) };
    assert_eq!(status, 0);
    assert_eq!(placement.pop(), Some(UNWRITTEN));
    assert_eq!(config, packer_config(budgets));
    placement
}

/// The arguments of `ds4_layer_pack_print`.
#[derive(Default)]
struct Report<'a> {
    placement: &'a [i32],
    layers: i32,
    gpus: i32,
    used: Option<&'a [usize]>,
    budgets: Option<&'a [usize]>,
}

impl Report<'_> {
    /// Returns the text after the heading.
    fn print(&self) -> String {
        let Self { placement, layers, gpus, .. } = *self;
        let used = self.used.map_or(null(), <[_]>::as_ptr);
        let budgets = self.budgets.map_or(null(), <[_]>::as_ptr);
        let mut buffer = vec![0u8; 8192];
        unsafe {
            let file = libc::fmemopen(buffer.as_mut_ptr().cast(), buffer.len(), c"w".as_ptr());
            ds4_layer_pack_print(file, placement.as_ptr(), placement.len() as i32, layers, null(), used, budgets, gpus);
            // A call without a placement or without a file must do nothing.
            ds4_layer_pack_print(file, null(), 3, 1, null(), null(), null(), 1);
            ds4_layer_pack_print(null_mut(), placement.as_ptr(), 0, 1, null(), null(), null(), 1);
            libc::fclose(file);
        }
        let text = String::from_utf8(buffer).unwrap();
        text.trim_end_matches('\0').strip_prefix("multi-GPU layout:\n").unwrap().to_owned()
    }
}

/// Returns the start of a report's line for a GPU or the CPU, up to the memory usage.
fn expected_entries(placement: &[i32], tier: i32) -> String {
    let [embedding, layers @ .., output_head] = placement else { panic!("a model has at least two entries") };
    let mut line = if tier == CPU { "  CPU : ".to_owned() } else { format!("  GPU{tier}: ") };
    let held_layers: Vec<usize> = (0..layers.len()).filter(|&layer| layers[layer] == tier).collect();
    line += &match held_layers[..] {
        [] => "(no transformer layers)".to_owned(),
        [only] => format!("layer {only}"),
        [first, .., last] => format!("layers {first}-{last}"),
    };
    if *embedding == tier {
        line += " + embedding";
    }
    if *output_head == tier {
        line += " + output head";
    }
    line
}

/// Formats the usage of a full GPU with `snprintf`, as the ds4 engine does.
fn expected_usage(bytes: usize) -> String {
    let gib = bytes as f64 / f64::from(1 << 30);
    let mut buffer = [0u8; 64];
    let format = c"  (%.1f / %.1f GB)";
    let len = unsafe { libc::snprintf(buffer.as_mut_ptr().cast(), buffer.len(), format.as_ptr(), gib, gib) };
    String::from_utf8(buffer[..len as usize].to_vec()).unwrap()
}

/// Runs the planner through its C function.
fn plan(entries: &[Entry], devices: &[Device]) -> Result<Vec<i32>, gxclResult_t> {
    let bytes: Vec<usize> = entries.iter().map(|entry| entry.bytes).collect();
    let costs: Vec<u64> = entries.iter().map(|entry| entry.cost).collect();
    let budgets: Vec<usize> = devices.iter().map(|device| device.budget).collect();
    let speeds: Vec<f64> = devices.iter().map(|device| device.speed).collect();
    let mut placement = vec![UNWRITTEN; entries.len()];
    let result = unsafe {
        gxclPlanPlacement(
            bytes.as_ptr(),
            costs.as_ptr(),
            entries.len() as i32,
            budgets.as_ptr(),
            speeds.as_ptr(),
            devices.len() as i32,
            placement.as_mut_ptr(),
        )
    };
    if result == gxclSuccess { Ok(placement) } else { Err(result) }
}

/// How good a placement is. Less is better, and earlier fields count first.
#[derive(Debug, PartialEq, PartialOrd)]
struct Score {
    cpu_bytes: usize,
    cpu_cost: u64,
    slowest_time: f64,
}

/// Returns the total of the entries that a device, or the CPU, holds.
fn load_on(tier: i32, placement: &[i32], entries: &[Entry]) -> Entry {
    let mut total = Entry { bytes: 0, cost: 0 };
    for (entry, &place) in entries.iter().zip(placement) {
        if place == tier {
            total.bytes += entry.bytes;
            total.cost += entry.cost;
        }
    }
    total
}

/// Returns `None` if the placement breaks a rule.
fn score(placement: &[i32], entries: &[Entry], devices: &[Device]) -> Option<Score> {
    let tiers_exist = placement.iter().all(|tier| (CPU..devices.len() as i32).contains(tier));
    let devices_of_runs = placement.chunk_by(|a, b| a == b).map(|run| run[0]).filter(|&tier| tier != CPU);
    if !tiers_exist || !devices_of_runs.is_sorted_by(|a, b| a < b) {
        return None;
    }
    let mut slowest_time: f64 = 0.0;
    for (tier, device) in (0..).zip(devices) {
        let load = load_on(tier, placement, entries);
        if load.bytes > device.budget {
            return None;
        }
        slowest_time = slowest_time.max(load.cost as f64 / device.speed);
    }
    let cpu_load = load_on(CPU, placement, entries);
    Some(Score { cpu_bytes: cpu_load.bytes, cpu_cost: cpu_load.cost, slowest_time })
}

/// Tries every placement, by reading each number as one digit for each entry.
fn best_score(entries: &[Entry], devices: &[Device]) -> Score {
    let tiers = devices.len() + 1;
    let scores = (0..tiers.pow(entries.len() as u32)).filter_map(|number| {
        let digits = (0..entries.len() as u32).map(|position| number / tiers.pow(position) % tiers);
        let placement: Vec<i32> = digits.map(|digit| CPU + digit as i32).collect();
        score(&placement, entries, devices)
    });
    scores.min_by(|a, b| a.partial_cmp(b).unwrap()).unwrap()
}

#[test]
fn the_packer_gives_the_known_placements() {
    assert_eq!(pack(&[50, 50], &[20; 4]), [0, 0, 1, 1]);
    assert_eq!(pack(&[30, 30], &[15; 5]), [0, 0, 1, 1, CPU]);
    assert_eq!(pack(&[30, 30], &[10, 40, 10]), [0, CPU, CPU]);
    let entries = [30, 60, 40, 50, 80, 20, 20, 10, 50, 70, 90, 10, 10];
    assert_eq!(pack(&[100, 80, 50, 90, 60, 30, 80, 40], &entries), [0, 0, 1, 2, 3, 4, 4, 4, 6, CPU, CPU, CPU, CPU]);
}

#[test]
fn the_packer_checks_pointers_then_the_entry_count_then_the_gpu_count() {
    const NULL_POINTER: i32 = 1;
    const BAD_ENTRY_COUNT: i32 = 2;
    const BAD_GPU_COUNT: i32 = 3;
    let entry = 1;
    let mut output = UNWRITTEN;
    let mut status = |entries, entry_count, n_gpus| {
        let config = ds4_layer_pack_config { n_gpus, ..packer_config(&[]) };
        unsafe { ds4_compute_layer_placement(entries, entry_count, &config, &mut output) }
    };
    assert_eq!(status(null(), -1, 17), NULL_POINTER);
    assert_eq!(status(null(), 0, 1), NULL_POINTER);
    assert_eq!(status(&entry, -1, 17), BAD_ENTRY_COUNT);
    assert_eq!(status(&entry, 1, 17), BAD_GPU_COUNT);
    assert_eq!(status(&entry, 0, -1), BAD_GPU_COUNT);
    assert_eq!(status(&entry, 0, 16), 0);
    assert_eq!(output, UNWRITTEN);
    assert_eq!(unsafe { ds4_compute_layer_placement(&entry, 1, null(), &mut output) }, NULL_POINTER);
    assert_eq!(unsafe { ds4_compute_layer_placement(&entry, 1, &packer_config(&[]), null_mut()) }, NULL_POINTER);
}

#[test]
fn the_report_handles_edge_cases() {
    let one_gpu = Report { gpus: 1, ..Report::default() };
    let cases = [
        (Report::default(), ""),
        (
            Report { placement: &[0], layers: -1, budgets: Some(&[1]), ..one_gpu },
            "  GPU0: (no transformer layers) + embedding\n",
        ),
        (Report { placement: &[0, 0], ..one_gpu }, "  GPU0: (no transformer layers) + embedding + output head\n"),
        (Report { placement: &[1, 0, 1, 0], layers: 9, ..one_gpu }, "  GPU0: layers 0-2\n"),
        (Report { placement: &[0, 0, 0, CPU], layers: 1, ..Report::default() }, "  CPU : (no transformer layers)\n"),
        // A tie goes to the even digit, as in printf.
        (
            Report { placement: &[1, 0], layers: 1, used: Some(&[1 << 28]), budgets: Some(&[3 << 28]), ..one_gpu },
            "  GPU0: layer 0  (0.2 / 0.8 GB)\n",
        ),
    ];
    for (report, expected) in cases {
        assert_eq!(report.print(), expected);
    }
}

#[test]
fn unlike_the_packer_the_planner_balances_devices_and_skips_an_oversized_entry() {
    let plan_by_bytes = |entries: &[usize], budgets: [usize; 2]| {
        let mut placement = vec![UNWRITTEN; entries.len()];
        let count = entries.len() as i32;
        let result = unsafe {
            gxclPlanPlacement(entries.as_ptr(), null(), count, budgets.as_ptr(), null(), 2, placement.as_mut_ptr())
        };
        assert_eq!(result, gxclSuccess);
        placement
    };
    assert_eq!(plan_by_bytes(&[10; 4], [100, 100]), [0, 0, 1, 1]);
    assert_eq!(plan_by_bytes(&[10, 40, 10], [30, 30]), [0, CPU, 1]);
    assert_eq!(plan_by_bytes(&[15; 5], [30, 30]), [0, 0, 1, 1, CPU]);
}

#[test]
fn the_planner_refuses_only_what_is_beyond_its_limits() {
    let small = Entry { bytes: 1, cost: 1 };
    for speed in [0.0, -1.0, f64::NAN, f64::INFINITY] {
        assert_eq!(plan(&[small], &[Device { budget: 1, speed }]), Err(gxclInvalidArgument));
    }
    assert_eq!(plan(&[Entry { bytes: usize::MAX, cost: 1 }, small], &[]), Err(gxclInvalidArgument));
    assert_eq!(plan(&vec![small; 1 << 18], &[Device { budget: 1, speed: 1.0 }; 16]), Err(gxclInvalidArgument));

    let largest = Entry { bytes: usize::MAX, cost: u64::MAX };
    assert_eq!(plan(&[largest], &[Device { budget: usize::MAX, speed: 1e-100 }]), Ok(vec![0]));
}

fn small_entry() -> impl Strategy<Value = Entry> {
    (0..7usize, 0..9u64).prop_map(|(bytes, cost)| Entry { bytes, cost })
}

fn small_device() -> impl Strategy<Value = Device> {
    (0..20usize, 1..6u8).prop_map(|(budget, thirds)| Device { budget, speed: f64::from(thirds) / 3.0 })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_packer_moves_on_only_when_an_entry_does_not_fit(
        budgets in vec(prop_oneof![9 => 0..60usize, 1 => Just(usize::MAX)], 0..=16),
        entries in vec(prop_oneof![19 => 0..40usize, 1 => Just(usize::MAX)], 0..40),
    ) {
        // Here the CPU is numbered after the last GPU.
        let cpu = budgets.len();
        let mut used = vec![0u128; cpu + 1];
        let mut previous_place = 0;
        for (&bytes, tier) in entries.iter().zip(pack(&budgets, &entries)) {
            let place = if tier == CPU { cpu } else { tier as usize };
            let fits = |gpu: usize| used[gpu] + bytes as u128 <= budgets[gpu] as u128;
            prop_assert!(place >= previous_place);
            prop_assert!(place == cpu || fits(place));
            prop_assert!(!(previous_place..place).any(fits));
            used[place] += bytes as u128;
            previous_place = place;
        }
    }

    #[test]
    fn the_report_names_the_entries_of_every_tier(placement in vec(CPU..3, 2..12), used in vec(0..1usize << 45, 3)) {
        let mut expected = Vec::new();
        for (gpu, &bytes) in (0..).zip(&used) {
            expected.push(expected_entries(&placement, gpu) + &expected_usage(bytes));
        }
        if placement.contains(&CPU) {
            expected.push(expected_entries(&placement, CPU));
        }
        let layers = placement.len() as i32 - 2;
        let text = Report { placement: &placement, layers, gpus: 3, used: Some(&used), budgets: Some(&used) }.print();
        prop_assert_eq!(text.lines().collect::<Vec<_>>(), expected);
    }

    #[test]
    fn the_planner_finds_the_optimum(entries in vec(small_entry(), 0..=7), devices in vec(small_device(), 0..=3)) {
        let best = best_score(&entries, &devices);
        let placement = plan(&entries, &devices).unwrap();
        let found = score(&placement, &entries, &devices).unwrap();
        prop_assert_eq!(found.cpu_bytes, best.cpu_bytes);
        prop_assert_eq!(found.cpu_cost, best.cpu_cost);
        prop_assert!(found.slowest_time <= best.slowest_time * (1.0 + 1e-12), "{found:?} {best:?}");
    }
}
