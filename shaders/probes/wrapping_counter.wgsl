// Each word starts a counter that is stepped before its test, and becomes the number of trips.

@group(0) @binding(0) var<storage, read_write> words: array<u32>;

@compute @workgroup_size(1)
fn main(@builtin(workgroup_id) id: vec3u) {
    var counter = words[id.x];
    var trips = 0u;
    loop {
        trips++;
        counter++;
        if counter >= 6u {
            break;
        }
    }
    words[id.x] = trips;
}
