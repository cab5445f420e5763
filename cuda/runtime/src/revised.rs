//! The names that CUDA 13 gave to other functions. Only a symbol's version tells which is meant.

#[cfg(versioned_symbols)]
mod cuda12 {
    use crate::forwarded::{P, forward};

    forward! {
        cudaGraphAddDependencies @ 12(graph: P, from: P, to: P, n: P) => cuGraphAddDependencies;
        cudaGraphRemoveDependencies @ 12(graph: P, from: P, to: P, n: P)
            => cuGraphRemoveDependencies;
        cudaGraphGetEdges @ 12(graph: P, from: P, to: P, n: P) => cuGraphGetEdges;
        cudaGraphNodeGetDependencies @ 12(node: P, nodes: P, n: P) => cuGraphNodeGetDependencies;
        cudaGraphNodeGetDependentNodes @ 12(node: P, nodes: P, n: P)
            => cuGraphNodeGetDependentNodes;
        cudaStreamUpdateCaptureDependencies[_ptsz] @ 12(stream: P, nodes: P, n: P, flags: u32)
            => cuStreamUpdateCaptureDependencies;

        {
            fn cudaRuntimeGetVersion @ 12(version: abi::Out<i32>) {
                version.set(12090)
            }
        }
    }
}

#[cfg(versioned_symbols)]
mod cuda13 {
    use crate::forwarded::{P, forward};

    forward! {
        cudaGraphAddDependencies @ 13(graph: P, from: P, to: P, data: P, n: P)
            => cuGraphAddDependencies_v2;
        cudaGraphRemoveDependencies @ 13(graph: P, from: P, to: P, data: P, n: P)
            => cuGraphRemoveDependencies_v2;
        cudaGraphGetEdges @ 13(graph: P, from: P, to: P, data: P, n: P) => cuGraphGetEdges_v2;
        cudaGraphNodeGetDependencies @ 13(node: P, nodes: P, data: P, n: P)
            => cuGraphNodeGetDependencies_v2;
        cudaGraphNodeGetDependentNodes @ 13(node: P, nodes: P, data: P, n: P)
            => cuGraphNodeGetDependentNodes_v2;
        cudaStreamUpdateCaptureDependencies[_ptsz] @ 13(on: P, nodes: P, data: P, n: P, flags: u32)
            => cuStreamUpdateCaptureDependencies_v2;

        {
            fn cudaRuntimeGetVersion @ 13(version: abi::Out<i32>) {
                call!(cuDriverGetVersion(version))
            }
        }
    }
}

#[cfg(not(versioned_symbols))]
mod ambiguous {
    abi::unsupported_entry_points! {
        cudaGraphAddDependencies cudaGraphRemoveDependencies cudaGraphGetEdges
        cudaGraphNodeGetDependencies cudaGraphNodeGetDependentNodes
        cudaStreamUpdateCaptureDependencies cudaStreamUpdateCaptureDependencies_ptsz
    }
}

#[cfg(not(versioned_symbols))]
abi::entry_points! {
    fn cudaRuntimeGetVersion(version: abi::Out<i32>) {
        call!(cuDriverGetVersion(version))
    }
}
