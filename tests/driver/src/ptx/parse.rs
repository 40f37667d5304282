//! Turns PTX, with one statement on each line, into instructions.

use super::arithmetic::{bits_of, computation};
use super::program::{Access, Guard, Instruction, Kernel, Operand, Operation, Space, Strength};
use std::collections::HashMap;

/// Returns the kernels of a module. The error names the line that the interpreter does not know.
pub fn parse(ptx: &str) -> Result<Vec<Kernel>, String> {
    ptx.split(".visible .entry ").skip(1).map(parse_kernel).collect()
}

fn is_instruction(line: &str) -> bool {
    line.ends_with(';') && !line.starts_with('.')
}

fn parse_kernel(text: &str) -> Result<Kernel, String> {
    let (name, body) = text.split_once('(').ok_or("an entry has no parameter list")?;
    let lines: Vec<_> =
        body.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("//")).collect();
    let mut kernel = Kernel {
        name: name.into(),
        parameter_sizes: Vec::new(),
        max_threads: 1024,
        code: Vec::new(),
        register_count: 0,
        shared_bytes: 0,
    };
    let mut names = Names { labels: find_labels(&lines), ..Names::default() };
    for line in lines {
        parse_line(line, &mut kernel, &mut names).ok_or_else(|| format!("cannot interpret `{line}`"))?;
    }
    kernel.register_count = names.registers.len();
    Ok(kernel)
}

/// Returns the index of the instruction that follows each label.
fn find_labels(lines: &[&str]) -> HashMap<String, usize> {
    let mut labels = HashMap::new();
    let mut instructions = 0;
    for line in lines {
        if is_instruction(line) {
            instructions += 1;
        } else if let Some(label) = line.strip_suffix(':') {
            labels.insert(label.into(), instructions);
        }
    }
    labels
}

/// Adds one line to the kernel. Returns `None` if the line is not understood.
fn parse_line(line: &str, kernel: &mut Kernel, names: &mut Names) -> Option<()> {
    let mut words = line.split_whitespace();
    match words.next()? {
        ".param" => {
            let Variable { name, bytes } = Variable::parse(line)?;
            names.variables.insert(name, kernel.parameter_sizes.iter().sum::<usize>() as u64);
            kernel.parameter_sizes.push(bytes);
        }
        ".shared" => {
            let Variable { name, bytes } = Variable::parse(line)?;
            names.variables.insert(name, kernel.shared_bytes as u64);
            kernel.shared_bytes += bytes;
        }
        ".maxntid" => kernel.max_threads = words.next()?.trim_end_matches(',').parse().ok()?,
        ".reg" => names.scoped_registers.push(words.last()?.trim_end_matches(';').into()),
        "}" => names.scoped_registers.clear(),
        "{" | ")" | ".pragma" => {}
        label if label.ends_with(':') => {}
        _ if is_instruction(line) => kernel.code.push(names.parse_instruction(line)?),
        _ => return None,
    }
    Some(())
}

/// A parameter or a shared variable.
struct Variable {
    name: String,
    bytes: usize,
}

impl Variable {
    /// Parses a declaration such as `.param .align 8 .b8 name[16]`. The size must be a multiple of 8.
    fn parse(line: &str) -> Option<Self> {
        let mut words = line.trim_end_matches([',', ';', ']']).split_whitespace().rev();
        let name_and_count = words.next()?;
        let element_bits = bits_of(words.next()?.strip_prefix('.')?)?;
        let (name, count) = name_and_count.split_once('[').unwrap_or((name_and_count, "1"));
        let bytes = count.parse::<usize>().ok()? * (element_bits as usize / 8);
        bytes.is_multiple_of(8).then(|| Self { name: name.into(), bytes })
    }
}

/// What the names in one kernel stand for.
#[derive(Default)]
struct Names {
    /// The offset of each parameter and shared variable in its space.
    variables: HashMap<String, u64>,
    labels: HashMap<String, usize>,
    /// Registers are numbered in the order of their first use.
    registers: HashMap<String, usize>,
    /// The registers that the present `{ }` scope declares, which hide outer ones of the same name.
    scoped_registers: Vec<String>,
}

impl Names {
    fn register(&mut self, name: &str) -> usize {
        let is_scoped = self.scoped_registers.iter().any(|scoped| scoped == name);
        let unique_name = if is_scoped { format!("scoped{name}") } else { name.into() };
        let next_number = self.registers.len();
        *self.registers.entry(unique_name).or_insert(next_number)
    }

