//! Results kept on disk between runs. The cache only saves time, so its failures are only logged.
//!
//! An entry is one file, named after its key, that starts with a checksum. It appears by renaming,
//! so processes need no locks. Entries are spread over a few folders, each with a share of the size
//! limit, so that making room looks at few files.

use std::fs::{self, File};
use std::hash::Hash;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3Default, xxh3_128_with_seed};

use super::error::Result;

const MAX_BYTES: u64 = 512 << 20;
const FOLDERS: u8 = 64;
/// Ends the name of every file that is ours to delete.
const SUFFIX: &str = ".anywarp";

/// Stands for all that an entry depends on.
#[derive(Clone, Copy, Hash)]
pub struct Key(u128);

impl Key {
    pub fn of(value: impl Hash) -> Self {
        let mut hasher = Xxh3Default::new();
        value.hash(&mut hasher);
        Self(hasher.digest128())
    }

    /// For what this very build of anywarp makes of a value.
    pub fn for_this_build(value: impl Hash) -> Self {
        Self::of((env!("ANYWARP_SOURCE_HASH"), value))
    }

    fn checksum(self, contents: &[u8]) -> [u8; 16] {
        xxh3_128_with_seed(contents, self.0 as u64).to_le_bytes()
    }
}

/// Bytes that are stored in one piece.
#[derive(Serialize, Deserialize)]
pub struct Bytes(#[serde(with = "serde_bytes")] pub Vec<u8>);

#[derive(Clone)]
pub struct Cache {
    /// `None` keeps nothing.
    directory: Option<PathBuf>,
    max_bytes: u64,
}

impl Cache {
    pub fn new(directory: Option<&Path>) -> Self {
        Self { directory: directory.map(Path::to_owned), max_bytes: MAX_BYTES }
    }

    fn path(&self, Key(key): Key) -> Option<PathBuf> {
        let folder = format!("{:02x}", key as u8 % FOLDERS);
        Some(self.directory.as_ref()?.join(folder).join(format!("{key:032x}{SUFFIX}")))
    }

    /// The value under a key, unless it is missing or damaged.
    pub fn get<T: DeserializeOwned>(&self, key: Key) -> Option<T> {
        let (mut file, mut bytes) = (File::open(self.path(key)?).ok()?, Vec::new());
        file.read_to_end(&mut bytes).ok()?;
        let (checksum, contents) = bytes.split_first_chunk()?;
        (*checksum == key.checksum(contents)).then_some(())?;
        // This marks it as used. A cache that is read-only still serves.
        _ = file.set_modified(SystemTime::now());
        postcard::from_bytes(contents).ok()
    }

    pub fn put(&self, key: Key, value: &impl Serialize) {
        let Some(path) = self.path(key) else { return };
        if let Err(error) = self.store(key, &path, value) {
            log::warn!("cannot write {}: {error}", path.display());
        }
    }

    pub fn get_or_make<T: Serialize + DeserializeOwned>(
        &self,
        key: Key,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.get(key).map_or_else(|| make().inspect(|value| self.put(key, value)), Ok)
    }

    fn store(&self, key: Key, path: &Path, value: &impl Serialize) -> io::Result<()> {
        let contents = postcard::to_allocvec(value).map_err(io::Error::other)?;
        let bytes = [&key.checksum(&contents), &contents[..]].concat();
        let share = self.max_bytes / u64::from(FOLDERS);
        let room = share.checked_sub(bytes.len() as u64).ok_or(io::ErrorKind::FileTooLarge)?;
        let folder = path.parent().expect("an entry lies in a folder");
        fs::create_dir_all(folder)?;
        shrink(folder, room)?;
        let mut file = tempfile::Builder::new().suffix(SUFFIX).tempfile_in(folder)?;
        file.write_all(&bytes)?;
        file.persist(path)?;
        Ok(())
    }
}

/// Deletes the files that were used longest ago, among them any that a killed process left.
fn shrink(folder: &Path, max_bytes: u64) -> io::Result<()> {
    let describe = |entry: fs::DirEntry| {
        entry.file_name().to_str()?.strip_suffix(SUFFIX)?;
        let metadata = entry.metadata().ok()?;
        Some((metadata.modified().ok()?, metadata.len(), entry.path()))
    };
    let mut files: Vec<_> = fs::read_dir(folder)?.flatten().filter_map(describe).collect();
    files.sort();
    let mut total = 0;
    for (_, bytes, path) in files.into_iter().rev() {
        total += bytes;
        if total > max_bytes {
            // Another process may have been quicker.
            _ = fs::remove_file(path);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn keeps_values_and_rebuilds_damaged_ones() {
        let directory = tempfile::tempdir().unwrap();
        let cache = Cache::new(Some(directory.path()));
        let get = |key, fresh: u8| cache.get_or_make(Key::of(key), || Ok(fresh)).unwrap();
        assert_eq!([get("a", 1), get("a", 2), get("b", 3)], [1, 1, 3]);

        let [a, b] = ["a", "b"].map(|key| cache.path(Key::of(key)).unwrap());
        let mut altered = fs::read(&a).unwrap();
        altered[16] = 7;
        for (damage, fresh) in
            [altered, vec![0xff, 0], vec![], fs::read(b).unwrap()].iter().zip(4..)
        {
            fs::write(&a, damage).unwrap();
            assert_eq!([get("a", fresh), get("a", 0)], [fresh; 2]);
        }
    }

    /// The writers are this test again, in processes that the system may kill at a file size limit.
    #[test]
    #[cfg(target_os = "linux")]
    fn processes_share_it_though_some_die_writing() {
        let value = |key: u8| vec![key; 20_000];
        let use_all = |cache: Cache| {
            for key in (0..8).cycle().take(80) {
                cache.put(Key::of(key), &Bytes(value(key)));
                assert_eq!(cache.get::<Bytes>(Key::of(key)).unwrap().0, value(key));
            }
        };
        if let Some(directory) = std::env::var_os("SHARED_CACHE") {
            return use_all(Cache::new(Some(directory.as_ref())));
        }
        let directory = tempfile::tempdir().unwrap();
        let start = |blocks| {
            let script = format!("ulimit -c 0; ulimit -f {blocks}; exec \"$0\" some_die_writing");
            let mut shell = std::process::Command::new("sh");
            shell.args(["-c", &script]).arg(std::env::current_exe().unwrap());
            let shell = shell.env("SHARED_CACHE", directory.path());
            shell.stdout(std::process::Stdio::null()).spawn().unwrap()
        };
        let writers = ["1", "1000", "7", "1000", "15", "1000"].map(start);
        let codes = writers.map(|mut writer| writer.wait().unwrap().code());
        assert_eq!(codes, [None, Some(0), None, Some(0), None, Some(0)]);
        let files = walkdir::WalkDir::new(&directory).min_depth(2);
        assert_eq!(files.into_iter().count(), 8 + 3, "each that died left part of a file");
        use_all(Cache::new(Some(directory.path())));
    }

    #[test]
    fn makes_room_by_dropping_its_own_least_used_files() {
        let directory = tempfile::tempdir().unwrap();
        let max_bytes = 3500 * u64::from(FOLDERS);
        let cache = Cache { max_bytes, ..Cache::new(Some(directory.path())) };
        let [first, second, third, fourth] = [0, 1, 2, 3].map(|it| Key(it << 8));
        for (key, age) in [(first, 30), (second, 20), (third, 10)] {
            cache.put(key, &Bytes(vec![0; 1000]));
            let file = File::options().write(true).open(cache.path(key).unwrap()).unwrap();
            file.set_modified(SystemTime::now() - Duration::from_secs(age)).unwrap();
        }
        let foreign = cache.path(first).unwrap().with_file_name("notes.txt");
        fs::write(&foreign, [0; 5000]).unwrap();

        let has = |key| cache.get::<Bytes>(key).is_some();
        assert!(has(first));
        cache.put(fourth, &Bytes(vec![0; 1000]));
        cache.put(second, &Bytes(vec![0; 4000]));
        assert_eq!([first, second, third, fourth].map(has), [true, false, true, true]);
        assert!(foreign.exists());
    }
}
