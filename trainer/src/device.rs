//! Choosing where a model runs.

use candle_core::Device;
use coevo_core::{Error, Result};

use crate::backend::cpu::{Fused, Isa};
use crate::backend::{Backend, Plain, Precision};
use crate::family::Config;

/// Opens `cpu`, `cuda`, `cuda:N` or `metal`.
pub fn open(name: &str) -> Result<Device> {
    let cuda = if name == "cuda" {
        Some(0)
    } else {
        name.strip_prefix("cuda:")
            .and_then(|index| index.parse().ok())
    };
    let (feature, built, device) = match (name, cuda) {
        ("cpu", _) => return Ok(Device::Cpu),
        ("metal", _) => ("metal", cfg!(feature = "metal"), Device::new_metal(0)),
        (_, Some(index)) => ("cuda", cfg!(feature = "cuda"), Device::new_cuda(index)),
        _ => {
            return Err(Error::input(format!("`{name}` is not a device"))
                .hint("write `cpu`, `cuda`, `cuda:N` or `metal`"));
        }
    };
    if !built {
        return Err(
            Error::input(format!("this build of coevo cannot use `{name}`")).hint(format!(
                "build it with `--features {feature}`, or pass `--device cpu`"
            )),
        );
    }
    device.map_err(|error| {
        Error::input(format!("cannot open `{name}`: {error}"))
            .hint("check its driver, or pass `--device cpu`")
    })
}

pub fn backend(
    device: &Device,
    config: &Config,
    precision: Option<Precision>,
) -> Result<Box<dyn Backend>> {
    if device.is_cpu() && Fused::suits(config) {
        Ok(Box::new(Fused(Isa::chosen())))
    } else if precision == Some(Precision::Int8) {
        Err(
            Error::input("`int8` needs the CPU, and a model whose widths are multiples of 32")
                .hint("leave `precision` out"),
        )
    } else {
        Ok(Box::new(Plain(device.clone())))
    }
}
