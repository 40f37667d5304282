//! From text, with a statement on each line, to instructions.

use super::arithmetic::{bits_of, function};
use super::{Access, Instruction, Kernel, Operand, Operation, Space, Strength};
use std::collections::HashMap;

#[derive(Default)]
struct Names {
    /// Of parameters and shared variables, their offsets.
    symbols: HashMap<String, u64>,
    labels: HashMap<String, usize>,
    registers: HashMap<String, usize>,
    /// Registers of the nested scope, which hide others.
    locals: Vec<String>,
}

pub fn parse(text: &str) -> Result<Vec<Kernel>, String> {
    text.split(".visible .entry ").skip(1).map(kernel).collect()
}

/// The name and size in a declaration such as `.param .align 8 .b8 name[16]`.
fn declared(line: &str) -> Option<(String, usize)> {
    let mut words = line.trim_end_matches([',', ';', ']']).split_whitespace().rev();
    let (last, bytes) = (words.next()?, bits_of(&words.next()?[1..])? as usize / 8);
    let (name, count) = last.split_once('[').unwrap_or((last, "1"));
    Some((name.into(), count.parse::<usize>().ok()? * bytes)).filter(|it| it.1.is_multiple_of(8))
}

fn kernel(text: &str) -> Result<Kernel, String> {
    let (name, body) = text.split_once('(').ok_or("an entry has no parameter list")?;
    let mut kernel = Kernel {
        name: name.into(),
        parameters: Vec::new(),
        most_threads: 1024,
        code: Vec::new(),
        registers: 0,
        shared_bytes: 0,
    };
    let (mut names, mut count) = (Names::default(), 0);
    let lines = || body.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("//"));
    let is_instruction = |line: &str| line.ends_with(';') && !line.starts_with('.');
    for line in lines() {
        count += usize::from(is_instruction(line));
        names.labels.extend(line.strip_suffix(':').map(|label| (label.into(), count)));
    }
    for line in lines() {
        let unknown = || format!("cannot interpret `{line}`");
        match line.split_whitespace().next().unwrap_or_default() {
            ".param" => {
                let (name, bytes) = declared(line).ok_or_else(unknown)?;
                names.symbols.insert(name, kernel.parameters.iter().sum::<usize>() as u64);
                kernel.parameters.push(bytes);
            }
            ".shared" => {
                let (name, bytes) = declared(line).ok_or_else(unknown)?;
                names.symbols.insert(name, kernel.shared_bytes as u64);
                kernel.shared_bytes += bytes;
            }
            ".maxntid" => {
                kernel.most_threads = line[9..].split(',').next().and_then(|it| it.parse().ok()).ok_or_else(unknown)?
            }
            ".reg" => names.locals.extend(line.trim_end_matches(';').split_whitespace().last().map(String::from)),
            "}" => names.locals.clear(),
            "{" | ")" | ".pragma" => {}
            label if label.ends_with(':') => {}
            _ if is_instruction(line) => kernel.code.push(names.instruction(line).ok_or_else(unknown)?),
            _ => return Err(unknown()),
        }
    }
    Ok(Kernel { registers: names.registers.len(), ..kernel })
}

impl Names {
    fn register(&mut self, name: &str) -> usize {
        let (scope, next) = (if self.locals.iter().any(|it| it == name) { "local" } else { "" }, self.registers.len());
        *self.registers.entry(format!("{scope}{name}")).or_insert(next)
    }

    fn operand(&mut self, text: &str) -> Option<Operand> {
        Some(match text {
            "%tid.x" => Operand::Thread,
            "%ntid.x" => Operand::Threads,
            "%ctaid.x" => Operand::Block(0),
            "%ctaid.y" => Operand::Block(1),
            "%nctaid.x" => Operand::Blocks,
            _ if text.starts_with('%') && text.ends_with(|last: char| last.is_ascii_digit()) => {
                Operand::Register(self.register(text))
            }
            _ if text.starts_with("0f") => Operand::Constant(u64::from_str_radix(&text[2..], 16).ok()?),
            _ => Operand::Constant(
                text.parse::<i128>().ok().map(|it| it as u64).or_else(|| self.symbols.get(text).copied())?,
            ),
        })
    }

    fn instruction(&mut self, line: &str) -> Option<Instruction> {
        let mut words = line.split([' ', '\t', ',', ';', '{', '}']).filter(|word| !word.is_empty()).peekable();
        let guard = words.next_if(|word| word.starts_with('@'));
        let guard = guard.map(|word| (self.register(word.trim_start_matches(['@', '!'])), !word.contains('!')));
        let (parts, mut words): (Vec<_>, Vec<_>) = (words.next()?.split('.').collect(), words.collect());
        let operation = match parts[..] {
            ["ld" | "st", ..] | ["atom", "global", "exch", "b64"] => {
                let place = words.remove(words.iter().position(|word| word.starts_with('['))?).trim_matches(['[', ']']);
                let (base, offset) = place.split_once('+').unwrap_or((place, "0"));
                words.insert(0, base);
                let access = access(&parts, offset.parse::<i64>().ok()? as u64)?;
                match parts[0] {
                    "ld" => Operation::Load(access),
                    "st" => Operation::Store(access),
                    _ => Operation::Exchange(access),
                }
            }
            ["bra"] | ["bra", "uni"] => Operation::Branch(*self.labels.get(words.pop()?)?),
            ["bar", "sync"] => (words.clear(), Operation::Barrier).1,
            ["bar", "red", "or", "pred"] => Operation::Barrier,
            ["membar", "sys"] => Operation::SystemFence,
            // What other blocks of the device see is not modelled apart from what the host sees.
            ["membar", "gl"] => Operation::Nothing,
            ["ret"] => Operation::Return,
            _ => Operation::Compute(function(&parts)?),
        };
        let operands: Vec<_> = words.into_iter().map(|word| self.operand(word)).collect::<Option<_>>()?;
        let is_packing = parts[0] == "mov" && operands.len() != 2;
        (!is_packing).then(|| Instruction { guard, operation, operands, text: line.into() })
    }
}

fn access(parts: &[&str], offset: u64) -> Option<Access> {
    let (kind, modifiers) = parts[1..].split_last()?;
    let mut access =
        Access { space: Space::Global, strength: Strength::Weak, bytes: bits_of(kind)? as usize / 8, offset };
    for &modifier in modifiers {
        match modifier {
            "shared" => access.space = Space::Shared,
            "param" => access.space = Space::Parameters,
            "acquire" | "release" if parts.contains(&"sys") => access.strength = Strength::Ordering,
            "acquire" | "release" | "relaxed" | "volatile" | "exch" => access.strength = Strength::Relaxed,
            "global" | "sys" | "gpu" | "v2" | "v4" => {}
            _ => return None,
        }
    }
    (!kind.starts_with('s') && (access.strength == Strength::Weak || access.bytes == 8)).then_some(access)
}
