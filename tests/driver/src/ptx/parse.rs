//! Turns PTX into instructions. A statement starts a line, and a function comes before its first call.

use super::arithmetic::{bit_field_insertion, bits_of, computation};
use super::parse_access::{parse_access, take_address};
use super::program::{Guard, Instruction, Kernel, Operation, Program, Register, SPECIAL_REGISTERS};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Returns the kernels of a module. The error names the statement that the interpreter does not know.
pub fn parse(ptx: &str) -> Result<Vec<Kernel>, String> {
    let mut parser = Parser::default();
    parser.program.initial_values = vec![0; SPECIAL_REGISTERS.len()];
    let mut lines = ptx.lines().map(|line| line.split("//").next().unwrap_or_default().trim());
    while let Some(line) = lines.next() {
        let mut statement = vec![line];
        while line.starts_with("call") && !statement.last().is_some_and(|last| last.ends_with(';')) {
            statement.push(lines.next().ok_or("a call has no end")?);
        }
        parser.parse_statement(&statement).ok_or_else(|| format!("cannot interpret `{}`", statement.concat()))?;
    }
    parser.finish()
}

/// A kernel, or a function that kernels call.
struct Function<'a> {
    name: &'a str,
    is_kernel: bool,
    start: usize,
    max_threads: u32,
    /// A kernel's parameters are in memory.
    parameter_sizes: Vec<usize>,
    /// Any other function has them in registers, like the place to return to.
    parameters: Vec<Register>,
    return_address: Register,
}

#[derive(Default)]
struct Parser<'a> {
    program: Program,
    /// The last of these is being parsed.
    functions: Vec<Function<'a>>,
    /// The offset of each shared variable and each parameter of a kernel in its space.
    variables: FxHashMap<&'a str, u64>,
    labels: FxHashMap<&'a str, usize>,
    /// The branches, by their indices, with the labels that they go to.
    branches: Vec<(usize, &'a str)>,
    /// The registers of the present function.
    registers: FxHashMap<&'a str, Register>,
    /// The registers that the present `{ }` scope declares, which hide outer ones of the same name.
    scoped_registers: FxHashMap<&'a str, Register>,
    constants: FxHashMap<u64, Register>,
    /// Every function returns its value in this register.
    result: Option<Register>,
}

/// Parses a declaration such as `.param .align 8 .b8 name[16]`, and returns the name and the size.
fn parse_variable(line: &str) -> Option<(&str, usize)> {
    let mut words = line.trim_end_matches([',', ';', ']']).split_whitespace().rev();
    let name_and_count = words.next()?;
    let element_bits = bits_of(words.next()?.strip_prefix('.')?)?;
    let (name, count) = name_and_count.split_once('[').unwrap_or((name_and_count, "1"));
    Some((name, count.parse::<usize>().ok()? * (element_bits as usize / 8)))
}

