//! Results kept on disk between runs. The cache only saves time, so its failures are only logged.

use std::hash::BuildHasher;
use std::io::Write;
use std::path::Path;

use rustc_hash::FxBuildHasher;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::error::Result;

#[derive(Serialize, Deserialize)]
struct Entry<T> {
    /// A hash of the key and the value, which shows up damage and collisions of file names.
    checksum: String,
    value: T,
}

fn hash(value: impl std::hash::Hash) -> String {
    format!("{:016x}", FxBuildHasher.hash_one(value))
}

/// The value kept under `key`, which must name all that the value depends on, or else a new one.
pub fn get_or_make<T: Serialize + DeserializeOwned + std::hash::Hash>(
    directory: Option<&Path>,
    kind: &str,
    key: &str,
    make: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let Some(directory) = directory else { return make() };
    let key = (env!("CARGO_PKG_VERSION"), key);
    let path = directory.join(format!("{kind}-{}.toml", hash(key)));
    let kept = std::fs::read(&path).ok().and_then(|text| toml::from_slice::<Entry<T>>(&text).ok());
    if let Some(entry) = kept.filter(|entry| entry.checksum == hash((&entry.value, key))) {
        return Ok(entry.value);
    }
    let value = make()?;
    let entry = Entry { checksum: hash((&value, key)), value };
    if let Err(error) = store(directory, &path, &entry) {
        log::warn!("cannot write {}: {error}", path.display());
    }
    Ok(entry.value)
}

/// Writes by renaming, so that another process sees the whole file or none of it.
fn store(directory: &Path, path: &Path, entry: &impl Serialize) -> std::io::Result<()> {
    std::fs::create_dir_all(directory)?;
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(toml::to_string(entry).map_err(std::io::Error::other)?.as_bytes())?;
    file.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_values_and_rebuilds_damaged_ones() {
        let directory = tempfile::tempdir().unwrap();
        let get = |key, fresh: u32| {
            get_or_make(Some(directory.path()), "test", key, || Ok(fresh)).unwrap()
        };
        assert_eq!(get("a", 1), 1);
        assert_eq!(get("a", 2), 1);

        let path = directory.path().read_dir().unwrap().next().unwrap().unwrap().path();
        let altered = std::fs::read_to_string(&path).unwrap().replace("value = 1", "value = 7");
        std::fs::write(&path, altered).unwrap();
        assert_eq!(get("a", 3), 3);
        std::fs::write(&path, [0xff, 0]).unwrap();
        assert_eq!(get("a", 4), 4);
        assert_eq!(get("a", 5), 4);
        assert_eq!(get("b", 6), 6);
    }
}
