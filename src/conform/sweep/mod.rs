//! The instruction sweep: every form that ptxas accepts, against results recorded from CUDA.
//! `docs/testing.md` describes it.

pub mod batch;
mod bounds;
mod kind;
mod operands;

pub use batch::Form;
pub use operands::ROWS;

use crate::launch::Driver;

/// Says how a form's results differ from the recording, if it can.
pub type Explain = fn(&Form, &[u64]) -> Option<String>;

/// Reads a family's file, which has a digest and a form on each line.
pub fn parse(text: &str) -> Option<Vec<Form>> {
    let form = |line: &str| {
        let (recorded, text) = line.split_once(' ')?;
        Some(Form::new(recorded, text))
    };
    text.lines().map(form).collect()
}

/// Drivers take more than linear time over a long kernel, and a matrix form is a lot of code.
pub fn forms_in_kernel(family: &str) -> usize {
    match family {
        "wgmma" => 1,
        "matrix" => 6,
        _ => 48,
    }
}

/// A line for each form that is refused or gives a wrong result.
pub fn differences(driver: &impl Driver, forms: &[Form], explain: Explain) -> Vec<String> {
    match (batch::run(driver, forms), forms) {
        (Ok(results), _) => {
            forms.iter().zip(results).filter_map(|(f, r)| difference(f, &r, explain)).collect()
        }
        (Err(error), [form]) => vec![format!("{}: {error}", form.text)],
        (Err(error), _) => {
            let halves = forms.chunks(forms.len().div_ceil(2));
            let found: Vec<_> =
                halves.flat_map(|half| differences(driver, half, explain)).collect();
            if found.is_empty() { vec![format!("only as a batch: {error}")] } else { found }
        }
    }
}

pub fn difference(form: &Form, results: &[u64], explain: Explain) -> Option<String> {
    let detail = if bounds::is_approximate(form) {
        bounds::check(form, results)?
    } else if form.digest(results) == form.recorded {
        return None;
    } else {
        explain(form, results).unwrap_or_else(|| "differs from the recording".to_owned())
    };
    Some(format!("{}: {detail}", form.text))
}

/// Fails with these lines, if there are any.
pub fn report(failures: &[String]) -> anyhow::Result<()> {
    let (count, lines) = (failures.len(), failures.join("\n"));
    anyhow::ensure!(count == 0, "{count} forms failed:\n{lines}");
    Ok(())
}
