//! The state of a kernel that is being written, and the templates that its lines come from.
//!
//! In a template, `;` parts instructions and `<a|b>` is one of its choices. `=R` is a register of a
//! [`Pool`] to write, `#R` one to read, and `#r` may also be a constant. `#k` is a number below 32.
//! `%t`, `%s`, `%q`, `%a` and `%e` hold nothing from one statement to the next.

use std::ops::Range;

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::group::Group;
use super::{arithmetic, collectives, control, frame, memory};

/// Registers of one type, each of which always holds a defined value.
pub struct Pool {
    pub letter: char,
    pub ty: &'static str,
    pub count: u32,
    /// A template that gives `%?` its first value.
    pub start: &'static str,
    /// Leaves a digest of `%?` in `%t`. All NaNs have the same one.
    pub digest: &'static str,
}

/// Writes one statement, or nothing if it does not suit the place.
type Statement = fn(&mut Generator);

/// Each kind of statement, its weight, and the share of kernels that have it. Most kernels lack
/// most kinds, so that those which need the scheduler do not hide the other forms.
const STATEMENTS: &[(Statement, u32, f64)] = &[
    (arithmetic::words, 10, 1.0),
    (arithmetic::other_widths, 12, 0.5),
    (arithmetic::singles, 8, 0.3),
    (arithmetic::doubles, 4, 0.12),
    (arithmetic::halves, 5, 0.12),
    (arithmetic::uniform, 2, 0.6),
    (control::branch, 6, 0.9),
    (control::repeat, 4, 0.7),
    (control::jump, 8, 0.7),
    (control::switch, 2, 0.25),
    (control::graph, 3, 0.3),
    (control::exit, 2, 1.0),
    (frame::call, 2, 0.2),
    (memory::private, 12, 0.5),
    (memory::neighbours, 4, 0.2),
    (memory::walk, 2, 0.25),
    (memory::read_only, 3, 0.3),
    (memory::atomic, 4, 0.25),
    (memory::contend, 1, 0.12),
    (collectives::warp, 8, 1.0),
    (collectives::barrier, 4, 0.3),
    (collectives::exchange, 3, 0.3),
    (collectives::hand_over, 2, 0.15),
    (collectives::scatter, 2, 0.15),
];

const BLOCKS: &[[u32; 3]] = &[
    [32, 1, 1],
    [64, 1, 1],
    [64, 1, 1],
    [96, 1, 1],
    [128, 1, 1],
    [128, 1, 1],
    [16, 4, 1],
    [32, 3, 1],
    [8, 4, 4],
    [19, 1, 1],
    [33, 1, 1],
    [80, 1, 1],
    [7, 10, 1],
    [5, 3, 3],
];

const MAX_DEPTH: u32 = 5;

/// What the statements at some place may do.
#[derive(Clone, Default)]
pub struct Scope {
    pub group: Group,
    /// The labels that the group may jump to, as one.
    pub targets: Vec<String>,
    /// The counters of the loops around, each below 8.
    pub counters: Vec<String>,
    pub depth: u32,
    pub loops: u32,
    pub in_function: bool,
    /// Whether the group's threads may be at different copies of the statement.
    pub is_scattered: bool,
}

