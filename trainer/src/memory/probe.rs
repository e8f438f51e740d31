//! Asking how much memory a device has.

use candle_core::{Device, Result};

/// The memory that a plan divides, in bytes.
#[derive(Clone, Copy, Debug)]
pub enum Memory {
    /// The computer's own, which Apple's GPUs share. The total, with swap, is known on Linux.
    Host { total: Option<usize> },
    /// What a GPU has free now, with the weights loaded.
    Device { free: usize },
}

impl Memory {
    pub fn of(device: &Device) -> Result<Self> {
        match device {
            #[cfg(feature = "cuda")]
            Device::Cuda(cuda) => {
                use candle_core::cuda::WrapErr;

                // Dropped tensors count as free only once the device has caught up.
                device.synchronize()?;
                let (free, _total) = cuda.cuda_stream().context().mem_get_info().w()?;
                Ok(Self::Device { free })
            }
            _ => Ok(Self::Host {
                total: host_total(),
            }),
        }
    }
}

fn host_total() -> Option<usize> {
    let report = std::fs::read_to_string("/proc/meminfo").ok()?;
    let kibibytes = |label: &str| -> Option<usize> {
        let (_, rest) = report.split_once(label)?;
        rest.split_whitespace().next()?.parse().ok()
    };
    Some((kibibytes("MemTotal:")? + kibibytes("SwapTotal:")?) * 1024)
}
