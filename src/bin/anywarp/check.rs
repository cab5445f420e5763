//! `anywarp check`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use anywarp::internal::emit::write;
use anywarp::internal::launch::{find, read_units};
use anywarp::internal::target::{Options, Target};

use crate::offline::{PtxFile, ShapeArgs};
use crate::output::{self, say};
use crate::run::CompileArgs;
use crate::{Status, bad_input};

#[derive(clap::Args)]
pub struct Args {
    /// PTX files, fat binaries, cubins, executables or libraries, or folders to search for PTX
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// Print the compiler's choices, and the line that caused each
    #[arg(long)]
    explain: bool,
    #[command(flatten)]
    shape: ShapeArgs,
    #[command(flatten)]
    compile: CompileArgs,
}

pub fn run(args: &Args) -> Result<Status> {
    let options = args.compile.options()?.compile;
    let mut checker = Checker { args, options, kernels: 0, translated: 0, status: Status::Done };
    for root in &args.files {
        match find(root, ".ptx") {
            Ok(files) => files.iter().try_for_each(|file| checker.file(file))?,
            Err(error) => checker.refuse(root, &error.into())?,
        }
    }
    say!("{} of {} kernels translate", checker.translated, checker.kernels)?;
    Ok(checker.status)
}

struct Checker<'a> {
    args: &'a Args,
    options: Options,
    kernels: usize,
    translated: usize,
    status: Status,
}

impl Checker<'_> {
    fn file(&mut self, path: &Path) -> Result<()> {
        match read_units(path) {
            Ok(units) => units.iter().try_for_each(|unit| self.unit(path, unit)),
            Err(error) => self.refuse(path, &error.into()),
        }
    }

    fn unit(&mut self, path: &Path, unit: &str) -> Result<()> {
        let file = match PtxFile::new(path, unit) {
            Ok(file) => file,
            Err(error) => return self.refuse(path, &error),
        };
        if let Err(error) = file.program.check_syntax(&file.sources) {
            self.refuse(path, &bad_input(file.sources.render(&error)))?;
        }
        let names = file.program.kernel_names();
        if names.is_empty() {
            say!("none  {}: it has no kernels", path.display())?;
        }
        names.into_iter().try_for_each(|name| self.kernel(path, &file, name))
    }

    fn kernel(&mut self, path: &Path, file: &PtxFile, name: &str) -> Result<()> {
        self.kernels += 1;
        let label = format!("{}: {name}", path.display());
        let translation =
            match file.translate(name, &self.args.shape, &Target::generic(), &self.options) {
                Ok(translation) => translation,
                Err(error) => {
                    let line = file.sources.locate(error.span).line;
                    self.fail(&label, &format!("line {line}: {error}"))?;
                    output::complain(format_args!("error: {}", file.sources.render(&error)));
                    return Ok(());
                }
            };
        if let Err(error) = write::spirv(&translation.module) {
            return self.fail(&label, &format!("the shader is invalid: {error}"));
        }
        self.translated += 1;
        say!("ok    {label}")?;
        if self.args.explain {
            output::explain(&translation.explanations)?;
        }
        Ok(())
    }

    fn fail(&mut self, label: &str, reason: &str) -> Result<()> {
        self.status = self.status.max(Status::Failed);
        Ok(say!("FAIL  {label}: {}", reason.lines().next().unwrap_or_default())?)
    }

    /// Reports a file that cannot be read or parsed.
    fn refuse(&mut self, path: &Path, error: &anyhow::Error) -> Result<()> {
        self.fail(&path.display().to_string(), &error.to_string())?;
        self.status = self.status.max(Status::report(error));
        Ok(())
    }
}
