//! Whether invocations lie in subgroups as the native forms of collectives need.

use std::ops::RangeInclusive;

use wgpu::Features;

use super::Prober;
use crate::ir::sync::WARP_SIZE;
use crate::runtime::error::Result;

const LANES: &str = include_str!("../../../shaders/probes/lanes.wgsl");

/// A ballot has no more bits.
const WIDEST: u32 = 128;

#[derive(Default)]
pub(super) struct Subgroups {
    /// See [`Target::subgroup_size`](crate::target::Target::subgroup_size).
    pub size: Option<u32>,
    /// If not, a matrix would lie partly in lanes that do not exist, which may crash the driver.
    pub are_as_told: bool,
}

/// The fields of the shader's `Place`, of which the subgroup's size is the first.
type Place = [u32; 6];

/// Where an invocation lies if each subgroup takes the next `size` of them.
fn place_in_order(index: u32, invocations: u32, size: u32) -> Place {
    let (subgroup, lane) = (index / size, index % size);
    let (first, opposite) = (index - lane, index ^ (size / 2));
    [size, subgroup, lane, size.min(invocations - first), first, opposite]
}

impl Prober<'_> {
    pub(super) fn subgroups(&self, max_invocations: u32) -> Result<Subgroups> {
        if !self.gpu.device.features().contains(Features::SUBGROUP) {
            return Ok(Subgroups::default());
        }
        // Drivers may choose a width for each workgroup size. 70 leaves a subgroup partly filled.
        let mut found = Vec::new();
        for invocations in [32, 70, max_invocations.min(1024)] {
            let source = format!("{LANES} const INVOCATIONS = {invocations}u;");
            let places =
                self.run_wgsl(&source, 1, &vec![Place::default(); invocations as usize])?;
            found.push(size_in_order(&places));
        }
        let info = self.gpu.device.adapter_info();
        // Where each pipeline's size can be checked, the one that the probes got will do.
        let is_checked =
            self.gpu.device.features().contains(Features::COMPUTE_PIPELINE_SUBGROUP_SIZE);
        let reported = match found[0] {
            Some(size) if is_checked => size..=size,
            _ => info.subgroup_min_size..=info.subgroup_max_size,
        };
        let size = trusted_size(reported, &found);
        Ok(Subgroups { size, are_as_told: found.iter().all(Option::is_some) })
    }
}

/// The size that the shader was told, if its subgroups really are so.
fn size_in_order(places: &[Place]) -> Option<u32> {
    let (size, invocations) = (places[0][0], places.len() as u32);
    let is_in_order = |(index, &place): (u32, &Place)| {
        let [expected @ .., partner] = place_in_order(index, invocations, size);
        let [found @ .., shuffled] = place;
        found == expected && (shuffled == partner || partner >= invocations)
    };
    (size.is_power_of_two() && (0..).zip(places).all(is_in_order)).then_some(size)
}

/// A driver may give a larger shader any size that it reports, whatever the probes got. So a range
/// will do only if a warp fits in all of it.
fn trusted_size(reported: RangeInclusive<u32>, found: &[Option<u32>]) -> Option<u32> {
    let (least, widest) = (*reported.start(), *reported.end());
    let is_safe = widest <= WIDEST && (least == widest || least >= WARP_SIZE);
    let is_honest = found.iter().all(|size| size.is_some_and(|size| reported.contains(&size)));
    (is_safe && is_honest).then_some(widest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_trusted_only_if_warps_fit_in_all_of_it() {
        assert_eq!(trusted_size(8..=8, &[Some(8); 3]), Some(8));
        assert_eq!(trusted_size(32..=64, &[Some(32), Some(64), Some(64)]), Some(64));
        assert_eq!(trusted_size(32..=64, &[Some(32); 3]), Some(64));
        assert_eq!(trusted_size(8..=32, &[Some(32); 3]), None);
        assert_eq!(trusted_size(32..=32, &[Some(32), Some(16), Some(32)]), None);
        assert_eq!(trusted_size(32..=64, &[Some(64), None, Some(64)]), None);
    }

    #[test]
    fn subgroups_narrower_than_the_shader_is_told_are_found_out() {
        let mut places: Vec<Place> = (0..70).map(|index| place_in_order(index, 70, 8)).collect();
        assert_eq!(size_in_order(&places), Some(8));
        places.iter_mut().for_each(|place| place[0] = 32);
        assert_eq!(size_in_order(&places), None);
    }
}
