//! The ds4 functions against their rules, and the planner against brute force.
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

use gxcl::capi::{gxclResult_t::*, *};
use proptest::collection::vec;
use proptest::prelude::*;
use std::ptr::{null, null_mut};

const CPU: i32 = DS4_LAYER_PACK_CPU;

fn config(budgets: &[usize]) -> ds4_layer_pack_config {
    let gpu_budget_bytes = std::array::from_fn(|gpu| budgets.get(gpu).copied().unwrap_or(usize::MAX));
    ds4_layer_pack_config { gpu_budget_bytes, n_gpus: budgets.len() as i32 }
}

fn pack(budgets: &[usize], entries: &[usize]) -> Vec<i32> {
    let (mut devices, given) = (vec![99; entries.len() + 1], config(budgets));
    assert_eq!(
        unsafe { ds4_compute_layer_placement(entries.as_ptr(), entries.len() as i32, &given, devices.as_mut_ptr()) },
        0
    );
    assert_eq!((devices.pop(), given), (Some(99), config(budgets)));
    devices
}

fn print(devices: &[i32], layers: i32, usage: [Option<&[usize]>; 2], gpus: i32) -> String {
    let (mut text, [used, budgets]) = (vec![0u8; 8192], usage.map(|array| array.map_or(null(), <[_]>::as_ptr)));
    unsafe {
        let out = libc::fmemopen(text.as_mut_ptr().cast(), text.len(), c"w".as_ptr());
        ds4_layer_pack_print(out, devices.as_ptr(), devices.len() as i32, layers, null(), used, budgets, gpus);
        ds4_layer_pack_print(out, null(), 3, 1, null(), null(), null(), 1);
        ds4_layer_pack_print(null_mut(), devices.as_ptr(), 0, 1, null(), null(), null(), 1);
        libc::fclose(out);
    }
    String::from_utf8(text).unwrap().trim_end_matches('\0').to_owned()
}

fn plan(entries: &[(usize, u64)], devices: &[(usize, f64)]) -> Result<Vec<i32>, gxclResult_t> {
    let ((bytes, costs), (budgets, speeds)): ((Vec<_>, Vec<_>), (Vec<_>, Vec<_>)) =
        (entries.iter().copied().unzip(), devices.iter().copied().unzip());
    let (mut placement, [count, devices]) =
        (vec![99; entries.len()], [entries.len(), devices.len()].map(|it| it as i32));
    let result = unsafe {
        gxclPlanPlacement(
            bytes.as_ptr(),
            costs.as_ptr(),
            count,
            budgets.as_ptr(),
            speeds.as_ptr(),
            devices,
            placement.as_mut_ptr(),
        )
    };
    if result == gxclSuccess { Ok(placement) } else { Err(result) }
}

/// The bytes and the cost on the CPU, and the slowest stage. `None` if the placement breaks a rule.
fn score(placement: &[i32], entries: &[(usize, u64)], devices: &[(usize, f64)]) -> Option<(usize, u64, f64)> {
    let load = |tier| {
        let held = entries.iter().zip(placement).filter(|it| *it.1 == tier);
        held.fold((0, 0), |(bytes, cost), (entry, _)| (bytes + entry.0, cost + entry.1))
    };
    let runs = placement.chunk_by(|a, b| a == b).map(|run| run[0]).filter(|&tier| tier != CPU);
    let fits = (0..).zip(devices).all(|(tier, device)| load(tier).0 <= device.0);
    let slowest = (0..).zip(devices).map(|(tier, device)| load(tier).1 as f64 / device.1).fold(0.0, f64::max);
    let is_known = placement.iter().all(|tier| (CPU..devices.len() as i32).contains(tier));
    (runs.is_sorted_by(|a, b| a < b) && fits && is_known).then_some((load(CPU).0, load(CPU).1, slowest))
}

#[test]
fn the_packers_examples() {
    assert_eq!(pack(&[50, 50], &[20; 4]), [0, 0, 1, 1]);
    assert_eq!(pack(&[30, 30], &[15; 5]), [0, 0, 1, 1, CPU]);
    assert_eq!(pack(&[30, 30], &[10, 40, 10]), [0, CPU, CPU]);
    let entries = [30, 60, 40, 50, 80, 20, 20, 10, 50, 70, 90, 10, 10];
    assert_eq!(pack(&[100, 80, 50, 90, 60, 30, 80, 40], &entries), [0, 0, 1, 2, 3, 4, 4, 4, 6, CPU, CPU, CPU, CPU]);
}

#[test]
fn the_packers_refusals_have_their_order() {
    let (entry, mut device) = (1, 99);
    let mut result = |entries, count, gpus| {
        let config = ds4_layer_pack_config { n_gpus: gpus, ..config(&[]) };
        unsafe { ds4_compute_layer_placement(entries, count, &config, &mut device) }
    };
    let results = [result(null(), -1, 17), result(&entry, -1, 17), result(&entry, 1, 17), result(&entry, 0, -1)];
    assert_eq!((results, result(&entry, 0, 16), result(null(), 0, 1), device), ([1, 2, 3, 3], 0, 1, 99));
    assert_eq!(unsafe { ds4_compute_layer_placement(&entry, 1, null(), &mut device) }, 1);
    assert_eq!(unsafe { ds4_compute_layer_placement(&entry, 1, &config(&[]), null_mut()) }, 1);
}

