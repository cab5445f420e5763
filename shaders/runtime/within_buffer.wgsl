// For copy.wgsl: the source lies in the destination's buffer, which Metal cannot bind twice.

fn load(index: u32) -> u32 {
    return destination[index];
}
