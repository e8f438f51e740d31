//! A small assembler for seccomp filters, which are programs in classic BPF.
//!
//! coevo's rules give several different answers, and must refuse every system call that is newer
//! than they are. The seccompiler crate can do neither in one filter.

use std::mem::offset_of;

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W,
    EPERM, SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO, SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_USER_NOTIF,
    c_int, c_long, seccomp_data, sock_filter,
};

/// `AUDIT_ARCH_X86_64`.
#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_003e;
/// `AUDIT_ARCH_AARCH64`.
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_00b7;

/// What becomes of a system call.
#[derive(Clone, Copy)]
pub enum Action {
    Allow,
    /// It fails with this `errno`.
    Fail(c_int),
    /// It does nothing, and reports success.
    Pretend,
    /// A thread of coevo's answers it.
    AskHost,
    Kill,
}

/// Allows a system call for some values of one argument. With any other, it fails with `EPERM`.
pub struct ArgumentRule<'a> {
    pub call: c_long,
    /// The argument's position, from 0.
    pub argument: usize,
    /// The bits of the argument that are compared. A filter sees only its low 32.
    pub mask: c_int,
    pub allowed: &'a [c_int],
}

/// A filter in the making. The first rule that names a call decides it. Between rules, the
/// accumulator holds the number of the call.
pub struct Filter(Vec<sock_filter>);

impl Filter {
    /// Starts a filter. It kills a process that uses another architecture's system calls, because
    /// those have other numbers and would slip past the rules.
    pub fn new() -> Self {
        Self(vec![
            load(offset_of!(seccomp_data, arch)),
            jump(BPF_JEQ, ARCHITECTURE, 1, 0),
            decide(Action::Kill),
            load(offset_of!(seccomp_data, nr)),
        ])
    }

    /// Takes `action` on every call whose number is `first` or higher.
    pub fn on_calls_from(&mut self, first: u32, action: Action) {
        self.0.extend([jump(BPF_JGE, first, 0, 1), decide(action)]);
    }

    /// Takes `action` on each of `calls`.
    pub fn on_calls(&mut self, calls: &[c_long], action: Action) {
        let numbers = calls.iter().map(|&call| call as u32);
        let skip_action = instruction(BPF_JMP | BPF_JA, 1);
        self.0
            .extend(if_any_of(numbers, decide(action), skip_action));
    }

    pub fn restrict(&mut self, rule: ArgumentRule<'_>) {
        self.on_argument(rule, Action::Allow, Action::Fail(EPERM));
    }

    /// Has `call` do nothing where the argument at this position is `value`.
    pub fn pretend_if(&mut self, call: c_long, argument: usize, value: c_int) {
        let rule = ArgumentRule {
            call,
            argument,
            mask: !0,
            allowed: &[value],
        };
        self.on_argument(rule, Action::Pretend, Action::Allow);
    }

    /// Takes `action` on a `call` whose first argument is 0 or less, and allows any other.
    pub fn unless_positive(&mut self, call: c_long, action: Action) {
        const LEAST_NEGATIVE: u32 = 1 << 31;
        let body = [
            load(offset_of!(seccomp_data, args)),
            jump(BPF_JEQ, 0, 2, 0),
            jump(BPF_JGE, LEAST_NEGATIVE, 1, 0),
            decide(Action::Allow),
            decide(action),
        ];
        self.on_call(call, &body);
    }

    /// Takes the action `then` for the values that `rule` lists, and `otherwise` for the rest.
    fn on_argument(&mut self, rule: ArgumentRule<'_>, then: Action, otherwise: Action) {
        // Both architectures are little-endian, so an argument's low word comes first.
        let offset = offset_of!(seccomp_data, args) + rule.argument * size_of::<u64>();
        let mut body = vec![
            load(offset),
            instruction(BPF_ALU | BPF_AND | BPF_K, rule.mask as u32),
        ];
        let listed = rule.allowed.iter().map(|&value| value as u32);
        body.extend(if_any_of(listed, decide(then), decide(otherwise)));
        self.on_call(rule.call, &body);
    }

    /// Has `body` decide `call`. Any other call skips it.
    fn on_call(&mut self, call: c_long, body: &[sock_filter]) {
        self.0.push(jump(BPF_JEQ, call as u32, 0, body.len() as u8));
        self.0.extend(body);
    }

    /// Ends the filter. It allows every call that no rule has named.
    pub fn allow_the_rest(mut self) -> Vec<sock_filter> {
        self.0.push(decide(Action::Allow));
        self.0
    }
}

/// A filter as bubblewrap reads it.
pub fn to_bytes(filter: &[sock_filter]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for instruction in filter {
        bytes.extend(instruction.code.to_ne_bytes());
        bytes.extend([instruction.jt, instruction.jf]);
        bytes.extend(instruction.k.to_ne_bytes());
    }
    bytes
}

/// A filter as a template reads it.
pub fn to_hex(filter: &[sock_filter]) -> String {
    hex::encode(to_bytes(filter))
}

/// Goes to `then` if the accumulator is one of `values`, and to `otherwise` if not.
fn if_any_of(
    values: impl ExactSizeIterator<Item = u32>,
    then: sock_filter,
    otherwise: sock_filter,
) -> Vec<sock_filter> {
    let count = values.len();
    let mut instructions = Vec::new();
    for (index, value) in values.enumerate() {
        // A match skips the remaining comparisons, and `otherwise`.
        instructions.push(jump(BPF_JEQ, value, (count - index) as u8, 0));
    }
    instructions.extend([otherwise, then]);
    instructions
}

fn instruction(code: u32, operand: u32) -> sock_filter {
    sock_filter {
        code: code as u16,
        jt: 0,
        jf: 0,
        k: operand,
    }
}

/// Loads the word at `offset` in `seccomp_data` into the accumulator.
fn load(offset: usize) -> sock_filter {
    instruction(BPF_LD | BPF_W | BPF_ABS, offset as u32)
}

/// Compares the accumulator with `value` by `test`, and skips some instructions.
fn jump(test: u32, value: u32, skip_if_true: u8, skip_if_false: u8) -> sock_filter {
    sock_filter {
        jt: skip_if_true,
        jf: skip_if_false,
        ..instruction(BPF_JMP | test | BPF_K, value)
    }
}

/// Ends the program with `action`.
fn decide(action: Action) -> sock_filter {
    let value = match action {
        Action::Allow => SECCOMP_RET_ALLOW,
        Action::Fail(errno) => SECCOMP_RET_ERRNO | errno as u32,
        // An `errno` of 0 is a success.
        Action::Pretend => SECCOMP_RET_ERRNO,
        Action::AskHost => SECCOMP_RET_USER_NOTIF,
        Action::Kill => SECCOMP_RET_KILL_PROCESS,
    };
    instruction(BPF_RET | BPF_K, value)
}
