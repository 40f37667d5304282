//! Tests how `gxcl trace diff` pairs and measures records, and what `gxcl trace export` refuses.

use crate::support::{Output, gxcl, test_folder};
use gxcl::ElementType;
use gxcl::trace::{Tensor, Writer};
use serde_json::Value;
use std::path::Path;

/// One record of a made-up engine.
#[derive(Clone)]
pub struct Layer {
    operation: &'static str,
    name: String,
    element: ElementType,
    data: Vec<u8>,
}

impl Layer {
    pub fn new(name: &str, values: &[f32]) -> Self {
        let data = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        Self { operation: "mlp", name: name.to_owned(), element: ElementType::F32, data }
    }

    fn in_bfloat16(name: &str, values: &[f32]) -> Self {
        let data = values.iter().flat_map(|&value| bfloat16_bits(value).to_le_bytes()).collect();
        Self { element: ElementType::Bf16, data, ..Self::new(name, &[]) }
    }
}

fn bfloat16_bits(value: f32) -> u16 {
    ((value.to_bits() + 0x8000) >> 16) as u16
}

/// Each record has the one before it as its input. It returns the path as text.
pub fn write_trace(path: &Path, layers: &[Layer]) -> String {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    let mut writer = Writer::create(path).unwrap().unwrap();
    let mut inputs = Vec::new();
    for &Layer { operation, ref name, element, ref data } in layers {
        let shape = &[data.len() / element.bytes()];
        inputs = vec![writer.write(&Tensor { operation, name, element, shape, inputs: &inputs, data }).unwrap()];
    }
    path.to_str().unwrap().to_owned()
}

/// Writes a trace for each rank, and returns their folder.
fn write_run(folder: &Path, ranks: &[&[Layer]]) -> String {
    for (rank, layers) in ranks.iter().enumerate() {
        write_trace(&folder.join(format!("rank{rank}.mtrc")), layers);
    }
    folder.to_str().unwrap().to_owned()
}

fn diff(expected: &str, actual: &str, options: &str) -> Output {
    let mut arguments = vec!["trace", "diff", expected, actual];
    arguments.extend(options.split_whitespace());
    gxcl(&arguments)
}

#[track_caller]
fn assert_says(output: &Output, status: i32, phrases: &[&str]) {
    assert!(output.status == status && output.prints_all(phrases), "{output:?}");
}

#[test]
fn names_pair_one_rank_with_a_pipeline_in_either_order() {
    let folder = test_folder();
    // Each of two tokens passes two layers, whose names do not tell the tokens apart.
    let [a1, b1, a2, b2] =
        [("a", 1.0), ("b", 2.0), ("a", 3.0), ("b", 4.0)].map(|(name, value)| Layer::new(name, &[value]));
    let received = |layer: &Layer| Layer { operation: "receive", ..layer.clone() };
    let first_stage = [a1.clone(), a2.clone()];
    let second_stage = |last: &Layer| [received(&a1), b1.clone(), received(&a2), last.clone()];
    let alone = write_run(&folder.join("alone"), &[&[a1.clone(), b1.clone(), a2.clone(), b2.clone()]]);
    let pipeline = write_run(&folder.join("pipeline"), &[&first_stage, &second_stage(&b2)]);
    let faulty = write_run(&folder.join("faulty"), &[&first_stage, &second_stage(&Layer::new("b", &[5.0]))]);
    let crashed = write_run(&folder.join("crashed"), &[&first_stage, &second_stage(&b2)[..3]]);

    assert_says(&diff(&alone, &pipeline, ""), 1, &["give --by-name"]);
    assert_says(
        &diff(&alone, &pipeline, "--by-name"),
        0,
        &["all 4 records agree", "only in ACTUAL, and not compared: 2"],
    );
    assert_says(
        &diff(&pipeline, &alone, "--by-name"),
        0,
        &["all 4 records agree", "only in EXPECTED, and not compared: 2"],
    );
    let phrases = ["rank1.mtrc departs at record 3", "expected 4.0, got 5.0", "receive \"a\", float32[1]: identical"];
    assert_says(&diff(&alone, &faulty, "--by-name"), 1, &phrases);
    assert_says(&diff(&alone, &crashed, "--by-name"), 1, &["ends before the expected record 3"]);

    let unrelated = write_run(&folder.join("unrelated"), &[&[Layer::new("c", &[1.0])]]);
    diff(&alone, &unrelated, "--by-name").assert_failure(2, "no record has the same operation and name");
}

#[test]
fn shards_of_one_name_pair_by_rank() {
    let folder = test_folder();
    let shard = |value| [Layer::new("shard", &[value])];
    let good = write_run(&folder.join("good"), &[&shard(1.0), &shard(2.0)]);
    let bad = write_run(&folder.join("bad"), &[&shard(1.0), &shard(1.0)]);
    assert_says(&diff(&good, &good, "--by-name"), 0, &["all 2 records agree"]);
    assert_says(&diff(&good, &bad, "--by-name"), 1, &["rank1.mtrc departs"]);
}

/// Makes the record of a tensor, in one of the types.
type Recorder = fn(&str, &[f32]) -> Layer;

