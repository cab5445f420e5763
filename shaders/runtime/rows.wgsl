// For transfer.wgsl: writes rows of a box, a word in each thread.

struct Job {
    corner: Run,
    words_per_row: u32,
    // From row to row, and from slice to slice.
    pitches: vec2<u32>,
    source_pitches: vec2<u32>,
    rows_per_slice: u32,
    rows: u32,
    // Which of the rows this dispatch writes.
    first_row: u32,
    row_step: u32,
}

@group(0) @binding(0) var<storage, read> job: Job;

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3<u32>) {
    let row = job.first_row + thread.x / job.words_per_row * job.row_step;
    if row >= job.rows {
        return;
    }
    let place = vec2(row % job.rows_per_slice, row / job.rows_per_slice);
    var run = job.corner;
    run.start += dot(place, job.pitches);
    run.source += dot(place, job.source_pitches);
    let index = thread.x % job.words_per_row;
    store(run, index, word(run, index));
}