    fn parse_operand(&mut self, text: &str) -> Option<Operand> {
        let is_register = text.starts_with('%') && text.ends_with(|last: char| last.is_ascii_digit());
        Some(match text {
            "%tid.x" => Operand::ThreadIdxX,
            "%ntid.x" => Operand::BlockDimX,
            "%ctaid.x" => Operand::BlockIdxX,
            "%ctaid.y" => Operand::BlockIdxY,
            "%nctaid.x" => Operand::GridDimX,
            _ if is_register => Operand::Register(self.register(text)),
            _ => Operand::Constant(self.parse_constant(text)?),
        })
    }

    /// Parses the bits of a float, an integer, or the name of a variable, which stands for its offset.
    fn parse_constant(&self, text: &str) -> Option<u64> {
        if let Some(hex_digits) = text.strip_prefix("0f") {
            return u64::from_str_radix(hex_digits, 16).ok();
        }
        match text.parse::<i128>() {
            Ok(integer) => Some(integer as u64),
            Err(_) => self.variables.get(text).copied(),
        }
    }

    fn parse_instruction(&mut self, line: &str) -> Option<Instruction> {
        let mut words = line.split([' ', '\t', ',', ';', '{', '}']).filter(|word| !word.is_empty()).peekable();
        let guard = words.next_if(|word| word.starts_with('@')).map(|word| Guard {
            predicate: self.register(word.trim_start_matches(['@', '!'])),
            wanted: !word.contains('!'),
        });
        let opcode: Vec<_> = words.next()?.split('.').collect();
        let mut operands: Vec<_> = words.collect();
        let operation = match opcode[..] {
            ["ld", ..] => Operation::Load(parse_access(&opcode, &mut operands)?),
            ["st", ..] => Operation::Store(parse_access(&opcode, &mut operands)?),
            ["atom", "global", "exch", "b64"] => Operation::Exchange(parse_access(&opcode, &mut operands)?),
            ["bra"] | ["bra", "uni"] => Operation::Branch(*self.labels.get(operands.pop()?)?),
            ["bar", "sync"] => {
                // The only operand is the barrier's number, and the kernels use one barrier.
                operands.clear();
                Operation::Barrier
            }
            ["bar", "red", "or", "pred"] => Operation::Barrier,
            ["membar", "sys"] => Operation::SystemFence,
            // What other blocks of the device see is not modelled apart from what the host sees.
            ["membar", "gl"] => Operation::Nothing,
            ["ret"] => Operation::Return,
            // A move with more operands packs or unpacks a vector, which is not modelled.
            ["mov", ..] if operands.len() != 2 => return None,
            _ => Operation::Compute(computation(&opcode)?),
        };
        let operands = operands.into_iter().map(|text| self.parse_operand(text)).collect::<Option<_>>()?;
        Some(Instruction { guard, operation, operands, text: line.into() })
    }
}

/// Parses a memory access. The operand `[base+offset]` is taken out, and its base becomes the first operand.
fn parse_access(opcode: &[&str], operands: &mut Vec<&str>) -> Option<Access> {
    let position = operands.iter().position(|operand| operand.starts_with('['))?;
    let address = operands.remove(position).trim_matches(['[', ']']);
    let (base, offset) = address.split_once('+').unwrap_or((address, "0"));
    operands.insert(0, base);

    let (type_name, modifiers) = opcode[1..].split_last()?;
    let mut access = Access {
        space: Space::Global,
        strength: Strength::Weak,
        element_bytes: bits_of(type_name)? as usize / 8,
        offset: offset.parse::<i64>().ok()? as u64,
    };
    for &modifier in modifiers {
        match modifier {
            "shared" => access.space = Space::Shared,
            "param" => access.space = Space::Parameters,
            "acquire" | "release" if modifiers.contains(&"sys") => access.strength = Strength::Synchronizing,
            "acquire" | "release" | "relaxed" | "volatile" | "exch" => access.strength = Strength::Relaxed,
            "global" | "sys" | "gpu" | "v2" | "v4" => {}
            _ => return None,
        }
    }
    // Sign extension is not modelled, and only 64-bit words can go past the cache.
    let is_signed = type_name.starts_with('s');
    let is_narrow_and_strong = access.strength != Strength::Weak && access.element_bytes != 8;
    if is_signed || is_narrow_and_strong { None } else { Some(access) }
}
