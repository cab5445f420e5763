//! Runs NVIDIA PTX kernels on any GPU.
