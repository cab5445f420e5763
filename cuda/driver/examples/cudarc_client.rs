//! An ordinary cudarc program. Run it with `anywarp exec`.

use cudarc::driver::{CudaContext, DriverError, LaunchConfig, PushKernelArg};

fn main() -> Result<(), DriverError> {
    let context = CudaContext::new(0)?;
    let stream = context.default_stream();
    let module = context.load_module(include_str!("../../../assets/saxpy/kernel.ptx").into())?;
    let saxpy = module.load_function("saxpy")?;

    let (count, scale) = (3000, 2.0f32);
    let numbers: Vec<f32> = (0..count).map(|number| number as f32).collect();
    let (x, mut y) = (stream.clone_htod(&numbers)?, stream.clone_htod(&numbers)?);
    let mut launch = stream.launch_builder(&saxpy);
    launch.arg(&count).arg(&scale).arg(&x).arg(&mut y);
    // SAFETY: the arguments are those of the kernel.
    unsafe { launch.launch(LaunchConfig::for_num_elems(count)) }?;
    assert_eq!(stream.clone_dtoh(&y)?, Vec::from_iter(numbers.iter().map(|x| 3.0 * x)));
    Ok(())
}
