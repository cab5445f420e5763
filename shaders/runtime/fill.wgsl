// For transfer.wgsl: repeats the job's pattern.

fn word(index: u32) -> u32 {
    return job.pattern[index % job.source];
}
