//! Writing an output file, so that no failure or signal leaves half of one.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use tempfile::Builder;

use super::{Result, at};

/// Replaces the file that `path` leads to by what `write` produces, or leaves it as it was. A device
/// or a pipe is simply written to.
pub fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut File) -> io::Result<()>,
) -> Result<()> {
    let outcome = match fs::metadata(path) {
        Ok(old) if old.is_file() => fs::canonicalize(path).and_then(|path| {
            replace(&path, |file| {
                file.set_permissions(old.permissions())?;
                write(file)
            })
        }),
        Ok(_) => File::options().write(true).open(path).and_then(|mut file| write(&mut file)),
        Err(_) => std::path::absolute(path).and_then(|path| replace(&path, write)),
    };
    outcome.map_err(at(format!("cannot write {}", path.display())))
}

/// `path` is absolute.
fn replace(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    // Most of Linux's file systems keep a file without a name, which goes with its process.
    #[cfg(target_os = "linux")]
    if let Ok(mut file) = unnamed::create_in(folder) {
        write(&mut file)?;
        // A link cannot take a file's place, so the finished file has another name for a moment.
        return Ok(Builder::new()
            .make_in(folder, |name| unnamed::link(&file, name))?
            .persist(path)?);
    }
    // `make_in` gives the usual permissions, where `tempfile_in` would give private ones.
    let mut file = Builder::new().make_in(folder, |name| File::create_new(name))?;
    write(file.as_file_mut())?;
    file.persist(path)?;
    Ok(())
}

#[cfg(target_os = "linux")]
mod unnamed {
    use std::fs::{self, File};
    use std::io;
    use std::os::fd::AsRawFd;
    use std::path::Path;

    use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat, open};

    pub fn create_in(folder: &Path) -> io::Result<File> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = File::from(open(folder, flags, Mode::from(0o666))?);
        // With no /proc, it could never be given a name.
        fs::metadata(in_proc(&file)).map(|_| file)
    }

    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        Ok(linkat(CWD, in_proc(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn in_proc(file: &File) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::io::{Read, Write};
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn nothing_shows_until_the_file_is_whole() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        let state = || (fs::read_dir(&folder).unwrap().count(), fs::read_to_string(&path).unwrap());
        fs::write(&path, "old").unwrap();
        write_atomically(&path, |_| Err(io::ErrorKind::StorageFull.into())).unwrap_err();
        write_atomically(&path, |file| {
            file.write_all(b"new")?;
            assert_eq!(state(), (1, "old".into()));
            Ok(())
        })
        .unwrap();
        assert_eq!(state(), (1, "new".into()));
    }

    #[test]
    fn links_and_permissions_stay() {
        let folder = tempfile::tempdir().unwrap();
        let [path, link] = ["out", "link"].map(|name| folder.path().join(name));
        File::create(&path).unwrap().set_permissions(PermissionsExt::from_mode(0o600)).unwrap();
        symlink(&path, &link).unwrap();
        write_atomically(&link, |file| file.write_all(b"new")).unwrap();
        assert!(link.is_symlink() && fs::read(&path).unwrap() == b"new");
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    }

    #[test]
    fn a_pipe_is_written_to() {
        let (mut reader, writer) = io::pipe().unwrap();
        let path = format!("/proc/self/fd/{}", writer.as_raw_fd());
        write_atomically(path.as_ref(), |file| file.write_all(b"new")).unwrap();
        let mut got = [0; 3];
        reader.read_exact(&mut got).unwrap();
        assert_eq!(&got, b"new");
    }
}
