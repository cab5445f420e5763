//! Launch files and their data: one kernel launch, described so that any driver can run it.
//!
//! A [`Spec`] is the text of a launch file, and a [`Launch`] is that with its files read. A
//! [`Prepared`] launch has been loaded on a [`Driver`]: our own [`Anywarp`], or NVIDIA's [`Cuda`].
//! `docs/launch-files.md` describes the format.

mod array;
mod buffer;
mod compare;
mod cuda;
mod driver;
mod dtype;
mod field;
mod files;
mod fill;
mod npy;
mod prepared;
mod replace;
mod spec;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

pub use array::Array;
pub use buffer::Buffer;
pub use compare::{Mismatch, Tolerance};
pub use cuda::Cuda;
pub use driver::{Anywarp, Driver, choose_entry};
pub use dtype::{Dtype, Number};
pub use field::{Address, Field, TensorMap};
pub use files::{find, index_unit, read_text, read_unit, read_units};
pub use fill::Fill;
pub use prepared::{Prepared, Timing};
pub use replace::write_atomically;
pub use spec::{BufferSpec, Dims, Expect, Pointer, Spec};

use crate::LaunchConfig;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file is missing or malformed. The message names the place.
    #[error("{0}")]
    Input(String),
    #[error(transparent)]
    Runtime(#[from] crate::Error),
    #[error("NVIDIA's driver: {0}")]
    Cuda(String),
}

impl Error {
    /// Whether the user's files are to blame, as opposed to a kernel or a device that failed.
    pub fn is_bad_input(&self) -> bool {
        match self {
            Self::Input(_) => true,
            Self::Runtime(error) => error.is_bad_input(),
            Self::Cuda(_) => false,
        }
    }
}

/// Names the place of an error in the input.
fn at<E: Display>(place: impl Display) -> impl FnOnce(E) -> Error {
    move |error| Error::Input(format!("{place}: {error}"))
}

/// A launch with its PTX and data in memory, and its references checked.
#[derive(Clone, Debug)]
pub struct Launch {
    pub ptx_path: PathBuf,
    pub ptx: String,
    /// `None` asks for the module's only kernel.
    pub entry: Option<String>,
    pub config: LaunchConfig,
    pub args: Vec<Field>,
    pub globals: BTreeMap<String, Vec<Field>>,
    pub buffers: Vec<Buffer>,
    /// Every file that was read.
    pub inputs: Vec<PathBuf>,
}

impl Launch {
    /// The name of the launch file in a case's folder.
    pub const FILE_NAME: &str = "launch.toml";

    /// The launch files under a folder, in order of name. A file is its own result.
    pub fn find(root: &Path) -> Result<Vec<PathBuf>> {
        find(root, Self::FILE_NAME)
    }

    /// Reads a launch file, or a `.ptx` file that carries its launch in `//!` comments.
    pub fn open(path: &Path) -> Result<Self> {
        let folder = path.parent().unwrap_or(Path::new(""));
        let mut launch = Self::new(Spec::read(path)?, folder).map_err(at(path.display()))?;
        launch.inputs.push(path.to_owned());
        Ok(launch)
    }

    /// Reads the files that `spec` names, from `folder`.
    pub fn new(spec: Spec, folder: &Path) -> Result<Self> {
        let ptx = spec.ptx.ok_or_else(|| Error::Input("missing field `ptx`".to_owned()))?;
        let ptx_path = folder.join(ptx);
        let ptx = read_unit(&ptx_path, spec.entry.as_deref())?;
        let mut inputs = vec![ptx_path.clone()];
        let mut buffers = Vec::new();
        for (name, buffer) in &spec.buffers {
            inputs.extend(buffer.files().map(|file| folder.join(file)));
            buffers
                .push(Buffer::new(name, buffer, folder).map_err(at(format!("buffer `{name}`")))?);
        }
        let config = LaunchConfig {
            grid: spec.grid.0,
            block: spec.block.0,
            shared_bytes: spec.shared,
            cluster: spec.cluster.map(|cluster| cluster.0),
            cooperative: spec.cooperative,
        };
        let Spec { entry, args, globals, .. } = spec;
        let launch = Self { ptx_path, ptx, entry, config, args, globals, buffers, inputs };
        launch.check_addresses()?;
        Ok(launch)
    }

    /// How each buffer that has an `expect` differs from it, given all the buffers after a launch.
    pub fn mismatches(&self, outputs: &[Array]) -> Vec<Mismatch> {
        self.buffers.iter().zip(outputs).filter_map(|(buffer, got)| buffer.check(got)).collect()
    }

    fn check_addresses(&self) -> Result<()> {
        for (index, arg) in self.args.iter().enumerate() {
            for name in arg.buffers() {
                self.position(name).map_err(at(format!("args[{index}]")))?;
            }
        }
        for (global, fields) in &self.globals {
            for name in fields.iter().flat_map(Field::buffers) {
                self.position(name).map_err(at(format!("global `{global}`")))?;
            }
        }
        for buffer in &self.buffers {
            for pointer in &buffer.pointers {
                self.position(&pointer.buffer).map_err(at(format!("buffer `{}`", buffer.name)))?;
            }
        }
        Ok(())
    }

    /// The index in `buffers` of the one with this name.
    fn position(&self, name: &str) -> Result<usize> {
        self.buffers.iter().position(|buffer| buffer.name == name).ok_or_else(|| {
            Error::Input(format!("there is no buffer `{name}`; add a [buffers.{name}] table"))
        })
    }
}