#[test]
fn the_report_at_its_edges() {
    let lines = |text: String| text.strip_prefix("multi-GPU layout:\n").unwrap().to_owned();
    assert_eq!(lines(print(&[], 0, [None; 2], 0)), "");
    assert_eq!(lines(print(&[0], -1, [None, Some(&[1])], 1)), "  GPU0: (no transformer layers) + embedding\n");
    assert_eq!(lines(print(&[0, 0], 0, [None; 2], 1)), "  GPU0: (no transformer layers) + embedding + output head\n");
    assert_eq!(lines(print(&[1, 0, 1, 0], 9, [None; 2], 1)), "  GPU0: layers 0-2\n");
    assert_eq!(lines(print(&[0, 0, 0, CPU], 1, [None; 2], 0)), "  CPU : (no transformer layers)\n");
    // A tie goes to the even digit, as in printf.
    let usage = [Some(&[1 << 28][..]), Some(&[3 << 28])];
    assert_eq!(lines(print(&[1, 0], 1, usage, 1)), "  GPU0: layer 0  (0.2 / 0.8 GB)\n");
}

#[test]
fn the_planner_mends_the_packers_two_faults() {
    let by_bytes = |entries: &[usize], budgets: [usize; 2]| {
        let mut placement = vec![99; entries.len()];
        let count = entries.len() as i32;
        let result = unsafe {
            gxclPlanPlacement(entries.as_ptr(), null(), count, budgets.as_ptr(), null(), 2, placement.as_mut_ptr())
        };
        (assert_eq!(result, gxclSuccess), placement).1
    };
    assert_eq!(by_bytes(&[10; 4], [100, 100]), [0, 0, 1, 1]);
    assert_eq!(by_bytes(&[10, 40, 10], [30, 30]), [0, CPU, 1]);
    assert_eq!(by_bytes(&[15; 5], [30, 30]), [0, 0, 1, 1, CPU]);
}

#[test]
fn the_planner_refuses_what_has_no_answer() {
    for speed in [0.0, -1.0, f64::NAN, f64::INFINITY] {
        assert_eq!(plan(&[(1, 1)], &[(1, speed)]), Err(gxclInvalidArgument));
    }
    assert_eq!(plan(&[(usize::MAX, 1), (1, 1)], &[]), Err(gxclInvalidArgument));
    assert_eq!(plan(&vec![(1, 1); 1 << 18], &[(1, 1.0); 16]), Err(gxclInvalidArgument));
    assert_eq!(plan(&[(usize::MAX, u64::MAX)], &[(usize::MAX, 1e-100)]), Ok(vec![0]));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_packer_keeps_its_rules(
        budgets in vec(prop_oneof![9 => 0..60usize, 1 => Just(usize::MAX)], 0..=16),
        entries in vec(prop_oneof![19 => 0..40usize, 1 => Just(usize::MAX)], 0..40),
    ) {
        let places: Vec<_> = pack(&budgets, &entries).iter().map(|&it| if it == CPU { budgets.len() } else { it as usize }).collect();
        prop_assert!(places.is_sorted());
        for (entry, &place) in places.iter().enumerate() {
            let used = |gpu| (0..entry).filter(|&it| places[it] == gpu).map(|it| entries[it] as u128).sum::<u128>();
            let fits = |gpu: usize| used(gpu) + entries[entry] as u128 <= budgets[gpu] as u128;
            let cursor = entry.checked_sub(1).map_or(0, |before| places[before]);
            prop_assert!((place == budgets.len() || fits(place)) && !(cursor..place).any(fits));
        }
    }

    #[test]
    fn the_report_names_every_tiers_entries(devices in vec(CPU..3, 2..12), used in vec(0..1usize << 45, 3)) {
        let layers = devices.len() - 2;
        let text = print(&devices, layers as i32, [Some(&used), Some(&used)], 3);
        let tiers: Vec<_> = [0, 1, 2].into_iter().chain(devices.contains(&CPU).then_some(CPU)).collect();
        prop_assert_eq!(text.lines().count(), 1 + tiers.len());
        for (line, tier) in text.lines().skip(1).zip(tiers) {
            let mut expected = if tier == CPU { "  CPU : ".to_owned() } else { format!("  GPU{tier}: ") };
            expected += &match Vec::from_iter((0..layers).filter(|layer| devices[layer + 1] == tier))[..] {
                [] => "(no transformer layers)".to_owned(),
                [only] => format!("layer {only}"),
                [first, .., last] => format!("layers {first}-{last}"),
            };
            expected += if devices[0] == tier { " + embedding" } else { "" };
            expected += if devices[layers + 1] == tier { " + output head" } else { "" };
            if let Some(&bytes) = used.get(tier as usize) {
                let (mut buffer, gib) = ([0u8; 64], bytes as f64 / 1073741824.0);
                let len = unsafe { libc::snprintf(buffer.as_mut_ptr().cast(), 64, c"  (%.1f / %.1f GB)".as_ptr(), gib, gib) };
                expected += str::from_utf8(&buffer[..len as usize]).unwrap();
            }
            prop_assert_eq!(line, expected);
        }
    }

    #[test]
    fn the_planner_finds_the_optimum(
        entries in vec((0..7usize, 0..9u64), 0..=7),
        devices in vec((0..20usize, (1..6u8).prop_map(|thirds| f64::from(thirds) / 3.0)), 0..=3),
    ) {
        let tiers = devices.len() + 1;
        let placement = |number: usize| Vec::from_iter((0..entries.len()).map(|at| (number / tiers.pow(at as u32) % tiers) as i32 - 1));
        let scores = (0..tiers.pow(entries.len() as u32)).filter_map(|number| score(&placement(number), &entries, &devices));
        let best = scores.min_by(|a, b| a.partial_cmp(b).unwrap()).unwrap();
        let found = score(&plan(&entries, &devices).unwrap(), &entries, &devices).unwrap();
        prop_assert!((found.0, found.1) == (best.0, best.1) && found.2 <= best.2 * (1.0 + 1e-12), "{found:?} {best:?}");
    }
}
