//! Finding and reading input files.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::{Error, Result, at, choose_entry};
use crate::image;
use crate::lower::Program;
use crate::syntax::{SourceMap, TooLarge};

fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    const LIMIT: u64 = SourceMap::MAX_BYTES as u64;
    let read = || {
        let (file, mut bytes) = (File::open(path)?, Vec::new());
        let size = file.metadata()?.len();
        // A pipe's size shows only as it is read.
        if size <= LIMIT {
            bytes.try_reserve_exact(size as usize)?;
            file.take(LIMIT + 1).read_to_end(&mut bytes)?;
        }
        if size.max(bytes.len() as u64) > LIMIT {
            Err(io::Error::other(TooLarge))
        } else {
            Ok(bytes)
        }
    };
    read().map_err(at(path.display()))
}

/// Reads PTX or TOML, less a byte-order mark and a C string's terminator. Bytes that are not UTF-8,
/// which old compilers leave in comments, are replaced.
pub fn read_text(path: &Path) -> Result<String> {
    Ok(image::text(&read_bytes(path)?))
}

/// The units of PTX in a text file, a fat binary, a cubin, an executable or a library.
pub fn read_units(path: &Path) -> Result<Vec<String>> {
    image::units(&read_bytes(path)?, image::DEFAULT_CAPABILITY).map_err(at(path.display()))
}

/// The unit of a file that holds `entry`, or without a name the only kernel.
pub fn read_unit(path: &Path, entry: Option<&str>) -> Result<String> {
    let mut units = read_units(path)?;
    if units.len() == 1 {
        return Ok(units.remove(0));
    }
    let programs = units.iter().map(|unit| index_unit(path, unit)).collect::<Result<Vec<_>>>()?;
    let kernels: Vec<_> = programs.iter().map(|(_, program)| program.kernel_names()).collect();
    let name = choose_entry(entry, &kernels.concat())?;
    let holder = kernels.iter().position(|names| names.contains(&name));
    Ok(units.swap_remove(holder.expect("the entry was chosen among these")))
}

/// Indexes and links a unit of the file at `path`.
pub fn index_unit(path: &Path, unit: &str) -> Result<(SourceMap, Program)> {
    let files = image::files(&path.to_string_lossy(), unit);
    let sources = SourceMap::new(&files).map_err(at(path.display()))?;
    let program = Program::load(&sources).map_err(|error| Error::Input(sources.render(&error)))?;
    Ok((sources, program))
}

/// The files under `root` whose names end in `ending`, in order of name. A file is its own result,
/// and a folder with none is an error.
pub fn find(root: &Path, ending: &str) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in WalkDir::new(root).follow_links(true).sort_by_file_name() {
        let entry = entry.map_err(|error| Error::Input(error.to_string()))?;
        let wanted = entry.depth() == 0 || entry.file_name().to_string_lossy().ends_with(ending);
        if wanted && !entry.file_type().is_dir() {
            found.push(entry.into_path());
        }
    }
    if found.is_empty() {
        return Err(at(root.display())(format!("no {ending} file is under it")));
    }
    Ok(found)
}
