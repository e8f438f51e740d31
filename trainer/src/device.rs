//! Choosing the device that a model runs on, and the kernels that it uses there.

use candle_core::Device;
use coevo_core::{Error, Result};

use crate::backend::cpu::{Fused, Isa, pool};
use crate::backend::{Backend, Plain, Precision};
use crate::family::Config;

/// Opens `cpu`, `cuda`, `cuda:N` or `metal`.
pub fn open(name: &str) -> Result<Device> {
    let device = if name == "cpu" {
        Ok(Device::Cpu)
    } else if name == "metal" {
        require_feature(name, "metal", cfg!(feature = "metal"))?;
        Device::new_metal(0)
    } else if let Some(index) = cuda_index(name) {
        require_feature(name, "cuda", cfg!(feature = "cuda"))?;
        // Candle's default is a stream for each thread, and one model's passes run on several
        // threads. With one stream, each pass sees what the one before it wrote.
        Device::new_cuda_with_stream(index)
    } else {
        return Err(Error::input(format!("`{name}` is not a device"))
            .hint("write `cpu`, `cuda`, `cuda:N` or `metal`"));
    };
    device.map_err(|error| {
        Error::input(format!("cannot open `{name}`: {error}"))
            .hint("check its driver, or pass `--device cpu`")
    })
}

fn cuda_index(name: &str) -> Option<usize> {
    if name == "cuda" {
        return Some(0);
    }
    name.strip_prefix("cuda:")?.parse().ok()
}

fn require_feature(device: &str, feature: &str, enabled: bool) -> Result<()> {
    if enabled {
        return Ok(());
    }
    let hint = format!("build it with `--features {feature}`, or pass `--device cpu`");
    Err(Error::input(format!("this build of coevo cannot use `{device}`")).hint(hint))
}

/// The fused CPU kernels where they can run the model, and candle's own operations elsewhere.
pub fn backend(
    device: &Device,
    config: &Config,
    precision: Option<Precision>,
) -> Result<Box<dyn Backend>> {
    if device.is_cpu() && Fused::supports(config) {
        let isa = Isa::chosen();
        let threads = pool::threads();
        tracing::info!(simd = isa.name(), threads, "using the fused CPU kernels");
        return Ok(Box::new(Fused(isa)));
    }
    if precision == Some(Precision::Int8) {
        return Err(Error::input(
            "`int8` needs the CPU, and a model whose widths are multiples of 32",
        )
        .hint("leave `precision` out"));
    }
    tracing::info!(device = ?device.location(), "using candle's own kernels");
    Ok(Box::new(Plain::new(device.clone())))
}
