//! What the user, rather than the device, decides about a translation.

/// Choices that the user makes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Options {
    /// Drop the guards that keep floats exact.
    pub fast_math: bool,
    /// Hold each access to its own variable or allocation, and report the thread that strays.
    pub memcheck: bool,
    /// Paths to force, for testing. It parses from what `ANYWARP_FORCE` takes.
    pub force: Force,
}

/// Paths that `ANYWARP_FORCE` selects, for testing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Force {
    pub no_finish: bool,
    pub no_opt: bool,
    pub scheduler: bool,
    pub suspend: bool,
    pub teams: bool,
    pub subgroup_64: bool,
    pub matrix: Option<MatrixTier>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MatrixTier {
    Direct,
    Staged,
    /// The staged tier in 8x8 tiles, with plain arithmetic in the place of the matrix unit.
    Emulated,
    Shuffle,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "ANYWARP_FORCE has no path `{0}`; it takes no-finish, no-opt, scheduler, suspend, teams, \
     subgroup=64 and matrix=direct|staged|emulated|shuffle"
)]
pub struct UnknownPath(String);

impl std::str::FromStr for Force {
    type Err = UnknownPath;

    fn from_str(list: &str) -> Result<Self, UnknownPath> {
        let mut force = Self::default();
        for path in list.split(',').map(str::trim) {
            match path {
                "" => {}
                "no-finish" => force.no_finish = true,
                "no-opt" => force.no_opt = true,
                "scheduler" => force.scheduler = true,
                "suspend" => force.suspend = true,
                "teams" => force.teams = true,
                "subgroup=64" => force.subgroup_64 = true,
                "matrix=direct" => force.matrix = Some(MatrixTier::Direct),
                "matrix=staged" => force.matrix = Some(MatrixTier::Staged),
                "matrix=emulated" => force.matrix = Some(MatrixTier::Emulated),
                "matrix=shuffle" => force.matrix = Some(MatrixTier::Shuffle),
                _ => return Err(UnknownPath(path.to_owned())),
            }
        }
        Ok(force)
    }
}
