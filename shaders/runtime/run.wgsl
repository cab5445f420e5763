// For transfer.wgsl: writes one run.

struct Job {
    run: Run,
    pattern: array<u32>,
}

@group(0) @binding(0) var<storage, read> job: Job;

// A thread moves four words, and loads them all first to keep the memory busy.
@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let run = job.run;
    let at = (group.x * 4u + vec4(0u, 1u, 2u, 3u)) * THREADS + thread;
    let value = vec4(word(run, at.x), word(run, at.y), word(run, at.z), word(run, at.w));
    store(run, at.x, value.x);
    store(run, at.y, value.y);
    store(run, at.z, value.z);
    store(run, at.w, value.w);
}