impl<'a> Parser<'a> {
    /// Returns `None` if the statement is not understood. Only a call has more than one line.
    fn parse_statement(&mut self, statement: &[&'a str]) -> Option<()> {
        let line = statement[0];
        let mut words = line.split_whitespace();
        match words.next().unwrap_or_default() {
            first @ (".visible" | ".func") => self.begin_function(words.last()?.strip_suffix('(')?, first != ".func"),
            // The declarations of the arguments of a call end in a semicolon. Those become registers at their first use.
            ".param" if line.ends_with(';') => {}
            ".param" => self.add_parameter(line)?,
            ".shared" => {
                let (name, bytes) = parse_variable(line)?;
                self.variables.insert(name, self.program.shared_bytes as u64);
                self.program.shared_bytes += bytes.next_multiple_of(16);
            }
            ".maxntid" => self.functions.last_mut()?.max_threads = words.next()?.trim_end_matches(',').parse().ok()?,
            ".reg" => {
                let register = self.new_register(0);
                self.scoped_registers.insert(words.last()?.trim_end_matches(';'), register);
            }
            "}" => self.scoped_registers.clear(),
            "" | "{" | ")" | ".pragma" | ".version" | ".target" | ".address_size" | ".minnctapersm" => {}
            label if label.ends_with(':') => {
                self.labels.insert(label.trim_end_matches(':'), self.program.code.len());
            }
            _ => {
                let instruction = self.parse_instruction(statement)?;
                self.program.code.push(instruction);
            }
        }
        Some(())
    }

    fn finish(mut self) -> Result<Vec<Kernel>, String> {
        for (index, label) in self.branches {
            let target = self.labels.get(label).ok_or_else(|| format!("there is no label {label}"))?;
            self.program.code[index].operation = Operation::Branch(*target);
        }
        let program = Arc::new(self.program);
        let kernel_of = |function: Function| Kernel {
            name: function.name.into(),
            parameter_sizes: function.parameter_sizes,
            max_threads: function.max_threads,
            program: program.clone(),
            start: function.start,
        };
        Ok(self.functions.into_iter().filter(|function| function.is_kernel).map(kernel_of).collect())
    }

    fn begin_function(&mut self, name: &'a str, is_kernel: bool) {
        self.registers.clear();
        let return_address = self.new_register(0);
        self.functions.push(Function {
            name,
            is_kernel,
            start: self.program.code.len(),
            max_threads: 1024,
            parameter_sizes: Vec::new(),
            parameters: Vec::new(),
            return_address,
        });
    }

    fn add_parameter(&mut self, line: &'a str) -> Option<()> {
        let (name, bytes) = parse_variable(line)?;
        if !self.functions.last()?.is_kernel {
            let register = self.register(name);
            self.functions.last_mut()?.parameters.push(register);
            return Some(());
        }
        let sizes = &mut self.functions.last_mut()?.parameter_sizes;
        self.variables.insert(name, sizes.iter().sum::<usize>() as u64);
        sizes.push(bytes);
        bytes.is_multiple_of(8).then_some(())
    }

    fn new_register(&mut self, initial_value: u64) -> Register {
        self.program.initial_values.push(initial_value);
        self.program.initial_values.len() - 1
    }

    fn register(&mut self, name: &'a str) -> Register {
        if name.ends_with("retval0") {
            let register = self.result.unwrap_or_else(|| self.new_register(0));
            return *self.result.insert(register);
        }
        if let Some(&register) = self.scoped_registers.get(name).or(self.registers.get(name)) {
            return register;
        }
        let register = self.new_register(0);
        self.registers.insert(name, register);
        register
    }

    fn constant(&mut self, value: u64) -> Register {
        if let Some(&register) = self.constants.get(&value) {
            return register;
        }
        let register = self.new_register(value);
        self.constants.insert(value, register);
        register
    }

    /// An operand is a register, the bits of a float, an integer, or a variable, which stands for its offset.
    fn parse_operand(&mut self, text: &'a str) -> Option<Register> {
        if text.starts_with('%') && text.contains('.') {
            return SPECIAL_REGISTERS.iter().position(|&name| name == text);
        }
        let value = if let Some(hex_digits) = text.strip_prefix("0f") {
            u64::from_str_radix(hex_digits, 16).ok()?
        } else if let Ok(integer) = text.parse::<i128>() {
            integer as u64
        } else if let Some(&offset) = self.variables.get(text) {
            offset
        } else if text.starts_with('%') || text.contains("param") || text.contains("retval") {
            return Some(self.register(text));
        } else {
            return None;
        };
        Some(self.constant(value))
    }

    fn parse_instruction(&mut self, statement: &[&'a str]) -> Option<Instruction> {
        let words = statement.iter().flat_map(|line| line.split([' ', '\t', ',', ';', '{', '}', '(', ')']));
        let mut words = words.filter(|word| !word.is_empty()).peekable();
        let guard = words.next_if(|word| word.starts_with('@')).map(|word| Guard {
            predicate: self.register(word.trim_start_matches(['@', '!'])),
            wanted: !word.contains('!'),
        });
        let opcode: Vec<_> = words.next()?.split('.').collect();
        let mut texts: Vec<_> = words.collect();
        let mut operands = Vec::new();
        let operation = match opcode[..] {
            ["ld" | "st" | "atom" | "red", ..] => self.parse_memory_operation(&opcode, &mut texts)?,
            ["bra"] | ["bra", "uni"] => {
                self.branches.push((self.program.code.len(), texts.pop()?));
                Operation::Branch(0)
            }
            ["call", "uni"] => self.parse_call(&std::mem::take(&mut texts), &mut operands)?,
            ["ret"] if self.functions.last()?.is_kernel => Operation::Exit,
            ["ret"] => {
                operands.push(self.functions.last()?.return_address);
                Operation::Return
            }
            ["bar", "sync"] => {
                // The only operand is the barrier's number, and the kernels use one barrier.
                texts.clear();
                Operation::Barrier
            }
            ["bar", "red", "or", "pred"] => Operation::Barrier,
            ["vote", "sync", "ballot", "b32"] => Operation::Ballot,
            ["membar", _] => Operation::Fence,
            ["bfi", type_name] => {
                let len = texts.pop()?.parse().ok()?;
                Operation::Compute(bit_field_insertion(type_name, texts.pop()?.parse().ok()?, len)?)
            }
            // A move with more operands packs or unpacks a vector, which is not modelled.
            ["mov", ..] if texts.len() != 2 => return None,
            _ => Operation::Compute(computation(&opcode)?),
        };
        if matches!(operation, Operation::Compute(_)) {
            texts.resize(4, "0");
        }
        for text in texts {
            operands.push(self.parse_operand(text)?);
        }
        Some(Instruction { guard, operation, operands, text: statement.concat() })
    }

    /// Leaves in `operands` what the operation takes, in its order.
    fn parse_memory_operation(&self, opcode: &[&str], operands: &mut Vec<&'a str>) -> Option<Operation> {
        let (base, offset) = take_address(operands)?;
        let is_argument_of_call = opcode[1] == "param" && !base.starts_with('%') && !self.variables.contains_key(base);
        if is_argument_of_call {
            // The only signed arguments are booleans, so none needs its sign extended.
            let unsigned_type = format!("u{}", bits_of(opcode.last()?)?);
            operands.insert(usize::from(opcode[0] == "ld"), base);
            return (offset == 0).then_some(Operation::Compute(computation(&["mov", &unsigned_type])?));
        }
        if opcode[0] == "red" {
            operands.insert(0, "%unused0");
        }
        operands.insert(0, base);
        Some(match (opcode[0], parse_access(opcode, offset)?) {
            (_, (access, Some(update))) => Operation::Atomic(access, update),
            ("ld", (access, None)) => Operation::Load(access),
            (_, (access, None)) => Operation::Store(access),
        })
    }

    fn parse_call(&mut self, words: &[&'a str], operands: &mut Vec<Register>) -> Option<Operation> {
        let (&name, arguments) = words.strip_prefix(&["retval0"]).unwrap_or(words).split_first()?;
        let arguments: Vec<_> = arguments.iter().map(|argument| self.register(argument)).collect();
        let function = self.functions.iter().find(|function| function.name == name)?;
        operands.push(function.return_address);
        for (&parameter, argument) in function.parameters.iter().zip(arguments) {
            operands.extend([parameter, argument]);
        }
        Some(Operation::Call(function.start))
    }
}