/// Runs six layers with a residual stream. Layer 2 scales its output by `layer_2_factor`, which is 1 in a right run.
fn run_model(is_bfloat16: bool, layer_2_factor: f32, record: Recorder) -> Vec<Layer> {
    let round = |value: f32| if is_bfloat16 { f32::from_bits(u32::from(bfloat16_bits(value)) << 16) } else { value };
    let mut state: Vec<f32> = (0..256).map(|index| (index as f32).sin()).collect();
    let mut layers = Vec::new();
    for layer in 0..6 {
        let factor = if layer == 2 { layer_2_factor } else { 1.0 };
        let next = |index: usize| round(factor * (state[index] + round(0.3 * state[(index * 7 + layer) % 256].tanh())));
        state = (0..256).map(next).collect();
        layers.push(record(&format!("layer {layer}"), &state));
    }
    layers
}

#[test]
fn the_precision_and_the_jump_tell_a_bug_from_bfloat16_rounding() {
    let folder = test_folder();
    let write = |name: &str, layers: Vec<Layer>| write_trace(&folder.join(name), &layers);
    let good = write("good", run_model(false, 1.0, Layer::new));
    let recorders: [(Recorder, &str); 2] = [(Layer::new, "BF16"), (Layer::in_bfloat16, "auto")];
    for (record, precision) in recorders {
        let right = write(&format!("right {precision}"), run_model(true, 1.0, record));
        let subtle = write(&format!("subtle {precision}"), run_model(true, 1.03, record));
        let wrong = write(&format!("wrong {precision}"), run_model(true, 1.3, record));
        let options = format!("--precision {precision} --errors");
        assert_says(&diff(&good, &right, ""), 1, &["departs at record 0"]);
        assert_says(&diff(&good, &right, &options), 0, &["jumps nowhere", "all 6 records agree"]);
        assert_says(&diff(&good, &right, &format!("{options} --by-name")), 0, &["all 6 records agree"]);
        assert_says(&diff(&good, &right, &format!("{options} --atol 0 --rtol 0")), 1, &["departs at record 0"]);
        assert_says(&diff(&good, &wrong, &options), 1, &["jumps at record 2", "departs at record 2"]);

        // This bug is within the tolerance, so only the table shows it.
        let table = diff(&good, &subtle, &options);
        let marked: Vec<_> = table.stdout.lines().filter(|line| line.ends_with("<-- jump")).collect();
        assert!(table.status == 0 && marked.len() == 1 && marked[0].contains("layer 2"), "{table:?}");
    }
}

#[test]
fn a_larger_error_in_an_earlier_token_hides_no_jump() {
    let folder = test_folder();
    let run = |errors: &[f32]| errors.iter().map(|error| Layer::new("layer", &[1.0 + error])).collect::<Vec<_>>();
    let errors = [0.004, 0.008, 0.012, 0.02, 0.0, 0.003, 0.003, 0.003, 0.003, 0.03];
    let expected = write_trace(&folder.join("expected"), &run(&errors.map(|_| 0.0)));
    let actual = write_trace(&folder.join("actual"), &run(&errors));
    let output = diff(&expected, &actual, "--errors --precision bfloat16");
    assert_says(&output, 0, &["the error jumps at record 9"]);
    assert_eq!(output.stdout.matches("<-- jump").count(), 1);
}

#[test]
fn json_has_each_error_and_keeps_names_as_text() {
    const NAME: &str = "a \"b\"\n\u{1b}[2J";
    let folder = test_folder();
    let write = |file, first: &[f32], second: &[f32]| {
        write_trace(&folder.join(file), &[Layer::new(NAME, first), Layer::new("second", second)])
    };
    let expected = write("expected", &[3.0, 4.0, f32::NEG_INFINITY], &[1.0]);
    let actual = write("actual", &[3.0, 4.5, f32::NEG_INFINITY], &[f32::NAN]);
    assert!(!diff(&expected, &actual, "--errors").stdout.contains('\u{1b}'));

    let output = diff(&expected, &actual, "--errors --json");
    let report: Value = serde_json::from_str(&output.stdout).unwrap();
    assert!(output.status == 1 && report["agree"] == false && report["compared"] == 2, "{output:?}");
    assert_eq!(report["differences"][0]["actual"]["name"], NAME);
    assert_eq!(report["records"][0]["relative_error"], 0.1);
    assert_eq!(report["records"][0]["largest_error"], 0.5);
    assert!(report["records"][1]["relative_error"].is_null() && report["records"][1]["jumps"] == true, "{report}");

    let report: Value = serde_json::from_str(&diff(&expected, &expected, "--json").stdout).unwrap();
    assert!(report["agree"] == true && report["records"] == Value::Array(Vec::new()), "{report}");
}

#[test]
fn export_needs_one_record_and_never_overwrites_a_trace() {
    let folder = test_folder();
    let trace = write_trace(&folder.join("trace"), &[Layer::new("layer 1", &[1.0]), Layer::new("layer 2", &[2.0])]);
    let array = folder.join("out.npy");
    let export =
        |choice: [&str; 2], output: &str| gxcl(&["trace", "export", &trace, choice[0], choice[1], "-o", output]);
    export(["--only", "layer"], array.to_str().unwrap()).assert_failure(2, "choose one with --record");
    export(["--record", "2"], array.to_str().unwrap()).assert_failure(2, "no such record");
    assert!(!array.exists());
    export(["--record", "0"], &trace).assert_failure(2, "is not a .npy file");
    export(["--only", "layer 2"], array.to_str().unwrap()).assert_success();
    assert!(std::fs::read(array).unwrap().ends_with(&2f32.to_le_bytes()));
}