pub struct Generator {
    rng: Xoshiro256PlusPlus,
    statements: Vec<(Statement, u32)>,
    pub block: [u32; 3],
    pub blocks: u32,
    /// Whether some threads may exit early.
    pub exits: bool,
    /// Whether the kernel has warp collectives.
    pub uses_warps: bool,
    pub scope: Scope,
    pub lines: Vec<String>,
    /// How many more lines to write, roughly.
    pub budget: i32,
    /// The text of each function so far.
    pub functions: Vec<String>,
    /// The numbers that no barrier has yet.
    pub barriers: Range<u32>,
    pub names: u32,
    written: Option<String>,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let kinds = STATEMENTS.iter().filter(|&&(_, _, share)| rng.random_bool(share));
        Self {
            statements: kinds.map(|&(statement, weight, _)| (statement, weight)).collect(),
            block: *BLOCKS.choose(&mut rng).expect("a shape"),
            blocks: rng.random_range(1..4),
            exits: rng.random_bool(0.25),
            uses_warps: rng.random_bool(0.5),
            scope: Scope::default(),
            lines: Vec::new(),
            budget: rng.random_range(30..110),
            functions: Vec::new(),
            barriers: 1..16,
            names: 0,
            written: None,
            rng,
        }
    }

    pub fn threads(&self) -> u32 {
        self.block.iter().product()
    }

    pub fn within(&mut self, range: Range<u32>) -> u32 {
        self.rng.random_range(range)
    }

    pub fn one_in(&mut self, count: u32) -> bool {
        self.within(0..count) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.rng).expect("a choice").clone()
    }

    /// A new name: `%v` starts a word, `%c` a predicate and `L` a label.
    pub fn fresh(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names - 1)
    }

    pub fn label(&mut self, label: &str) {
        self.lines.push(format!("{label}:"));
    }

    pub fn emit(&mut self, template: &str) {
        let text = self.expand(template);
        for instruction in text.split(';').map(str::trim).filter(|it| !it.is_empty()) {
            self.lines.push(format!("    {instruction};"));
            self.budget -= 1;
        }
    }

    /// Writes a template whose last instruction may be skipped, and sometimes observes its result.
    pub fn emit_guarded(&mut self, template: &str) {
        self.emit(template);
        if self.one_in(6) {
            let guard = self.expand("    @<!|>#P ");
            self.lines.last_mut().expect("an instruction").replace_range(..4, &guard);
        }
        if self.one_in(2) {
            self.observe_result();
        }
    }

    /// Mixes the last register that a template wrote into the thread's result.
    pub fn observe_result(&mut self) {
        if let Some(register) = self.written.take() {
            self.observe(&register);
        }
    }

    pub fn observe(&mut self, register: &str) {
        let pool = pool(register.chars().nth(1).expect("a letter after `%`"));
        let digest = if pool.digest.is_empty() { register } else { "%t" };
        self.emit(&pool.digest.replace("%?", register));
        self.emit(&format!("mad.lo.u32 %sum, %sum, 16777619, {digest}"));
    }

    /// The lines that `write` adds, taken out again.
    pub fn capture(&mut self, write: impl FnOnce(&mut Self)) -> Vec<String> {
        let start = self.lines.len();
        write(self);
        self.lines.split_off(start)
    }

    /// Runs `write` in an inner scope, for the current group or a part of it.
    pub fn nest<T>(&mut self, group: Group, write: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.scope.clone();
        if group != outer.group {
            self.scope.targets.clear();
        }
        self.scope.group = group;
        self.scope.depth += 1;
        let result = write(self);
        self.scope = outer;
        result
    }

    pub fn may_nest(&self) -> bool {
        self.scope.depth < MAX_DEPTH && self.budget > 8
    }

    pub fn statement(&mut self) {
        let before = self.lines.len();
        while self.lines.len() == before {
            let chosen = self.statements.choose_weighted(&mut self.rng, |&(_, weight)| weight);
            chosen.expect("arithmetic suits every kernel").0(self);
        }
    }

    /// A few statements, and often a mark that the thread came this way.
    pub fn body(&mut self) {
        if self.budget <= 0 || self.one_in(2) {
            self.emit("mad.lo.u32 %sum, %sum, 33, #k");
        }
        for _ in 0..self.within(1..4) {
            if self.budget > 0 {
                self.statement();
            }
        }
    }

    pub fn expand(&mut self, template: &str) -> String {
        let Some(at) = template.find(['<', '=', '#']) else { return template.to_owned() };
        let (before, mark, rest) = (&template[..at], &template[at..=at], &template[at + 1..]);
        let (piece, rest) = if mark == "<" {
            let (choices, rest) = rest.split_once('>').expect("a closed choice");
            let choice = self.pick(&choices.split('|').collect::<Vec<_>>());
            (self.expand(choice), rest)
        } else {
            let operand = self.operand(rest.chars().next().expect("a letter"));
            if mark == "=" {
                self.written = Some(operand.clone());
            }
            (operand, &rest[1..])
        };
        format!("{before}{piece}{}", self.expand(rest))
    }

    fn operand(&mut self, letter: char) -> String {
        match letter {
            'k' => self.within(0..32).to_string(),
            'r' if self.one_in(8) => {
                let others = ["%thread", "%lane", "%u0", "%w0"].map(str::to_owned);
                self.pick(&[&others[..], &self.scope.counters, &self.scope.counters].concat())
            }
            'h' | 'r' | 'd' if self.one_in(3) => {
                let bits = pool(letter).ty[1..].parse().expect("a width");
                format!("{:#x}", self.integer(bits))
            }
            'f' if self.one_in(4) => format!("0f{:08x}", self.float().to_bits()),
            'g' if self.one_in(4) => format!("0d{:016x}", f64::from(self.float()).to_bits()),
            _ => {
                let pool = pool(letter.to_ascii_lowercase());
                format!("%{}{}", pool.letter, self.within(0..pool.count))
            }
        }
    }

    /// Mostly a number at which some rule changes its mind.
    fn integer(&mut self, bits: u32) -> u64 {
        let (power, small) = (1u64 << self.within(0..bits), u64::from(self.within(0..5)));
        let (sign, any) = (1 << (bits - 1), self.rng.random());
        let (below, above) = (power.wrapping_neg(), !small);
        let choices = [small, above, power, power - 1, below, sign, sign - 1, 0xff, any, any];
        self.pick(&choices) & u64::MAX >> (64 - bits)
    }

    fn float(&mut self) -> f32 {
        let any = self.rng.random_range(0.0..100.0);
        let magnitude = self.pick(&[0.0, 0.5, 1.0, 2.0, 1e-38, 1e-42, 3e38, any, any, any]);
        if self.one_in(3) { -magnitude } else { magnitude }
    }
}

fn pool(letter: char) -> &'static Pool {
    arithmetic::POOLS.iter().find(|pool| pool.letter == letter).expect("a pool's letter")
}
