// For run.wgsl: repeats the job's pattern.

fn word(run: Run, index: u32) -> u32 {
    return job.pattern[index % run.source];
}
