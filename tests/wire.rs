//! Tests the frame codec against frames and verdicts recorded from the ruCCL crate, and against arbitrary input.

use gxcl::wire::{self, ANY_RANK, Header, Opcode};
use proptest::prelude::*;
use serde_json::{Value, json};

fn unhex(text: &str) -> Vec<u8> {
    (0..text.len()).step_by(2).map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap()).collect()
}

fn encode(header: &Header, payload: &[u8]) -> Vec<u8> {
    [&header.encode()[..], payload].concat()
}

#[test]
fn recorded_frames_get_their_verdict_and_encode_to_the_same_bytes() {
    let lines = include_str!("data/gxcl-v3-frames.jsonl").lines();
    let rows: Vec<Value> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(rows.len(), 179);
    for row in rows {
        let name = &row["name"];
        let bytes = unhex(row["hex"].as_str().unwrap());
        let (header, payload) = match wire::decode(&bytes) {
            Ok(frame) => frame,
            Err(fault) => {
                // The recorded verdict is the name of the variant, without its fields.
                assert_eq!(format!("{fault:?}").split('(').next(), row["expect"].as_str(), "{name}");
                continue;
            }
        };
        let decoded = json!({
            "expect": "ok", "opcode": header.opcode as u8,
            "element_type": header.element.map_or(0, |element| element as u8),
            "flags": header.flags, "source_rank": header.source, "destination_rank": header.destination,
            "root_rank": header.root, "world_size": header.world, "sequence": header.sequence, "tag": header.tag,
            "element_count": header.count, "payload_bytes": header.payload_bytes, "payload_checksum": header.checksum,
        });
        for (field, value) in decoded.as_object().unwrap() {
            assert_eq!(&row[field], value, "{field} of {name}");
        }
        assert_eq!(unhex(row["unique_id"].as_str().unwrap()), header.id, "{name}");
        assert_eq!(encode(&header, payload), bytes, "{name}");
    }
}

prop_compose! {
    fn frames()(
        opcode in prop::sample::select(&Opcode::ALL[..]),
        (world, source) in (1..=ANY_RANK).prop_flat_map(|world| (Just(world), 0..world)),
        (id, sequence, tag) in any::<([u8; 16], u64, u64)>(),
        payload in prop::collection::vec(any::<u8>(), 0..300),
    ) -> (Header, Vec<u8>) {
        (Header { sequence, tag, ..Header::new(opcode, id, source, world) }.carrying(&payload), payload)
    }
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::with_cases(2000) })]

    #[test]
    fn a_frame_round_trips((header, payload) in frames()) {
        let bytes = encode(&header, &payload);
        prop_assert_eq!(wire::decode(&bytes), Ok((header, &payload[..])));
    }

    #[test]
    fn a_changed_byte_never_gives_another_payload(
        (header, payload) in frames(),
        at: prop::sample::Index,
        flip in 1..=255u8,
    ) {
        let mut bytes = encode(&header, &payload);
        *at.get_mut(&mut bytes) ^= flip;
        if let Ok((decoded_header, decoded_payload)) = wire::decode(&bytes) {
            prop_assert_eq!(decoded_payload, &payload[..]);
            prop_assert_eq!(&decoded_header.encode()[..], &bytes[..wire::HEADER_BYTES]);
        }
    }

    #[test]
    fn a_truncated_frame_is_refused((header, payload) in frames(), at: prop::sample::Index) {
        let bytes = encode(&header, &payload);
        prop_assert!(wire::decode(&bytes[..at.index(bytes.len())]).is_err());
    }
}
