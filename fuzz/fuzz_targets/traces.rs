//! Checks that no trace makes the reader panic, or return a record that contradicts itself.
#![no_main]

use gxcl::trace::{Index, Label};

libfuzzer_sys::fuzz_target!(|records: &[u8]| {
    let _ = Index::new(records);
    // The same bytes after a valid file header reach the parser of records.
    let Ok(index) = Index::new([b"MTRC\x01\0\0\0", records].concat()) else { return };
    for number in 0..index.count() {
        let record = index.record(number).unwrap();
        let elements = record.shape().fold(1, usize::saturating_mul);
        assert_eq!(elements * record.value_type.element().bytes(), record.data.len());
        assert_eq!(record.data_as(record.element()).unwrap().len() % record.element().bytes(), 0);
        if let Some(label) = Label::parse(record.name) {
            assert_eq!(Label::parse(&label.to_string()), Some(label));
        }
        for (argument, id) in record.children().enumerate() {
            let nearest = (0..number).rfind(|&earlier| index.record(earlier).unwrap().id == id);
            assert_eq!(index.input(number, argument).ok(), nearest);
        }
    }
});
