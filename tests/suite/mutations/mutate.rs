//! Small changes to PTX, most of which leave it well enough formed to reach the later passes.

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

const NUMBERS: &str = "0 1 -1 2 3 7 16 31 32 33 63 64 255 256 1024 65536 2147483647 -2147483648 \
    4294967295 4294967296 9223372036854775807 0x8000000000000000 0f7FC00000 0d7FF0000000000000";

/// Words that can stand in one another's place.
const KINDRED: [&str; 6] = [
    ".b8 .b16 .b32 .b64 .b128 .u8 .u16 .u32 .u64 .s8 .s16 .s32 .s64 .f16 .f32 .f64 .pred .f16x2",
    ".b32 .u32 .s32",
    ".global .shared .local .const .param .reg .volatile .v2 .v4 .v8",
    ".rn .rz .rm .rp .approx .ftz .sat .lo .hi .wide",
    "add sub div rem min max and or xor shl shr",
    "ret exit trap",
];

const STATEMENTS: [&str; 6] =
    ["ret;", "exit;", "trap;", "bar.sync 0;", "bar.warp.sync -1;", "membar.gl;"];

/// `text` with a few changes.
pub fn mutate(text: &str, seed: u64) -> String {
    let mut rng = Rng::seed_from_u64(seed);
    let mut text = text.to_owned();
    for _ in 0..rng.random_range(1..=3) {
        text = match rng.random() {
            true => change_word(&text, &mut rng),
            false => change_lines(&text, &mut rng),
        }
        .unwrap_or(text);
    }
    text
}

/// Each word, number and modifier outside comments, with its offset.
fn words(text: &str) -> Vec<(usize, &str)> {
    let pattern = regex_lite::Regex::new(r"//.*|[.%]?[\w$]+").expect("a valid pattern");
    let found = pattern.find_iter(text).map(|word| (word.start(), word.as_str()));
    found.filter(|(_, word)| !word.starts_with("//")).collect()
}

fn change_word(text: &str, rng: &mut Rng) -> Option<String> {
    let words = words(text);
    let &(start, old) = words.choose(rng)?;
    let mut choices: Vec<&str> = match old.starts_with(|c: char| c.is_ascii_digit()) {
        true => NUMBERS.split(' ').collect(),
        false => (KINDRED.iter().filter(|kin| kin.split(' ').any(|word| word == old)))
            .flat_map(|kin| kin.split(' '))
            .collect(),
    };
    if choices.is_empty() {
        // A register's number is all that tells it from others of its type.
        let stem = old.trim_end_matches(|c: char| c.is_ascii_digit());
        let start = if stem == old { &old[..1] } else { stem };
        choices.extend(words.iter().map(|word| word.1).filter(|word| word.starts_with(start)));
    }
    Some([&text[..start], choices.choose(rng)?, &text[start + old.len()..]].concat())
}

fn change_lines(text: &str, rng: &mut Rng) -> Option<String> {
    let mut lines: Vec<String> = text.lines().map(str::to_owned).collect();
    let is_instruction = |line: &str| {
        line.trim_start().starts_with(|c: char| c.is_ascii_lowercase()) && line.ends_with(';')
    };
    let places: Vec<_> = (0..lines.len()).filter(|&at| is_instruction(&lines[at])).collect();
    let [here, there] = [*places.choose(rng)?, *places.choose(rng)?];
    let number: u16 = rng.random();
    let test = format!(
        "{{ .reg .pred %odd; .reg .b32 %who; mov.b32 %who, {}; setp.lt.u32 %odd, %who, {}; @%odd",
        ["%tid.x", "%ctaid.x"].choose(rng)?,
        number % 40
    );
    match rng.random_range(0..6) {
        0 => lines[here].clear(),
        1 => lines.swap(here, there),
        2 => lines.insert(there, lines[here].clone()),
        3 => lines[here] = format!("{test} {} }}", lines[here]),
        4 => lines.insert(here, format!("{test} {} }}", STATEMENTS.choose(rng)?)),
        _ => {
            lines[there].insert_str(0, &format!("jump{number}: "));
            lines.insert(here, format!("{test} bra jump{number}; }}"));
        }
    }
    Some(lines.join("\n"))
}
