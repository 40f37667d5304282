//! Has the C++ compiler check the binding against `infiniband/verbs.h`.

use super::abi::{CONSTANTS, Padded, layout_claims};
use super::library::SIGNATURES;
use std::io::Write;
use std::process::{Command, Stdio};

/// This defines `sizes(f)`, an array of the sizes of a function's result and parameters.
const PRELUDE: &str = "
#include <infiniband/verbs.h>
#include <array>
template <class T> constexpr size_t size = sizeof(T);
template <> constexpr size_t size<void> = 0;
template <class R, class... A> constexpr auto sizes(R (*)(A...)) { return std::array{size<R>, size<A>...}; }
";

#[test]
#[ignore = "needs libibverbs-dev and a C++ compiler"]
fn the_binding_matches_verbs_h() {
    let mut claims = layout_claims();
    for (name, value) in CONSTANTS {
        claims.push(format!("{name} == {value}"));
    }
    for (name, sizes) in SIGNATURES {
        claims.push(format!("sizes({name}).size() == {}", sizes.len()));
        for (index, size) in sizes.iter().enumerate() {
            claims.push(format!("sizes({name})[{index}] == {size}"));
        }
    }
    for name in ["ibv_device_attr", "ibv_port_attr"] {
        claims.push(format!("sizeof(struct {name}) <= {}", size_of::<Padded<u64>>()));
    }

    let mut program = PRELUDE.to_owned();
    for claim in claims {
        program += &format!("static_assert({claim});\n");
    }
    let arguments = ["-std=c++17", "-fsyntax-only", "-xc++", "-"];
    let mut compiler = Command::new("c++").args(arguments).stdin(Stdio::piped()).spawn().unwrap();
    compiler.stdin.take().unwrap().write_all(program.as_bytes()).unwrap();
    assert!(compiler.wait().unwrap().success());
}
